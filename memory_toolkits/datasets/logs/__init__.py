"""Chat logs as people export them: CSV or JSON Lines of messages, with no questions."""

from memory_toolkits.datasets.logs.conversations import Log, read_log, read_log_and_ids
from memory_toolkits.datasets.logs.owners import Ids

__all__ = ["Ids", "Log", "read_log", "read_log_and_ids"]

"""The leaderboard: in the terminal, as files and as a data frame."""

from memory_toolkits.report.leaderboard import Leaderboard

__all__ = ["Leaderboard"]

"""A model that searches the history as files, with grep."""

from memory_toolkits.layers.baselines.file_agent.layer import FileAgent

__all__ = ["FileAgent"]

"""Turns benchmark files into trajectories, questions and gold."""

from memory_toolkits.datasets.base import Dataset
from memory_toolkits.datasets.registry import find_dataset, open_dataset, sample_path
from memory_toolkits.datasets.selection import select

__all__ = ["Dataset", "find_dataset", "open_dataset", "sample_path", "select"]

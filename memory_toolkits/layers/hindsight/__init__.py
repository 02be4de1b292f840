"""Hindsight, on a server that the harness starts."""

from memory_toolkits.layers.hindsight.layer import Hindsight

__all__ = ["Hindsight"]

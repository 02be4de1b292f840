"""Mem0, with and without its graph, on the mem0ai library."""

from memory_toolkits.layers.memzero.layer import MemZero, MemZero2, MemZeroGraph

__all__ = ["MemZero", "MemZero2", "MemZeroGraph"]

"""LangMem, on the langmem library."""

from memory_toolkits.layers.langmem.layer import LangMem

__all__ = ["LangMem"]

"""Layers by name. Nothing is imported until it is asked for."""

from typing import TYPE_CHECKING, Any

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.plugins import resolve_plugin

if TYPE_CHECKING:
    from memory_toolkits.layers.interface.base import MemoryLayer

ENTRY_POINT_GROUP = "memory_toolkits.layers"

BUILT_IN = {
    "FullContext": "memory_toolkits.layers.baselines.full_context:FullContext",
    "NaiveRAG": "memory_toolkits.layers.baselines.naive_rag:NaiveRAG",
    "HybridRAG": "memory_toolkits.layers.hybrid:HybridRAG",
    "AtomMem": "memory_toolkits.layers.atommem:AtomMem",
    "AtomMemPlus": "memory_toolkits.layers.atommem_plus:AtomMemPlus",
    "A-MEM": "memory_toolkits.layers.amem:AMem",
    "MemGPT": "memory_toolkits.layers.classic.memgpt:MemGPT",
    "MemoryBank": "memory_toolkits.layers.classic.memorybank:MemoryBank",
    "ReadAgent": "memory_toolkits.layers.classic.readagent:ReadAgent",
    "MemZero": "memory_toolkits.layers.memzero:MemZero",
    "MemZeroGraph": "memory_toolkits.layers.memzero:MemZeroGraph",
    "LangMem": "memory_toolkits.layers.langmem:LangMem",
    "Graphiti": "memory_toolkits.layers.graphiti:Graphiti",
    "Remote": "memory_toolkits.layers.remote:Remote",
    "NoMemory": "memory_toolkits.layers.baselines.controls:NoMemory",
    "Oracle": "memory_toolkits.layers.baselines.controls:Oracle",
}
_ALIASES = {"Mem0": "MemZero", "Mem0Graph": "MemZeroGraph"}


def find_layer(name: str) -> tuple[str, type["MemoryLayer[Any]"]]:
    """The proper name and the class of a built-in layer, an entry point or `module:Class`."""
    from memory_toolkits.layers.interface.base import MemoryLayer

    proper_name, found = resolve_plugin(name, "layer", BUILT_IN, ENTRY_POINT_GROUP, _ALIASES)
    if not (isinstance(found, type) and issubclass(found, MemoryLayer)):
        raise InputError(f"'{name}' is not a subclass of memory_toolkits.MemoryLayer.")
    if missing := sorted(found.__abstractmethods__):
        raise InputError(f"Layer '{name}' does not implement {', '.join(missing)}.")
    return proper_name, found

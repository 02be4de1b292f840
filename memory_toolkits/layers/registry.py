"""Layers by name, each imported when it is asked for, and their configs from files and flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.plugins import is_homeless, resolve_plugin
from memory_toolkits.core.user_files import read_json, read_toml
from memory_toolkits.core.validation import validate
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.inference_utils.secrets import remember_secret
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import LayerConfig

ENTRY_POINT_GROUP = "memory_toolkits.layers"

BUILT_IN = {
    "FullContext": "memory_toolkits.layers.baselines.full_context:FullContext",
    "NaiveRAG": "memory_toolkits.layers.baselines.naive_rag:NaiveRAG",
    "HybridRAG": "memory_toolkits.layers.hybrid:HybridRAG",
    "FileAgent": "memory_toolkits.layers.baselines.file_agent:FileAgent",
    "Compaction": "memory_toolkits.layers.baselines.compaction:Compaction",
    "Observational": "memory_toolkits.layers.baselines.observational:Observational",
    "AtomMem": "memory_toolkits.layers.atommem:AtomMem",
    "AtomMemPlus": "memory_toolkits.layers.atommem_plus:AtomMemPlus",
    "A-MEM": "memory_toolkits.layers.amem:AMem",
    "MemGPT": "memory_toolkits.layers.classic.memgpt:MemGPT",
    "MemoryBank": "memory_toolkits.layers.classic.memorybank:MemoryBank",
    "ReadAgent": "memory_toolkits.layers.classic.readagent:ReadAgent",
    "MemZero": "memory_toolkits.layers.memzero:MemZero",
    "MemZeroGraph": "memory_toolkits.layers.memzero:MemZeroGraph",
    "MemZero2": "memory_toolkits.layers.memzero:MemZero2",
    "Hindsight": "memory_toolkits.layers.hindsight:Hindsight",
    "LangMem": "memory_toolkits.layers.langmem:LangMem",
    "Graphiti": "memory_toolkits.layers.graphiti:Graphiti",
    "Mem0Cloud": "memory_toolkits.layers.hosted.mem0:Mem0Cloud",
    "ZepCloud": "memory_toolkits.layers.hosted.zep:ZepCloud",
    "Supermemory": "memory_toolkits.layers.hosted.supermemory:Supermemory",
    "Remote": "memory_toolkits.layers.remote:Remote",
    "NoMemory": "memory_toolkits.layers.baselines.controls:NoMemory",
    "Oracle": "memory_toolkits.layers.baselines.controls:Oracle",
}
_ALIASES = {"Mem0": "MemZero", "Mem0Graph": "MemZeroGraph"}


def find_layer(name: str | type) -> tuple[str, type[MemoryLayer[Any]]]:
    """The proper name and class of a built-in layer, an entry point, `module:Class` or a class."""
    if isinstance(name, str):
        proper_name, found = resolve_plugin(name, "layer", BUILT_IN, ENTRY_POINT_GROUP, _ALIASES)
    else:
        proper_name, found = _name_of(name), name
        name = proper_name
    if not (isinstance(found, type) and issubclass(found, MemoryLayer)):
        raise InputError(f"'{name}' is not a subclass of memory_toolkits.MemoryLayer.")
    if missing := sorted(found.__abstractmethods__):
        raise InputError(f"Layer '{name}' does not implement {', '.join(missing)}.")
    return proper_name, found


def _name_of(layer: type) -> str:
    """The one that a command line would give it, so that both share their work."""
    for name, reference in BUILT_IN.items():
        module, _, attribute = reference.partition(":")
        if layer.__name__ == attribute and f"{layer.__module__}.".startswith(f"{module}."):
            return name
    return f"{'__main__' if is_homeless(layer) else layer.__module__}:{layer.__name__}"


def read_config_file(path: Path) -> dict[str, Any]:
    settings = read_toml(path) if path.suffix.lower() == ".toml" else read_json(path)
    if isinstance(settings, list) and len(settings) == 1:
        settings = settings[0]
    if not isinstance(settings, dict):
        raise InputError(f"{path}: a layer config is one object of settings.")
    return settings


def make_config(
    layer: type[MemoryLayer[Any]],
    settings: Mapping[str, Any],
    source: str = "settings",
    models: Models | None = None,
) -> LayerConfig:
    config = validate(layer.config_class, settings, source)
    config._models = models or Models()
    for _, value in config:
        if isinstance(value, SecretStr):
            remember_secret(value.get_secret_value())
    return config

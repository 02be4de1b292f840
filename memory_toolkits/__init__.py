"""Benchmark long-term memory layers for LLM agents.

The names listed here are the public interface. Each is imported when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from memory_toolkits.api import (
        Result,
        audit_judge,
        construct,
        estimate,
        evaluate,
        leaderboard,
        run,
        score,
        search,
    )
    from memory_toolkits.datasets import Dataset
    from memory_toolkits.errors import FatalError, InputError, ItemError, MemtkError
    from memory_toolkits.layers.base import MemoryLayer
    from memory_toolkits.layers.config import Affects, LayerConfig
    from memory_toolkits.layers.services import Services
    from memory_toolkits.live.library import LiveMemory
    from memory_toolkits.monkey_patch import route_openai
    from memory_toolkits.stages.experiment import Experiment
    from memory_toolkits.token_monitor import TokenMonitor
    from memory_toolkits.types import Gold, Memory, Query, Question, Trajectory, Turn

__all__ = [
    "Affects",
    "Dataset",
    "Experiment",
    "FatalError",
    "Gold",
    "InputError",
    "ItemError",
    "LayerConfig",
    "LiveMemory",
    "Memory",
    "MemoryLayer",
    "MemtkError",
    "Query",
    "Question",
    "Result",
    "Services",
    "TokenMonitor",
    "Trajectory",
    "Turn",
    "audit_judge",
    "construct",
    "estimate",
    "evaluate",
    "leaderboard",
    "route_openai",
    "run",
    "score",
    "search",
]

_NAMES_BY_MODULE = {
    "api": (
        "Result",
        "audit_judge",
        "construct",
        "estimate",
        "evaluate",
        "leaderboard",
        "run",
        "score",
        "search",
    ),
    "datasets": ("Dataset",),
    "errors": ("FatalError", "InputError", "ItemError", "MemtkError"),
    "layers.base": ("MemoryLayer",),
    "layers.config": ("Affects", "LayerConfig"),
    "layers.services": ("Services",),
    "live.library": ("LiveMemory",),
    "monkey_patch": ("route_openai",),
    "stages.experiment": ("Experiment",),
    "token_monitor": ("TokenMonitor",),
    "types": ("Gold", "Memory", "Query", "Question", "Trajectory", "Turn"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)

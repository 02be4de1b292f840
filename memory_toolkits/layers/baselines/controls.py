"""The floor and the ceiling that frame a leaderboard."""

from collections.abc import Collection
from pathlib import Path

from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.layers.baselines.turn_store import TurnStore, turn_memory
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.forecast import Forecast, Workload

_TYPICAL_EVIDENCE_TURNS = 2


class ControlConfig(LayerConfig):
    def uses_embedder(self) -> bool:
        return False


class NoMemory(MemoryLayer[ControlConfig]):
    """What the answering model scores by guessing."""

    config_class = ControlConfig
    control = True
    supports_checkpoints = True

    def add_message(self, turn: Turn) -> None:
        pass

    def retrieve(self, query: Query, k: int) -> list[Memory]:
        return []

    def stored_memories(self) -> list[Memory]:
        return []

    def save_memory(self, folder: Path) -> None:
        pass

    def load_memory(self, folder: Path) -> None:
        pass

    @classmethod
    def forecast(cls, config: ControlConfig, workload: Workload) -> Forecast:
        return Forecast(context_tokens=0)


class Oracle(TurnStore[ControlConfig]):
    """What it scores when shown exactly the gold evidence, which the harness supplies."""

    config_class = ControlConfig
    control = True
    lends_memory = True

    def retrieve(self, query: Query, k: int) -> list[Memory]:
        """A query alone says nothing of the evidence."""
        return []

    def reveal(self, evidence: Collection[str]) -> list[Memory]:
        """All of these turns, in time order and whatever k is."""
        return [turn_memory(turn, None) for turn in self._turns if turn.id in evidence]

    @classmethod
    def forecast(cls, config: ControlConfig, workload: Workload) -> Forecast:
        return Forecast(_TYPICAL_EVIDENCE_TURNS * workload.turn_tokens // len(workload.turns))

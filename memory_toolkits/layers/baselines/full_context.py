"""No memory at all: the answering model reads the whole history."""

from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import Field

from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.layers.baselines.turn_store import TurnStore, turn_memory
from memory_toolkits.layers.interface.config import Affects, LayerConfig, setting
from memory_toolkits.layers.interface.forecast import Forecast, Workload


class FullContextConfig(LayerConfig):
    context_window: Annotated[int, Field(gt=0), Affects.SEARCH] = setting(
        1_000_000, "Tokens of history. Each older turn is dropped, as `turn_beyond_context_window`."
    )

    def uses_embedder(self) -> bool:
        return False


class FullContext(TurnStore[FullContextConfig]):
    config_class = FullContextConfig
    lends_memory = True

    def add_message(self, turn: Turn) -> None:
        super().add_message(turn)
        vars(self).pop("_history", None)

    def retrieve(self, query: Query, k: int) -> list[Memory]:
        return list(self._history)

    def load_memory(self, folder: Path) -> None:
        super().load_memory(folder)
        vars(self).pop("_history", None)

    @cached_property
    def _history(self) -> list[Memory]:
        first = self._first_turn_that_fits()
        for turn in self._turns[:first]:
            self.services.record_fallback("turn_beyond_context_window", turn.id)
        # Scores rise with time, so a context budget keeps the latest turns.
        return [
            turn_memory(turn, float(index), ranked=False)
            for index, turn in enumerate(self._turns[first:], first)
        ]

    def _first_turn_that_fits(self) -> int:
        room = self.config.context_window
        if sum(len(turn.dated.encode()) + 1 for turn in self._turns) <= room:
            return 0  # A token is at least a byte, so there is no need to count.
        for index in reversed(range(len(self._turns))):
            room -= self.services.count_tokens(self._turns[index].dated) + 1
            if room < 0:
                return index + 1
        return 0

    @classmethod
    def forecast(cls, config: FullContextConfig, workload: Workload) -> Forecast:
        tokens = min(workload.turn_tokens + len(workload.turns), config.context_window)
        return Forecast(tokens, same_context=True)

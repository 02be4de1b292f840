"""The base of layers whose library takes several turns in a call."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, TypeVar

from memory_toolkits.core.errors import ItemError
from memory_toolkits.core.types import Turn
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.services import Services

Batch = Literal["turn", "pair", "session"]
BATCH_HELP = "What the library gets in a call: a `turn`, a `pair` of them, or a `session`."

_MOST_TURNS = {"turn": 1, "pair": 2}
# A history without sessions is one long session, which no model could read in a call.
_MOST_CHARACTERS = 32_000


class BatchedConfig(LayerConfig):
    former_defaults: ClassVar[dict[str, Any]] = {"batch": "turn"}

    batch: Batch

    def uncounted_settings(self) -> set[str]:
        return super().uncounted_settings() | ({"batch"} if self.batch == "turn" else set())

    def batches(self, turns: Sequence[Turn]) -> list[list[Turn]]:
        """None spans two sessions, and where one begins never depends on a later turn."""
        batches: list[list[Turn]] = []
        size = 0
        for turn in turns:
            size += len(turn.body)
            if (
                not batches
                or self.is_full(batches[-1])
                or turn.session != batches[-1][-1].session
                or (self.batch == "session" and size > _MOST_CHARACTERS)
            ):
                batches.append([])
                size = len(turn.body)
            batches[-1].append(turn)
        return batches

    def is_full(self, batch: Sequence[Turn]) -> bool:
        return len(batch) == _MOST_TURNS.get(self.batch)


BatchedT = TypeVar("BatchedT", bound=BatchedConfig)


class BatchedLayer(MemoryLayer[BatchedT]):
    supports_checkpoints = True

    def __init__(self, config: BatchedT, services: Services) -> None:
        super().__init__(config, services)
        self._waiting: list[Turn] = []

    @abstractmethod
    def add_batch(self, turns: Sequence[Turn]) -> None: ...

    def add_message(self, turn: Turn) -> None:
        self._waiting.append(turn)
        self._add_first(self.full_batch(self.config, self._waiting))

    def finish(self) -> None:
        self._add_first(len(self._waiting))

    def _add_first(self, count: int) -> None:
        ready, self._waiting = self._waiting[:count], self._waiting[count:]
        for batch in self.config.batches(ready):
            try:
                self.add_batch(batch)
            except ItemError as error:
                for turn in batch:
                    self.services.record_fallback("lost_turn", turn.id, str(error))

    @classmethod
    def full_batch(cls, config: BatchedT, waiting: Sequence[Turn]) -> int:
        last = config.batches(waiting)[-1] if waiting else []
        return len(waiting) if config.is_full(last) else len(waiting) - len(last)

    @classmethod
    def label_suffix(cls, config: BatchedT) -> str:
        return f"by {config.batch}"

    @classmethod
    def caveats(cls, config: BatchedT) -> list[str]:
        if config.batch == "turn":
            return []
        return [
            f"A memory cites every turn of its {config.batch}, so evidence recall is coarse and "
            "high. Compare layers by recall in k turns."
        ]


def as_messages(turns: Sequence[Turn]) -> list[dict[str, str]]:
    """The libraries take no name or date, and Mem0 drops other roles."""
    return [
        {"role": "assistant" if turn.role == "assistant" else "user", "content": turn.dated}
        for turn in turns
    ]

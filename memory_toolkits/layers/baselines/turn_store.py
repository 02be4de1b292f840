"""What the layers share whose memories are the turns as they were said."""

from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from memory_toolkits.core.storage import from_json, to_json
from memory_toolkits.core.types import Memory, Turn
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.hooks import ConfigT
from memory_toolkits.layers.interface.services import Services

_TURNS = TypeAdapter(list[Turn])


class TurnStore(MemoryLayer[ConfigT]):
    """Keeps every turn. A subclass says which of them a question gets."""

    supports_checkpoints = True

    def __init__(self, config: ConfigT, services: Services) -> None:
        super().__init__(config, services)
        self._turns: list[Turn] = []
        self._listing: list[Memory] = []  # Of the first turns. It catches up when it is needed.

    def add_message(self, turn: Turn) -> None:
        self._turns.append(turn)

    def stored_memories(self) -> list[Memory]:
        if not self.lends_memory:  # A subclass may do more to its turns than add to them.
            self._listing = []
        self._listing += (turn_memory(turn, None) for turn in self._turns[len(self._listing) :])
        return list(self._listing)

    def borrow_memory(self, source: Self) -> None:
        self._turns, self._listing = source._turns, source._listing

    def save_memory(self, folder: Path) -> None:
        (folder / "turns.json").write_bytes(to_json(self._turns))

    def load_memory(self, folder: Path) -> None:
        self._turns = _TURNS.validate_python(from_json((folder / "turns.json").read_bytes()))
        self._listing = []


def turn_memory(turn: Turn, score: float | None, *, ranked: bool = True) -> Memory:
    metadata = {"speaker": turn.speaker, "timestamp": turn.time.isoformat() if turn.time else None}
    return Memory(turn.body, turn.dated, score, (turn.id,), ranked, metadata)

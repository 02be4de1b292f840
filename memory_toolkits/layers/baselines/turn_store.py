"""What the layers share whose memories are the turns as they were said."""

from pathlib import Path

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

    def add_message(self, turn: Turn) -> None:
        self._turns.append(turn)

    def stored_memories(self) -> list[Memory]:
        return [turn_memory(turn, None) for turn in self._turns]

    def save_memory(self, folder: Path) -> None:
        (folder / "turns.json").write_bytes(to_json(self._turns))

    def load_memory(self, folder: Path) -> None:
        self._turns = _TURNS.validate_python(from_json((folder / "turns.json").read_bytes()))


def turn_memory(turn: Turn, score: float | None, *, ranked: bool = True) -> Memory:
    metadata = {"speaker": turn.speaker, "timestamp": turn.time.isoformat() if turn.time else None}
    return Memory(turn.body, turn.dated, score, (turn.id,), ranked, metadata)

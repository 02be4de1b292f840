"""What MemGPT holds: its main context, every message, and the notes that it has archived."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from memory_toolkits.core.types import Memory, Turn
from memory_toolkits.inference_utils.backend import Vectors
from memory_toolkits.layers.classic.shared import State
from memory_toolkits.layers.vectors import VectorIndex

NEW_MARK = "(New from here on:)"


@dataclass(frozen=True)
class Entry:
    """A message, or a tool call with its result."""

    text: str
    tokens: int
    message: int | None = None  # Its place in recall storage, if it is a message.


@dataclass
class Context:
    core: dict[str, str] = field(default_factory=lambda: {"persona": "", "human": ""})
    summary: str = ""
    queue: list[Entry] = field(default_factory=list)
    messages_read: int = 0  # Later ones have not been shown to the model.
    warned: bool = False  # Since the last flush.

    def head(self, core_chars: int) -> str:
        blocks = [
            f'Core memory, block "{name}" ({len(text)} of {core_chars} characters):\n{text}'.strip()
            for name, text in self.core.items()
        ]
        summary = [f"Summary of older messages:\n{self.summary}"] if self.summary else []
        return "\n\n".join([*blocks, *summary, "Queue:"])

    def queue_lines(self) -> list[str]:
        lines = [entry.text for entry in self.queue]
        if (first := self._first_unread()) < len(lines):
            lines.insert(first, NEW_MARK)
        return lines

    def queue_tokens(self) -> int:
        return sum(entry.tokens for entry in self.queue)

    def evict(self, tokens: float) -> list[Entry]:
        """The oldest entries, but no message that the model has yet to read."""
        count, spared = 0, self._first_unread()
        while tokens > 0 and count < spared:
            tokens -= self.queue[count].tokens
            count += 1
        evicted, self.queue = self.queue[:count], self.queue[count:]
        return evicted

    def _first_unread(self) -> int:
        unread = (
            place
            for place, entry in enumerate(self.queue)
            if entry.message is not None and entry.message >= self.messages_read
        )
        return next(unread, len(self.queue))


@dataclass(frozen=True)
class Note:
    text: str
    source_ids: tuple[str, ...]

    @property
    def memory(self) -> Memory:
        shown = f"Archived note: {self.text}"
        return Memory(self.text, shown, None, self.source_ids, metadata={"store": "archival"})


class _Saved(State):
    context: Context
    messages: list[Turn]
    notes: list[Note]


@dataclass
class Stores:
    context: Context = field(default_factory=Context)
    messages: list[Turn] = field(default_factory=list)  # Recall storage. Long turns are in pieces.
    notes: list[Note] = field(default_factory=list)  # Archival memory.
    index: VectorIndex = field(default_factory=VectorIndex)  # A row for each note.

    def recall(self, matches: Callable[[Turn], bool]) -> list[Memory]:
        """Oldest first."""
        return [
            Memory(turn.body, turn.dated, None, (turn.id,), metadata={"store": "recall"})
            for turn in self.messages
            if matches(turn)
        ]

    def nearest_notes(self, vector: Vectors) -> list[Memory]:
        return [self.notes[row].memory for row, _ in self.index.nearest(vector)]

    def save(self, folder: Path) -> None:
        _Saved(context=self.context, messages=self.messages, notes=self.notes).save(folder)
        self.index.save(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        saved = _Saved.load(folder)
        return cls(saved.context, saved.messages, saved.notes, VectorIndex.load(folder))

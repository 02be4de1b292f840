"""The stored memory: turns, their facts, and the embeddings of both."""

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from memory_toolkits.core.storage import from_json, load_arrays, to_json
from memory_toolkits.core.types import Turn
from memory_toolkits.inference_utils.backend import Vectors
from memory_toolkits.layers.vectors import VectorIndex

Scores = NDArray[np.float64]  # One for each turn or text.
Indexes = NDArray[np.intp]


PASSAGE_CHARACTERS = 800  # A small embedder reads about this much and ignores the rest.
_OPENING_CHARACTERS = 400
_CUE_CHARACTERS = 200
_SENTENCES_KEPT_APART = 6
_SENTENCE_END = re.compile(r"(?<=[.!?।؟])\s+|(?<=[。！？])|\n")


def sentences(text: str) -> list[str]:
    """All of `text`, in sentences. One that is too long to embed is cut between words."""
    found: list[str] = []
    for sentence in filter(None, map(str.strip, _SENTENCE_END.split(text))):
        fits = len(sentence) <= PASSAGE_CHARACTERS
        found += [sentence] if fits else textwrap.wrap(sentence, PASSAGE_CHARACTERS)
    return found


def is_question(sentence: str) -> bool:
    return sentence.endswith(("?", "？", "؟"))


def passages(turn: Turn) -> list[str]:
    """A turn's sentences and caption. A long turn's sentences are joined, to need fewer vectors."""
    found = sentences(turn.text)
    if len(found) > _SENTENCES_KEPT_APART:
        limit = min(len(turn.text) // 4, PASSAGE_CHARACTERS)
        joined = found[:1]
        for sentence in found[1:]:
            if len(joined[-1]) + 1 + len(sentence) <= limit:
                joined[-1] += f" {sentence}"
            else:
                joined.append(sentence)
        found = joined
    if turn.caption:
        found += sentences(f"[image: {turn.caption}]")
    return found or [""]


@dataclass(frozen=True)
class Entry:
    turn: Turn
    cue: str = ""  # What the turn before it asked. It is searched, and never shown.
    facts: tuple[str, ...] = ()

    @classmethod
    def after(cls, previous: Turn | None, turn: Turn, facts: Sequence[str] = ()) -> "Entry":
        """A reply such as "Two years now" can only be found by the question that it answers."""
        earlier = sentences(previous.text) if previous and previous.session == turn.session else []
        cue = " ".join(filter(is_question, earlier))
        return cls(turn, cue[-_CUE_CHARACTERS:], tuple(facts))

    def embedded_texts(self) -> dict[str, list[str]]:
        if self.turn.role == "assistant":
            # Replies are most of a chat's text. One opens with its topic, and BM25 reads the rest.
            opening = [self.turn.spoken[:_OPENING_CHARACTERS]]
            return {"turn": opening, "sentence": opening, "fact": list(self.facts)}
        return {
            "turn": [f"{self.cue} {self.turn.spoken[:PASSAGE_CHARACTERS]}".lstrip()],
            "sentence": [f"{self.turn.speaker}: {passage}" for passage in passages(self.turn)],
            "fact": list(self.facts),
        }


_ENTRIES = TypeAdapter(list[Entry])
_KINDS = ("turn", "sentence", "fact")


class Store:
    """Row `i` of the index embeds a text of kind `_kinds[i]` from entry `_owners[i]`."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._index = VectorIndex()
        self._owners: Indexes = np.zeros(0, dtype=np.intp)
        self._kinds: Indexes = np.zeros(0, dtype=np.intp)

    def add(self, entries: Sequence[Entry], embed: Callable[[list[str]], Vectors]) -> None:
        rows = [
            (text, owner, _KINDS.index(kind))
            for owner, entry in enumerate(entries, len(self.entries))
            for kind, texts in entry.embedded_texts().items()
            for text in texts
        ]
        if rows:
            texts, owners, kinds = zip(*rows, strict=True)
            self._index.add(embed(list(texts)))
            self._owners = np.append(self._owners, owners)
            self._kinds = np.append(self._kinds, kinds)
            self.entries += entries

    def similarities(self, vector: Vectors) -> dict[str, tuple[Scores, Indexes]]:
        """For each kind of text: every text's cosine with `vector`, and the entry that owns it."""
        cosines = (self._index.rows @ vector).astype(np.float64)
        chosen = {kind: self._kinds == code for code, kind in enumerate(_KINDS)}
        return {kind: (cosines[mask], self._owners[mask]) for kind, mask in chosen.items()}

    def save(self, folder: Path) -> None:
        records = [asdict(entry) for entry in self.entries]
        for turn in (record["turn"] for record in records):
            turn["time"] = turn["time"] and turn["time"].isoformat()
        (folder / "turns.json").write_bytes(to_json(records))
        if self.entries:
            path = folder / "vectors.npz"
            np.savez(path, vectors=self._index.rows, owners=self._owners, kinds=self._kinds)

    @classmethod
    def load(cls, folder: Path) -> Self:
        store = cls()
        store.entries = _ENTRIES.validate_python(from_json((folder / "turns.json").read_bytes()))
        if store.entries:
            arrays = load_arrays(folder / "vectors.npz")
            store._index.add(arrays["vectors"])
            store._owners, store._kinds = arrays["owners"], arrays["kinds"]
        return store

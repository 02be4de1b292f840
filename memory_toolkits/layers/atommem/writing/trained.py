"""A trained extractor's folder: how it is asked, and what it was trained on."""

import hashlib
import re
import zlib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.storage import atomic_file, digest, load_arrays
from memory_toolkits.core.types import Turn
from memory_toolkits.core.user_files import read_json
from memory_toolkits.core.validation import validate

CARD_FILE = "extractor.json"
SEEN_FILE = "training_text.npy"  # Hashes of runs of words, and none of the text.

_FORMAT_VERSION = 1
_WORDS_IN_A_RUN = 8
_SEEN_SHARE_OF_A_TURN = 0.8
# Stock phrases recur in unrelated conversations, so a long history may share a few turns.
_MANY_TURNS, _LARGE_SHARE = 5, 0.2


class Card(BaseModel):
    """Facts are written as plain text, since a small model may have no token for a brace."""

    format_version: int = _FORMAT_VERSION
    prompt: str  # As in a prompt file. It is sent as one message.
    separator: str = "|"
    no_facts: str = "none"
    training: dict[str, Any] = {}

    def write_facts(self, facts: Sequence[str]) -> str:
        cleaned = (fact.replace(self.separator, "/") for fact in facts)
        return f" {self.separator} ".join(cleaned) or self.no_facts

    def read_facts(self, reply: str) -> list[str]:
        facts = (fact.strip() for fact in reply.split(self.separator))
        return [fact for fact in facts if fact.casefold() != self.no_facts]


def read_card(folder: Path) -> Card | None:
    if not (folder / CARD_FILE).is_file():
        return None
    card = validate(Card, read_json(folder / CARD_FILE), str(folder / CARD_FILE))
    if card.format_version > _FORMAT_VERSION:
        raise InputError(f"{folder} was trained by a newer release. Upgrade memory-toolkits.")
    return card


def weights_digest(folder: Path) -> str:
    paths = sorted(folder.glob("*.safetensors"))
    if not paths:
        raise InputError(f"{folder} has no weights. Repeat the command that trained it.")
    return digest([_sha256(path, path.stat().st_mtime_ns, path.stat().st_size) for path in paths])


@cache
def _sha256(path: Path, *_version: int) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def record_seen(folder: Path, texts: Iterable[str], *, inherited: Path | None) -> None:
    """With what the folder `inherited` records, such as an extractor that is trained further."""
    runs = _seen(inherited) | {run for text in texts for run in _runs(text)}
    with atomic_file(folder / SEEN_FILE) as stream:
        np.save(stream, np.array(sorted(runs), dtype="<u4"))


def _seen(folder: Path | None) -> set[int]:
    if folder is None or not (folder / SEEN_FILE).is_file():
        return set()
    return set(load_arrays(folder / SEEN_FILE).tolist())


def count_seen(folder: Path, histories: Iterable[Sequence[Turn]]) -> int:
    """How many of the histories overlap the training text that `folder` records."""
    known, count = _seen(folder), 0
    for turns in histories if known else ():
        seen = [
            sum(run in known for run in runs) >= _SEEN_SHARE_OF_A_TURN * len(runs)
            for turn in turns
            if (runs := _runs(turn.text))
        ]
        count += any(seen) and sum(seen) >= min(_MANY_TURNS, _LARGE_SHARE * len(seen))
    return count


def _runs(text: str) -> list[int]:
    """In a script without spaces, each character counts as a word."""
    words = re.findall(r"[\u0e00-\u0eff\u3040-\u9fff]|\w+", text.casefold())
    starts = range(len(words) - _WORDS_IN_A_RUN + 1)
    return [zlib.crc32(" ".join(words[s : s + _WORDS_IN_A_RUN]).encode()) for s in starts]

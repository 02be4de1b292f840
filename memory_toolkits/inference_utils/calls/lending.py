"""Finds a request's reply in other journals, or with other work that is asking for it right now.

The journals are only read, and no index is stored, so they may be old, read-only or still growing.
"""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from weakref import WeakValueDictionary

from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.calls.journal import decode_line

# A record's id is its call's, then the round and the attempt.
_ID = re.compile(rb'[0-9a-f]{8} \{"id": ?"([0-9a-f]+\.\d+\.\d+\.\d+)')
_ELAPSED = re.compile(rb'"elapsed": ?([\d.e+-]+)\}\n$')
_END_OF_A_LINE = 48
_FILE_SIZE = 2**48


@dataclass(frozen=True)
class Source:
    journal: Path
    same_layer: bool  # If so, a model may have moved. Otherwise its address tells who it is.


@dataclass(frozen=True)
class Lent:
    record: Json
    wall_seconds: float  # What the call added to its stage, in which others overlapped it.


class _Index:
    """Where each record of one journal lies."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read_up_to: dict[Path, int] = {}
        self._files: list[Path] = []
        self._places: dict[bytes, int] = {}  # File number and offset, packed to save memory.

    def catch_up(self) -> None:
        with suppress(FileNotFoundError):  # Its row may be purged meanwhile.
            for path in sorted(self._folder.glob("*.log")):
                self._read(path)

    def get(self, record_id: str) -> Lent | None:
        if (place := self._places.get(record_id.encode())) is None:
            return None
        number, offset = divmod(place, _FILE_SIZE)
        with suppress(FileNotFoundError), self._files[number].open("rb") as stream:
            stream.seek(start := max(offset - _END_OF_A_LINE, 0))
            previous = _ELAPSED.search(stream.read(offset - start))
            if record := decode_line(stream.readline()):
                since = float(previous[1]) if previous else 0.0
                return Lent(record, record.get("elapsed", 0.0) - since)
        return None

    def _read(self, path: Path) -> None:
        if path not in self._read_up_to:
            self._files.append(path)
        offset = self._read_up_to.setdefault(path, 0)
        base = self._files.index(path) * _FILE_SIZE
        with path.open("rb", buffering=2**18) as stream:
            stream.seek(offset)
            for line in stream:
                if not line.endswith(b"\n"):  # It is being written, or its writer was killed.
                    break
                if found := _ID.match(line):
                    self._places[found[1]] = base + offset
                offset += len(line)
        self._read_up_to[path] = offset


class Shelf:
    """Shared by the scopes of one process that may take each other's replies."""

    def __init__(self) -> None:
        self._indexes: dict[Path, _Index] = {}
        self._new: dict[str, Lent] = {}
        self._turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()

    def turn(self, call_id: str) -> threading.Lock:
        """Held while a call is made, so that the others wait for its reply."""
        with self._lock:
            return self._turns.setdefault(call_id, threading.Lock())

    def put(self, lent: Lent) -> None:
        self._new[lent.record["id"]] = lent

    def get(self, record_id: str) -> Lent | None:
        return self._new.get(record_id)

    def index(self, journal: Path) -> _Index:
        with self._lock:
            index = self._indexes.setdefault(journal, _Index(journal))
            index.catch_up()
            return index


class Lender:
    """One scope's. `sources` gives the journals, best first. It is called at the first need."""

    def __init__(self, shelf: Shelf, sources: Callable[[], Sequence[Source]]) -> None:
        self.shelf = shelf
        self._sources = sources
        self._places: list[tuple[_Index | Shelf, bool]] | None = None
        self._lock = threading.Lock()

    def rounds(
        self, call_id: str, addresses: Sequence[str], only: int | None = None
    ) -> Iterator[list[Lent]]:
        """Each recorded round of attempts at this call, to a model at these addresses."""
        for place, same_layer in self._opened():
            for number in count() if only is None else [only]:
                found = (place.get(f"{call_id}.{number}.{attempt}") for attempt in count())
                if not (attempts := list(filter(None, takewhile(bool, found)))):
                    break
                origins = set(attempts[0].record.get("addresses", ()))
                if same_layer or not origins or not origins.isdisjoint(addresses):
                    yield attempts

    def _opened(self) -> list[tuple[_Index | Shelf, bool]]:
        with self._lock:
            if self._places is None:
                stored = [(self.shelf.index(s.journal), s.same_layer) for s in self._sources()]
                self._places = [*stored, (self.shelf, False)]
            return self._places

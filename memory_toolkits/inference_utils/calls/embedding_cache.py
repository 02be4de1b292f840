"""One model's vectors by text, in append-only files that several processes can share."""

import hashlib
import os
import struct
import threading
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from memory_toolkits.core.storage import write_atomically
from memory_toolkits.inference_utils.backend import Vectors
from memory_toolkits.inference_utils.calls.journal import append_all, create_file, new_writer_name

# NAME.index has a row per text: its key, where its record lies in NAME.data, the record's size,
# and whether the row ends its batch. A batch counts only once whole, since it was billed whole.
_INDEX_ROW = struct.Struct("<16sQI?")
# A record is a checksum, this header and the float32 vector. The last byte holds two flags.
_HEADER = struct.Struct("<IfB")


@dataclass(frozen=True, slots=True)
class Embedding:
    vector: Vectors
    tokens: int
    seconds: float
    estimated: bool
    cut: bool = False  # Made from the beginning of its text only.


def text_key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).digest()


def _encode(key: bytes, embedding: Embedding) -> bytes:
    header = _HEADER.pack(
        embedding.tokens, embedding.seconds, embedding.estimated | embedding.cut << 1
    )
    payload = header + embedding.vector.astype("<f4").tobytes()
    return zlib.crc32(key + payload).to_bytes(4, "little") + payload


def _decode(key: bytes, record: bytes) -> Embedding | None:
    if len(record) < 4 + _HEADER.size:
        return None
    if zlib.crc32(key + record[4:]) != int.from_bytes(record[:4], "little"):
        return None
    vector = np.frombuffer(record, dtype="<f4", offset=4 + _HEADER.size)
    tokens, seconds, flags = _HEADER.unpack_from(record, 4)
    is_usable = vector[0] or vector.any()  # A broken embedder's zeros must not outlast its repair.
    return (
        Embedding(vector, tokens, seconds, bool(flags & 1), bool(flags & 2)) if is_usable else None
    )


class EmbeddingCache:
    """Only the index is kept in memory. With no folder, nothing outlasts the object.

    A vector that is found in one of `others` is copied, and those folders are only read.
    """

    def __init__(self, folder: Path | None, others: Sequence[Path] = ()) -> None:
        self._folder = folder
        self._others = [EmbeddingCache(each) for each in others]
        self._unsaved: dict[bytes, Embedding] = {}
        self._places: dict[bytes, int] = {}  # File number, offset and size, packed to save memory.
        self._files: list[Path] = []
        self._indexed_up_to: dict[str, int] = {}
        self._writing: tuple[Path, int, int] | None = None
        self._origins: set[str] | None = None
        self._claims: dict[bytes, threading.Event] = {}
        self._lock = threading.RLock()

    def claim(
        self, keys: Sequence[bytes]
    ) -> tuple[dict[bytes, Embedding], list[bytes], set[threading.Event]]:
        """What is cached, what the caller must now embed and release, and what others are on."""
        with self._lock:
            found = self._find(keys)
            for other in self._others:
                if lent := other._find([key for key in keys if key not in found]):
                    self.store(lent, durable=False)
                    self.add_origin(sorted(other.origins()))
                    found |= lent
            missing = [key for key in keys if key not in found]
            others = {self._claims[key] for key in missing if key in self._claims}
            mine = [key for key in missing if key not in self._claims]
            self._claims |= dict.fromkeys(mine, threading.Event())
            return found, mine, others

    def dimensions(self) -> int | None:
        """Of the vectors here or in the other folders. None if there is none."""
        with self._lock:
            for cache in (self, *self._others):
                if not cache._places:
                    cache._read_indexes()
                for found in cache._read(list(islice(cache._places, 1))).values():
                    return len(found.vector)
        return None

    def release(self, keys: Sequence[bytes]) -> None:
        with self._lock:
            for key in keys:
                self._claims.pop(key).set()

    def store(self, batch: dict[bytes, Embedding], *, durable: bool) -> None:
        if self._folder is None:
            self._unsaved |= batch
            return
        with self._lock:
            descriptors = [os.dup(each) for each in self._append(self._folder, batch)]
        try:
            for descriptor in descriptors if durable else ():
                os.fsync(descriptor)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def add_origin(self, addresses: Sequence[str]) -> None:
        if self._folder and not set(addresses) <= self.origins():
            write_atomically(self._folder / f"{new_writer_name()}.origin", "\n".join(addresses))
            self._origins = None

    def origins(self) -> set[str]:
        """The addresses of the endpoints that have made vectors here."""
        origins = self._origins
        if origins is None:
            paths = self._folder.glob("*.origin") if self._folder else ()
            origins = {line for path in paths for line in path.read_text(errors="replace").split()}
            self._origins = origins
        return origins

    def close(self) -> None:
        with self._lock:
            if self._writing:
                os.close(self._writing[1])
                os.close(self._writing[2])
                self._writing = None

    def _find(self, keys: Sequence[bytes]) -> dict[bytes, Embedding]:
        found = self._read(keys)
        if len(found) < len(keys):
            self._read_indexes()
            found |= self._read([key for key in keys if key not in found])
        return found

    def _append(self, folder: Path, batch: dict[bytes, Embedding]) -> tuple[int, int]:
        if self._writing is None:
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{new_writer_name()}.data"
            self._writing = path, create_file(path), create_file(path.with_suffix(".index"))
        path, data, index = self._writing
        offset, rows, records = os.lseek(data, 0, os.SEEK_CUR), [], []
        for number, (key, embedding) in enumerate(batch.items(), 1):
            records.append(_encode(key, embedding))
            rows.append(_INDEX_ROW.pack(key, offset, len(records[-1]), number == len(batch)))
            offset += len(records[-1])
        try:
            append_all(data, b"".join(records))
            append_all(index, b"".join(rows))
        except OSError:
            self.close()  # Nothing may follow a torn row.
            raise
        self._read_index(path.with_suffix(".index"))
        return data, index

    def _read_indexes(self) -> None:
        if self._folder and self._folder.is_dir():
            for entry in sorted(os.scandir(self._folder), key=lambda entry: entry.name):
                known = self._indexed_up_to.get(entry.name, 0)
                if entry.name.endswith(".index") and entry.stat().st_size > known:
                    self._read_index(Path(entry.path))

    def _read_index(self, path: Path) -> None:
        if path.name not in self._indexed_up_to:
            self._indexed_up_to[path.name] = 0
            self._files.append(path.with_suffix(".data"))
        file_number = self._files.index(path.with_suffix(".data"))
        with path.open("rb") as stream:
            stream.seek(self._indexed_up_to[path.name])
            rows = stream.read()
        batch = []
        for key, offset, size, ends_batch in _INDEX_ROW.iter_unpack(
            rows[: len(rows) - len(rows) % _INDEX_ROW.size]
        ):
            batch.append((key, file_number << 96 | offset << 32 | size))
            if ends_batch:
                self._places.update(batch)  # A newer record replaces a damaged one.
                self._indexed_up_to[path.name] += len(batch) * _INDEX_ROW.size
                batch = []

    def _read(self, keys: Sequence[bytes]) -> dict[bytes, Embedding]:
        found = {key: self._unsaved[key] for key in keys if key in self._unsaved}
        by_file: dict[int, list[bytes]] = {}
        for key in keys:
            if key in self._places:
                by_file.setdefault(self._places[key] >> 96, []).append(key)
        for file_number, stored in by_file.items():
            path = self._files[file_number]
            with open(path if path.exists() else os.devnull, "rb") as stream:
                for key in stored:
                    offset, size = divmod(self._places[key] % 2**96, 2**32)
                    stream.seek(min(offset, 2**62))
                    if embedding := _decode(key, stream.read(min(size, 2**20))):
                        found[key] = embedding
                    else:
                        del self._places[key]  # Torn or damaged: it is embedded again.
        return found

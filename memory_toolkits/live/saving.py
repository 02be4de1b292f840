"""AtomMem's store as database rows, of which only the changed ones are written."""

import uuid
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from memory_toolkits.core.errors import InputError
from memory_toolkits.inference_utils.model_spec import Prefixes, with_safe_ids
from memory_toolkits.layers.atommem.storage.records import Event, Fact, Profile, id_number
from memory_toolkits.layers.atommem.storage.store import Progress, Store
from memory_toolkits.layers.atommem.storage.table import Table, Vector
from memory_toolkits.live.database import Database, read_meta, write_meta

_RECORDS: dict[str, TypeAdapter[Any]] = {
    "F": TypeAdapter(Fact),
    "E": TypeAdapter(Event),
    "P": TypeAdapter(Profile),
}
_PREFIXES = TypeAdapter(Prefixes)
_PROGRESS = TypeAdapter(Progress)


class SavedStore:
    """A store in memory, and what the database holds of it."""

    def __init__(self, database: Database) -> None:
        self.store = store = Store()
        self.revision = read_meta(database, "revision")
        self.prefixes = None  # Until the first vector is stored, they are the embedder's to choose.
        if read_meta(database, "embedder"):
            self.prefixes = _PREFIXES.validate_json(read_meta(database, "prefixes") or "{}")
        store.progress = read_progress(database)
        for fact, vector in read_records(database, "F"):
            store.put_fact(fact, vector)
        for event, vector in read_records(database, "E"):
            store.put_event(event, vector)
        for profile, vector in read_records(database, "P"):
            store.put_profile(profile, vector)
        self._saved = {record.id: record for _, record in self._records()}

    def is_current(self, database: Database) -> bool:
        return self.revision == read_meta(database, "revision")

    def save(self, database: Database, embedder: str) -> None:
        """If the transaction then fails, the revisions differ and the store is loaded again."""
        self.revision = uuid.uuid4().hex
        records = {}
        for table, record in self._records():
            records[record.id] = record
            if record is not self._saved.get(record.id):  # Records never change in place.
                _write_record(database, record, table.vector(record.id))
        database.executemany(
            "DELETE FROM records WHERE kind = ? AND number = ?",
            [(gone[0], id_number(gone)) for gone in self._saved.keys() - records.keys()],
        )
        progress = _PROGRESS.dump_json(self.store.progress).decode()
        write_meta(database, revision=self.revision, progress=progress)
        if records and not self._saved:
            prefixes = _PREFIXES.dump_json(self.prefixes or Prefixes()).decode()
            write_meta(database, embedder=embedder, prefixes=prefixes)
        self._saved = records

    def _records(self) -> Iterator[tuple[Table[Any], Fact | Event | Profile]]:
        tables: list[Table[Any]] = [self.store.facts, self.store.events, self.store.profiles]
        return ((table, record) for table in tables for record in table)


def read_records(database: Database, kind: str) -> Iterator[tuple[Any, Vector]]:
    for row in database.execute("SELECT * FROM records WHERE kind = ? ORDER BY number", [kind]):
        content, vector = row["content"], row["vector"]
        is_binary = isinstance(content, bytes) and isinstance(vector, bytes)
        if not is_binary or zlib.crc32(content + vector) != row["checksum"]:
            raise ValueError(f"{kind}{row['number']} fails its checksum")
        yield _RECORDS[kind].validate_json(content), np.frombuffer(vector, "<f4")


def read_progress(database: Database) -> Progress:
    return _PROGRESS.validate_json(read_meta(database, "progress") or "{}")


def check_embedder(database: Database, embedder: str) -> None:
    built_with = read_meta(database, "embedder")
    if built_with is not None and (built_with := with_safe_ids(built_with)) != embedder:
        raise EmbedderChanged(
            f"The memory of '{read_meta(database, 'user_id')}' was built with the embedder "
            f"'{built_with}', whose vectors cannot be compared with those of '{embedder}'. "
            "Use that embedder, or another folder."
        )


class EmbedderChanged(InputError):
    """The stored vectors are another model's."""


def _write_record(database: Database, record: Fact | Event | Profile, vector: Vector) -> None:
    kind = record.id[0]
    content, packed = _RECORDS[kind].dump_json(record), vector.astype("<f4").tobytes()
    database.execute(
        "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?)",
        [kind, id_number(record.id), content, packed, zlib.crc32(content + packed)],
    )

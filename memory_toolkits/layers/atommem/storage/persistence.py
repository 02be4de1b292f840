"""A store on disk: readable records in `memory.json`, and the embeddings beside it."""

import hashlib
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from memory_toolkits.core.errors import WorkspaceError
from memory_toolkits.core.storage import from_json, load_arrays, to_json, write_atomically
from memory_toolkits.layers.atommem.storage.records import Event, Fact, Profile
from memory_toolkits.layers.atommem.storage.store import Progress, Store

FORMAT_VERSION = 1
RECORDS_FILE = "memory.json"


@dataclass
class _Saved:
    format_version: int
    vectors_file: str
    facts: list[Fact]
    events: list[Event]
    profiles: list[Profile]
    progress: Progress


_SAVED = TypeAdapter(_Saved)


def save_store(store: Store, folder: Path) -> None:
    """Replace what `folder` holds. A crash at any point leaves the old state or the new one.

    The vectors go first, under a name of their own, and the records that name them go last.
    """
    with store.lock:
        vectors = _pack_vectors(store)
        name = f"vectors-{hashlib.sha256(vectors).hexdigest()[:16]}.npz"
        tables = store.facts.rows, store.events.rows, store.profiles.rows
        content = _SAVED.dump_python(_Saved(FORMAT_VERSION, name, *tables, store.progress))
    if last_turn := content["progress"]["last_turn"]:
        last_turn["time"] = last_turn["time"] and last_turn["time"].isoformat()
    write_atomically(folder / name, vectors)
    write_atomically(folder / RECORDS_FILE, to_json(content))
    for path in folder.glob("vectors-*.npz"):
        if path.name != name:
            path.unlink()


def load_store(folder: Path) -> Store:
    try:
        content = from_json((folder / RECORDS_FILE).read_bytes())
        if content["format_version"] != FORMAT_VERSION:
            raise WorkspaceError(
                f"The AtomMem memory in {folder} has format {content['format_version']}, and "
                f"this release reads format {FORMAT_VERSION}. Upgrade memory-toolkits."
            )
        return _restore(_SAVED.validate_python(content), folder)
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        cause = str(error).partition("\n")[0]
        raise WorkspaceError(
            f"The AtomMem memory in {folder} is missing or damaged ({cause}). Build it again."
        ) from error


def _pack_vectors(store: Store) -> bytes:
    buffer = io.BytesIO()
    np.savez(
        buffer,
        facts=store.facts.vectors,
        events=store.events.vectors,
        profiles=store.profiles.vectors,
    )
    return buffer.getvalue()


def _restore(saved: _Saved, folder: Path) -> Store:
    store = Store()
    store.progress = saved.progress
    vectors = load_arrays(folder / saved.vectors_file)
    for fact, vector in zip(saved.facts, vectors["facts"], strict=True):
        store.put_fact(fact, vector)
    for event, vector in zip(saved.events, vectors["events"], strict=True):
        store.put_event(event, vector)
    for profile, vector in zip(saved.profiles, vectors["profiles"], strict=True):
        store.put_profile(profile, vector)
    return store

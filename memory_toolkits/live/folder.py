"""Where one user's files lie, and the locks that threads and processes take on them."""

import hashlib
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.storage import write_atomically

LONGEST_USER_ID = 256
DATABASE_NAME = "memory.sqlite"
DEFAULT_LAYER = "AtomMem"
REDACT_FILE = "redact"  # While it exists, no process can store a message unmasked.
_LAYER_FILE = "layer.txt"


class _Lock:
    """Threads queue in the process, so that only one of them polls the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._threads = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._threads:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self._path).acquire(poll_interval=0.005):
                yield


class UserFolder:
    """Named by a hash of the id, so no id can leave the data folder or pass for another."""

    def __init__(self, data_dir: Path, user_id: str, layer: str = DEFAULT_LAYER) -> None:
        if not (isinstance(user_id, str) and user_id.strip() and len(user_id) <= LONGEST_USER_ID):
            raise InputError(f"A user id is text of 1 to {LONGEST_USER_ID} characters.")
        try:
            name = hashlib.sha256(user_id.encode()).hexdigest()[:32]
        except UnicodeEncodeError:
            raise InputError("The user id holds half a Unicode character.") from None
        self.user_id, self._data_dir, self._layer = user_id, data_dir, layer
        self.path = data_dir / "users" / name
        self.database = self.path / DATABASE_NAME
        self.work = self.path / "work"  # Replies and embeddings of steps that have not ended.
        self.deleted = data_dir / "deleted" / name  # Keeps a log from bringing the user back.
        self.audit = data_dir / "audit" / f"{name}.jsonl"
        self.redacting = data_dir / REDACT_FILE
        # The locks lie outside, since they must outlast the folder's deletion.
        self.writing = _Lock(data_dir / "locks" / f"{name}.writing")  # Held across model calls.
        self.access = _Lock(data_dir / "locks" / f"{name}.access")  # Held for one transaction.

    def check_layer(self, *, claim: bool) -> None:
        """The first to store anything decides the layer, for all of the data folder's users."""
        if claim and not (mark := self._data_dir / _LAYER_FILE).exists():
            with _Lock(self._data_dir / "locks" / "layer").held():
                write_atomically(mark, f"{stored_layer(self._data_dir) or self._layer}\n")
        check_layer(self._data_dir, self._layer)

    def create(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.mkdir(mode=0o700, exist_ok=True)

    def sync(self) -> None:
        """Make the names of new files survive a power cut."""
        for folder in (self.path, self.path.parent) if os.name == "posix" else ():
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def delete(self) -> None:
        """The database goes last: a deletion that is cut short must not look finished."""
        self.deleted.parent.mkdir(mode=0o700, exist_ok=True)
        self.deleted.touch()
        remove_tree(self.work)
        with self.access.held():
            remove_tree(self.path)


def remove_tree(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)  # Work that is being ended may still touch it.
    if path.exists():
        shutil.rmtree(path)


def stored_databases(data_dir: Path) -> list[Path]:
    return sorted(data_dir.glob(f"users/*/{DATABASE_NAME}"))


def stored_layer(data_dir: Path) -> str | None:
    """Users who are older than the folder's mark have the default layer."""
    if (mark := data_dir / _LAYER_FILE).exists():
        return mark.read_text(encoding="utf-8-sig", errors="replace").strip()
    return DEFAULT_LAYER if any(data_dir.glob(f"users/*/{DATABASE_NAME}")) else None


def check_layer(data_dir: Path, layer: str) -> None:
    if (stored := stored_layer(data_dir)) and stored != layer:
        raise InputError(
            f"{data_dir} holds memories of {stored}, which {layer} cannot read. "
            f"Give --memory-type {stored}, or another folder."
        )

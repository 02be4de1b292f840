"""Open instances of a user's layer. Each serves one thread, so no reader waits for a writer."""

import shutil
import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.open_memory import open_memory
from memory_toolkits.live.database import Database, checked, write_record
from memory_toolkits.live.folder import UserFolder
from memory_toolkits.live.recordings import Recorder

Files = dict[str, bytes]  # A saved memory, by path. A folder's ends with a slash.

_FILE = "file "
_PIECE = 2**18  # Bytes. A piece that has not changed is not written again.
_MOST_SEARCHES, _MOST_IDLE = 4, 2


class Copy:
    """Its files lie among the user's unfinished work, where erasure finds them."""

    def __init__(
        self,
        layer: type[MemoryLayer[Any]],
        config: LayerConfig,
        services: Services,
        folder: UserFolder,
    ) -> None:
        self.config, self.scope = config, Recorder(services.scope.gateway)
        self.base, self.read = "", 0  # Which state it holds, as `Position` says.
        self._home = folder.work / "open" / uuid.uuid4().hex
        _remove_abandoned(self._home.parent)
        with ExitStack() as undo:
            folder.create()
            undo.callback(shutil.rmtree, self._home, ignore_errors=True)
            undo.enter_context(FileLock(self._home / "lock", thread_local=False))
            (scratch := self._home / "scratch").mkdir()
            self.memory = undo.enter_context(
                open_memory(
                    layer, config, self.scope, "live", scratch=scratch, prefixes=services.prefixes
                )
            )
            self._cleanup = undo.pop_all()

    def load(self, files: Files) -> None:
        """The folder stays, since a layer may read it late."""
        (folder := self._home / "loaded").mkdir()
        for name, content in files.items():
            path = folder / name
            if not path.resolve().is_relative_to(folder.resolve()):
                raise ValueError(f"a saved file is called {name}")
            (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                path.write_bytes(content)
        self.memory.load(folder)

    def save(self) -> Files:
        self.memory.save(folder := self._home / "saved", at_checkpoint=True)
        files = {
            path.relative_to(folder).as_posix() + "/" * path.is_dir(): (
                b"" if path.is_dir() else path.read_bytes()
            )
            for path in folder.rglob("*")
        }
        shutil.rmtree(folder)
        return files

    def close(self) -> None:
        with suppress(Exception):  # An erasure may have taken its files, and nothing needs it.
            self._cleanup.close()


def _remove_abandoned(parent: Path) -> None:
    """Those of a process that was killed. One with a scratch folder has taken its lock."""
    for scratch in parent.glob("*/scratch"):
        with suppress(OSError), FileLock(scratch.parent / "lock", timeout=0):
            shutil.rmtree(scratch.parent, ignore_errors=True)


class Copies:
    """Those that are idle. One is enough until two operations overlap."""

    def __init__(self, folder: UserFolder) -> None:
        self.folder = folder
        self.searching = threading.Semaphore(_MOST_SEARCHES)  # Each copy holds the whole memory.
        self._idle: list[Copy] = []
        self._lock = threading.Lock()

    def take(self, is_usable: Callable[[Copy], bool]) -> Copy | None:
        """The one that has read the most. Those that are of no use are closed."""
        with self._lock:
            outdated = [copy for copy in self._idle if not is_usable(copy)]
            self._idle = [copy for copy in self._idle if copy not in outdated]
            taken = self._idle.pop() if self._idle else None
        for copy in outdated:
            copy.close()
        return taken

    def put_back(self, copy: Copy) -> None:
        with self._lock:
            self._idle = sorted([*self._idle, copy], key=lambda each: each.read)
            spare = self._idle.pop(0) if len(self._idle) > _MOST_IDLE else None
        if spare:
            spare.close()

    def close(self) -> None:
        self.take(lambda copy: False)


def read_files(database: Database) -> Files:
    pieces: dict[str, list[bytes]] = {}
    query = f"SELECT * FROM records WHERE kind GLOB '{_FILE}*' ORDER BY kind, number"
    for row in database.execute(query):
        pieces.setdefault(row["kind"].removeprefix(_FILE), []).append(checked(row)[0])
    return {name: b"".join(each) for name, each in pieces.items()}


def write_files(database: Database, files: Files) -> None:
    query = f"SELECT kind, number FROM records WHERE kind GLOB '{_FILE}*'"
    gone = set(map(tuple, database.execute(query)))
    for name, content in files.items():
        for number, start in enumerate(range(0, len(content) or 1, _PIECE)):
            write_record(database, _FILE + name, number, content[start : start + _PIECE])
            gone.discard((_FILE + name, number))
    database.executemany("DELETE FROM records WHERE kind = ? AND number = ?", gone)

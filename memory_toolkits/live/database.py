"""One user's SQLite file: its tables, its version and its transactions."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from memory_toolkits.core.errors import FatalError, WorkspaceError
from memory_toolkits.live.folder import UserFolder

FORMAT_VERSION = 1

Database = sqlite3.Connection

_TABLES = """
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE records (
    kind TEXT, number INTEGER, content BLOB NOT NULL, vector BLOB NOT NULL, checksum INTEGER,
    PRIMARY KEY (kind, number)
);
CREATE TABLE messages (
    number INTEGER PRIMARY KEY, key TEXT UNIQUE, speaker TEXT NOT NULL, text TEXT NOT NULL,
    time TEXT NOT NULL, state TEXT NOT NULL DEFAULT 'waiting', error TEXT,
    strikes INTEGER NOT NULL DEFAULT 0, reply TEXT, recalled TEXT
);
CREATE INDEX messages_by_state ON messages (state, number);
"""
# A write-ahead log would keep deleted text, so the default rollback journal stays.
_PRAGMAS = "PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA; PRAGMA temp_store = MEMORY;"
_DISK_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY")


@contextmanager
def transaction(folder: UserFolder, *, create: bool = False) -> Iterator[Database]:
    """All of the block's changes or none. A user with no file reads as empty, and stays unmade."""
    if create or folder.database.exists():
        with folder.access.held():
            folder.check_layer(claim=create)
            if create and not folder.database.exists():
                _create(folder)
            if folder.database.exists():
                with opened(folder.database) as database, database:
                    yield database
                return
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        database.executescript(_TABLES)
        yield database


@contextmanager
def snapshot(folder: UserFolder) -> Iterator[Database]:
    """A copy in memory, for long work that changes nothing and must not hold up others."""
    with _faults_named(folder.database), closing(sqlite3.connect(":memory:")) as copy:
        with transaction(folder) as database:
            database.backup(copy)
        copy.row_factory = sqlite3.Row
        yield copy


@contextmanager
def opened(path: Path) -> Iterator[Database]:
    with _faults_named(path), closing(_connect(path, "rw")) as database:
        version = read_meta(database, "format_version")
        if version != str(FORMAT_VERSION):
            raise WorkspaceError(
                f"The memory in {path} has format {version}, and this release reads format "
                f"{FORMAT_VERSION}. Upgrade memory-toolkits."
            )
        yield database


def compact(folder: UserFolder) -> None:
    """Rewrite the file, so that no page keeps a trace of what was deleted."""
    with transaction(folder) as database:
        database.execute("VACUUM")


def read_meta(database: Database, name: str) -> str | None:
    row = database.execute("SELECT value FROM meta WHERE name = ?", [name]).fetchone()
    return row[0] if row else None


def write_meta(database: Database, **values: str) -> None:
    database.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", values.items())


def write_record(
    database: Database, kind: str, number: int, content: bytes, vector: bytes = b""
) -> None:
    """One that is there already is left untouched."""
    database.execute(
        "INSERT INTO records VALUES (?, ?, ?, ?, ?) ON CONFLICT (kind, number) DO UPDATE SET "
        "content = excluded.content, vector = excluded.vector, checksum = excluded.checksum "
        "WHERE content != excluded.content OR vector != excluded.vector",
        [kind, number, content, vector, zlib.crc32(content + vector)],
    )


def checked(record: sqlite3.Row) -> tuple[bytes, bytes]:
    """Its content and its vector."""
    content, vector = record["content"], record["vector"]
    is_binary = isinstance(content, bytes) and isinstance(vector, bytes)
    if not is_binary or zlib.crc32(content + vector) != record["checksum"]:
        raise ValueError(f"{record['kind']}{record['number']} fails its checksum")
    return content, vector


def _connect(path: Path, mode: str) -> Database:
    database = sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True, timeout=30)
    database.row_factory = sqlite3.Row
    try:
        database.executescript(_PRAGMAS)
    except sqlite3.Error:
        database.close()
        raise
    return database


def _create(folder: UserFolder) -> None:
    """The file appears whole, so an empty one is damage and not a new user."""
    folder.create()
    draft = folder.database.with_suffix(".new")
    for leftover in folder.path.glob(f"{folder.database.stem}.*"):
        leftover.unlink()
    with _faults_named(draft), closing(_connect(draft, "rwc")) as database, database:
        database.executescript(f"BEGIN; {_TABLES}")
        write_meta(database, format_version=str(FORMAT_VERSION), user_id=folder.user_id)
    draft.replace(folder.database)
    folder.sync()


@contextmanager
def _faults_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        if getattr(error, "sqlite_errorname", "").startswith(_DISK_FAULTS):
            raise FatalError(
                f"{path} cannot be written or read: {cause}. Free some space or mend the "
                "permissions."
            ) from error
        raise WorkspaceError(
            f"The memory in {path} is damaged ({cause}). Restore the file, or forget this user."
        ) from error

"""Digests, safe names, writes that are whole or absent, and reads that are safe in threads."""

import ast
import dataclasses
import gc
import hashlib
import json
import os
import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any, BinaryIO

import orjson

_parsing = threading.RLock()


def to_json(value: Any, *, canonical: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if canonical else 0)
    except orjson.JSONEncodeError:
        # Models sometimes emit half a surrogate pair, which only an escape can carry.
        return json.dumps(value, sort_keys=canonical, default=_plain).encode()


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


def from_json(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return json.loads(data)


def digest(*parts: Any) -> str:
    """A short name for JSON values, equal exactly when they are."""
    return hashlib.sha256(to_json(parts, canonical=True)).hexdigest()[:20]


def safe_name(text: str) -> str:
    """`text` as part of a file name that cannot leave its folder. Not unique."""
    return re.sub(r"[^\w.+-]+|\.{2,}|^\.", "-", text)[:80] or "-"


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once all of it is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes | str) -> None:
    with atomic_file(path) as stream:
        stream.write(data.encode(errors="replace") if isinstance(data, str) else data)


@contextmanager
def _alone_in_ast() -> Iterator[None]:
    """In some Python versions, all threads share one counter while `ast` builds a tree.

    A garbage collection there runs finalizers, which lets another thread in, and the parse ends
    in a SystemError. With collection paused, nothing can come between.
    """
    with _parsing:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def parse_python(source: str | bytes, mode: str = "exec") -> ast.AST:
    with _alone_in_ast():
        return ast.parse(source, mode=mode)


def load_arrays(path: Path) -> Any:
    """A `.npy` file's array, or a `.npz` file's arrays by name. NumPy reads headers with `ast`."""
    import numpy as np  # Slow to import, and `--help` needs none.

    with path.open("rb") as stream, _alone_in_ast():
        loaded = np.load(stream, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)

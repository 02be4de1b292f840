"""Files of records, of any size: a JSON list of objects, JSON Lines, or one object."""

import hashlib
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import orjson

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.user_files import refusals
from memory_toolkits.core.user_files.encoding import (
    HEAD_BYTES,
    Encoding,
    decode,
    opened,
    refuse_impostors,
)
from memory_toolkits.core.user_files.refusals import CUT_SHORT, hint_for, json_problem

if TYPE_CHECKING:
    from memory_toolkits.core.user_files.scanner import Scanner

_CHUNK_BYTES = 2**18  # Small enough for the scanner's arrays to stay in the processor's cache.
_PEEK_BYTES = 4096
_STRING_FIELD = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*"\s*:\s*"(?:[^"\\]|\\.)*")')


class RecordFile:
    """Random access to a file's records, from any thread, after one pass that keeps none."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._location = self.path.absolute()
        self._piped: bytes | None = None
        with opened(self.path) as stream:
            self._version = _version(stream)
            if not stream.seekable():
                self._piped = stream.read()
        with self._open() as stream:
            refuse_impostors(head := stream.read(HEAD_BYTES), self.path)
            self._encoding = Encoding.of_json(head)
            self._spans, self.sha256 = self._scan(stream)
            self.size = stream.tell()

    def __len__(self) -> int:
        return len(self._spans)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._parse(*self._spans[index])

    def peek(self, index: int) -> dict[str, Any]:
        """The string fields with which a record begins, without reading the rest of it."""
        start, end = self._spans[index]
        data = self._read(start, min(end, start + _PEEK_BYTES))
        fields: dict[str, Any] = {}
        with suppress(ValueError):
            text, place = data.decode(self._encoding.name, "surrogateescape"), 0
            while field := _STRING_FIELD.match(text, place):
                fields |= orjson.loads(f"{{{field[1]}}}")
                place = field.end()
        return fields

    def _open(self) -> AbstractContextManager[BinaryIO]:
        return opened(self._location) if self._piped is None else io.BytesIO(self._piped)

    def _read(self, start: int, end: int) -> bytes:
        with self._open() as stream:
            if self._piped is None and _version(stream) != self._version:
                raise InputError(f"{self.path} changed while it was in use. Run the command again.")
            stream.seek(start)
            return stream.read(end - start)

    def _scan(self, stream: BinaryIO) -> tuple[list[tuple[int, int]], str]:
        from memory_toolkits.core.user_files.scanner import ScanError, Scanner

        stream.seek(0)
        sha256 = hashlib.sha256(stream.read(self._encoding.mark_bytes))
        scanner = Scanner(self._encoding)
        try:
            while chunk := stream.read(_CHUNK_BYTES):
                sha256.update(chunk)
                scanner.feed(chunk)
            scanner.finish()
        except ScanError as error:
            raise InputError(f"{self.path}{self._diagnose(scanner, error.problem)}") from None
        if not scanner.spans and not scanner.in_list:
            raise InputError(f"{self.path} is empty.")
        return scanner.spans, sha256.hexdigest()

    def _parse(self, start: int, end: int) -> dict[str, Any]:
        data = self._read(start, end)
        with suppress(orjson.JSONDecodeError):
            return dict(orjson.loads(data))
        try:
            # The standard parser also takes NaN and half a surrogate pair, which Python writes.
            return dict(json.loads(data if b"\0" in data else decode(data, self.path)))
        except ValueError as error:
            raise InputError(f"{self.path} {json_problem(error, *self._place(start))}") from None

    def _diagnose(self, scanner: "Scanner", problem: str | None) -> str:
        """Why a scan failed. One stray quote misleads it, so the parser has the first word."""
        if scanner.spans:
            self._parse(*scanner.spans[-1])
        start = scanner.open_start
        if start is None:
            start = scanner.spans[-1][1] if scanner.spans else self._encoding.mark_bytes
        data = self._read(start, start + refusals.MAX_BYTES)
        text = _lenient_text(data, self._encoding)
        line, column = self._place(start)
        record = f", record {len(scanner.spans) + 1},"
        if scanner.open_start is not None:
            try:
                json.JSONDecoder().raw_decode(text)
            except RecursionError:
                pass
            except ValueError as error:
                fault = json_problem(error, line, column)
                if not problem or fault != CUT_SHORT:
                    return f"{record} {fault}"
        if problem:
            return f"{record} {problem}."
        rest = text.lstrip(" \t\r\n,[")
        if not rest:
            return f" {CUT_SHORT}"
        line += text.count("\n", 0, len(text) - len(rest))
        if rest.startswith("{") and scanner.spans:
            return f" is not valid JSON at line {line}: the records of a list need one comma each."
        hint = hint_for(rest) or " It should be a JSON list of objects, or one object on each line."
        return f" has something other than a record at line {line}.{hint}"

    def _place(self, offset: int) -> tuple[int, int]:
        """The line and column at a byte offset."""
        line = column = 1
        for start in range(self._encoding.mark_bytes, offset, _CHUNK_BYTES):
            data = self._read(start, min(offset, start + _CHUNK_BYTES))
            text = _lenient_text(data, self._encoding)
            line += text.count("\n")
            column = len(text) - text.rfind("\n") if "\n" in text else column + len(text)
        return line, column


def _version(stream: BinaryIO) -> tuple[int, int]:
    status = os.fstat(stream.fileno())
    return status.st_size, status.st_mtime_ns


def _lenient_text(data: bytes, encoding: Encoding) -> str:
    return data.decode(encoding.name, "ignore")


def iter_records(path: str | Path) -> Iterator[dict[str, Any]]:
    """Each record in turn. A file that is cut short is refused before the first."""
    return iter(RecordFile(path))


def read_records(path: str | Path) -> list[dict[str, Any]]:
    return list(RecordFile(path))

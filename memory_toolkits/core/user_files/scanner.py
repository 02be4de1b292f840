"""Finds where each top-level JSON object starts and ends, without parsing it.

Only quotes, backslashes and brackets matter, and array operations pick them out of a chunk many
times faster than a parser builds its values. Streaming parsers give no offsets to come back to.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from memory_toolkits.core.user_files import refusals
from memory_toolkits.core.user_files.encoding import Encoding

_QUOTE, _BACKSLASH = b'"\\'
_BLANKS = b" \t\r\n\xef\xbb\xbf\xff"  # Joined files have byte order marks between records.
_NESTING = np.zeros(256, np.int8)
_NESTING[list(b"[{")], _NESTING[list(b"]}")] = 1, -1
_BRACES = np.zeros(256, np.int8)
_BRACES[ord("{")], _BRACES[ord("}")] = 1, -1


class ScanError(Exception):
    """The file is no sequence of objects. `problem` is None for a fault of syntax."""

    def __init__(self, problem: str | None = None) -> None:
        self.problem = problem


class Scanner:
    """Takes a file in chunks, after its byte order mark, and collects the records' byte spans."""

    def __init__(self, encoding: Encoding) -> None:
        self.spans: list[tuple[int, int]] = []
        self.open_start: int | None = None  # Of a record whose end is yet to come.
        self.in_list = False
        self._encoding = encoding
        self._offset = encoding.mark_bytes
        self._in_string = False
        self._escape_pending = False
        self._nesting = 0
        self._braces = 0
        self._gap = b""  # What has stood since the last record, less its blanks.

    def feed(self, chunk: bytes) -> None:
        width = self._encoding.unit_bytes
        if len(chunk) % width:
            raise ScanError
        units = self._one_byte_units(chunk)
        places, codes = self._brackets(units)
        nesting = self._nesting + np.cumsum(_NESTING[codes], dtype=np.int64)
        steps = _BRACES[codes]
        braces = self._braces + np.cumsum(steps, dtype=np.int64)
        too_deep = nesting > refusals.MAX_NESTING
        is_edge = ((steps == 1) & (braces == 1)) | ((steps == -1) & (braces == 0))
        if too_deep.any():
            is_edge[too_deep.argmax() :] = False
        gap_start = 0
        for place in places[is_edge].tolist():
            if self.open_start is None:
                self._open_record(units[gap_start:place].tobytes(), self._offset + place * width)
            else:
                self._close_record(self.open_start, self._offset + (place + 1) * width)
                gap_start = place + 1
        if too_deep.any():
            raise ScanError(refusals.too_deep())
        if len(codes):
            self._nesting, self._braces = int(nesting[-1]), int(braces[-1])
        self._offset += len(chunk)
        if self.open_start is None:
            self._extend_gap(units[gap_start:].tobytes())
        elif self._offset - self.open_start > refusals.MAX_BYTES:
            raise ScanError(refusals.too_large())

    def finish(self) -> None:
        if not self.spans and self._gap == b"[]":
            self.in_list, self._gap = True, b"]"
        endings = (b"]", b",]") if self.in_list else (b"", b",")
        if self.open_start is not None or self._gap not in endings:
            raise ScanError

    def _open_record(self, gap: bytes, start: int) -> None:
        self._extend_gap(gap)
        if not self.spans:
            self.in_list = self._gap == b"["
        # `][` is where two lists were joined into one file.
        between = (b",", b"][") if self.in_list else (b"", b",")
        if self._gap not in (between if self.spans else (b"", b"[")):
            raise ScanError
        self._gap, self.open_start = b"", start

    def _close_record(self, start: int, end: int) -> None:
        if end - start > refusals.MAX_BYTES:
            raise ScanError(refusals.too_large())
        self.spans.append((start, end))
        self.open_start = None

    def _extend_gap(self, text: bytes) -> None:
        self._gap += text.translate(None, _BLANKS)
        if len(self._gap) > 2:
            raise ScanError

    def _one_byte_units(self, chunk: bytes) -> NDArray[np.uint8]:
        """A byte for each code unit. ASCII keeps its value, and nothing else takes one of them."""
        if self._encoding.unit_bytes == 1:
            return np.frombuffer(chunk, np.uint8)
        order = "<" if self._encoding.name.endswith("le") else ">"
        wide = np.frombuffer(chunk, f"{order}u{self._encoding.unit_bytes}")
        return np.where(wide == 0xFEFF, 0xFF, np.minimum(wide, 0x80)).astype(np.uint8)

    def _brackets(self, units: NDArray[np.uint8]) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        """The places and codes of the brackets outside strings, among a few harmless others."""
        # With bit 5 set, `[\]` become `{|}`: three neighbours, found by one comparison.
        folded = units | 0x20
        folded -= 0x7B
        matters = folded < 3
        matters |= units == _QUOTE
        places = np.flatnonzero(matters)
        codes = units[places]
        is_quote = (codes == _QUOTE) & ~self._escaped(places[codes == _BACKSLASH], len(units))[
            places
        ]
        in_string = np.logical_xor.accumulate(is_quote) ^ self._in_string
        if len(in_string):
            self._in_string = bool(in_string[-1])
        return places[~in_string], codes[~in_string]

    def _escaped(self, backslashes: NDArray[Any], length: int) -> NDArray[np.bool_]:
        """Marks each unit that follows an odd run of backslashes."""
        if self._escape_pending:
            backslashes = np.concatenate(([-1], backslashes))
        starts_run = np.diff(backslashes, prepend=-3) != 1
        run_starts = np.maximum.accumulate(np.where(starts_run, backslashes, -1))
        escaped = np.zeros(length + 1, np.bool_)
        escaped[backslashes[(backslashes - run_starts) % 2 == 0] + 1] = True
        self._escape_pending = bool(escaped[length])
        return escaped

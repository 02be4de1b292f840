"""Tables: Parquet, Excel and CSV files, and the Python literals that stand in their cells."""

import ast
import csv
import io
import itertools
import json
import warnings
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, time
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from memory_toolkits.core.errors import InputError, import_extra
from memory_toolkits.core.storage import parse_python
from memory_toolkits.core.user_files import refusals
from memory_toolkits.core.user_files.documents import read_text
from memory_toolkits.core.user_files.encoding import HEAD_BYTES, opened, refuse_impostors

_SEPARATORS = ",;\t|"
_MOST_ROWS_ABOVE_THE_HEADER = 50


class ParquetRows(Sequence[Any]):
    """The wanted columns, kept in Arrow's compact form. A row becomes a dict when it is used."""

    def __init__(self, files: Path | Sequence[Path], wanted: Callable[[str], bool]) -> None:
        paths = [files] if isinstance(files, Path) else files
        tables = [self._read(path, wanted) for path in paths]
        self._rows = [(table, number) for table in tables for number in range(len(table))]

    @staticmethod
    def _read(path: Path, wanted: Callable[[str], bool]) -> Any:
        with opened(path) as stream:
            head = stream.read(HEAD_BYTES)
        if not head.startswith(b"PAR1"):
            refuse_impostors(head, path)
            raise InputError(f"{path} is not a Parquet file.")
        arrow = import_extra("pyarrow", "parquet")
        try:
            file = import_extra("pyarrow.parquet", "parquet").ParquetFile(path)
            table = file.read(list(filter(wanted, file.schema_arrow.names)))
        except (arrow.ArrowException, OSError) as error:
            raise InputError(f"{path} is damaged or was cut short: {error}") from None
        if not table.num_columns:
            raise InputError(f"{path} has none of this dataset's columns. Check --dataset-type.")
        return table

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        table, number = self._rows[index]
        return table.slice(number, 1).to_pylist()[0]


def parquet_records(path: Path) -> list[dict[str, Any]]:
    """A small file's rows, as JSON would hold them."""
    with opened(path) as stream:
        _refuse_large(path, stream.seek(0, io.SEEK_END))
    records: list[dict[str, Any]] = json.loads(
        json.dumps(list(ParquetRows(path, lambda name: True)), default=str)
    )
    return records


def sheet_as_csv(path: Path, known_among: Callable[[list[str]], int]) -> str:
    """The one sheet of an Excel file that has the most known names in its header."""
    openpyxl, sheets = import_extra("openpyxl", "xlsx"), dict[str, str]()
    with opened(path) as stream, warnings.catch_warnings(action="ignore"):
        try:
            _refuse_large(path, sum(each.file_size for each in ZipFile(stream).infolist()))
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs state them wrongly.
                rows = (map(_cell_text, row) for row in sheet.iter_rows(values_only=True))
                csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
                sheets[sheet.title] = text.getvalue()
        except (BadZipFile, KeyError, SyntaxError, ValueError, zlib.error):
            raise InputError(f"{path} is damaged, or is no Excel file.") from None
    headers = {title: find_header(text, known_among) for title, text in sheets.items()}
    known = {title: known_among(each.names) if each else 0 for title, each in headers.items()}
    best = [title for title, count in known.items() if count and count == max(known.values())]
    if len(best) > 1:
        raise InputError(f"{path} has several sheets that fit: {', '.join(best)}. Save one alone.")
    return sheets[best[0]] if best else ""


def _cell_text(value: Any) -> Any:
    """A sheet keeps a day as its midnight."""
    return value.date() if isinstance(value, datetime) and value.time() == time.min else value


def _refuse_large(path: Path, size: int) -> None:
    if size > refusals.MAX_BYTES:
        raise InputError(f"{path} {refusals.too_large()}.")


class Header(NamedTuple):
    names: list[str]
    separator: str
    line: int

    def reader(self, text: str, **dialect: Any) -> Any:
        """A `csv.reader` of the lines below it."""
        lines = itertools.islice(io.StringIO(text), self.line, None)
        return csv.reader(lines, delimiter=self.separator, **dialect)


def find_header(text: str, known_among: Callable[[list[str]], int]) -> Header | None:
    """The first line of a CSV file that has the most known names. It also shows the separator."""
    csv.field_size_limit(max(csv.field_size_limit(), refusals.MAX_BYTES))
    lines = itertools.islice(io.StringIO(text), _MOST_ROWS_ABOVE_THE_HEADER)
    candidates = []
    for (number, line), separator in itertools.product(enumerate(lines, 1), _SEPARATORS):
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            candidates.append(Header([cell.strip() for cell in cells], separator, number))
    best = max(candidates, key=lambda candidate: known_among(candidate.names), default=None)
    return best if best and known_among(best.names) else None


def read_csv(path: Path, known_among: Callable[[list[str]], int]) -> list[dict[str, str]]:
    """The filled rows below the header. Empty without one."""
    text = read_text(path)
    if not (header := find_header(text, known_among)):
        return []
    names, reader, rows = header.names, header.reader(text), []
    for cells in (cells for cells in reader if any(map(str.strip, cells))):
        if len(cells) < len(names) - names.count("") or any(cells[len(names) :]):
            raise InputError(
                f"{path}, line {header.line + reader.line_num}: {len(cells)} cells stand under "
                f"{len(names)} columns. The file is damaged or was cut short."
            )
        rows.append({name: cell for name, cell in zip(names, cells, strict=False) if name})
    return rows


def parse_literal(text: str) -> Any:
    """JSON or a Python literal, of which nothing is run. Raises ValueError for anything else."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(parse_python(text.strip(), "eval"))
    except (SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError(text[:20]) from error

"""From a log file to its rows, one for each message."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.user_files import read_records, read_text
from memory_toolkits.core.user_files.tables import find_header, parquet_records, sheet_as_csv
from memory_toolkits.datasets.fields import fold
from memory_toolkits.datasets.logs.columns import Columns, id_kind
from memory_toolkits.datasets.logs.exports import Json, find_export, is_whatsapp, whatsapp_messages
from memory_toolkits.datasets.logs.requests import Request, find_resent, is_instruction, with_reply

_DEEPEST_OBJECT = 3
_MESSAGE_LISTS = ("messages", "turns")


class Row(NamedTuple):
    place: str
    cells: dict[str, Any]
    unnamed: str = ""  # An id made up for the record that lists it, if that has none.
    timed_by: int = 0  # The number of the record whose time it has, for want of its own.


_Record = tuple[Request, list[Row]]


class Message(NamedTuple):
    """What a row says."""

    place: str
    time: str
    role: str
    speaker: str
    text: str
    ids: dict[str, str]  # By column: all that may tell people or conversations apart.
    chat: tuple[str, ...]  # The same for the messages of one conversation.
    unnamed: str
    timed_by: int


@dataclass
class Source:
    """A file's rows, whatever its format."""

    format: str
    kind: str = "log"  # See `Export.kind`.
    rows: list[Row] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)


def read_source(path: Path, columns: Columns) -> Source:
    suffix = path.suffix.casefold()
    if suffix == ".xlsx":
        text = sheet_as_csv(path, columns.fields_among)
        return Source("a spreadsheet", rows=list(_csv_rows(path, text, columns)))
    if suffix == ".parquet":
        return _from_records(path, parquet_records(path), columns, Source("Parquet"))
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty.")
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r"\s*(\[\s*)?{", text):
        return _from_records(path, read_records(path), columns, Source("JSON"))
    if not is_whatsapp(text):
        return Source("CSV", rows=list(_csv_rows(path, text, columns)))
    source = Source("a WhatsApp export", "people")
    source.rows += (
        Row(f"line {n}", cells) for n, cells in whatsapp_messages(text, source.left_out)
    )
    return source


def _from_records(path: Path, records: list[Json], columns: Columns, source: Source) -> Source:
    export, records = find_export(records)
    if export:
        source.format, source.kind = export.name, export.kind
        try:
            records = list(export.read(records, source.left_out))
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else "a field is odd"
            raise InputError(f"{path} looks like {export.name}, but {problem}.") from None
    records = [with_reply(record) for record in records]
    by_record = _json_rows(path, records, columns)
    if not export and _ids_number_requests(records, [request for request, _ in by_record]):
        by_record = _json_rows(path, [record | {"id": None} for record in records], columns)
    if not export and (repeated := _drop_resent(by_record)):
        source.format = "a log of requests"
        source.left_out["messages that were sent again"] += repeated
    source.rows += (row for _, rows in by_record for row in rows)
    return source


def _ids_number_requests(records: list[Json], requests: list[Request]) -> bool:
    """Each has an `id` of its own and no other, yet more go on from another than by chance."""
    ids = [repr(record.get("id")) for record in records]
    if len(set(ids)) < len(ids) or ids != [each.ids for each in requests]:
        return False
    resent = find_resent([each._replace(ids="") for each in requests])
    return resent.continuations >= max(2, len(ids) / 4)


def _json_rows(path: Path, records: list[Json], columns: Columns) -> list[_Record]:
    """A record is a message, or a conversation that lists its messages."""
    spellings: dict[str, str] = {}

    def respelt(record: Json) -> Json:
        return {spellings.setdefault(fold(name), name): value for name, value in _flat(record)}

    found: list[_Record] = []
    for number, record in enumerate(records, 1):
        listed = next((v for k, v in record.items() if fold(k) in _MESSAGE_LISTS), None)
        if not isinstance(listed, list):
            found.append((Request("", False, []), [Row(f"record {number}", respelt(record))]))
            continue
        shared = {k: v for k, v in _flat(record) if isinstance(v, str | int | float)}
        own_id = next((v for k, v in shared.items() if fold(k) == "id"), None)
        ids = [name for name in shared if id_kind(name) and fold(name) != "username"]
        whose = [shared[name] for name in ids + columns.candidates("conversation", shared)]
        is_one_chat = not whose or bool(columns.candidates("conversation", shared))
        if own_id is not None and not Columns({}).candidates("conversation", shared):
            shared["conversation_id"] = own_id
        ids += columns.candidates("conversation", shared)
        unnamed = "" if columns.candidates("conversation", shared) else f"{path.stem}-{number}"
        rows = []
        for position, message in enumerate(listed, 1):
            place = f"record {number}, message {position}"
            if not isinstance(message, dict):
                raise InputError(f"{path}, {place} should be an object with a role and a content.")
            # A message takes its conversation's ids, and its time if it has none of its own.
            has_time = columns.candidates("time", message)
            times = [] if has_time else columns.candidates("time", shared)
            cells = respelt({name: shared[name] for name in ids + times} | message)
            rows.append(Row(place, cells, unnamed, number if times else 0))
        owner = repr(whose or own_id) if whose or own_id is not None else ""
        found.append((Request(owner, is_one_chat, listed), rows))
    return found


def _drop_resent(records: list[_Record]) -> int:
    """Leaves each message in the first record that holds it, and says how many went."""
    resent = find_resent([request for request, _ in records])
    for place, count in resent.repeated.items():
        (_, _, messages), rows = records[place]
        said = [n for n, message in enumerate(messages) if not is_instruction(message)]
        rows[: said[count - 1] + 1 if count else 0] = []
    for place, first in resent.first.items():
        if not records[place][0].ids:  # Without ids, it belongs to the record that began it.
            rows, unnamed = records[place][1], records[first][1][0].unnamed
            rows[:] = [row._replace(unnamed=unnamed) for row in rows]
    records[:] = [records[place] for place in resent.repeated] or records
    return sum(resent.repeated.values())


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Its fields, and those of the objects in it under names such as `user.id`."""
    for name, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < _DEEPEST_OBJECT:
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _csv_rows(path: Path, text: str, columns: Columns) -> Iterator[Row]:
    if not (found := find_header(text, columns.fields_among)):
        raise InputError(
            f"{path} has no header row with names such as conversation, time, role and text. "
            "Add one, or name your columns, as in --column text=NAME --column role=NAME."
        )
    header, separator, header_end = found
    names = [name for name in header if name]
    if repeated := [n for n in names if names.count(n) > 1 and columns.fields_among([n])]:
        raise InputError(f"{path} has two columns called '{repeated[0]}'. Rename one.")
    reader = found.reader(text, skipinitialspace=True, strict=True)
    line = header_end + 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cell for name, cell in itertools.zip_longest(header, cells) if name is None):
                raise InputError(
                    f"{path}, line {line} has more cells than the header. Put double quotes "
                    f"around a text that holds {separator!r}."
                )
            if any(cells) and cells != header:  # Joined exports repeat their header.
                pairs = itertools.zip_longest(header, cells)
                yield Row(f"line {line}", {name: cell for name, cell in pairs if name})
            line = header_end + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line} has a double quote that is not closed or not doubled ({error})."
        ) from None

"""From a log file to its rows, one for each message."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.user_files import read_records, read_text
from memory_toolkits.core.user_files.tables import find_header
from memory_toolkits.datasets.fields import fold
from memory_toolkits.datasets.logs.columns import Columns, id_kind

_DEEPEST_OBJECT = 3
_MESSAGE_LISTS = ("messages", "turns")


class Row(NamedTuple):
    place: str
    cells: dict[str, Any]
    unnamed: str = ""  # An id made up for the record that lists it, if that has none.
    timed_by: int = 0  # The number of the record whose time it has, for want of its own.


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


def read_rows(path: Path, columns: Columns) -> list[Row]:
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty.")
    if path.suffix.casefold() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith("{"):
        return list(_json_rows(path, columns))
    return list(_csv_rows(path, text, columns))


def _json_rows(path: Path, columns: Columns) -> Iterator[Row]:
    """A record is a message, or a conversation that lists its messages."""
    spellings: dict[str, str] = {}

    def respelt(record: dict[str, Any]) -> dict[str, Any]:
        return {spellings.setdefault(fold(name), name): value for name, value in _flat(record)}

    for number, record in enumerate(read_records(path), 1):
        listed = next((v for k, v in record.items() if fold(k) in _MESSAGE_LISTS), None)
        if not isinstance(listed, list):
            yield Row(f"record {number}", respelt(record))
            continue
        shared = {k: v for k, v in _flat(record) if isinstance(v, str | int | float)}
        own_id = next((v for k, v in shared.items() if fold(k) == "id"), None)
        if own_id is not None and not Columns({}).candidates("conversation", shared):
            shared["conversation_id"] = own_id
        ids = [name for name in shared if id_kind(name) and fold(name) != "username"]
        ids += columns.candidates("conversation", shared)
        unnamed = "" if columns.candidates("conversation", shared) else f"{path.stem}-{number}"
        for position, message in enumerate(listed, 1):
            place = f"record {number}, message {position}"
            if not isinstance(message, dict):
                raise InputError(f"{path}, {place} should be an object with a role and a content.")
            # A message takes its conversation's ids, and its time if it has none of its own.
            has_time = columns.candidates("time", message)
            times = [] if has_time else columns.candidates("time", shared)
            cells = respelt({name: shared[name] for name in ids + times} | message)
            yield Row(place, cells, unnamed, number if times else 0)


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

"""Typed access to a record's fields, however their names and values are spelt."""

import difflib
import functools
import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.user_files.tables import parse_literal
from memory_toolkits.datasets.times import clock_time, parse_zoned_time

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class FieldError(InputError):
    """A field is missing or wrong. Whoever knows the file and the record adds them."""


@functools.lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """The one form of `sample_id`, `Sample ID` and `sampleId`."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()


class Field:
    """A value and where it stands. Null, NaN and blank text all count as absent."""

    __slots__ = ("place", "value")

    def __init__(self, value: Any, place: str) -> None:
        self.value = value
        self.place = place

    def __bool__(self) -> bool:
        if isinstance(self.value, str):
            return bool(self.value) and not self.value.isspace()
        return self.value is not None and not (
            isinstance(self.value, float) and math.isnan(self.value)
        )

    def error(self, problem: str) -> FieldError:
        return FieldError(f"field '{self.place}' {problem}")

    def text(self, default: str | None = None) -> str:
        """Text without its outer whitespace. Without a default, it has to be there."""
        value = self.value
        if isinstance(value, str) and (text := value.strip()):
            return _normalised(text)
        if not self:
            if default is None:
                raise self.error("is missing or empty.")
            return default
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, int | float):
            return str(value).removesuffix(".0")
        raise self.error(f"should be text, not {_kind(value)}.")

    def message(self) -> str:
        """Text, or the text among a list of parts. Images and tool calls are left out."""
        if isinstance(self.value, list):
            return "\n".join(filter(None, (part.message() for part in self.items())))
        if not isinstance(self.value, dict):
            return self.text("")
        part = self.record()
        if not any(name in part for name in ("text", "parts", "type", "inline_data", "image_url")):
            raise self.error("should be text or a list of parts, not an object.")
        return part.get("text", "parts").message()

    def time(self) -> datetime:
        return clock_time(self.zoned_time())

    def zoned_time(self) -> datetime:
        try:
            return parse_zoned_time(self.text())
        except ValueError as error:
            raise self.error(f"is {self.quoted()}, which {error}") from None

    def optional_time(self) -> datetime | None:
        return self.time() if self else None

    def count(self) -> int:
        if not (number := re.fullmatch(r"(\d{1,18})(\.0*)?", self.text())):
            raise self.error(f"should be a whole number, not {self.quoted()}.")
        return int(number[1])

    def literal(self) -> "Field":
        """The list or object that a table's cell spells as JSON or as Python."""
        if not (self and isinstance(self.value, str)):
            return self
        try:
            return Field(parse_literal(self.value), self.place)
        except ValueError:
            raise self.error("is neither JSON nor a plain Python list or dict.") from None

    def flag(self) -> bool:
        if not self:
            return False
        flag = _FLAGS.get(self.text().casefold())
        if flag is None:
            raise self.error(f"should be true or false, not {self.quoted()}.")
        return flag

    def choice(self, choices: Collection[str]) -> str:
        text = self.text()
        for choice in choices:
            if fold(choice) == fold(text):
                return choice
        raise self.error(
            f"is {self.quoted()}, not one of {', '.join(choices)}.{did_you_mean(text, choices)}"
        )

    def items(self, *, required: bool = True) -> list["Field"]:
        """The items of a list. A single value stands for a list of one."""
        if isinstance(self.value, list):
            return [Field(item, f"{self.place}[{n}]") for n, item in enumerate(self.value)]
        if not self and required:
            raise self.error("is missing.")
        return [self] if self else []

    def texts(self) -> list[str]:
        return [item.text() for item in self.items(required=False) if item]

    def record(self) -> "Record":
        if not isinstance(self.value, dict):
            raise self.error(
                f"should be an object, not {_kind(self.value)}." if self else "is missing."
            )
        return Record(self.value, f"{self.place}.")

    def quoted(self) -> str:
        """The value for a message, less anything long enough to be a key."""
        return repr(re.sub(r"[\w-]{28,}|\bsk-\S+", "...", self.text(""))[:60])


class Record:
    """A JSON object whose keys match in any letter case."""

    __slots__ = ("_place", "_values", "names")

    def __init__(self, values: dict[str, Any], place: str = "") -> None:
        self._values = values
        self._place = place
        self.names = {fold(name): name for name in values}  # As written, by folded name.
        if len(self.names) < len(values):
            self._refuse_rival_spellings()

    def __contains__(self, name: str) -> bool:
        return fold(name) in self.names

    def get(self, *spellings: str) -> Field:
        """The first of these fields that has a value."""
        for spelling in spellings:
            name = self.names.get(fold(spelling))
            if name is not None and (field := Field(self._values[name], self._place + name)):
                return field
        return Field(None, self._place + spellings[0])

    def body(self, *spellings: str) -> str:
        """A message's text, which may be empty but not left out."""
        if not any(spelling in self for spelling in spellings):
            raise self.get(*spellings).error("is missing.")
        return self.get(*spellings).message()

    def refuse_misspellings(self, known: Iterable[str]) -> None:
        """Users' own fields are let through, but not one that nearly is a field left out."""
        by_folded = {fold(name): name for name in known}
        for folded in self.names.keys() - by_folded.keys():
            if meant := _near_miss(folded, frozenset(by_folded.keys() - self.names.keys())):
                field = Field(None, self._place + self.names[folded])
                raise field.error(f"is unknown. Did you mean '{by_folded[meant]}'?")

    def _refuse_rival_spellings(self) -> None:
        for name, value in self._values.items():
            rival = self.names[fold(name)]
            if self._values[rival] != value:
                field = Field(value, self._place + name)
                raise field.error(f"is also given as '{rival}', with another value. Keep one.")


@functools.lru_cache(maxsize=1024)
def _near_miss(name: str, choices: frozenset[str]) -> str | None:
    return next(iter(difflib.get_close_matches(name, choices, n=1, cutoff=0.85)), None)


def _normalised(text: str) -> str:
    """Accents composed, and no half of a surrogate pair, which would break every encoder."""
    if text.isascii():
        return text
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unicodedata.normalize("NFC", whole)


def _kind(value: Any) -> str:
    kinds = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
    return kinds.get(type(value), "a number")

"""A log's times. One spelling of dates holds for the whole log, so each helps to read the rest."""

import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta

from memory_toolkits.core.errors import InputError
from memory_toolkits.datasets.times import parse_zoned_time

DATE_ORDERS = ("dmy", "mdy", "ymd")
_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?![\d:])")
_SPREADSHEET_DAYS = re.compile(r"[2-6]\d{4}([.,]\d+)?")  # Since 30 December 1899.
# What programs write for "no time": zeros, or the day from which their clock counts.
_ZEROS = re.compile(r"[0\WTZ]+|-1|-62135596800(000)?|0?1([-/.])0?1\2(0001|70)\b.*")
_DAYS_ZERO = {
    *(date(year, 1, 1) for year in (1, 1601, 1753, 1900, 1970)),
    *(date(1899, 12, 30), date(1899, 12, 31), date(1969, 12, 31)),
}


def read_times(places: Mapping[str, str], order: str | None) -> dict[str, datetime]:
    """The time for each text that gives one. `places` says where each first stands."""
    if order not in (None, *DATE_ORDERS):
        raise InputError(f"--date-order takes one of {', '.join(DATE_ORDERS)}.")
    places = {text: place for text, place in places.items() if not _ZEROS.fullmatch(text)}
    is_numeric = any(map(_NUMERIC_DATE.search, places))
    readings: dict[str, dict[str, datetime]] = {}
    refusals: list[tuple[int, str]] = []
    for each in [order] if order else DATE_ORDERS if is_numeric else DATE_ORDERS[:1]:
        times: dict[str, datetime] = {}
        try:
            for text in places:
                times[text] = _read(text, each)
            readings[each] = times
        except ValueError as error:
            refusals.append((len(times), f"{places[text]}: the time {text[:40]!r} {error}"))
    if not readings:
        raise InputError(max(refusals)[1])  # Of the order that got furthest.
    first = next(iter(readings.values()))
    for text, place in places.items():
        if any(times[text] != first[text] for times in readings.values()):
            choices = (f"{times[text]:%Y-%m-%d} ({each})" for each, times in readings.items())
            raise InputError(
                f"{place}: the time {text!r} could be {' or '.join(choices)}. Say which with "
                f"--date-order {' or '.join(readings)}."
            )
    return {text: time for text, time in first.items() if time.date() not in _DAYS_ZERO}


def _read(text: str, order: str) -> datetime:
    if _SPREADSHEET_DAYS.fullmatch(text):
        seconds = round(float(text.replace(",", ".")) * 86_400)
        return datetime(1899, 12, 30) + timedelta(seconds=seconds)
    if found := _NUMERIC_DATE.search(text):
        part = dict(zip(order, map(int, found.group(1, 3, 4)), strict=True))
        try:
            day = datetime(part["y"] + 2000 * (part["y"] < 100), part["m"], part["d"])
        except ValueError:
            raise ValueError(f"is not a date in the order {order}.") from None
        text = text.replace(found[0], f"{day:%Y-%m-%d}")
    return parse_zoned_time(text)

"""The days that a text speaks of, in ISO or English, and how turns fit those of a question."""

import re
from array import array
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
from dateutil.relativedelta import relativedelta

from memory_toolkits.core.types import MONTHS, WEEKDAYS, Query, Turn
from memory_toolkits.layers.hybrid.store import Scores


class Period(NamedTuple):
    first: date
    last: date


_MONTH_NUMBERS = {name[:3].lower(): number for number, name in enumerate(MONTHS, 1)}
_WEEKDAYS = [name.lower() for name in WEEKDAYS]
_NUMBERS = (
    "one", "two", "three", "four", "five", "six",
    "seven", "eight", "nine", "ten", "eleven", "twelve",
)  # fmt: skip
_COUNTS = {"a": 1, "an": 1, "couple": 2, "few": 3} | {
    word: number for number, word in enumerate(_NUMBERS, 1)
}
_NAMED_DAYS = {"yesterday": -1, "last night": -1, "today": 0, "tonight": 0, "tomorrow": 1}
_STEPS = {"last": -1, "this": 0, "next": 1}

_MONTH = "(?P<month>{})".format("|".join([*map(str.lower, MONTHS), "sept", *_MONTH_NUMBERS]))
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_COUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)})(?: of)?"
_UNIT = "(?P<unit>day|week|month|year)"
_BEFORE_MONTH = "(?:in|during|since|until|early|mid|late|last|next|(?:end|start|week) of)"
_BEFORE_YEAR = "(?:in|during|since|until|of|from|year|early|late|spring|summer|autumn|fall|winter)"
_STEP = "(?P<step>last|this|next)"

# Longer forms come first, and a match is blanked out so that no shorter form reads it again.
_CALENDAR_FORMS = [
    re.compile(rf"\b{form}\b")
    for form in (
        rf"{_YEAR}[-/](?P<month>0?[1-9]|1[0-2])(?:[-/](?P<day>\d\d?)(?:t\d\d)?)?",
        rf"{_DAY} (?:of )?{_MONTH}(?:\.?,? ?{_YEAR})?",
        rf"{_MONTH}\.? (?:the )?{_DAY}(?:, ?| ){_YEAR}",
        rf"{_MONTH}\.?,? (?:of )?{_YEAR}",
        rf"{_MONTH}\.? (?:the )?{_DAY}",
        # Alone, "may" and "march" are verbs and "April" is a name.
        rf"{_BEFORE_MONTH}[ -]{_MONTH}",
        rf"{_BEFORE_YEAR} {_YEAR}",  # Alone, it may be any number.
    )
]


def _calendar_periods(parts: dict[str, str], years: Collection[int]) -> Iterator[Period]:
    month_text, day = parts.get("month"), parts.get("day")
    for year in [int(parts["year"])] if parts.get("year") else years:
        with suppress(ValueError, OverflowError):  # No such day, as with 31 June.
            if not month_text:
                yield _around(date(year, 1, 1), "year")
                continue
            month = _MONTH_NUMBERS.get(month_text[:3]) or int(month_text)
            yield _around(date(year, month, int(day or 1)), "day" if day else "month")


def _around(day: date, unit: str) -> Period:
    """The calendar day, week, weekend, month or year that `day` belongs to."""
    if unit == "year":
        return Period(date(day.year, 1, 1), date(day.year, 12, 31))
    if unit == "month":
        return Period(day.replace(day=1), day + relativedelta(day=31))
    if unit == "day":
        return Period(day, day)
    sunday = day + timedelta(6 - day.weekday())
    return Period(sunday - timedelta(1 if unit == "weekend" else 6), sunday)


def _move(day: date, count: int, unit: str) -> date:
    if unit in ("month", "year"):
        moved: date = day + relativedelta(months=count * (12 if unit == "year" else 1))
        return moved
    return day + timedelta(count * (1 if unit == "day" else 7))


def _back(parts: dict[str, str], today: date) -> date:
    count = parts["count"] or "1"
    return _move(today, -(_COUNTS.get(count) or int(count)), parts["unit"])


def _ago(parts: dict[str, str], today: date) -> Period:
    slack = timedelta({"day": 0, "week": 3, "month": 15, "year": 182}[parts["unit"]])
    return Period(_back(parts, today) - slack, _back(parts, today) + slack)


def _past(parts: dict[str, str], today: date) -> Period:
    return Period(_back(parts, today), today)


def _step(parts: dict[str, str], today: date) -> Period:
    return _around(_move(today, _STEPS[parts["step"]], parts["unit"]), parts["unit"])


def _weekday(parts: dict[str, str], today: date) -> Period:
    ahead = _WEEKDAYS.index(parts["weekday"]) - today.weekday()
    days = {"last": ahead % 7 - 7, "this": ahead, "next": ahead % 7 or 7}[parts["step"]]
    return _around(today + timedelta(days), "day")


def _named_day(parts: dict[str, str], today: date) -> Period:
    return _around(today + timedelta(_NAMED_DAYS[parts["name"]]), "day")


_RELATIVE_FORMS: list[tuple[re.Pattern[str], Callable[[dict[str, str], date], Period]]] = [
    (re.compile(rf"\b{form}\b"), resolve)
    for form, resolve in (
        (rf"{_COUNT} {_UNIT}s? ago", _ago),
        (rf"(?:past|the last) (?:{_COUNT} )?{_UNIT}s?(?! of)", _past),
        (rf"{_STEP} (?P<unit>weekend|week|month|year)(?! of)", _step),
        (rf"{_STEP} (?P<weekday>{'|'.join(_WEEKDAYS)})", _weekday),
        (rf"(?P<name>{'|'.join(_NAMED_DAYS)})", _named_day),
    )
]


def find_periods(text: str, today: date | None, years: Collection[int]) -> list[Period]:
    """The periods in `text`. Relative ones need `today`; a date with no year gets all `years`."""
    text = " ".join(text.lower().split())
    periods: list[Period] = []
    for pattern in _CALENDAR_FORMS:
        for match in pattern.finditer(text):
            periods += _calendar_periods(match.groupdict(), years)
        text = pattern.sub("#", text)
    if today:
        for pattern, resolve in _RELATIVE_FORMS:
            for match in pattern.finditer(text):
                with suppress(ValueError, OverflowError):  # Off the end of the calendar.
                    periods.append(resolve(match.groupdict(), today))
            text = pattern.sub("#", text)
    return periods


_FADE_DAYS = 7  # People tell of things in the days after they happen.
_ASKS_WHEN = re.compile(r"\W*(?:when|what (?:date|day|time))\b", re.IGNORECASE)


class Timeline:
    def __init__(self) -> None:
        self._days = array("i")  # As ordinals. A turn without a time has 0.
        self._years: set[int] = set()
        self._mentions = array("i")  # For each period in a turn: the turn, its first and last day.

    def add(self, turn: Turn) -> None:
        day = turn.time.date() if turn.time else None
        years = [day.year] if day else []
        for first, last in find_periods(turn.text, day, years):
            self._mentions.extend((len(self._days), first.toordinal(), last.toordinal()))
        self._days.append(day.toordinal() if day else 0)
        self._years.update(years)

    def fit(self, query: Query) -> Scores:
        """1 for a turn said in a period that the question names, or speaking of a time within it.

        Relative expressions in the question count only if the question has a time.
        """
        days, fit = np.array(self._days), np.zeros(len(self._days))
        turns, firsts, lasts = np.array(self._mentions).reshape(-1, 3).T
        today = query.time.date() if query.time else None
        for asked in set(find_periods(query.text, today, self._years)):
            first, last = asked.first.toordinal(), asked.last.toordinal()
            said = np.exp(-np.maximum(days - last, 0) / _FADE_DAYS) * (days >= first)
            fit = np.maximum(fit, said)
            shared_days = np.minimum(lasts, last) - np.maximum(firsts, first) + 1
            np.maximum.at(fit, turns, shared_days / (lasts - firsts + 1))
        return fit

    def tells_of_a_time(self, query: Query) -> Scores:
        """For a turn that mentions a time such as "last week": 1 if asked when, or else a half."""
        tells = np.zeros(len(self._days))
        tells[np.array(self._mentions)[::3]] = 1 if _ASKS_WHEN.match(query.text) else 0.5
        return tells

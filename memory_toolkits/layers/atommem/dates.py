"""Dates at the precision known: `YYYY`, `YYYY-MM` or `YYYY-MM-DD`. Empty means undated."""

import re
from collections.abc import Collection, Iterable
from datetime import date

DATE_PATTERN = "(1[0-9]|2[01])[0-9]{2}(-[01][0-9](-[0-3][0-9])?)?"
RELATIONS = ("since", "after", "until", "before", "between")

_ISO_IN_TEXT = re.compile(r"\b[0-9]{4}-[0-9]{2}(?:-[0-9]{2})?\b")
_YEAR_IN_TEXT = re.compile(
    r"\b(?:in|during|since|before|after|by|until)\s+((?:19|20)[0-9]{2})\b", re.IGNORECASE
)


def clean_date(text: str | None) -> str:
    """`text` if it is a date of the calendar, or else nothing."""
    text = (text or "").strip()
    if not re.fullmatch(DATE_PATTERN, text):
        return ""
    try:
        date.fromisoformat(first_day(text))
    except ValueError:
        return ""
    return text


def day_of(time: date | None) -> str:
    return time.isoformat()[:10] if time else ""


def first_day(period: str) -> str:
    """The key by which dates are ordered. Undated comes first."""
    return period and period + "-01-01"[len(period) - 4 :]


def overlaps(period: str, start: str, end: str) -> bool:
    """Whether any day of `period` lies between the start of `start` and the end of `end`."""
    return spans_overlap((period, period), (start, end))


def spans_overlap(one: tuple[str, str], other: tuple[str, str]) -> bool:
    starts, ends = zip(one, other, strict=True)
    return max(map(first_day, starts)) <= min(map(_upper_bound, ends))


def _upper_bound(period: str) -> str:
    return period + "-12-31"[len(period) - 4 :]


def periods_holding(period: str) -> set[str]:
    """`2023-05` lies in `2023` and in `2023-05`."""
    return {period[:length] for length in (4, 7, 10)} if period else set()


def span_of(dates: Iterable[str]) -> tuple[str, str] | None:
    known = sorted(filter(None, dates), key=first_day)
    return (known[0], known[-1]) if known else None


def range_of(dates: Collection[str], relations: Collection[str]) -> tuple[str, str] | None:
    """The bounds of "since 2021" and its like. `relations` are of `RELATIONS`."""
    if not dates or not relations:
        return None
    start, end = min(dates, key=first_day), max(dates, key=_upper_bound)
    first, last = first_day(start), _upper_bound(end)
    has_start = any(each in relations for each in ("since", "after", "between"))
    has_end = any(each in relations for each in ("until", "before", "between"))
    if has_start and has_end:
        return first, last
    # A day stays in its own range, since what led up to it or follows it is often told on it.
    if "after" in relations and len(end) < len(last):
        first = f"{last[:8]}32"  # Sorts between that month and the next.
    if "before" in relations and len(start) < len(first):
        last = f"{first[:8]}00"
    return (first, day_of(date.max)) if has_start else (day_of(date.min), last)


def date_stated_in(text: str) -> str:
    """An ISO day or month in `text`, or else a year as in "since 2019"."""
    found = [*_ISO_IN_TEXT.findall(text), *_YEAR_IN_TEXT.findall(text)]
    return next(filter(None, map(clean_date, found)), "")

"""Reads a date in any spelling that can mean only one day."""

import functools
import re
from contextlib import suppress
from datetime import datetime, timedelta

_EXAMPLE = "Write it like 2023-05-08 13:56."
_LONGMEMEVAL = re.compile(r"(\d{4})/(\d\d)/(\d\d) \([A-Za-z]{3}\) (\d\d):(\d\d)")
_UNIX_TIME = re.compile(r"(\d{10})(?:\d{3}|\.\d+)?")  # In seconds or milliseconds.


@functools.lru_cache(maxsize=4096)
def parse_time(text: str) -> datetime:
    """The clock time as written, without its zone: that is what "today" meant to the speaker.

    Raises ValueError with the rest of a sentence about the text.
    """
    text = " ".join(text.split())
    if unix := _UNIX_TIME.fullmatch(text):
        return datetime(1970, 1, 1) + timedelta(seconds=int(unix[1]))
    with suppress(ValueError):
        if parts := _LONGMEMEVAL.fullmatch(text):
            return datetime.fromisoformat("{}-{}-{}T{}:{}".format(*parts.groups()))
        return datetime.fromisoformat(text).replace(tzinfo=None)
    return _parse_freely(text)


def _parse_freely(text: str) -> datetime:
    from dateutil import parser

    def reading(day_first: bool, default: datetime) -> datetime:
        time: datetime = parser.parse(text, dayfirst=day_first, default=default, ignoretz=True)
        return time

    if len(text) > 80:
        raise ValueError(f"is not a date. {_EXAMPLE}")
    text = re.sub(r"\(([A-Za-z]+)\)", r"\1", text)
    try:
        month_first = reading(False, datetime(2000, 1, 1))
        # A part that the text lacks comes from the default, so another default shows it up.
        is_whole = month_first == reading(False, datetime(2004, 3, 15))
        day_first = reading(True, datetime(2000, 1, 1))
    except (ValueError, ArithmeticError):
        raise ValueError(f"is not a date. {_EXAMPLE}") from None
    if not is_whole or str(month_first.year) not in text:
        raise ValueError(f"needs a day, a month and a four-digit year. {_EXAMPLE}")
    year_first = re.search(r"\d{4}([-/. ])\d\d?\1\d|\d{8}", text)
    if day_first != month_first and not year_first:
        raise ValueError(f"could be {day_first:%Y-%m-%d} or {month_first:%Y-%m-%d}. {_EXAMPLE}")
    return month_first

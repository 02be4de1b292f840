"""How names, numbers and users' text are written, the same in every table."""

import json
from collections.abc import Sequence
from typing import Any

MISSING = "-"

CAUSE_TITLES = {
    "not_stored": "Never stored",
    "not_retrieved": "Not retrieved",
    "cut_by_budget": "Cut by budget",
    "wrong_answer": "Wrong answer",
    "unknown": "Cause unknown",
}


def setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def counted(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def listed(names: Sequence[str], word: str = "and") -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else "".join(names)


def category(name: str) -> str:
    """Spaces let a name such as `contradiction_resolution` wrap."""
    return name.replace("_", " ")


def p_value(p: float | None) -> str:
    return "not tested" if p is None else "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def fraction(value: float) -> str:
    return f"{value:.3f}"


def whole(value: float) -> str:
    return f"{value:,.0f}"


def tenths(value: float) -> str:
    return f"{value:,.1f}"


def duration(seconds: float) -> str:
    if seconds < 1:
        decimals = 2 if 0 < seconds < 0.001 else 1 if 0 < seconds < 0.01 else 0
        return f"{seconds * 1000:.{decimals}f} ms"
    if seconds < 600:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def money(dollars: float) -> str:
    """Two significant digits at least, so that a small cost never reads as free."""
    if dollars == 0 or dollars >= 0.1:
        return f"${dollars:,.2f}"
    exponent = int(f"{dollars:.1e}".partition("e")[2])
    return f"${dollars:.{1 - exponent}f}"

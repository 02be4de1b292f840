"""Why a file is refused, said without quoting it: for its size, its depth or its JSON."""

import json
import re

# Beyond these, a file could exhaust memory or the stack.
MAX_BYTES = 64 * 2**20  # One record, or a file that is read whole.
MAX_NESTING = 100

CUT_SHORT = "ends too early: it was cut short, perhaps by an interrupted download or write."

# What the parser stopped at, and the usual reason.
_HINTS = (
    (r"```", "Remove the Markdown code fence."),
    (r"//|/\*|#", "JSON has no comments."),
    (r"['“”‘’]", 'JSON takes only straight "double quotes".'),
    (r"True\b|False\b|None\b", "JSON spells these true, false and null."),
    (r",\s*[\]}]", "Remove the comma before the closing bracket."),
    (r"\\", "Write a backslash as \\\\."),
)
_UNFINISHED_TOKEN = re.compile(r"\s*(t|tru?|f|fal?|fals|n|nul?|-|\.|[eE][-+]?|\\?u\w{0,4})?\s*")


def too_large() -> str:
    return f"is larger than the limit of {MAX_BYTES // 2**20} MiB"


def too_deep() -> str:
    return f"is nested deeper than the limit of {MAX_NESTING} levels"


def hint_for(rest: str) -> str:
    """A sentence on the text at which reading stopped, if it is a usual mistake."""
    return next((f" {hint}" for pattern, hint in _HINTS if re.match(pattern, rest)), "")


def json_problem(error: ValueError, line: int = 1, column: int = 1) -> str:
    """The rest of a sentence about the file. The text parsed began at `line` and `column`."""
    if isinstance(error, UnicodeDecodeError):
        return f"is damaged: {error.reason}."
    if not isinstance(error, json.JSONDecodeError):
        return "holds a number with too many digits."
    if error.msg.startswith("Unterminated") or (
        error.pos
        and error.msg != "Extra data"
        and _UNFINISHED_TOKEN.fullmatch(error.doc, error.pos)
    ):
        return CUT_SHORT
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if before.endswith(",") and rest.startswith(("]", "}")):
        rest = "," + rest
    hint = hint_for(rest)
    column = error.colno + (column - 1 if error.lineno == 1 else 0)
    reason = error.msg.removesuffix(" at")
    return f"is not valid JSON at line {line + error.lineno - 1}, column {column}: {reason}.{hint}"

"""`--redo`: a stage's calls are made afresh, in a new journal. Each such repetition is a take.

A take is `open` until its whole command has finished, and until then the same command resumes it.
Takes are counted by stage and model, so that a model's bad replies never come back under other
settings, and other models' replies stay in use.
"""

from collections.abc import Collection
from pathlib import Path

from pydantic import Field

from memory_toolkits.core.storage import digest
from memory_toolkits.workspace.documents import Document, read_document, write_document
from memory_toolkits.workspace.generations import RerunState
from memory_toolkits.workspace.outputs import Takes

_FILE = "redo.json"


class _Marks(Document):
    takes: Takes = Field(default_factory=dict)
    unsettled: dict[str, RerunState] = Field(default_factory=dict)


def take_key(stage: str, model: str | None = None) -> str:
    return f"{stage}-{digest(model)[:8]}" if model else stage


def journal_name(takes: Takes, stage: str, model: str | None = None) -> str:
    key = take_key(stage, model)
    return f"{key}-{takes[key]}" if key in takes else stage


def stored_takes(generation: Path) -> Takes:
    return (read_document(generation / _FILE, _Marks) or _Marks()).takes


def current_takes(generation: Path, redone: Collection[str]) -> Takes:
    """Opens a take for each of the keys in `redone`. Call it with the memory folder locked."""
    stored = read_document(generation / _FILE, _Marks) or _Marks()
    marks = stored.model_copy(deep=True)
    # A take that ended with failed questions is accepted by a command that does not ask for it.
    marks.unsettled = {key: state for key, state in stored.unsettled.items() if state == "open"}
    for key in redone:
        marks.takes[key] = stored.takes.get(key, 0) + (key not in stored.unsettled)
        marks.unsettled[key] = "open"
    if marks != stored:
        write_document(generation / _FILE, marks)
    return marks.takes


def end_takes(generation: Path, *, accepted: bool) -> None:
    if marks := read_document(generation / _FILE, _Marks):
        marks.unsettled = {} if accepted else dict.fromkeys(marks.unsettled, "ended")
        write_document(generation / _FILE, marks)

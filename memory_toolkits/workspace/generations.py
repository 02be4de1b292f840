"""Which build of a memory to use. `--rerun` adds a generation and leaves the old ones alone.

A rerun's generation is `open` until its whole command has finished. Until then the same command
resumes it, even where this trajectory is done, and other commands use the generation before it.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from memory_toolkits.inference_utils.calls.journal import read_journal
from memory_toolkits.workspace.documents import Document, read_document, write_document

CONSTRUCTION_FILE = "construction.json"
_RERUN_FILE = "rerun.json"

# `ended`: the command finished with failed questions, which the same command retries.
RerunState = Literal["open", "ended", "accepted"]


@dataclass(frozen=True)
class Rerun:
    # Set where several processes make up one rerun, and those that succeed may be repeated.
    shared_id: str | None = None


class _RerunMark(Document):
    state: RerunState
    shared_id: str | None = None


def _generations(memory_folder: Path) -> list[Path]:
    folders = [path for path in memory_folder.glob("g*") if path.name[1:].isdecimal()]
    return sorted(folders, key=lambda path: int(path.name[1:]))


def _mark(generation: Path) -> _RerunMark:
    return read_document(generation / _RERUN_FILE, _RerunMark) or _RerunMark(state="accepted")


def is_finished(generation: Path) -> bool:
    return (generation / CONSTRUCTION_FILE).exists()


def is_rerun(generation: Path) -> bool:
    return (generation / _RERUN_FILE).exists()


def _has_lent_replies(generation: Path) -> bool:
    return any("lent" in each for each in read_journal(generation / "journal" / "construction"))


def current_generation(memory_folder: Path) -> Path:
    generations = _generations(memory_folder) or [memory_folder / "g1"]
    usable = (each for each in reversed(generations) if _mark(each).state != "open")
    return next(usable, generations[-1])


def generation_to_build(memory_folder: Path, rerun: Rerun | None) -> Path:
    """Call it with the memory folder locked."""
    if rerun is None:
        generation = current_generation(memory_folder)
        set_rerun_state(generation, "accepted")
        return generation
    latest = (_generations(memory_folder) or [memory_folder / "g1"])[-1]
    mark, opened = _mark(latest), _RerunMark(state="open", shared_id=rerun.shared_id)
    if mark.state != "accepted" or (rerun.shared_id and mark.shared_id == rerun.shared_id):
        return latest
    if not (is_finished(latest) or _has_lent_replies(latest)):
        write_document(latest / _RERUN_FILE, opened)
        return latest
    # Renamed into place, since a generation without its mark would count as the current one.
    write_document(memory_folder / "opening" / _RERUN_FILE, opened)
    return (memory_folder / "opening").rename(memory_folder / f"g{int(latest.name[1:]) + 1}")


def set_rerun_state(generation: Path, state: RerunState) -> None:
    mark = _mark(generation)
    if mark.state not in (state, "accepted"):
        write_document(generation / _RERUN_FILE, mark.model_copy(update={"state": state}))

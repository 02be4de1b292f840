"""Which build of a memory to use. `--rerun` adds a generation and leaves the old ones alone."""

import uuid
from pathlib import Path

from memory_toolkits.stages.workspace import (
    Document,
    Workspace,
    locked,
    read_document,
    write_document,
)

CONSTRUCTION_FILE = "construction.json"


class _Token(Document):
    token: str


class RerunTicket:
    """Lasts until its command has finished, so that an interrupted `--rerun` is resumed.

    Without it, the same command would pay again for the trajectories that it had completed.
    """

    def __init__(self, workspace: Workspace, command_digest: str) -> None:
        self._path = workspace.reruns / f"{command_digest}.json"
        with locked(workspace.reruns):
            ticket = read_document(self._path, _Token) or _Token(token=uuid.uuid4().hex)
            write_document(self._path, ticket)
        self.token = ticket.token

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)


def _generations(memory_folder: Path) -> list[Path]:
    folders = [path for path in memory_folder.glob("g*") if path.name[1:].isdecimal()]
    return sorted(folders, key=lambda path: int(path.name[1:]))


def _is_finished(generation: Path) -> bool:
    return (generation / CONSTRUCTION_FILE).exists()


def latest_finished(memory_folder: Path) -> Path | None:
    return next(filter(_is_finished, reversed(_generations(memory_folder))), None)


def generation_to_build(memory_folder: Path, rerun_token: str | None) -> Path:
    """Call it with the memory folder locked."""
    generations = _generations(memory_folder)
    latest = generations[-1] if generations else memory_folder / "g1"
    if rerun_token is None:
        return latest_finished(memory_folder) or latest
    opened_by = read_document(latest / "rerun.json", _Token)
    if opened_by and opened_by.token == rerun_token:
        return latest
    if _is_finished(latest):
        latest = memory_folder / f"g{int(latest.name[1:]) + 1}"
    write_document(latest / "rerun.json", _Token(token=rerun_token))
    return latest

"""Reads the results in output folders, and keeps a folder's leaderboard up to date."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import RunResult
from memory_toolkits.core.storage import digest, from_json, write_atomically
from memory_toolkits.report import Leaderboard
from memory_toolkits.workspace.documents import Workspace, locked
from memory_toolkits.workspace.run_index import load_results

_ERRATA = "errata.json"

logger = logging.getLogger(__name__)

_RESULT_FILES = ("leaderboard.*", "questions.jsonl", "report.html", "hypotheses/*", "plots/*")


def stored_runs(folder: Path, prices: Path | None = None) -> list[RunResult]:
    if Workspace(folder, create=False).root.is_dir() and (runs := load_results(folder, prices)):
        return runs
    raise InputError(
        f"{folder} holds no results. Give the --output-dir of an earlier "
        "memtk run, evaluate or score."
    )


def kept_errata(*folders: Path) -> Path | None:
    """The audit that one of these folders was last given."""
    paths = (Workspace(folder, create=False).root / _ERRATA for folder in folders)
    return next(filter(Path.is_file, paths), None)


def write_leaderboard(
    output_dir: Path,
    folders: Sequence[Path] = (),
    *,
    errata: Path | None = None,
    prices: Path | None = None,
    plots: bool = False,
) -> tuple[Leaderboard, list[Path]]:
    """Of `folders`, or else of `output_dir` itself."""
    workspace = Workspace(output_dir, create=False)
    # A run may still be working there, and its fuller table must not be overwritten.
    with locked(workspace.runs) if workspace.runs.is_dir() else nullcontext():
        runs = [run for folder in folders for run in stored_runs(folder, prices)]
        errata_file = errata or kept_errata(output_dir, *folders)
        board = Leaderboard(runs or load_results(output_dir, prices), errata=errata_file)
        if errata and workspace.root.is_dir():
            write_atomically(workspace.root / _ERRATA, errata.read_bytes())
        return board, board.write(output_dir, plots=plots)


def keep_earlier_results(workspace: Workspace) -> None:
    """`cp -r runs/* new/` leaves out `.memtk`, and the next table would lose the copied rows."""
    folder = workspace.output_dir
    try:
        rows = from_json((folder / "leaderboard.json").read_bytes())["rows"]
        run_ids = [str(row["run_id"]) for row in rows]
    except (OSError, ValueError, LookupError, TypeError):
        return
    foreign = [run_id for run_id in run_ids if not (workspace.runs / run_id).is_dir()]
    if not foreign:
        return
    target = folder / f"earlier-results-{digest(rows)[:8]}"
    for path in (path for pattern in _RESULT_FILES for path in folder.glob(pattern)):
        _copy(path, target / path.relative_to(folder))
    logger.warning(
        "%d of the rows in %s have no work in its hidden .memtk folder, so the new leaderboard "
        "will not have them. The old files are kept in %s. To carry on a copied run without "
        "paying again, copy its .memtk folder too.",
        len(foreign),
        folder,
        target,
    )


def _copy(source: Path, target: Path) -> None:
    if source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target)

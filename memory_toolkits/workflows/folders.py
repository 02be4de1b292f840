"""Reads the results in output folders, and keeps a folder's leaderboard up to date."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import RunResult
from memory_toolkits.core.storage import digest, from_json, write_atomically
from memory_toolkits.planning.commands import Report
from memory_toolkits.planning.experiment import Experiment, TableOptions
from memory_toolkits.report import Leaderboard
from memory_toolkits.workspace.documents import (
    Document,
    Workspace,
    locked,
    read_document,
    write_document,
)
from memory_toolkits.workspace.run_index import load_results

ERRATA, _TABLE, _CITED = "errata.json", "table.json", "cited.csv"

logger = logging.getLogger(__name__)

_RESULT_FILES = ("leaderboard.*", "questions.jsonl", "report.html", "hypotheses/*", "plots/*")


class _KeptTable(Document):
    options: dict[str, Any]


def stored_runs(
    folder: Path, prices: Path | None = None, *, prompts: bool = True
) -> list[RunResult]:
    is_used = Workspace(folder, create=False).root.is_dir()
    if is_used and (runs := load_results(folder, prices, prompts=prompts)):
        return runs
    raise InputError(
        f"{folder} holds no results. Give the --output-dir of an earlier "
        "memtk run, evaluate or score."
    )


def kept_file(name: str, folders: Sequence[Path]) -> Path | None:
    """What one of these folders was last given."""
    paths = (Workspace(folder, create=False).root / name for folder in folders)
    return next(filter(Path.is_file, paths), None)


def _resets(given: Experiment | Report | None) -> bool:
    return isinstance(given, Report) and given.reset_table


def _table_options(given: Experiment | Report | None, folders: Sequence[Path]) -> dict[str, Any]:
    path = None if _resets(given) else kept_file(_TABLE, folders)
    kept = read_document(path, _KeptTable) if path else None
    new = (
        given.model_dump(include=set(TableOptions.own_fields()), exclude_unset=True)
        if given
        else {}
    )
    return (kept.options if kept else {}) | new


def read_leaderboard(
    folders: Sequence[Path], given: Experiment | Report | None = None, kept_in: Sequence[Path] = ()
) -> Leaderboard:
    load, prices = (
        (stored_runs, given.prices) if isinstance(given, Report) else (load_results, None)
    )
    runs = [run for folder in folders for run in load(folder, prices, prompts=False)]
    return leaderboard_of(runs, given, [*kept_in, *folders])


def leaderboard_of(
    runs: Sequence[RunResult], given: Experiment | Report | None, kept_in: Sequence[Path]
) -> Leaderboard:
    """A wrong name in the table options stops a report. A run's results must be written anyway."""
    errata = (given and given.errata) or kept_file(ERRATA, kept_in)
    cited = (given and given.cited) or (None if _resets(given) else kept_file(_CITED, kept_in))
    table = TableOptions.of(**_table_options(given, kept_in))
    board = Leaderboard(runs, errata=errata, table=table, cited=cited)
    if isinstance(given, Report) and (problems := board.unknown_table_names(given)):
        raise InputError(" ".join(problems))
    return board


def write_leaderboard(
    output_dir: Path, given: Experiment | Report | None = None, *, plots: bool = False
) -> tuple[Leaderboard, list[Path]]:
    """Of a report's folders, or else of `output_dir` itself, which keeps what it is given."""
    workspace = Workspace(output_dir, create=False)
    folders = given.folders if isinstance(given, Report) else [output_dir]
    # A run may still be working there, and its fuller table must not be overwritten.
    with locked(workspace.runs) if workspace.runs.is_dir() else nullcontext():
        board = read_leaderboard(folders, given, [output_dir])
        if given and workspace.root.is_dir():
            if given.errata:
                write_atomically(workspace.root / ERRATA, given.errata.read_bytes())
            if given.cited:
                write_atomically(workspace.root / _CITED, given.cited.read_bytes())
            elif _resets(given):
                (workspace.root / _CITED).unlink(missing_ok=True)
            table = _table_options(given, [output_dir])
            if table or (workspace.root / _TABLE).exists():
                write_document(workspace.root / _TABLE, _KeptTable(options=table))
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

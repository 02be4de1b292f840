"""Takes a row off the leaderboard, and on request deletes the work that only it used."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import RunResult
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.layers.open_memory import open_memory
from memory_toolkits.layers.registry import find_layer, make_config
from memory_toolkits.planning import commands
from memory_toolkits.report import Leaderboard
from memory_toolkits.report.pooling import pool_runs
from memory_toolkits.stages.runtime import blamed_layer
from memory_toolkits.workflows.folders import stored_runs, write_leaderboard
from memory_toolkits.workspace.documents import Workspace, locked
from memory_toolkits.workspace.reuse import memories_of, read_origin
from memory_toolkits.workspace.run_index import StoredRow, stored_rows
from memory_toolkits.workspace.upgrade import keep_nameless_accounts


def remove_row(options: commands.Remove) -> Leaderboard:
    """The row goes last, so that the same command finishes a purge that was stopped."""
    folder, run_id = options.folder, options.run_id
    workspace, runs = Workspace(folder, create=False), stored_runs(folder)
    pools = [pool for pool in pool_runs(runs) if run_id in (pool.mean.run_id, *pool.run_ids)]
    if not pools:
        rows = "".join(f"\n  {row.run_id}  {row.marked_label}" for row in Leaderboard(runs).rows)
        raise InputError(f"{folder} has no row with the id '{run_id}'. Its rows are:{rows}")
    run_ids = pools[0].run_ids if run_id == pools[0].mean.run_id else [run_id]
    keep_nameless_accounts(workspace, pools[0].mean.layer)
    if options.purge:
        _purge(workspace, run_ids, options)
    with locked(workspace.runs):
        for each in run_ids:
            stored = workspace.resolve(f"runs/{each}")
            (stored / "run.json").unlink()  # First, so that a half-deleted row is no row.
            shutil.rmtree(stored)
    return write_leaderboard(folder)[0]


def _purge(workspace: Workspace, run_ids: Sequence[str], options: commands.Remove) -> None:
    """Other rows hold copies of the replies that they took, so they lose nothing."""
    rows = stored_rows(workspace)
    others = [row for row in rows if row.run.run_id not in run_ids]
    in_use = {memory for row in others for memory in _memories(workspace, row)}
    for row in (row for row in rows if row.run.run_id in run_ids):
        memories = _memories(workspace, row)
        for memory in sorted(memories - in_use):
            with locked(memory):
                _delete_outside(row.run, memory, options)
                for generation in memory.glob("g*"):  # Renamed, so that no half of one is used.
                    shutil.rmtree(memory / "purged", ignore_errors=True)
                    shutil.rmtree(generation.rename(memory / "purged"))
                shutil.rmtree(memory, ignore_errors=True)
        build_id = row.run.provenance.get("build_id")
        if all(each.run.provenance.get("build_id") != build_id for each in others):
            for record in workspace.builds.glob("*.json"):
                if record.stem.endswith(f"-{build_id}"):
                    record.unlink()


def _memories(workspace: Workspace, row: StoredRow) -> set[Path]:
    """Those that hold its results, and those that it has begun to build."""
    found, build_id = row.memories(), row.run.provenance.get("build_id")
    for history in row.histories():
        for memory in memories_of(workspace, history, row.run.layer):
            if (origin := read_origin(memory)) and origin.build_id == build_id:
                found.add(memory)
    return found


def _delete_outside(run: RunResult, memory: Path, options: commands.Remove) -> None:
    origin = read_origin(memory)
    # Earlier releases wrote no origin, and kept notes of their namespaces in this place.
    if not (origin.is_outside if origin else any(memory.glob("g*/namespaces"))):
        return
    try:
        layer = find_layer(options.memory_type or run.layer)[1]
    except InputError as error:
        raise InputError(
            f"An outside system holds this row's memories, and only its layer can delete them. "
            f"Name it with --memory-type. {error}"
        ) from None
    fields = layer.config_class.model_fields
    stored = {name: value for name, value in run.settings.items() if name in fields}
    config = make_config(layer, stored | options.set)
    for home in memory.glob("g*"):
        with (
            Gateway() as gateway,
            Scope(gateway) as scope,
            blamed_layer(f"{run.layer} could not delete {memory.name}", scope.check),
            open_memory(layer, config, scope, memory.name, home=home) as opened,
        ):
            opened.layer.purge_outside()

"""Opens a memory that a run has built, to list it or to search it."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.results import RunResult
from memory_toolkits.core.types import Memory, Query
from memory_toolkits.inference_utils.accounting.ledger import account_of
from memory_toolkits.layers.interface.config import Affects
from memory_toolkits.layers.open_memory import open_memory
from memory_toolkits.layers.registry import find_layer
from memory_toolkits.planning import commands
from memory_toolkits.planning.builds import BuildRecord, recorded_builds
from memory_toolkits.planning.layer_choices import layer_choices
from memory_toolkits.planning.plan import Build
from memory_toolkits.report import Leaderboard
from memory_toolkits.running.opening import open_runtime
from memory_toolkits.stages.construct import SavedMemory, read_construction
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.runtime import Subject, blamed_layer
from memory_toolkits.workspace.documents import Workspace, locked
from memory_toolkits.workspace.generations import current_generation
from memory_toolkits.workspace.outputs import ConstructionOutput
from memory_toolkits.workspace.reuse import memories_of, read_origin
from memory_toolkits.workspace.run_index import load_results

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Built:
    generation: Path
    output: ConstructionOutput
    record: BuildRecord
    row: RunResult | None = None  # If one was named. It has the settings of the search.


def look_into(options: commands.Memories) -> list[Memory]:
    """With the dataset's own turn ids. A search is recorded and capped as a run's is."""
    built = _named(_built_of(Workspace(options.folder, create=False), options.history), options)
    build, output, home = _build(built, options), built.output, built.generation
    logger.info("The %s memory built on %s UTC.", output.layer, f"{output.created:%Y-%m-%d %H:%M}")
    models = build.models(searching=True) if options.query else []
    k = options.top_k[0]
    subject = Subject(build.name, built.record.build_id, home, {})
    account = account_of(build.name, built.record.build_id)
    with (
        open_runtime(options, models, [account], Progress()) as runtime,
        locked(home.parent),
        runtime.scope(subject, output.trajectory_id, "search") as scope,
        blamed_layer(f"{build.name} failed on '{output.trajectory_id}'", scope.check),
        open_memory(
            build.layer,
            build.config,
            scope,
            output.label_free_id or output.trajectory_id,
            home=home,
            prefixes=output.prefixes,
        ) as memory,
    ):
        memory.load(SavedMemory(home, output.prefixes, output).verified_folder())
        found = memory.retrieve(Query(options.query), k) if options.query else memory.stored()
    if found is None:
        raise InputError(f"{build.name} has no stored_memories() to list. Search it with --query.")
    own = output.dataset_turn_ids
    return [
        replace(m, source_ids=m.source_ids and tuple(own.get(id_, id_) for id_ in m.source_ids))
        for m in found
    ]


def _built_of(workspace: Workspace, history: str) -> list[_Built]:
    """The one that was used last comes first."""
    records, found = recorded_builds(workspace), []
    for folder in memories_of(workspace, history):
        output = read_construction(generation := current_generation(folder))
        if output and output.trajectory_id == history:
            build_id = origin.build_id if (origin := read_origin(folder)) else None
            own = (r for r in records if r.build_id == build_id or _may_be(r, output, build_id))
            found += [_Built(generation, output, record) for record in own]
    if not found:
        names = {path.name.rpartition("-")[0] for path in workspace.memories.glob("*/*/")}
        known = f" It has {', '.join(sorted(names)[:10])}{', ...' * (len(names) > 10)}."
        raise InputError(
            f"{workspace.output_dir} has no finished memory of '{history}'."
            + (did_you_mean(history, names) or known * bool(names))
        )
    return sorted(found, key=lambda each: (each.record.built, each.output.created), reverse=True)


def _may_be(record: BuildRecord, output: ConstructionOutput, build_id: str | None) -> bool:
    """A memory of an earlier release does not name its build."""
    shared = (record.settings.keys() & output.settings.keys()) - {"llm_model", "embedder"}
    agrees = all(record.settings[name] == output.settings[name] for name in shared)
    return not build_id and record.layer == output.layer and agrees


def _named(found: list[_Built], options: commands.Memories) -> _Built:
    layers = sorted({each.record.layer for each in found})
    if not options.layers and len(layers) == 1:
        return found[0]
    if len(options.layers) == 1:
        given = options.layers[0].memory_type
        runs = load_results(options.folder)
        labelled = {row.run_id for row in Leaderboard(runs).rows if row.label == given}
        for run in sorted(runs, key=lambda run: run.provenance["last_run"], reverse=True):
            if run.run_id in labelled or given in (run.run_id, run.label):
                for each in found:
                    if each.record.build_id == run.provenance.get("build_id"):
                        return replace(each, row=run)
        with suppress(InputError, StopIteration):
            name = given if given in layers else find_layer(given)[0]
            return next(each for each in found if each.record.layer == name)
    raise InputError(
        f"Name one of the layers that have a memory of '{options.history}' with --memory-type, or "
        f"a row of one: {', '.join(layers)}."
    )


def _build(built: _Built, options: commands.Memories) -> Build:
    given = options.layers[0].memory_type if options.layers else None
    layer = given if isinstance(given, type) else built.record.layer
    [choice] = layer_choices(options.changed(layers=layer))
    fields = choice.layer.config_class.model_fields
    of_search = {
        name: value
        for name, value in (built.row.settings if built.row else {}).items()
        if name in fields and Affects.SEARCH in fields[name].metadata
    }
    build = choice.build(built.record.preprocessing, built.record.settings_of(choice) | of_search)
    repeat = (origin := read_origin(built.generation.parent)) and origin.repeat
    if replace(build, repeat=repeat or 1).id != built.record.build_id:
        logger.warning("This memory was built with other code or settings than now read it.")
    return build

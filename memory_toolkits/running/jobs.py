"""The unit of work: one build on one trajectory, through the stages that are asked for."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from memory_toolkits.core.errors import InputError, ItemError, PluginError, TransientError
from memory_toolkits.core.results import StageCost, Usage
from memory_toolkits.core.storage import digest
from memory_toolkits.core.types import Trajectory
from memory_toolkits.datasets import open_dataset
from memory_toolkits.layers.interface.config import Affects
from memory_toolkits.layers.interface.services import Fallback
from memory_toolkits.planning.builds import record_build
from memory_toolkits.planning.catalog import row_run_id, search_run_id
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.plan import Build, Evaluation, Plan, Search
from memory_toolkits.running.checkpoints import Checkpoints
from memory_toolkits.running.evaluation import evaluate_search, take_keys
from memory_toolkits.stages.construct import SavedMemory
from memory_toolkits.stages.runtime import Runtime, Subject
from memory_toolkits.stages.search import search_memory
from memory_toolkits.workspace.documents import locked
from memory_toolkits.workspace.generations import (
    Rerun,
    current_generation,
    generation_to_build,
    is_finished,
)
from memory_toolkits.workspace.outputs import SearchOutput
from memory_toolkits.workspace.redo import current_takes
from memory_toolkits.workspace.reuse import Origin, note_origin
from memory_toolkits.workspace.run_index import publish


@dataclass(frozen=True)
class DatasetFile:
    """Enough to open the dataset again in another process."""

    type: str
    path: Path
    digest: str

    def load(self, index: int) -> Trajectory:
        dataset = open_dataset(self.type, self.path)
        if dataset.digest != self.digest:
            raise InputError(f"{self.path} has changed since the run began. Run it again.")
        return dataset.load(index)


@dataclass(frozen=True)
class Job:
    dataset: DatasetFile
    index: int
    build: Build
    searches: tuple[Search, ...] = ()
    evaluations: tuple[Evaluation, ...] = ()  # Each is applied to each search.
    constructs: bool = True
    rerun: Rerun | None = None
    redo: tuple[str, ...] = ()  # Stages.


@dataclass
class JobOutcome:
    trajectory_id: str
    generation: str | None = None  # A workspace reference. None: there is no finished memory.
    unfinished_because: str | None = None
    crash: PluginError | None = None  # Raised once the other layers have finished.
    fallbacks: dict[str, int] = field(default_factory=dict)  # Of construction.
    fallback_examples: list[Fallback] = field(default_factory=list)  # One of each kind.
    errors: list[str] = field(default_factory=list)  # Of failed questions.
    results: dict[str, str] = field(default_factory=dict)  # Run id -> workspace reference.
    usage: dict[str, list[Usage]] = field(default_factory=dict)  # By stage, as from scratch.

    def count(self, costs: Mapping[str, StageCost], *stages: str) -> None:
        for stage in costs.keys() & stages:
            self.usage.setdefault(stage, []).extend(costs[stage].usage)


def jobs_of(plan: Plan, settings: Experiment) -> Iterator[Job]:
    selection, evaluations = plan.selection, tuple(plan.evaluations)
    dataset = selection.dataset
    file = DatasetFile(selection.dataset_type, dataset.path.absolute(), dataset.digest)
    rerun = Rerun(os.environ.get("MEMTK_RERUN_ID")) if settings.rerun and plan.constructs else None
    for build, searches in plan.builds:
        work = build, tuple(searches), evaluations, plan.constructs, rerun, settings.redone_stages
        yield from (Job(file, index, *work) for index in selection.indices)


def run_job(job: Job, runtime: Runtime) -> JobOutcome:
    """One lock covers all stages, so a second process waits and then finds the work done."""
    runtime.gateway.check()
    trajectory = job.dataset.load(job.index)
    outcome = JobOutcome(trajectory.id)
    if crash := runtime.crashes.get(job.build.id):
        return JobOutcome(trajectory.id, crash=crash)
    folder = runtime.workspace.memories / job.build.memory_name(trajectory)
    with locked(folder, runtime.gateway.check):
        try:
            generation = (
                generation_to_build(folder, job.rerun)
                if job.constructs
                else current_generation(folder)
            )
            if not (job.constructs or is_finished(generation)):
                outcome.unfinished_because = "no memory has been built with these settings"
                return outcome
            note_origin(folder, _origin(job.build))
            _run_stages(job, runtime, trajectory, generation, outcome)
            outcome.generation = runtime.workspace.reference(generation)
        except (ItemError, TransientError) as error:
            outcome.unfinished_because = str(error)
        except PluginError as error:
            outcome.crash = runtime.crashes.setdefault(job.build.id, error)
    return outcome


def _origin(build: Build) -> Origin:
    return Origin(
        build_id=build.id,
        repeat=build.repeat,
        settings=digest(build.config.settings_for(Affects.CONSTRUCTION)),
        is_outside=build.outside_system is not None,
    )


def _run_stages(
    job: Job, runtime: Runtime, trajectory: Trajectory, generation: Path, outcome: JobOutcome
) -> None:
    answers = any(search.own_answers for search in job.searches)
    redo = [stage for stage in job.redo if stage == "search" or (answers and stage == "answer")]
    redone = redo + [key for each in job.evaluations for key in take_keys(each, job.redo)]
    takes = current_takes(generation, redone) if job.searches else {}
    checkpoints = Checkpoints(
        runtime, job.build, trajectory, generation, job.searches, takes, redo=redo
    )
    built = checkpoints.construct()
    if job.constructs and runtime.first_time(f"built {job.build.id} {job.dataset.digest}"):
        record_build(runtime.workspace, job.build, job.dataset.digest)
    outcome.usage["construction"] = list(built.cost.usage) if job.constructs else []
    outcome.fallbacks = built.cost.fallbacks
    outcome.fallback_examples = list({each.kind: each for each in built.fallbacks}.values())
    in_mid_history = checkpoints.finish(built)
    saved = SavedMemory(generation, built.prefixes, built)
    subject = Subject(job.build.name, job.build.id, generation, takes, job.redo)
    for search in job.searches:
        searched = in_mid_history.get(search.id) or search_memory(
            runtime, search, trajectory, saved, takes, redo=redo
        )
        _evaluate(job, runtime, search, searched, subject, outcome)


def _evaluate(
    job: Job,
    runtime: Runtime,
    search: Search,
    searched: SearchOutput,
    subject: Subject,
    outcome: JobOutcome,
) -> None:
    outcome.count(searched.stages, "search", "answer")
    if not job.evaluations:
        outcome.errors += [asked.error for asked in searched.questions if asked.error]
    for evaluation in job.evaluations:
        path, output = evaluate_search(runtime, evaluation, searched, subject)
        outcome.errors += [question.error for question in output.result.questions if question.error]
        outcome.count(output.result.stages, *{"answer", "judge"} - searched.stages.keys())
        run_id = row_run_id(search_run_id(search, job.dataset.digest), evaluation)
        outcome.results[run_id] = runtime.workspace.reference(path)
        if job.rerun is None:  # A rerun replaces the old row only once all of it is done.
            publish(runtime.workspace, run_id, outcome.trajectory_id, outcome.results[run_id])

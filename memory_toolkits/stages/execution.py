"""Runs jobs, here or on a cluster, and sums up how they ended."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from memory_toolkits.errors import MemtkError, disk_error
from memory_toolkits.inference_utils.endpoints import Connection
from memory_toolkits.inference_utils.gateway import Gateway
from memory_toolkits.inference_utils.spend import require_price
from memory_toolkits.inference_utils.threads import parallel_map
from memory_toolkits.results import Usage
from memory_toolkits.stages.experiment import Experiment
from memory_toolkits.stages.generations import Rerun, set_rerun_state
from memory_toolkits.stages.jobs import DatasetFile, Job, JobOutcome, run_job
from memory_toolkits.stages.plan import Build, Evaluation, Search
from memory_toolkits.stages.planning import Selection
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.results import publish
from memory_toolkits.stages.runtime import Runtime
from memory_toolkits.stages.workspace import Workspace

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


@dataclass
class Outcome:
    """How an invocation ended. A fatal fault raises instead."""

    run_ids: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)  # Layer, trajectory and why.
    failed_questions: list[str] = field(default_factory=list)  # Their errors.
    fallbacks: Counter[str] = field(default_factory=Counter)  # Of construction.
    spent: list[Usage] = field(default_factory=list)  # By this invocation, without replays.
    fallback_examples: dict[str, str] = field(default_factory=dict)  # By kind.
    rerun: list[Path] = field(default_factory=list)  # The generations of a finished `--rerun`.

    def conclude(self) -> None:
        """Last of all: from here on, the same `--rerun` pays for everything again."""
        for generation in self.rerun:
            set_rerun_state(generation, "ended" if self.failed_questions else "accepted")


@dataclass(frozen=True)
class Work:
    """Builds with their searches, on the selected trajectories."""

    selection: Selection
    builds: Sequence[tuple[Build, Sequence[Search]]]
    evaluations: Sequence[Evaluation] = ()
    constructs: bool = True

    def models(self) -> list[tuple[str, Connection]]:
        models = [each for evaluation in self.evaluations for each in evaluation.models()]
        for build, searches in self.builds:
            models += build.models(searching=False)
            models += [each for search in searches for each in search.build.models(searching=True)]
        return list(dict.fromkeys(models))

    def survey(self, progress: Progress) -> dict[str, dict[str, list[str]]]:
        """The ids of the questions that each search will ask, by trajectory."""
        expected: dict[str, dict[str, list[str]]] = {}
        answered = sum(evaluation.qa_model is not None for evaluation in self.evaluations)
        for index in self.selection.indices:
            trajectory = self.selection.dataset.load(index)
            for build, searches in self.builds:
                if self.constructs:
                    progress.expect(build.name, "construction", len(trajectory.turns))
                for search in searches:
                    ids = [question.id for question in search.questions(trajectory)]
                    expected.setdefault(search.id, {})[trajectory.id] = ids
                    progress.expect(build.name, "search", len(ids))
                    for stage in ("answer", "judge") if answered else ():
                        progress.expect(build.name, stage, len(ids) * answered)
        return expected


def make_runtime(
    experiment: Experiment, gateway: Gateway, accounts: Sequence[str], progress: Progress
) -> Runtime:
    workspace = Workspace(experiment.output_dir or ".")
    gateway.keep_ledger(workspace.spend, accounts)
    batch_sizes = {"answer": experiment.qa_batch_size, "judge": experiment.judge_batch_size}
    return Runtime(workspace, gateway, progress, batch_sizes)


@contextmanager
def open_runtime(
    experiment: Experiment,
    models: Iterable[tuple[str, Connection]],
    accounts: Sequence[str],
    progress: Progress,
) -> Iterator[Runtime]:
    """Keys and prices are checked before the workspace is touched."""
    with Gateway(experiment.gateway_settings()) as gateway:
        for model, connection in models:
            gateway.require(model, connection)
        try:
            yield make_runtime(experiment, gateway, accounts, progress)
        except OSError as error:
            raise disk_error(error) from error


def on_workers(
    runtime: Runtime, function: Callable[[ItemT], ResultT], items: Sequence[ItemT], workers: int
) -> list[ResultT]:
    """The first failure stops all workers, and is the one reported."""

    def guarded(item: ItemT) -> ResultT:
        try:
            return function(item)
        except MemtkError as error:
            runtime.gateway.stop(error)
            runtime.gateway.check()
            raise
        except Exception as error:
            problem = disk_error(error) if isinstance(error, OSError) else MemtkError(repr(error))
            problem.__cause__ = error
            runtime.gateway.stop(problem)
            runtime.gateway.check()
            raise

    runtime.gateway.share_among(min(workers, len(items)))
    # The main thread only waits, so that Ctrl-C never lands between a reply and its record.
    return parallel_map(guarded, items, workers, always_threads=True)


def execute(
    experiment: Experiment, work: Work, runtime: Runtime
) -> tuple[Outcome, list[JobOutcome]]:
    if experiment.max_cost is not None:
        for build, _ in work.builds:
            for model in build.config.other_chat_models():
                require_price(runtime.gateway.prices, model)
    dataset, indices = work.selection.dataset, work.selection.indices
    rerun = (
        Rerun(os.environ.get("MEMTK_RERUN_ID")) if experiment.rerun and work.constructs else None
    )
    file = DatasetFile(experiment.dataset_type, dataset.path.absolute(), dataset.digest)
    jobs = [
        Job(file, index, build, tuple(searches), tuple(work.evaluations), work.constructs, rerun)
        for build, searches in work.builds
        for index in indices
    ]
    workers = experiment.num_workers or experiment.max_concurrency
    if experiment.scheduler:
        from memory_toolkits.stages.cluster import run_on_cluster

        ended = run_on_cluster(experiment, jobs, runtime)
    else:
        ended = on_workers(runtime, lambda job: run_job(job, runtime), jobs, workers)
    outcome = _sum_up(runtime, jobs, ended)
    if rerun and not outcome.unfinished:
        outcome.rerun = [runtime.workspace.resolve(each.generation or "") for each in ended]
        for each in ended if not outcome.failed_questions else ():
            for run_id, reference in each.results.items():
                publish(runtime.workspace, run_id, each.trajectory_id, reference)
    return outcome, ended


def _sum_up(runtime: Runtime, jobs: Sequence[Job], ended: Sequence[JobOutcome]) -> Outcome:
    outcome = Outcome(spent=runtime.gateway.spent.totals())
    for job, each in zip(jobs, ended, strict=True):
        if each.unfinished_because:
            place = f"{job.build.name} on {each.trajectory_id}"
            outcome.unfinished.append(f"{place}: {each.unfinished_because}")
        outcome.failed_questions += each.errors
        outcome.fallbacks.update(each.fallbacks)
        for example in each.fallback_examples:
            place = f"{job.build.name} on {each.trajectory_id} {example.item}".rstrip()
            outcome.fallback_examples.setdefault(example.kind, f"{place}: {example.detail}")
    return outcome

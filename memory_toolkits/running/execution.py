"""Runs jobs, here or on a cluster, and sums up how they ended."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from memory_toolkits.core.errors import InputError, PluginError
from memory_toolkits.core.results import Usage
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.plan import Build, Plan
from memory_toolkits.running.cluster import run_on_cluster
from memory_toolkits.running.jobs import Job, JobOutcome, jobs_of, run_job
from memory_toolkits.running.opening import on_workers
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.runtime import Runtime
from memory_toolkits.workspace.documents import Document, read_document, write_document
from memory_toolkits.workspace.generations import set_rerun_state
from memory_toolkits.workspace.redo import end_takes
from memory_toolkits.workspace.run_index import publish

logger = logging.getLogger(__name__)


@dataclass
class Outcome:
    """How an invocation ended. A fatal fault raises instead."""

    run_ids: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)  # Layer, trajectory and why.
    failed_questions: list[str] = field(default_factory=list)  # Their errors.
    fallbacks: Counter[str] = field(default_factory=Counter)  # Of construction.
    spent: list[Usage] = field(default_factory=list)  # By this invocation, without replays.
    usage: list[Usage] = field(default_factory=list)  # Of all its work, as from scratch.
    fallback_examples: dict[str, str] = field(default_factory=dict)  # By kind.
    rerun: list[Path] = field(default_factory=list)  # The generations of a finished `--rerun`.
    redone: list[Path] = field(default_factory=list)  # Those of a finished `--redo`.

    def conclude(self) -> None:
        """Last of all: from here on, the same `--rerun` or `--redo` pays for everything again."""
        for generation in self.rerun:
            set_rerun_state(generation, "ended" if self.failed_questions else "accepted")
        for generation in self.redone:
            end_takes(generation, accepted=not self.failed_questions)


def survey(plan: Plan, progress: Progress) -> dict[str, dict[str, list[str]]]:
    """Tell `progress` what is coming. Returns each search's question ids, by trajectory."""
    expected: dict[str, dict[str, list[str]]] = {}
    for index in plan.selection.indices:
        trajectory = plan.selection.dataset.load(index)
        for build, searches in plan.builds:
            if plan.constructs:
                progress.expect(build.name, "construction", len(trajectory.turns))
            for search in searches:
                ids = [question.id for question in search.questions(trajectory)]
                expected.setdefault(search.id, {})[trajectory.id] = ids
                progress.expect(build.name, "search", len(ids))
                for evaluation in plan.evaluations:
                    for stage in evaluation.stage_models:
                        progress.expect(build.name, stage, len(ids))
    return expected


class _ServiceRecord(Document):
    service: str


def _require_same_system(runtime: Runtime, build: Build, *, rerun: bool) -> None:
    """One outside system's results must not pass for those of the next one at its address."""
    system = build.outside_system
    if not (system and (name := system.ask_name(runtime.gateway))):
        return
    path = runtime.workspace.builds / f"service-{build.id}.json"
    earlier = read_document(path, _ServiceRecord)
    if earlier and earlier.service != name and not rerun:
        raise InputError(
            f"{system.address} is now '{name}', but was '{earlier.service}' when this folder last "
            "used it. Give it a row of its own with --set name=NAME, or replace the old row with "
            "--rerun."
        )
    write_document(path, _ServiceRecord(service=name))


def _jobs(plan: Plan, settings: Experiment, runtime: Runtime) -> Iterator[Job]:
    for build, _ in plan.builds:
        for model in build.config.other_chat_models():
            runtime.gateway.require_price(build.config.chat_spec(model))
        if (system := build.outside_system) and system.notice and runtime.first_time(system.notice):
            logger.warning(system.notice)
            runtime.note_unreported()
        _require_same_system(runtime, build, rerun=settings.rerun and plan.constructs)
    return jobs_of(plan, settings)


def execute(
    plans: Sequence[Plan], settings: Experiment, runtime: Runtime
) -> tuple[Outcome, list[JobOutcome]]:
    jobs = [job for plan in plans for job in _jobs(plan, settings, runtime)]
    workers = settings.num_workers or settings.max_concurrency
    if settings.scheduler:
        ended = run_on_cluster(settings, jobs, runtime)
    else:
        ended = on_workers(runtime, lambda job: run_job(job, runtime), jobs, workers)
    crashes = {
        job.build.id: each.crash for job, each in zip(jobs, ended, strict=True) if each.crash
    }
    if crashes:
        first, *others = crashes.values()
        raise PluginError("\n".join(map(str, (first, *others)))) from first.__cause__
    outcome = _sum_up(runtime, jobs, ended)
    if any(job.rerun for job in jobs) and not outcome.unfinished:
        outcome.rerun = [runtime.workspace.resolve(each.generation or "") for each in ended]
        for each in ended if not outcome.failed_questions else ():
            for run_id, reference in each.results.items():
                publish(runtime.workspace, run_id, each.trajectory_id, reference)
    if settings.redo and not outcome.unfinished:
        outcome.redone = [runtime.workspace.resolve(each.generation or "") for each in ended]
    return outcome, ended


def _sum_up(runtime: Runtime, jobs: Sequence[Job], ended: Sequence[JobOutcome]) -> Outcome:
    outcome = Outcome(spent=runtime.gateway.spent.totals())
    for job, each in zip(jobs, ended, strict=True):
        if each.unfinished_because:
            place = f"{job.build.name} on {each.trajectory_id}"
            outcome.unfinished.append(f"{place}: {each.unfinished_because}")
        outcome.failed_questions += each.errors
        outcome.usage += [used for stage in each.usage.values() for used in stage]
        outcome.fallbacks.update(each.fallbacks)
        for example in each.fallback_examples:
            place = f"{job.build.name} on {each.trajectory_id} {example.item}".rstrip()
            outcome.fallback_examples.setdefault(example.kind, f"{place}: {example.detail}")
    return outcome

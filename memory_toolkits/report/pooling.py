"""Decides which stored runs make one row: slices and copies merge, and repeats pool."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from statistics import fmean

from memory_toolkits.core.results import STAGES, QuestionResult, RunResult, TrajectoryResult
from memory_toolkits.report.scores import besides_k, expected_questions, with_standard_metrics

_LEFT_OUT = "Some histories were run more often than others. Their extra results are left out."


@dataclass
class Pool:
    repeats: list[RunResult]
    run_ids: list[str]  # Of all the stored runs behind the row.

    @cached_property
    def mean(self) -> RunResult:
        """The first repeat with each question's mean scores. It has what all have finished."""
        first, *others = self.repeats
        if not others:
            return first.model_copy(update={"run_id": first.repeat_of or first.run_id})
        finished = [{t.trajectory_id: t for t in run.trajectories} for run in self.repeats]
        trajectories = [
            _mean_trajectory([each[name] for each in finished])
            for name in finished[0]
            if all(name in each for each in finished)
        ]
        update = {"run_id": first.repeat_of or first.run_id, "trajectories": trajectories}
        return first.model_copy(update=_joined_headers(self.repeats) | update)


def pool_runs(runs: Iterable[RunResult]) -> list[Pool]:
    parts: dict[str, dict[str, list[RunResult]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        parts[run.repeat_of or run.run_id][run.run_id].append(with_standard_metrics(run))
    pools = []
    for by_id in parts.values():
        stored = sorted(by_id.values(), key=lambda same: same[0].provenance.get("repeat", 1))
        pools.append(Pool([*chain.from_iterable(map(_independent, stored))], list(by_id)))
    return _without_needless_k(pools)


def _joined_headers(runs: Sequence[RunResult]) -> dict[str, object]:
    expected: dict[str, dict[str, None]] = defaultdict(dict)
    for trajectory_id, question_id in chain.from_iterable(map(expected_questions, runs)):
        expected[trajectory_id][question_id] = None
    return {
        "expected": {trajectory_id: list(names) for trajectory_id, names in expected.items()},
        "history_turns": {name: n for run in runs for name, n in run.history_turns.items() if n},
        "doubts": {code: reason for run in runs for code, reason in run.doubts.items()},
        "notes": list(dict.fromkeys(note for run in runs for note in run.notes)),
    }


def _independent(parts: Sequence[RunResult]) -> list[RunResult]:
    """As many whole repeats as the folders that hold one run can make up between them."""
    if len(parts) == 1:
        return list(parts)
    versions: dict[str, list[TrajectoryResult]] = defaultdict(list)
    for trajectory in chain.from_iterable(part.trajectories for part in parts):
        versions[trajectory.trajectory_id].append(trajectory)
    distinct = [_distinct(each) for each in versions.values()]
    count = min(map(len, distinct), default=1)
    merged = parts[0].model_copy(update=_joined_headers(parts))
    if any(_scores(extra) != _scores(each[0]) for each in distinct for extra in each[count:]):
        merged.notes.append(_LEFT_OUT)
    return [
        merged.model_copy(update={"trajectories": [each[number] for each in distinct]})
        for number in range(count)
    ]


def _distinct(versions: Sequence[TrajectoryResult]) -> list[TrajectoryResult]:
    """The fullest versions, oldest first. Copies share the moment at which their work was done."""
    most = max(map(_scored_count, versions))
    by_moment: dict[float, TrajectoryResult] = {}
    for version in sorted(versions, key=lambda each: max(_moments(each)), reverse=True):
        if _scored_count(version) == most:
            by_moment.setdefault(_moments(version)[0], version)
    return [by_moment[moment] for moment in sorted(by_moment)]


def _moments(trajectory: TrajectoryResult) -> list[float]:
    costs = (trajectory.stages.get(stage) for stage in STAGES)
    return [cost.ended for cost in costs if cost and cost.ended] or [0.0]


def _scores(trajectory: TrajectoryResult) -> list[object]:
    return [question.metrics for question in trajectory.questions]


def _scored_count(trajectory: TrajectoryResult) -> int:
    return sum(question.error is None for question in trajectory.questions)


def _mean_trajectory(versions: Sequence[TrajectoryResult]) -> TrajectoryResult:
    same: dict[str, list[QuestionResult]] = defaultdict(list)
    for question in chain.from_iterable(version.questions for version in versions):
        same[question.question_id].append(question)
    questions = [_mean_question(each) for each in same.values() if len(each) == len(versions)]
    return versions[0].model_copy(update={"questions": questions})


def _mean_question(versions: Sequence[QuestionResult]) -> QuestionResult:
    metrics = {}
    for name in versions[0].metrics:
        values = [value for each in versions if (value := each.metrics.get(name)) is not None]
        metrics[name] = fmean(values) if values else None
    error = next((each.error for each in versions if each.error), None)
    return replace(versions[0], metrics={} if error else metrics, error=error)


def _without_needless_k(pools: Sequence[Pool]) -> list[Pool]:
    """A control or a whole history shows the same at every k, and so gets one row."""
    sweeps: dict[str, list[Pool]] = defaultdict(list)
    for pool in pools:
        sweeps[besides_k(pool.mean)].append(pool)
    needless: set[str] = set()
    for kept, *others in sweeps.values():
        ks = sorted({pool.mean.settings.get("top_k", 0) for pool in (kept, *others)})
        if len(ks) > 1 and all(_shows_the_same(kept, other) for other in others):
            kept.mean.notes = [*kept.mean.notes, f"The same for k = {', '.join(map(str, ks))}."]
            kept.mean.provenance = kept.mean.provenance | {"same_for_k": ks}
            kept.run_ids += [run_id for other in others for run_id in other.run_ids]
            needless |= {other.mean.run_id for other in others}
    return [pool for pool in pools if pool.mean.run_id not in needless]


def _shows_the_same(first: Pool, second: Pool) -> bool:
    def seen(pool: Pool) -> list[object]:
        return [
            (t.memories, [(q.retrieved, q.prediction, q.error) for q in t.questions])
            for run in pool.repeats
            for t in run.trajectories
        ]

    ranks = any(memory.ranked for t in first.mean.trajectories for memory in t.memories)
    ignores_k = first.mean.control or not ranks
    return ignores_k and bool(first.mean.trajectories) and seen(first) == seen(second)

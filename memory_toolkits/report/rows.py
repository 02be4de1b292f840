"""One run, summed up. A row's fields are the keys of its entry in leaderboard.json."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import stdev
from typing import Any, Literal

import numpy as np

from memory_toolkits.core.results import QuestionResult, RunResult, Scoring
from memory_toolkits.report.costs import StageUsage, cost_of_use, method_dollars, usage_by_stage
from memory_toolkits.report.pooling import Pool
from memory_toolkits.report.scores import (
    Clustered,
    Scores,
    empty_contexts,
    expected_questions,
    repeat_means,
    results_of,
    score,
    split_by_category,
)
from memory_toolkits.scoring.statistics import Interval

Status = Literal["complete", "degraded", "incomplete"]


@dataclass(slots=True, kw_only=True)
class Row:
    run_id: str
    label: str
    layer: str
    dataset: str
    control: bool
    group: int = 1
    rank: int | None = None
    ties: str | None = None  # Rows of a group that share a letter cannot be told apart.
    newest: bool = False  # Its group has rows of its layer from earlier commands.
    settings: dict[str, Any]
    terms: dict[str, str | None]
    status: Status
    doubts: list[str]
    doubt_reasons: dict[str, str]
    answers_itself: bool
    repeats: int
    repeat_scores: dict[str, list[float]]  # By metric. Empty for a single run, as is `spread`.
    spread: dict[str, float]  # The standard deviation between repeats.
    histories: int
    questions: dict[str, int]
    metrics: dict[str, float | None]
    intervals: dict[str, Interval | None]
    samples: dict[str, int]
    by_category: dict[str, dict[str, float | None]]
    category_intervals: dict[str, dict[str, Interval | None]]
    category_questions: dict[str, int]
    without_errata: Scores | None
    context_tokens: float | None
    cuts: dict[str, int]
    turns_cited: float | None
    turns_shown: float | None
    search_seconds_p50: float | None
    search_seconds_p95: float | None
    write_seconds: float | None
    usage: dict[str, StageUsage | None]
    dollars: float | None
    dollars_per_correct: float | None
    cost_of_use: dict[str, float | None]
    failure_causes: dict[str, int]
    errors: dict[str, int]
    fallbacks: dict[str, int]
    notes: list[str]
    provenance: dict[str, Any]

    @property
    def unfinished(self) -> int:
        """How many expected questions have no result at all."""
        return self.questions["expected"] - self.questions["scored"] - self.questions["failed"]

    @property
    def answered_elsewhere(self) -> bool:
        return "predictions_file" in self.provenance

    @property
    def marks(self) -> list[str]:
        """What a reader must know before comparing this row with another."""
        kinds = {"control": self.control, "own answers": self.answers_itself}
        kinds["answered elsewhere"] = self.answered_elsewhere
        status = [] if self.status == "complete" else [self.status]
        return [*(kind for kind, applies in kinds.items() if applies), *status, *self.doubts]

    @property
    def marked_label(self) -> str:
        return f"{self.label} ({', '.join(self.marks)})" if self.marks else self.label

    @property
    def screen_label(self) -> str:
        """Not for a paper, to which the order of the runs is nothing."""
        return self.marked_label + " (newest)" * self.newest


def summarise(
    pool: Pool, label: str, faulty: Collection[str] | None, doubts: dict[str, str]
) -> Row:
    """`faulty` holds the ids of the questions whose gold answer an audit rejects, if any."""
    run = pool.mean
    numbers = {name: number for number, name in enumerate(run.expected)}

    def clustered(each: RunResult) -> Clustered:
        scored = ((name, q) for name, q in results_of(each) if q.error is None)
        return [(numbers.setdefault(name, len(numbers)), q) for name, q in scored]

    mean, repeats = clustered(run), list(map(clustered, pool.repeats))
    scored = [question for repeat in repeats for _, question in repeat]
    repeats = repeats if len(repeats) > 1 else []
    errors = Counter(_error_kind(q.error) for _, q in results_of(run) if q.error is not None)
    expected = len(expected_questions(run))
    overall, by_repeat = score(run.scoring, mean, repeats), repeat_means(run.scoring, mean, repeats)
    categories = {
        name: score(run.scoring, part, repeats) for name, part in split_by_category(mean).items()
    }
    audited = (
        None if faulty is None else [each for each in mean if each[1].question_id not in faulty]
    )
    usage = usage_by_stage(pool.repeats)
    dollars = method_dollars(usage)
    costs = [cost for each in pool.repeats for t in each.trajectories for cost in t.stages.values()]
    fallbacks = dict(sum((Counter(cost.fallbacks) for cost in costs), Counter[str]()).most_common())
    searched = (question for each in pool.repeats for _, question in results_of(each))
    latencies = [q.search_seconds for q in searched if q.search_seconds is not None]
    cuts = _cuts(run)
    return Row(
        run_id=run.run_id,
        label=label,
        layer=run.layer,
        dataset=run.dataset,
        control=run.control,
        settings=run.settings,
        terms=run.terms.model_dump(),
        status=_status(expected, len(mean), fallbacks),
        doubts=list(doubts),
        doubt_reasons=doubts,
        answers_itself=run.answers_itself,
        repeats=len(pool.repeats),
        repeat_scores=by_repeat,
        spread={name: stdev(each) for name, each in by_repeat.items() if len(each) > 1},
        histories=len(run.expected),
        questions={"expected": expected, "scored": len(mean), "failed": errors.total()},
        metrics=overall.metrics,
        intervals=overall.intervals,
        samples=overall.samples,
        by_category={name: scores.metrics for name, scores in categories.items()},
        category_intervals={name: scores.intervals for name, scores in categories.items()},
        category_questions={name: scores.questions for name, scores in categories.items()},
        without_errata=None if audited is None else score(run.scoring, audited, repeats),
        context_tokens=_mean(question.context_tokens for question in scored),
        cuts=cuts,
        turns_cited=_mean(question.turns_cited for question in scored),
        turns_shown=_mean(question.turns_shown for question in scored),
        search_seconds_p50=_percentile(latencies, 50),
        search_seconds_p95=_percentile(latencies, 95),
        write_seconds=_mean(cost.write_seconds for cost in costs),
        usage=usage,
        dollars=dollars,
        dollars_per_correct=_per_correct_answer(dollars, run.scoring, [q for _, q in mean]),
        cost_of_use=cost_of_use(pool.repeats, usage),
        failure_causes=dict(Counter(q.failure_cause for _, q in mean if q.failure_cause)),
        errors=dict(errors.most_common()),
        fallbacks=fallbacks,
        notes=[*_notes(run), *_context_notes(run, cuts), *_unfinished_repeats(pool)],
        provenance=run.provenance,
    )


def _status(expected: int, scored: int, fallbacks: dict[str, int]) -> Status:
    if not scored or scored < expected:
        return "incomplete"
    return "degraded" if fallbacks else "complete"


def _notes(run: RunResult) -> list[str]:
    """Coverage is known only here, once the parts from every folder are merged."""
    covered, in_file = len(run.expected), run.provenance.get("trajectories_in_file") or 0
    notes = list(run.notes)
    if covered < in_file:
        notes.append(f"Covers {covered:,} of the file's {in_file:,} histories.")
    if (most := run.settings.get("max_questions") or -1) in map(len, run.expected.values()):
        notes.append(f"Only the first {most:,} questions of each history, which is no fair sample.")
    if size := run.settings.get("sample_questions"):
        notes.append(f"A random sample of {size:,} questions.")
    notes += _composition(run)
    costs = (each for trajectory in run.trajectories for each in trajectory.stages.items())
    if unreported := dict.fromkeys(stage for stage, cost in costs if cost.unreported):
        stages = ", ".join(unreported)
        notes.append(f"Its cost is unknown, as the service did not report its use in: {stages}.")
    return notes


def _composition(run: RunResult) -> Iterator[str]:
    """Of a row that leaves questions out, since categories differ in how hard they are."""
    counts = Counter(question.category for _, question in results_of(run))
    whole = Counter[str](run.provenance.get("categories_in_file", {}))
    if counts and (whole or run.settings.get("max_questions")) and counts != whole:
        shares = (
            f"{name} {counts[name]:,} ({counts[name] / counts.total():.0%}"
            + (f"; {whole[name] / whole.total():.0%} in the file)" if whole else ")")
            for name in sorted(counts | whole)
        )
        yield f"Questions by category: {', '.join(shares)}."


def _cuts(run: RunResult) -> dict[str, int]:
    cut = [question for _, question in results_of(run) if question.cut]
    shortened = sum(question.shortened is not None for question in cut)
    left_out = sum(len(question.cut) for question in cut) - shortened
    return {"questions": len(cut), "shortened": shortened, "left_out": left_out}


def _context_notes(run: RunResult, cuts: dict[str, int]) -> Iterator[str]:
    empty = empty_contexts(run)
    if cuts["questions"]:
        yield (
            f"The context was cut to fit for {cuts['questions']:,} of {len(empty):,} questions "
            f"(memories shortened: {cuts['shortened']:,}, left out: {cuts['left_out']:,})."
        )
    if any(empty) and not all(empty) and not (run.control or run.answers_itself):
        yield f"The context was empty for {sum(empty):,} of {len(empty):,} questions."


def _unfinished_repeats(pool: Pool) -> Iterator[str]:
    """One of them leaves the whole row incomplete, and the row's own id would remove them all."""
    for number, run in enumerate(pool.repeats, start=1):
        if run.repeat_of and len(run.trajectories) < len(run.expected):
            yield f"To give up only the unfinished repeat {number}: memtk remove DIR {run.run_id}"


def _error_kind(error: str) -> str:
    """`STAGE: KIND`, without the detail."""
    return ": ".join(error.split(": ")[:2])


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _percentile(values: Sequence[float], percent: int) -> float | None:
    return float(np.percentile(values, percent)) if values else None


def _per_correct_answer(
    dollars: float | None, scoring: Scoring, scored: Sequence[QuestionResult]
) -> float | None:
    correct = sum(scoring.correctness(question.metrics) or 0 for question in scored)
    return dollars / correct if dollars is not None and correct else None

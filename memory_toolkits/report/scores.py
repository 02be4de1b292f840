"""Ways to read a run: its questions, and the means and intervals of their scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from memory_toolkits.core.results import Metric, QuestionResult, RunResult, Scoring
from memory_toolkits.core.storage import digest
from memory_toolkits.scoring.answers import VERDICT, word_scorer
from memory_toolkits.scoring.retrieval import RECALL
from memory_toolkits.scoring.statistics import (
    Interval,
    average_estimates,
    estimate_mean,
    interval,
    with_repeats,
)

Clustered = Sequence[tuple[int, QuestionResult]]  # Each question after its trajectory's number.

STANDARD_METRICS = {
    m.name: m for scorer in (VERDICT, word_scorer(), RECALL) for m in scorer.metrics
}

QuestionKey = tuple[str, str]  # Trajectory id, question id.


@dataclass(frozen=True, slots=True)
class Scores:
    questions: int
    metrics: dict[str, float | None]
    intervals: dict[str, Interval | None]
    samples: dict[str, int]  # The number of questions behind each mean.


def score(scoring: Scoring, scored: Clustered, repeats: Sequence[Clustered] = ()) -> Scores:
    """Each metric over the questions that have it. `scored` holds no failed question.

    With `repeats`, it holds each question's mean over them, and the intervals widen.
    """
    means = repeat_means(scoring, scored, repeats)
    given = dict.fromkeys(name for _, question in scored for name in question.metrics)
    derived = {name: None for name, metric in scoring.metrics.items() if metric.of}
    names = [*STANDARD_METRICS | given | derived]
    scores = Scores(len(scored), dict.fromkeys(names), dict.fromkeys(names), {})
    for name in names:
        metric = scoring.metrics[name]
        if parts := [
            values for part in _parts(metric, scored) if (values := _values(metric, part))
        ]:
            estimates = [estimate_mean(*zip(*part, strict=True)) for part in parts]
            scores.metrics[name] = fmean(fmean(value for value, _ in part) for part in parts)
            scores.intervals[name] = interval(
                with_repeats(average_estimates(estimates), means.get(name, ()))
            )
            scores.samples[name] = sum(map(len, parts))
    return scores


def repeat_means(
    scoring: Scoring, scored: Clustered, repeats: Sequence[Clustered]
) -> dict[str, list[float]]:
    """By metric: each repeat's score on the questions of `scored`."""
    wanted = {(cluster, question.question_id) for cluster, question in scored}
    means = defaultdict(list)
    for repeat in repeats:
        same = [entry for entry in repeat if (entry[0], entry[1].question_id) in wanted]
        for name, mean in score(scoring, same).metrics.items():
            if mean is not None:
                means[name].append(mean)
    return dict(means)


def split_by_category(scored: Clustered) -> dict[str, Clustered]:
    parts: dict[str, list[tuple[int, QuestionResult]]] = defaultdict(list)
    for entry in scored:
        parts[entry[1].category].append(entry)
    return dict(sorted(parts.items()))


def _parts(metric: Metric, scored: Clustered) -> list[Clustered]:
    """The sets of questions whose means weigh the same in the metric."""
    if metric.measures == "retrieval":
        # A layer whose only known recalls are the zeros of its empty searches has none.
        found = [entry for entry in scored if entry[1].retrieved and entry[1].evidence]
        if found and not _values(metric, found):
            return []
    if metric.aggregate == "mean_of_categories":
        return list(split_by_category(scored).values())
    if metric.aggregate == "mean_of_abstentions":
        return [[entry for entry in scored if entry[1].abstention]]
    return [scored]


def _values(metric: Metric, scored: Clustered) -> list[tuple[float, int]]:
    """Each score, with its cluster."""
    name = metric.of or metric.name
    return [(value, cluster) for cluster, q in scored if (value := q.metrics.get(name)) is not None]


def results_of(run: RunResult) -> Iterator[tuple[str, QuestionResult]]:
    """Each question's result, after its trajectory's id."""
    for trajectory in run.trajectories:
        for question in trajectory.questions:
            yield trajectory.trajectory_id, question


def expected_questions(run: RunResult) -> list[QuestionKey]:
    """Every question that the run set out to answer, with or without a result."""
    planned = [(trajectory, name) for trajectory, names in run.expected.items() for name in names]
    finished = [(trajectory, question.question_id) for trajectory, question in results_of(run)]
    return list(dict.fromkeys(planned + finished))


def empty_contexts(run: RunResult) -> list[bool]:
    """For each question whose context is known, whether it holds no text."""
    return [
        not question.context(trajectory.memories).strip()
        for trajectory in run.trajectories
        for question in trajectory.questions
        if question.error is None and question.context_tokens is not None
    ]


def with_standard_metrics(run: RunResult) -> RunResult:
    """Every row has them, if only as nulls, so that exports keep their keys."""
    scoring = run.scoring.model_copy(update={"metrics": STANDARD_METRICS | run.scoring.metrics})
    return run.model_copy(update={"scoring": scoring})


def besides_k(run: RunResult) -> str:
    """Equal for the points of one sweep over k."""
    settings = {name: value for name, value in run.settings.items() if name != "top_k"}
    origin = [run.provenance.get(name) for name in ("layer_version", "layer_identity", "code")]
    return digest(run.label, run.dataset, run.terms.model_dump(), settings, origin, run.expected)

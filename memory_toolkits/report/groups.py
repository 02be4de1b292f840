"""Sorts rows into groups that met on equal terms, and ranks and tests within each."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations, product

import numpy as np

from memory_toolkits.core.results import Metric, RunResult, Scoring
from memory_toolkits.core.storage import digest
from memory_toolkits.report.cited import Cited
from memory_toolkits.report.doubts import NOT_RANKED
from memory_toolkits.report.formatting import counted
from memory_toolkits.report.labels import natural_order
from memory_toolkits.report.rows import Row
from memory_toolkits.report.scores import expected_questions, results_of
from memory_toolkits.scoring.retrieval import CONTEXT_RECALL, EVIDENCE_RECALL, RECALL_IN_K_TURNS
from memory_toolkits.scoring.statistics import ALPHA, holm, paired_p_value, tie_letters


@dataclass(frozen=True, slots=True)
class Comparison:
    """A paired test. The rows are named by `run_id`: the higher ranked first, a control last."""

    first: str
    second: str
    difference: float
    p_value: float | None
    p_holm: float | None

    @property
    def significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA


@dataclass(slots=True)
class Group:
    number: int
    title: str
    basis: dict[str, str | None]  # All that its rows have in common.
    metric: str  # What its rows are ranked by.
    rows: list[Row]  # Ranked rows, then the unranked, then the controls.
    comparisons: list[Comparison]
    metrics: dict[str, Metric]  # Every metric of its rows, by name.
    runners_up: list[str]  # The other metrics that its rules can rank by.
    control_comparisons: list[Comparison]  # Corrected apart, so that they move no tie.
    cited: list[Cited] = field(default_factory=list)

    @property
    def main(self) -> Metric:
        return self.metrics[self.metric]

    @property
    def context_metric(self) -> str:
        """The score of all that a layer showed, which evidence recall is not."""
        return CONTEXT_RECALL.name if self.metric in self.recalls else self.metric

    @property
    def recalls(self) -> list[str]:
        return _recalls(self.rows)


def _recalls(rows: Sequence[Row]) -> list[str]:
    """The recalls of the ranked memories, fairest first. Mostly the two are equal, and one does."""
    fair, plain = RECALL_IN_K_TURNS.name, EVIDENCE_RECALL.name
    known = (row for row in rows if fair in row.samples and not row.control)
    return [fair, plain] if any(_rounded(r, fair) != _rounded(r, plain) for r in known) else [plain]


def form_groups(rows: Sequence[Row], runs: dict[str, RunResult]) -> list[Group]:
    """Also fills in each row's `group`, `rank` and `ties`."""
    bases = {row.run_id: _basis(runs[row.run_id]) for row in rows}
    members: dict[str, list[Row]] = defaultdict(list)
    hosts: dict[str, str] = {}  # Predictions join the first group that differs only in answering.
    for row in sorted(rows, key=lambda row: row.answered_elsewhere):
        key = digest(basis := bases[row.run_id])
        if basis["qa_model"]:
            hosts.setdefault(digest(basis | {"qa_model": None, "answer_prompt": None}), key)
        members[hosts.get(key, key) if row.answered_elsewhere else key].append(row)
    titles = Counter(_title(runs[same[0].run_id]) for same in members.values())
    groups = []
    for number, same in enumerate(members.values(), start=1):
        run = runs[same[0].run_id]
        metrics = {n: m for row in same for n, m in runs[row.run_id].scoring.metrics.items()}
        metric = _ranking_metric(same, run.scoring)
        ordered = sorted(same, key=lambda row: _order(row, metric))
        ranked = [row for row in ordered if _is_ranked(row, metric)]
        for row in ordered:
            row.group = number
        _mark_newest(ordered)
        _assign_ranks(ranked, metric)
        comparisons = _compare([*combinations(ranked, 2)], runs, metric)
        controls = [row for row in ordered if row.control and row.status != "incomplete"]
        framed = _compare([*product(ranked, controls)], runs, metric)
        _assign_ties(ranked, comparisons)
        title = _title(run)
        if titles[title] > 1:
            title = _title(run, name_histories=True)
        title = f"Group {number}: {title}" if len(members) > 1 else title
        others = [*dict.fromkeys(n for tier in run.scoring.ranking for n in tier if n != metric)]
        basis = bases[run.run_id]
        groups.append(
            Group(number, title, basis, metric, ordered, comparisons, metrics, others, framed)
        )
    return groups


def _basis(run: RunResult) -> dict[str, str | None]:
    questions = digest(sorted(expected_questions(run)))
    basis = {"dataset": run.dataset, "protocol": run.protocol, "questions": questions}
    return {**basis, **run.terms.model_dump()}


def _title(run: RunResult, *, name_histories: bool = False) -> str:
    questions = expected_questions(run)
    names = list(dict.fromkeys(trajectory for trajectory, _ in questions))
    histories = counted(len(names), "history", "histories")
    if name_histories:
        listed = [*names[:2], "...", names[-1]] if len(names) > 3 else names
        histories += f" ({', '.join(listed)})"
    parts = [f"{run.dataset}, {counted(len(questions), 'question')} on {histories}"]
    if run.terms.qa_model:
        parts.append(f"answered by {run.terms.qa_model}")
    elif all(question.prediction is None for _, question in results_of(run)):
        parts.append("retrieval only")
    if run.terms.judge_model:
        parts.append(f"judged by {run.terms.judge_model}")
    if run.terms.official_protocol:
        parts.append(f"under the protocol {run.terms.official_protocol}")
    return ", ".join(parts)


def _ranking_metric(rows: Sequence[Row], scoring: Scoring) -> str:
    def sample(name: str) -> int:
        return max(row.samples.get(name, 0) for row in rows)

    best = [max(tier, key=sample) for tier in [*scoring.ranking, [EVIDENCE_RECALL.name]]]
    metric = next(filter(sample, best), best[0] if rows[0].terms["judge_model"] else best[-1])
    return _recalls(rows)[0] if metric == EVIDENCE_RECALL.name else metric


def _is_ranked(row: Row, metric: str) -> bool:
    barred = row.control or row.status == "incomplete" or NOT_RANKED.intersection(row.doubts)
    return not barred and row.metrics.get(metric) is not None


def _order(row: Row, metric: str) -> tuple[object, ...]:
    return (
        row.control,
        not _is_ranked(row, metric),
        -_rounded(row, metric),
        natural_order(row.label),
    )


def _rounded(row: Row, metric: str) -> float:
    """The order of summation must not decide a rank."""
    return round(row.metrics.get(metric) or 0.0, 12)


def _mark_newest(rows: Sequence[Row]) -> None:
    by_age = sorted(rows, key=lambda row: row.provenance.get("last_run", ""))
    for layer in {row.layer for row in rows}:
        own = [(row, row.provenance.get("invocation")) for row in by_age if row.layer == layer]
        for row, command in own if len({command for _, command in own}) > 1 else ():
            row.newest = command == own[-1][1]


def _assign_ranks(ranked: Sequence[Row], metric: str) -> None:
    scores = [_rounded(row, metric) for row in ranked]
    for row, score in zip(ranked, scores, strict=True):
        row.rank = scores.index(score) + 1


def _compare(
    pairs: Sequence[tuple[Row, Row]], runs: dict[str, RunResult], metric: str
) -> list[Comparison]:
    if not pairs:
        return []
    keys = expected_questions(runs[pairs[0][0].run_id])
    clusters = np.unique([trajectory for trajectory, _ in keys], return_inverse=True)[1]
    scores = {}
    for run_id in {row.run_id for pair in pairs for row in pair}:
        by_key = {(t, q.question_id): q.metrics.get(metric) for t, q in results_of(runs[run_id])}
        scores[run_id] = np.array([by_key[key] for key in keys], dtype=float)
    means, p_values = [], []
    for first, second in pairs:
        differences = scores[first.run_id] - scores[second.run_id]
        paired = ~np.isnan(differences)
        repeats = (row.repeat_scores.get(metric, ()) for row in (first, second))
        means.append(float(differences[paired].mean()) if paired.any() else 0.0)
        p_values.append(paired_p_value(differences[paired], clusters[paired], *repeats))
    tests = zip(pairs, means, p_values, holm(p_values), strict=True)
    return [
        Comparison(a.run_id, b.run_id, mean, p, adjusted) for (a, b), mean, p, adjusted in tests
    ]


def _assign_ties(ranked: Sequence[Row], comparisons: Sequence[Comparison]) -> None:
    if all(comparison.p_value is None for comparison in comparisons):
        return
    place = {row.run_id: index for index, row in enumerate(ranked)}
    different = [(place[c.first], place[c.second]) for c in comparisons if c.significant]
    for row, letters in zip(ranked, tie_letters(len(ranked), different), strict=True):
        row.ties = letters

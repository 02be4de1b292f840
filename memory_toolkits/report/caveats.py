"""The sentences that go with a group's tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from memory_toolkits.report.doubts import NOT_RANKED
from memory_toolkits.report.formatting import counted, fraction
from memory_toolkits.report.groups import Group
from memory_toolkits.report.rows import Row
from memory_toolkits.scoring.choices import CHANCE, LONGEST, SHORTEST
from memory_toolkits.scoring.retrieval import EVIDENCE_RECALL, RECALL_IN_K_TURNS

BASIS_TITLES = {
    "protocol": "scoring rules",
    "official_protocol": "protocol",
    "dataset_digest": "dataset file",
    "qa_model": "answerer",
    "judge_model": "judge",
    "answer_prompt": "answer prompt",
    "judge_prompt": "judge prompt",
}

_MOST_GROUPS_COMPARED = 5
_WHY_UNSCORED = dict.fromkeys(
    (EVIDENCE_RECALL.name, RECALL_IN_K_TURNS.name),
    "evidence recall needs gold turns and a top k with sources",
)

_OTHER_FIGURES = {
    "95% interval": "Cluster-robust by history, with a small-sample correction. It covers the "
    "choice of histories and questions and, with repeats, the variation between them. It does not "
    "cover a judge's errors.",
    "Spread": "The standard deviation of the score between repeats.",
    "Search p50, p95": "What one live query would wait, with a request of its own to the embedder.",
    "Write": "An estimate of what one live turn would wait, with its calls one after another.",
    "Ties": "Rows that share a letter cannot be told apart by paired tests on the same "
    "questions, at 5% after Holm's correction. That does not show them to be equal.",
    "Context tokens": "The mean size of the memories shown to the answerer for one question.",
    "Turns cited": "The mean number of distinct turns behind a question's ranked memories.",
    "Cost": "Construction, search and answers, as first paid for. Judging is left out.",
    "Time": "Wall time of a stage. Time in which histories ran side by side counts once.",
}


def caveats(group: Group, groups: Sequence[Group]) -> list[str]:
    """What to know before quoting the group. A remark that several rows share is made once."""
    concerned: dict[str, list[str]] = defaultdict(list)
    for row in group.rows:
        for remark in _row_remarks(row, group.metric):
            concerned[remark].append(row.label)
    shared = [
        f"{'All rows' if len(labels) == len(group.rows) > 1 else ', '.join(labels)}: {remark}"
        for remark, labels in concerned.items()
    ]
    return [*_group_remarks(group, groups), *_question_remarks(group), *shared]


def definitions(groups: Sequence[Group]) -> dict[str, str]:
    """What each figure in the tables means."""
    used = (group.metrics[name] for group in groups for row in group.rows for name in row.samples)
    # LongMemEval has six metrics at six cut-offs; one cut-off explains the others.
    defined = (metric for metric in used if metric.name.partition("@")[2] in ("", "10"))
    return {metric.title: metric.definition for metric in defined} | _OTHER_FIGURES


def _group_remarks(group: Group, groups: Sequence[Group]) -> Iterator[str]:
    for other in groups[: min(group.number - 1, _MOST_GROUPS_COMPARED)]:
        names = [name for name, value in group.basis.items() if other.basis[name] != value]
        differences = ", ".join(BASIS_TITLES.get(name, name) for name in names)
        if "dataset" not in names:
            yield f"Not comparable with group {other.number}: they differ in {differences}."
    scored = (row for row in group.rows if group.metric in row.samples and not row.control)
    if any(row.intervals[group.metric] is None for row in scored):
        yield "A score has no interval where it rests on one history or never varies."
    if any(comparison.p_value is None for comparison in group.comparisons):
        yield "Differences are not tested: one history is too few."
    ranked = [row for row in group.rows if row.rank]
    if len({row.samples[group.metric] for row in ranked}) > 1:
        sizes = ", ".join(f"{row.label} {row.samples[group.metric]:,}" for row in ranked)
        yield f"The ranked scores cover different numbers of questions: {sizes}."
    if group.metric == RECALL_IN_K_TURNS.name:
        yield "Some rows cite more than k turns, so all are ranked by the first k that they cite."
    budgets = {row.settings.get("context_budget") for row in ranked}
    if len(budgets) > 1:
        yield "The ranked rows have different context budgets."


def _question_remarks(group: Group) -> Iterator[str]:
    """On the questions themselves, which all the rows share."""
    row = max(group.rows, key=lambda row: row.questions["scored"])
    if (chance := row.metrics.get(CHANCE.name)) is not None:
        yield f"Picking an option at random scores {fraction(chance)}."
        noise = 2 * (chance * (1 - chance) / row.samples[CHANCE.name]) ** 0.5
        for word, rule in (("longest", LONGEST), ("shortest", SHORTEST)):
            if (score := row.metrics.get(rule.name) or 0) > chance + noise:
                yield (
                    f"The options have a length bias: always taking the {word} scores "
                    f"{fraction(score)}, without any memory."
                )
    for metric in group.metrics.values():
        is_absent = metric.name not in row.samples and metric.of in row.samples
        if metric.aggregate == "mean_of_abstentions" and is_absent:
            yield "No abstention question was scored. Try a larger sample, or another --seed."


def _row_remarks(row: Row, metric: str) -> Iterator[str]:
    if row.status == "incomplete":
        yield _incomplete(row)
    elif row.metrics.get(metric) is None and not row.control:
        yield f"Not ranked, as {_WHY_UNSCORED.get(metric, f'it has no {metric}')}."
    for code, reason in row.doubt_reasons.items():
        yield f"Doubted{' and not ranked' if code in NOT_RANKED else ''} ({code}). {reason}"
    if row.answers_itself:
        yield "It gives its own answers, so it does not share the answer prompt."
    if row.repeats > 1:
        yield (
            f"Scores and costs are the mean of {row.repeats} repeats. "
            "Answers, memories and causes of misses are those of the first."
        )
    if row.fallbacks:
        yield f"Degraded by fallbacks ({_tally(row.fallbacks)})."
    yield from row.notes


def _incomplete(row: Row) -> str:
    parts = [
        f"{row.questions['scored']:,} of {counted(row.questions['expected'], 'question')} scored"
    ]
    if row.errors:
        parts.append(f"{row.questions['failed']:,} failed ({_tally(row.errors)})")
    if row.unfinished:
        parts.append(f"{row.unfinished:,} not finished")
    return (
        f"Incomplete and not ranked: {', '.join(parts)}. Its cost is that of the finished part. "
        f"To give it up: memtk remove DIR {row.run_id}"
    )


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{kind} x{count:,}" for kind, count in counts.items())

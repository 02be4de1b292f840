"""A group's figures as tables, which the terminal, Markdown, LaTeX and HTML each lay out."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from memory_toolkits.core.results import STAGES
from memory_toolkits.report import formatting as fmt
from memory_toolkits.report.costs import StageUsage, method_dollars_without_cache
from memory_toolkits.report.groups import Group
from memory_toolkits.report.rows import Row
from memory_toolkits.scoring.retrieval import CONTEXT_RECALL, RECALL
from memory_toolkits.scoring.statistics import Interval

_MOST_LETTERS = 10


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    value: float | None = None  # What it sorts by.
    interval: Interval | None = None
    is_score: bool = False

    @property
    def full_text(self) -> str:
        if self.interval is None:
            return self.text
        return f"{self.text} [{fmt.fraction(self.interval[0])}, {fmt.fraction(self.interval[1])}]"


@dataclass(frozen=True, slots=True)
class Column:
    title: str
    cells: list[Cell]  # One for each of the group's rows.


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    columns: list[Column]  # Those after the rank and the label. Empty if there is nothing to show.
    note: str = ""


def ranking(group: Group) -> Table:
    rows = group.rows
    columns = [
        Column("Without errata", _without_errata(group)),
        _numbers("Spread", (row.spread.get(group.metric) for row in rows), fmt.fraction),
        Column("Ties", [Cell(_ties(row)) for row in rows]),
    ]
    recalls = [metric_column(group, name) for name in group.recalls if name != group.metric]
    if group.main.measures == "retrieval":
        columns += [*recalls, _turns_cited(rows), metric_column(group, CONTEXT_RECALL.name)]
    else:
        columns += [*(metric_column(group, name) for name in group.runners_up), *recalls]
    columns.append(_numbers("Context tokens", (row.context_tokens for row in rows), fmt.whole))
    if any(row.dollars != 0 and row.usage["answer"] for row in rows):
        columns.append(_cost(rows))
    if any(row.status == "incomplete" for row in rows):
        columns.append(Column("Scored", [_scored(row) for row in rows]))
    notes = []
    sizes = {row.samples[group.metric] for row in rows if row.rank}
    if len(sizes) == 1 and (size := sizes.pop()) < rows[0].questions["expected"]:
        notes.append(f"{group.main.title} is defined for {size:,} of the questions.")
    if faulty := max(map(_left_out, rows)):
        questions = fmt.counted(faulty, "question")
        notes.append(f"Without errata leaves out {questions} with a faulty gold answer.")
    if any(row.intervals.get(group.metric) for row in rows):
        notes.append("Brackets hold 95% intervals.")
    if any(row.ties for row in rows):
        notes.append("Rows that share a letter cannot be told apart.")
    return Table(
        "Ranking", [metric_column(group, group.metric), *_filled(columns)], " ".join(notes)
    )


def against_controls(group: Group) -> Table:
    tests = {(test.first, test.second): test for test in group.control_comparisons}

    def lead(row: Row, control: Row) -> Cell:
        if not (test := tests.get((row.run_id, control.run_id))):
            return Cell(fmt.MISSING)
        return Cell(f"{test.difference:+.3f} ({fmt.p_value(test.p_holm)})", test.difference)

    controls = (row for row in group.rows if row.control)
    columns = (Column(each.label, [lead(row, each) for row in group.rows]) for each in controls)
    note = (
        f"Each ranked row's {group.main.title} less the control's. They differ if p, after "
        "Holm's correction, is under 0.05."
    )
    return Table("Against the controls", _filled(columns), note)


def other_scores(group: Group) -> Table:
    names = dict.fromkeys(name for row in group.rows for name in row.metrics)
    elsewhere = {group.metric, *(metric.name for metric in RECALL.metrics), *averages(group)}
    others = (name for name in names if name not in elsewhere)
    return Table("Other scores", _filled(metric_column(group, name) for name in others))


def by_category(group: Group) -> Table:
    rows = group.rows
    sizes = {
        name: max(row.category_questions.get(name, 0) for row in rows)
        for name in sorted({name for row in rows for name in row.by_category})
    }
    columns = [
        Column(f"{fmt.category(name)} ({size:,})", category_scores(group, name))
        for name, size in sizes.items()
    ]
    columns += [metric_column(group, name) for name in averages(group)]
    return Table(f"{group.main.title} by category (questions)", _filled(columns))


def retrieval(group: Group) -> Table:
    rows = group.rows
    columns = [
        *(metric_column(group, name) for name in group.recalls),
        _turns_cited(rows),
        metric_column(group, CONTEXT_RECALL.name),
        _numbers("Turns shown", (row.turns_shown for row in rows), fmt.tenths),
    ]
    return Table("Retrieval", _filled(columns))


def failure_causes(group: Group) -> Table:
    columns = [
        _numbers(title, (_missed(group, row, cause) for row in group.rows), fmt.whole)
        for cause, title in fmt.CAUSE_TITLES.items()
        if any(cause in row.failure_causes for row in group.rows)
    ]
    judged = group.main.measures == "correctness"
    missed = "its answer is wrong or at most half right" if judged else "a gold turn is not shown"
    return Table("Why questions were missed", columns, f"A question is missed when {missed}.")


def cost_of_use(group: Group) -> Table:
    rows = group.rows
    rates = [
        _numbers(
            f"{unit.capitalize()} per 1,000 {use}",
            (row.cost_of_use[f"{unit}_per_1000_{use}"] for row in rows),
            write,
        )
        for use in ("messages", "questions")
        for unit, write in (("dollars", fmt.money), ("tokens", fmt.whole))
    ]
    latencies = [
        _numbers("Search p50", (row.search_seconds_p50 for row in rows), fmt.duration),
        _numbers("Search p95", (row.search_seconds_p95 for row in rows), fmt.duration),
        _numbers("Write", (row.write_seconds for row in rows), fmt.duration),
    ]
    note = "Cost is the whole run's. A message costs its storing; a question its search and answer."
    return Table("Cost of use", _filled([_cost(rows), *rates, *latencies]), note)


def tokens(group: Group) -> Table:
    columns = _by_stage(group, _tokens)
    note = "Input, output and embedding tokens together."
    if any(cell.text.startswith("~") for column in columns for cell in column.cells):
        note += " ~ marks an estimate."
    used = any(cell.value != 0 for column in columns for cell in column.cells)
    return Table("Tokens by stage", columns if used else [], note)


def usage(group: Group) -> Table:
    kinds = ("calls", "input_tokens", "output_tokens", "embedding_tokens")
    columns = [
        _numbers(
            f"{stage.capitalize()} {kind.removesuffix('_tokens')}",
            (getattr(row.usage[stage], kind, None) for row in group.rows),
            fmt.whole,
        )
        for stage in STAGES
        for kind in kinds
    ]
    used = [column for column in columns if any(cell.value for cell in column.cells)]
    return Table("Chat calls and tokens by kind", used)


def time(group: Group) -> Table:
    columns = _by_stage(group, lambda spent: Cell(fmt.duration(spent.seconds), spent.seconds))
    note = (
        "Wall time. Layers in one run wait for each other's calls, and a text that two layers "
        "embed takes time only in the first."
    )
    return Table("Time by stage", columns, note)


def dollars(group: Group) -> Table:
    rows = group.rows
    if not any(spent and spent.dollars != 0 for row in rows for spent in row.usage.values()):
        return Table("Cost by stage", [])
    stages = _by_stage(group, lambda spent: _dollars(spent.dollars, spent.estimated))
    per_correct = _numbers("Per correct", (row.dollars_per_correct for row in rows), fmt.money)
    note = "The ranking's cost and the cost per correct answer leave out judging."
    judged = group.main.measures == "correctness"
    columns, notes = [*stages, *_filled([per_correct])], [note] if judged else []
    uncached = [method_dollars_without_cache(row.usage) for row in rows]
    if uncached != [row.dollars for row in rows]:
        columns.append(_numbers("Without cache", uncached, fmt.money))
        notes.append("Without cache: the ranking's cost with all input at the plain rate.")
    return Table("Cost by stage", columns, " ".join(notes))


def every_table(group: Group, *, brief: bool = False) -> list[Table]:
    """The ranking, then each other table that has something to show."""
    makers = [ranking, against_controls, by_category, retrieval, failure_causes]
    makers += [cost_of_use, tokens, time, dollars]
    makers += [] if brief else [usage, other_scores]
    return [table for make in makers if (table := make(group)).columns]


def rank_text(row: Row) -> str:
    return str(row.rank or fmt.MISSING)


def _ties(row: Row) -> str:
    """Among hundreds of rows, each can have hundreds of letters."""
    letters = re.findall(r"[a-zA-Z]\d*", row.ties or "")
    return (
        f"{letters[0]}..{letters[-1]}" if len(letters) > _MOST_LETTERS else row.ties or fmt.MISSING
    )


def _score(value: float | None, interval: Interval | None = None) -> Cell:
    return Cell(fmt.MISSING) if value is None else Cell(fmt.fraction(value), value, interval, True)


def metric_column(group: Group, name: str) -> Column:
    cells = [_score(row.metrics.get(name), row.intervals.get(name)) for row in group.rows]
    return Column(group.metrics[name].title, cells)


def averages(group: Group) -> list[str]:
    """The metrics that weigh or choose categories, and so stand beside them."""
    return [name for name, metric in group.metrics.items() if metric.aggregate != "mean"]


def category_scores(group: Group, category: str) -> list[Cell]:
    return [
        _score(
            row.by_category.get(category, {}).get(group.metric),
            row.category_intervals.get(category, {}).get(group.metric),
        )
        for row in group.rows
    ]


def _without_errata(group: Group) -> list[Cell]:
    metric, audited = group.metric, (row.without_errata for row in group.rows)
    return [
        _score(s.metrics.get(metric), s.intervals.get(metric)) if s else _score(None)
        for s in audited
    ]


def _left_out(row: Row) -> int:
    return row.questions["scored"] - row.without_errata.questions if row.without_errata else 0


def _turns_cited(rows: Sequence[Row]) -> Column:
    return _numbers("Turns cited", (row.turns_cited for row in rows), fmt.tenths)


def _cost(rows: Sequence[Row]) -> Column:
    estimated = [any(spent and spent.estimated for spent in row.usage.values()) for row in rows]
    return Column("Cost", list(map(_dollars, (row.dollars for row in rows), estimated)))


def _missed(group: Group, row: Row, cause: str) -> int | None:
    """Without verdicts or sources, no miss can be seen."""
    visible = row.failure_causes or any(
        group.metrics[name].measures in ("correctness", "retrieval") for name in row.samples
    )
    return row.failure_causes.get(cause, 0) if visible else None


def _scored(row: Row) -> Cell:
    return Cell("{scored}/{expected}".format_map(row.questions), row.questions["scored"])


def _numbers(title: str, values: Iterable[float | None], write: Callable[[float], str]) -> Column:
    return Column(title, [Cell(fmt.MISSING if v is None else write(v), v) for v in values])


def _filled(columns: Iterable[Column]) -> list[Column]:
    return [column for column in columns if any(c.text != fmt.MISSING for c in column.cells)]


def _by_stage(group: Group, cell: Callable[[StageUsage], Cell]) -> list[Column]:
    """A column for each stage that the group ran."""
    columns = []
    for stage in STAGES:
        by_row = [row.usage[stage] for row in group.rows]
        if any(spent is None or spent.seconds or spent.tokens for spent in by_row):
            cells = [cell(spent) if spent else Cell("unknown") for spent in by_row]
            columns.append(Column(stage.capitalize(), cells))
    return columns


def _tokens(spent: StageUsage) -> Cell:
    return Cell("~" * spent.estimated + fmt.whole(spent.tokens), spent.tokens)


def _dollars(amount: float | None, estimated: bool = False) -> Cell:
    if amount is None:
        return Cell("unknown")
    return Cell("~" * (estimated and amount > 0) + fmt.money(amount), amount)

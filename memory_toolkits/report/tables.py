"""A group's figures as tables, which the terminal, Markdown, LaTeX and HTML each lay out."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from memory_toolkits.core.results import STAGES
from memory_toolkits.report import formatting as fmt
from memory_toolkits.report.costs import StageUsage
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
        _numbers("Spread", (row.spread.get(group.metric) for row in rows), fmt.fraction),
        Column("Ties", [Cell(_ties(row)) for row in rows]),
    ]
    recalls = [_metric(group, name) for name in group.recalls if name != group.metric]
    if group.main.measures == "retrieval":
        columns += [*recalls, _turns_cited(rows), _metric(group, CONTEXT_RECALL.name)]
    else:
        columns += [*(_metric(group, name) for name in group.runners_up), *recalls]
    columns.append(_numbers("Context tokens", (row.context_tokens for row in rows), fmt.whole))
    if any(row.dollars != 0 and row.usage["answer"] for row in rows):
        columns.append(_cost(rows))
    if any(row.status == "incomplete" for row in rows):
        columns.append(Column("Scored", [_scored(row) for row in rows]))
    notes = []
    sizes = {row.samples[group.metric] for row in rows if row.rank}
    if len(sizes) == 1 and (size := sizes.pop()) < rows[0].questions["expected"]:
        notes.append(f"{group.main.title} is defined for {size:,} of the questions.")
    if any(row.intervals.get(group.metric) for row in rows):
        notes.append("Brackets hold 95% intervals.")
    if any(row.ties for row in rows):
        notes.append("Rows that share a letter cannot be told apart.")
    return Table("Ranking", [_metric(group, group.metric), *_filled(columns)], " ".join(notes))


def other_scores(group: Group) -> Table:
    names = dict.fromkeys(name for row in group.rows for name in row.metrics)
    elsewhere = {group.metric, *(metric.name for metric in RECALL.metrics), *_averages(group)}
    others = (name for name in names if name not in elsewhere)
    return Table("Other scores", _filled(_metric(group, name) for name in others))


def by_category(group: Group) -> Table:
    rows, metric = group.rows, group.metric
    sizes = {
        name: max(row.category_questions.get(name, 0) for row in rows)
        for name in sorted({name for row in rows for name in row.by_category})
    }
    columns = [
        Column(f"{name} ({size:,})", [_category_score(row, name, metric) for row in rows])
        for name, size in sizes.items()
    ]
    columns += [_metric(group, name) for name in _averages(group)]
    return Table(f"{group.main.title} by category (questions)", _filled(columns))


def errata(group: Group) -> Table:
    rows, metric = group.rows, group.metric
    audited = [row.without_errata for row in rows]
    if not any(audited):
        return Table("Errata", [])
    kept = [
        _score(s.metrics.get(metric), s.intervals.get(metric)) if s else _score(None)
        for s in audited
    ]
    left_out = [
        row.questions["scored"] - scores.questions if scores else 0
        for row, scores in zip(rows, audited, strict=True)
    ]
    columns = [
        Column("All questions", _metric(group, metric).cells),
        Column("Without errata", kept),
        _numbers("Left out", left_out, fmt.whole),
    ]
    return Table(f"{group.main.title} with and without faulty gold answers", columns)


def retrieval(group: Group) -> Table:
    rows = group.rows
    columns = [
        *(_metric(group, name) for name in group.recalls),
        _turns_cited(rows),
        _metric(group, CONTEXT_RECALL.name),
        _numbers("Turns shown", (row.turns_shown for row in rows), fmt.tenths),
        _numbers("Search p50", (row.search_seconds_p50 for row in rows), fmt.duration),
        _numbers("Search p95", (row.search_seconds_p95 for row in rows), fmt.duration),
        _numbers("Write", (row.write_seconds for row in rows), fmt.duration),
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
    return Table("Cost by stage", [*stages, *_filled([per_correct])], note if judged else "")


def every_table(group: Group, *, brief: bool = False) -> list[Table]:
    """The ranking, then each other table that has something to show."""
    makers = [ranking, by_category, errata, retrieval, failure_causes, tokens, time, dollars]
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
    return Cell(fmt.MISSING) if value is None else Cell(fmt.fraction(value), value, interval)


def _metric(group: Group, name: str) -> Column:
    cells = [_score(row.metrics.get(name), row.intervals.get(name)) for row in group.rows]
    return Column(group.metrics[name].title, cells)


def _averages(group: Group) -> list[str]:
    """The metrics that weigh or choose categories, and so stand beside them."""
    return [name for name, metric in group.metrics.items() if metric.aggregate != "mean"]


def _category_score(row: Row, category: str, metric: str) -> Cell:
    if metric not in row.by_category.get(category, ()):
        return _score(None)
    return _score(row.by_category[category][metric], row.category_intervals[category][metric])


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

"""The tables that papers print, with the columns, order, names and digits that the user chose."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from memory_toolkits.core.errors import did_you_mean
from memory_toolkits.core.results import RunResult
from memory_toolkits.core.storage import digest
from memory_toolkits.planning.experiment import TableOptions
from memory_toolkits.report import tables
from memory_toolkits.report.findings import is_tested, unbeaten
from memory_toolkits.report.formatting import MISSING, category, counted, fraction
from memory_toolkits.report.groups import Group
from memory_toolkits.report.labels import natural_order, unique_labels
from memory_toolkits.report.overview import Overview
from memory_toolkits.report.rows import Row
from memory_toolkits.report.tables import Cell

TIED = "†"
OVERALL = "Overall"
_TIES = (
    f"{TIED} marks a score that a paired test cannot tell from the highest (clustered by history, "
    "at 5% after Holm's correction)."
)
_CITED = (
    "Cited figures are as published. Their questions, prompts and judge may differ from ours, so "
    "they are in no ranking or test."
)

Line = list[tuple[str, bool]]  # Each cell's text, and whether it is bold.


@dataclass(frozen=True)
class PaperTable:
    title: str
    caption: str
    headings: list[str]
    blocks: list[list[Line]]  # A rule stands between them.
    names: int = 1  # How many of its columns hold names.


class Style:
    """Applies the table options, and notes which of their names fit nothing."""

    def __init__(self, options: TableOptions | None = None) -> None:
        self.options = options = options or TableOptions()
        self.scale = 100 if options.percent else 1
        self.digits = (1 if options.percent else 3) if options.digits is None else options.digits
        self._renamings = {
            _folded(word[:place]): (word, word[place + 1 :].strip())
            for word in options.table_names
            for place, character in enumerate(word)
            if character == "="
        }
        self._offered: dict[str, set[str]] = defaultdict(set)

    def score(self, value: float) -> str:
        return f"{value * self.scale:.{self.digits}f}"

    def name(self, text: str) -> str:
        self._offered["name"].add(text)
        return self._renamings.get(_folded(text), (text, text))[1]

    def label(self, label: str) -> str:
        """A new name for a layer also renames its variants."""
        layer, space, rest = label.partition(" ")
        variant, own = self.name(layer) + space + rest, self.name(label)
        return variant if own == label else own

    def place(self, kind: str, *names: str) -> int | None:
        """Where the user listed a `row` or a `column` that has these names."""
        self._offered[kind].update(names)
        chosen = self.options.table_rows if kind == "row" else self.options.table_columns
        return next((n for n, each in enumerate(chosen) if _is_among(each, names)), None)

    def in_order(self, rows: Sequence[Row]) -> list[int]:
        """Indexes into `rows`, which come by rank."""

        def key(index: int) -> tuple[object, ...]:
            row = rows[index]
            place = self.place("row", row.label, row.layer)
            by_name = natural_order(self.label(row.label)) * (self.options.table_order == "name")
            return place is None, place, row.control, by_name

        return sorted(range(len(rows)), key=key)

    def unknown_names(self) -> Iterator[str]:
        """Once the tables are made: a sentence for each name that nothing in them has."""
        given = {"row": self.options.table_rows, "column": self.options.table_columns}
        known = (self._renamings.get(_folded(name)) for name in self._offered["name"])
        used = {each[0] for each in known if each}
        given["name"] = [w.rpartition("=")[0] for w in self.options.table_names if w not in used]
        for kind, names in given.items():
            offered = sorted(self._offered[kind])
            for name in (name for name in names if not _is_among(name, offered)):
                hint = did_you_mean(name, offered) or f" There are: {'; '.join(offered)}."
                yield f"--table-{kind}: nothing in the tables is called '{name}'.{hint}"


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _is_among(name: str, names: Iterable[str]) -> bool:
    return _folded(name) in map(_folded, names)


def overview_table(overview: Overview, style: Style) -> PaperTable:
    def cell(row: Row | None, group: Group) -> tuple[str, bool]:
        if row is None:
            return MISSING, False
        score, marks = row.metrics.get(group.metric), [m for m in row.marks if m != "control"]
        text = MISSING if score is None else style.score(score) + _tie(row, group)
        return text + f" ({', '.join(marks)})" * bool(marks), row.rank == 1

    firsts = [
        replace(next(filter(None, rows)), label=label) for label, rows in overview.lines.items()
    ]
    blocks = [
        [
            [
                (style.label(row.label) + " (control)" * is_control, False),
                *map(cell, overview.lines[row.label], overview.groups),
            ]
            for row in rows
        ]
        for is_control, rows in groupby(
            (firsts[index] for index in style.in_order(firsts)), lambda row: row.control
        )
    ]
    headings = [
        f"{', '.join(map(style.name, names))}: {style.name(group.main.title)}"
        for names, group in zip(overview.names, overview.groups, strict=True)
    ]
    caption = (
        f"Each dataset's own main metric{', in percent' * style.options.percent}, so columns "
        "cannot be compared or averaged. The highest ranked score is in bold. "
        f"{_tests(overview.groups)}"
    )
    return PaperTable("Overview", caption.strip(), ["Layer", *headings], blocks)


def cited_table(group: Group) -> PaperTable | None:
    if not group.cited:
        return None
    categories = sorted({each.category or "" for each in group.cited}, key=lambda n: (not n, n))
    lines = []
    for (label, backbone, source, name), values in _cited_lines(group).items():
        scores = (fraction(values[n]) if n in values else MISSING for n in categories)
        metric = group.metrics[name].title if name in group.metrics else name
        lines.append([(t, False) for t in (label, backbone or MISSING, source, metric, *scores)])
    headings = ["System", "Backbone", "Source", "Metric"]
    headings += [category(name) or OVERALL for name in categories]
    return PaperTable(f"Cited figures on {group.basis['dataset']}", _CITED, headings, [lines], 4)


def _cited_lines(group: Group) -> dict[tuple[str, str, str, str], dict[str, float]]:
    """The values by category, under each label, backbone, source and metric."""
    lines: dict[tuple[str, str, str, str], dict[str, float]] = defaultdict(dict)
    for each in group.cited:
        name = each.label, each.backbone or "", each.source, each.metric
        lines[name][each.category or ""] = each.value
    return lines


def _cited_block(
    group: Group, keys: Sequence[tuple[str, ...]], style: Style, has_backbones: bool
) -> list[Line]:
    """The figures that have a column in the table of our rows."""
    systems: dict[tuple[str, str, str], dict[int, str]] = defaultdict(dict)
    for (label, backbone, source, metric), values in _cited_lines(group).items():
        for place, key in enumerate(keys):
            for name, value in values.items():
                is_category = metric == group.metric and key == (category(name),)
                if is_category or (not name and metric in key[1:]):
                    systems[label, backbone, source][place] = style.score(value)
    lines = []
    for (label, backbone, source), scores in systems.items():
        backbone = backbone and style.name(backbone)
        about = ", ".join(filter(None, [source, "" if has_backbones else backbone]))
        names = [backbone or MISSING] * has_backbones + [f"{style.name(label)} (cited: {about})"]
        texts = [*names, *(scores.get(place, MISSING) for place in range(len(keys)))]
        lines.append([(text, False) for text in texts])
    return lines


def paper_tables(
    groups: Sequence[Group], runs: Mapping[str, RunResult], style: Style
) -> list[PaperTable]:
    """One for each set of groups that differ in their answerer alone."""
    alike: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        backbone = {"qa_model": bool(group.basis["qa_model"])}
        alike[digest(group.basis | backbone, group.metric)].append(group)
    return [_table(same, runs, style) for same in alike.values()]


def within_group(group: Group, runs: Mapping[str, RunResult]) -> list[Row]:
    """Its rows, with labels that leave out what they all share."""
    labels = unique_labels([runs[row.run_id] for row in group.rows])
    return [replace(row, label=label) for row, label in zip(group.rows, labels, strict=True)]


def _table(groups: Sequence[Group], runs: Mapping[str, RunResult], style: Style) -> PaperTable:
    offers = [_columns(group) for group in groups]
    usual = {key: is_usual for offer in offers for key, (is_usual, _) in offer.items()}
    titles = {key: style.name(key[0]) for key in usual}
    places = {key: place for key in usual if (place := style.place("column", *key)) is not None}
    keys = sorted(places, key=places.__getitem__) or [key for key in usual if usual[key]]
    has_backbones, blocks = len(groups) > 1, []
    for group, offer in zip(groups, offers, strict=True):
        blank = False, [Cell(MISSING)] * len(group.rows)
        columns = [_written(key, offer.get(key, blank)[1], group, style) for key in keys]
        rows, backbone = within_group(group, runs), style.name(str(group.basis["qa_model"]))
        order = style.in_order(rows)
        is_apart = [row.control and not has_backbones for row in rows]
        for _, indexes in groupby(order, is_apart.__getitem__):
            blocks.append(
                [
                    [(backbone * (n == order[0]), False)] * has_backbones
                    + [(replace(rows[n], label=style.label(rows[n].label)).marked_label, False)]
                    + [column[n] for column in columns]
                    for n in indexes
                ]
            )
    caption = _caption(groups, style)
    if cited := _cited_block(groups[0], keys, style, has_backbones):
        blocks, caption = [*blocks, cited], f"{caption} {_CITED}"
    names = ["Backbone"] * has_backbones + ["Layer"]
    title = f"Layers by {'backbone' if has_backbones else 'category'}"
    headings = [*map(style.name, names), *map(titles.__getitem__, keys)]
    return PaperTable(title, caption, headings, blocks, len(names))


def _columns(group: Group) -> dict[tuple[str, ...], tuple[bool, list[Cell]]]:
    """By its title and other names: whether a column is shown unless others are, and its cells."""
    categories = sorted({name for row in group.rows for name in row.by_category})
    columns: dict[tuple[str, ...], tuple[bool, list[Cell]]] = {
        (category(name),): (True, tables.category_scores(group, name)) for name in categories
    }
    overall = OVERALL, group.main.title, group.metric
    columns[overall] = True, tables.metric_column(group, group.metric).cells
    for name, metric in group.metrics.items():
        if name != group.metric:
            is_usual = name in tables.averages(group)
            columns[metric.title, name] = is_usual, tables.metric_column(group, name).cells
    for make in (tables.ranking, tables.retrieval, tables.cost_of_use):
        for column in make(group).columns:
            if not any(column.title in key for key in columns):
                columns[column.title,] = False, column.cells
    return {
        key: (is_usual, cells)
        for key, (is_usual, cells) in columns.items()
        if key == overall or any(cell.text != MISSING for cell in cells)
    }


def _written(key: tuple[str, ...], cells: Sequence[Cell], group: Group, style: Style) -> Line:
    pairs = list(zip(group.rows, cells, strict=True))
    ranked = [cell.value or 0.0 for row, cell in pairs if row.rank and cell.is_score]
    best, written = style.score(max(ranked)) if ranked else None, []
    for row, cell in pairs:
        text = style.score(cell.value or 0.0) if cell.is_score else cell.text
        is_best = bool(row.rank) and text == best
        if cell.is_score and key[0] == OVERALL:
            text += _tie(row, group)
            if group.metric in row.spread:
                text += f" ± {style.score(row.spread[group.metric])}"
        written.append((text, is_best))
    return written


def _tie(row: Row, group: Group) -> str:
    return TIED * (row.rank != 1 and is_tested(group) and row in unbeaten(group))


def _tests(groups: Sequence[Group]) -> str:
    untested = any(group.comparisons and not is_tested(group) for group in groups)
    sentences = [_TIES] * any(map(is_tested, groups))
    return " ".join(sentences + ["Scores on one history are not tested."] * untested)


def _caption(groups: Sequence[Group], style: Style) -> str:
    first, rows = groups[0], [row for group in groups for row in group.rows]
    size = max(row.samples.get(first.metric, 0) for row in rows)
    method = [
        f"{style.name(first.main.title)}{' in percent' * style.options.percent} on "
        f"{counted(size, 'question')} of {style.name(str(first.basis['dataset']))}",
        f"from {counted(rows[0].histories, 'history', 'histories')}",
    ]
    own = [row for row in rows if not row.answered_elsewhere] or rows
    shared = (
        ("top_k", "with k = {}"),
        ("context_budget", "within {} tokens of context"),
        ("qa_model", "answered by {}"),
        ("judge_model", "judged by {}"),
        ("official_protocol", "under the protocol {}"),
    )
    for name, phrase in shared:
        values = {(row.settings | row.terms).get(name) for row in own}
        if len(values) == 1 and (value := values.pop()) not in (None, -1):
            method.append(phrase.format(style.name(value) if isinstance(value, str) else value))
    sentences = [
        f"{', '.join(method)}.",
        f"{style.name(first.main.title)}: {first.main.definition}",
    ]
    if repeats := sorted({row.repeats for row in rows if row.spread}):
        times = " or ".join(map(str, repeats))
        sentences.append(
            f"A score with ± is the mean of {times} runs, and their standard deviation."
        )
    under = " under each backbone" * (len(groups) > 1)
    sentences += [f"The highest ranked score{under} is in bold.", _tests(groups)]
    sentences += [note for note in own[0].notes if all(note in row.notes for row in own)]
    return " ".join(filter(None, sentences))

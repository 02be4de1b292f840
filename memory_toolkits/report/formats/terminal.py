"""The leaderboard in a terminal. A table too wide for it is split; no number is ever cut."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from memory_toolkits.core.reply_text import printable
from memory_toolkits.report import tables
from memory_toolkits.report.caveats import caveats
from memory_toolkits.report.findings import finding
from memory_toolkits.report.formats.paper import PaperTable, cited_table
from memory_toolkits.report.groups import Group
from memory_toolkits.report.tables import Cell, Column, Table

_GAP = 2
_WIDEST_TEXT = 40  # A cited source wraps beyond it.
_STYLES = {"complete": "", "degraded": "yellow", "incomplete": "red"}


def print_groups(
    overview: PaperTable | None, groups: Sequence[Group], console: Console, *, details: bool
) -> None:
    """Only the ranking's own score keeps its interval, to save room."""
    if not groups:
        console.print("No results yet.")
    if overview:
        _print_paper_table(overview, console)
    for group in groups:
        console.print()
        console.print(_text(group.title, console, "bold underline"))
        console.print(_text(finding(group), console))
        ranking, *others = tables.every_table(group, brief=True)
        main, *rest = ranking.columns
        names = [
            (
                tables.rank_text(row),
                _text(row.screen_label, console, "red" if row.doubts else _STYLES[row.status]),
            )
            for row in group.rows
        ]
        _print_table(
            replace(ranking, columns=[main, *map(_without_intervals, rest)]), names, console
        )
        if remarks := caveats(group, groups):
            console.print()
        for remark in remarks:
            console.print(_text(f"* {remark}", console))
        if cited := cited_table(group):
            _print_paper_table(cited, console)
        for table in others if details else ():
            columns = list(map(_without_intervals, table.columns))
            _print_table(replace(table, columns=columns), names, console)


def _print_paper_table(paper: PaperTable, console: Console) -> None:
    """A star stands for bold, which a log does not keep."""
    labels, *scores = zip(*chain(*paper.blocks), strict=True)
    columns = [
        Column(title, [Cell(_text("*" * bold + text, console).plain) for text, bold in cells])
        for title, cells in zip(paper.headings[1:], scores, strict=True)
    ]
    table = Table(paper.title, columns, paper.caption.replace("is in bold", "has a star"))
    _print_table(table, [("", _text(label, console)) for label, _ in labels], console)


def _without_intervals(column: Column) -> Column:
    return Column(column.title, [Cell(cell.text) for cell in column.cells])


def _print_table(table: Table, names: Sequence[tuple[str, Text]], console: Console) -> None:
    """`names` has each row's rank and label."""
    ranks, labels = zip(*names, strict=True)
    rank_width = max(1, *map(len, ranks))
    wanted = max(len("Layer"), *(label.cell_len for label in labels))
    room = console.width - rank_width - _GAP
    console.print()
    console.print(_text(table.title, console, "bold"))
    for part, columns in enumerate(_split(table.columns, room - min(wanted, room // 5))):
        used = sum(_width(column) + _GAP for column in columns)
        label_width = max(len("Layer"), min(wanted, room - used))
        grid = RichTable(
            box=box.SIMPLE_HEAD,
            show_edge=False,
            padding=(0, 1, 0, 0),
            pad_edge=False,
            width=rank_width + _GAP + label_width + used,
        )
        grid.add_column("#" * any(ranks), justify="right", width=rank_width)
        grid.add_column("Layer", width=label_width, overflow="fold")
        for column in columns:
            has_intervals = any(cell.interval for cell in column.cells)
            grid.add_column(
                Text("\n").join(_text(line, console) for line in _heading(column).split("\n")),
                justify="left" if has_intervals else "right",
                width=_width(column),
                overflow="fold",
            )
        for index, (rank, label) in enumerate(names):
            grid.add_row(rank, label, *(Text(column.cells[index].full_text) for column in columns))
        if part:
            console.print()
        console.print(grid, crop=False)
    if table.note:
        console.print(_text(table.note, console, "dim"))


def _split(columns: Sequence[Column], room: int) -> Iterator[list[Column]]:
    part: list[Column] = []
    for column in columns:
        if part and sum(_width(taken) + _GAP for taken in [*part, column]) > room:
            yield part
            part = []
        part.append(column)
    yield part


def _heading(column: Column) -> str:
    """Broken after hyphens too, which keeps LongMemEval's categories narrow."""
    return printable(column.title).replace("-", "-\n")


def _width(column: Column) -> int:
    """Wide enough for every number, and for any ordinary word of the title."""
    words = [min(cell_len(word), 26) for word in _heading(column).split()]
    return max([*words, *(min(cell_len(cell.full_text), _WIDEST_TEXT) for cell in column.cells)])


def _text(text: str, console: Console, style: str = "") -> Text:
    """Plain text that is never read as markup, in characters that the console can encode."""
    encoded = printable(text).encode(console.encoding, errors="backslashreplace")
    return Text(encoded.decode(console.encoding), style=style)

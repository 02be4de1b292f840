"""The ranking as a piece of HTML, which Jupyter shows for a result."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import chain

from memory_toolkits.core.reply_text import printable
from memory_toolkits.report import tables
from memory_toolkits.report.caveats import caveats
from memory_toolkits.report.findings import finding
from memory_toolkits.report.formats.paper import PaperTable, cited_table
from memory_toolkits.report.groups import Group


def notebook_html(overview: PaperTable | None, groups: Sequence[Group]) -> str:
    parts = _paper_table(overview)
    for group in groups:
        table = tables.ranking(group)
        lines = [_each("th", ["Rank", "Layer", *(column.title for column in table.columns)])]
        for index, row in enumerate(group.rows):
            cells = (column.cells[index].full_text for column in table.columns)
            lines.append(_each("td", [tables.rank_text(row), row.screen_label, *cells]))
        parts += [
            _each("h4", [group.title]),
            _each("p", [finding(group)]),
            _table(lines),
            f"<ul>{_each('li', filter(None, [table.note, *caveats(group, groups)]))}</ul>",
            *_paper_table(cited_table(group)),
        ]
    # Without these classes, Jupyter reads the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts) or "No results yet."}</div>'


def _paper_table(table: PaperTable | None) -> list[str]:
    if not table:
        return []
    lines = [_each("th", table.headings)]
    for line in chain(*table.blocks):
        cells = (f"<td>{_each('b' if bold else 'span', [text])}</td>" for text, bold in line)
        lines.append("".join(cells))
    return [_each("h4", [table.title]), _table(lines), _each("p", [table.caption])]


def _table(lines: Iterable[str]) -> str:
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(printable(text))}</{tag}>" for text in texts)

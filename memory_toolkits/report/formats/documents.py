"""The leaderboard as Markdown and as LaTeX."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby

from memory_toolkits.core.reply_text import printable
from memory_toolkits.report import tables
from memory_toolkits.report.caveats import caveats, definitions
from memory_toolkits.report.findings import finding
from memory_toolkits.report.formats.paper import TIED, PaperTable, cited_table
from memory_toolkits.report.groups import Group
from memory_toolkits.report.tables import Cell, Table

# An underscore between letters is no markup, and is left readable.
_MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_HTML_SPECIALS = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_DAGGER = r"$^\dagger$"
_LATEX_SPECIALS = str.maketrans(
    {special: f"\\{special}" for special in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        TIED: _DAGGER,
    }
)
_HEADING_WIDTH = 12
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


def markdown(
    overview: PaperTable | None, groups: Sequence[Group], for_papers: Sequence[PaperTable]
) -> str:
    blocks = ["# Leaderboard", *(_markdown_paper(overview) if overview else ())]
    for group in groups:
        blocks += [f"## {_markdown_text(group.title)}", _markdown_text(finding(group))]
        ranking, *details = tables.every_table(group)
        blocks += _markdown_table(ranking, group)
        blocks.append(_bullets(caveats(group, groups)))
        if cited := cited_table(group):
            blocks += _markdown_paper(cited, "###")
        for table in details:
            blocks += [f"### {table.title}", *_markdown_table(table, group)]
    for each in for_papers:
        blocks += _markdown_paper(each)
    blocks.append("## Definitions")
    blocks.append(_bullets(f"{name}: {text}" for name, text in definitions(groups).items()))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", printable(text)).translate(_HTML_SPECIALS)


def _bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {_markdown_text(sentence)}" for sentence in sentences)


def _markdown_table(table: Table, group: Group) -> list[str]:
    lines = [
        ["Rank", "Layer", *(_markdown_text(column.title) for column in table.columns)],
        ["--:", "---", *("--:" for _ in table.columns)],
    ]
    for index, row in enumerate(group.rows):
        cells = (column.cells[index].full_text for column in table.columns)
        lines.append([tables.rank_text(row), _markdown_text(row.screen_label), *cells])
    return ["\n".join(f"| {' | '.join(line)} |" for line in lines), _markdown_text(table.note)]


def _markdown_paper(table: PaperTable, level: str = "##") -> list[str]:
    lines = [list(map(_markdown_text, table.headings))]
    lines.append(["---"] * table.names + ["--:"] * (len(table.headings) - table.names))
    for line in chain(*table.blocks):
        lines.append([f"**{text}**" if bold else _markdown_text(text) for text, bold in line])
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return [f"{level} {_markdown_text(table.title)}", _markdown_text(table.caption), grid]


def latex(
    overview: PaperTable | None, groups: Sequence[Group], for_papers: Sequence[PaperTable]
) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    lines += _latex_paper(overview) if overview else ()
    for group in groups:
        lines += _latex_ranking(group, groups)
        if cited := cited_table(group):
            lines += _latex_paper(cited)
    for each in for_papers:
        lines += _latex_paper(each)
    return "\n".join(lines) + "\n"


def _latex_text(text: str) -> str:
    """The braces keep LaTeX from reading the text's start as part of a line break before it."""
    return "{}" * text.startswith(("[", "*")) + printable(text).translate(_LATEX_SPECIALS)


def _latex_heading(text: str) -> str:
    """On several lines, so that ten long categories need not shrink the table."""
    parts = (
        textwrap.wrap(part, _HEADING_WIDTH, break_long_words=False) for part in text.split(": ")
    )
    lines = list(map(_latex_text, chain(*parts)))
    stacked = r" \\ ".join(lines)
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{stacked}\end{{tabular}}" if lines[1:] else stacked


def _latex_cell(cell: Cell) -> str:
    interval = cell.full_text.removeprefix(cell.text).strip()
    return _latex_text(cell.text) + (rf" {{\scriptsize {interval}}}" if interval else "")


def _latex_ranking(group: Group, groups: Sequence[Group]) -> Iterator[str]:
    table = tables.ranking(group)
    sentences = [f"{group.title}.", finding(group), table.note, *caveats(group, groups)]
    caption = " ".join(filter(None, sentences))
    blocks = [
        [
            [tables.rank_text(row), _latex_text(row.marked_label)]
            + [_latex_cell(column.cells[index]) for column in table.columns]
            for index, row in rows
        ]
        for _, rows in groupby(enumerate(group.rows), key=lambda entry: entry[1].control)
    ]
    headings = ["Rank", "Layer", *(column.title for column in table.columns)]
    return _latex_table(caption, "rl", headings, blocks)


def _latex_paper(table: PaperTable) -> Iterator[str]:
    def cell(text: str, bold: bool) -> str:
        text = _latex_text(text).replace(_DAGGER, rf"\rlap{{{_DAGGER}}}")  # Digits stay in line.
        return rf"\textbf{{{text}}}" if bold else text

    blocks = [[[cell(*each) for each in line] for line in block] for block in table.blocks]
    return _latex_table(table.caption, "l" * table.names, table.headings, blocks)


def _latex_table(
    caption: str, first: str, headings: list[str], blocks: list[list[list[str]]]
) -> Iterator[str]:
    yield from (
        r"\begin{table*}[t]",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_latex_text(caption)}}}",
    )
    yield from (r"\smallskip", _SHRINK_TO_FIT + "{%")
    yield from (rf"\begin{{tabular}}{{{first.ljust(len(headings), 'r')}}}", r"\toprule")
    yield " & ".join(map(_latex_heading, headings)) + r" \\"
    for block in blocks:
        yield r"\midrule"
        yield from (" & ".join(line) + r" \\" for line in block)
    yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table*}")

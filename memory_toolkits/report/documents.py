"""The leaderboard as Markdown and as LaTeX."""

import re
from collections.abc import Iterable, Iterator, Sequence

from memory_toolkits.report import tables
from memory_toolkits.report.caveats import caveats, definitions
from memory_toolkits.report.formatting import printable
from memory_toolkits.report.groups import Group
from memory_toolkits.report.tables import Cell, Table

# An underscore between letters is no markup, and is left readable.
_MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_HTML_SPECIALS = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX_SPECIALS = str.maketrans(
    {special: f"\\{special}" for special in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


def markdown(groups: Sequence[Group]) -> str:
    blocks = ["# Leaderboard"]
    for group in groups:
        blocks.append(f"## {_markdown_text(group.title)}")
        ranking, *details = tables.every_table(group)
        blocks += _markdown_table(ranking, group)
        blocks.append(_bullets(caveats(group, groups)))
        for table in details:
            blocks += [f"### {table.title}", *_markdown_table(table, group)]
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
        lines.append([tables.rank_text(row), _markdown_text(row.marked_label), *cells])
    return ["\n".join(f"| {' | '.join(line)} |" for line in lines), table.note]


def latex(groups: Sequence[Group]) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for group in groups:
        lines += _latex_table(group, groups)
    return "\n".join(lines) + "\n"


def _latex_text(text: str) -> str:
    return printable(text).translate(_LATEX_SPECIALS)


def _latex_cell(cell: Cell) -> str:
    interval = cell.full_text.removeprefix(cell.text).strip()
    return _latex_text(cell.text) + (rf" {{\scriptsize {interval}}}" if interval else "")


def _latex_table(group: Group, groups: Sequence[Group]) -> Iterator[str]:
    table = tables.ranking(group)
    caption = " ".join(filter(None, [f"{group.title}.", table.note, *caveats(group, groups)]))
    yield from (r"\begin{table*}[t]", r"\centering\small", rf"\caption{{{_latex_text(caption)}}}")
    yield from (r"\smallskip", _SHRINK_TO_FIT + "{%")
    yield from (rf"\begin{{tabular}}{{rl{'r' * len(table.columns)}}}", r"\toprule")
    titles = [_latex_text(column.title) for column in table.columns]
    yield " & ".join(["Rank", "Layer", *titles]) + r" \\"
    for index, row in enumerate(group.rows):
        if index == 0 or row.control != group.rows[index - 1].control:
            yield r"\midrule"
        cells = [_latex_cell(column.cells[index]) for column in table.columns]
        yield " & ".join([tables.rank_text(row), _latex_text(row.marked_label), *cells]) + r" \\"
    yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table*}")

"""The charts as SVG and PNG files, drawn by matplotlib."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from memory_toolkits.core.errors import import_extra
from memory_toolkits.core.reply_text import printable
from memory_toolkits.report.formats.charts import Chart, charts
from memory_toolkits.report.groups import Group
from memory_toolkits.scoring.statistics import Interval

_MARKERS = "osD^vPX"
_STYLE = {
    "text.parse_math": False,  # A dollar sign in a label is no formula.
    "text.usetex": False,
    "svg.hashsalt": "memtk",  # The same results give the same bytes.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.9",
}


def plot_files(groups: Sequence[Group]) -> Iterator[tuple[str, bytes]]:
    """Each plot's file name and content."""
    with import_extra("matplotlib", "plots").rc_context(_STYLE):
        for group in groups:
            figures = {"scores": _scores(group)}
            figures |= {chart.name: _scatter(chart, group) for chart in charts(group)}
            suffix = f"-group{group.number}" if group.number > 1 else ""
            for name, figure in figures.items():
                for kind in ("svg", "png"):
                    stream = io.BytesIO()
                    figure.savefig(stream, format=kind, dpi=150, metadata={"Date": None})
                    yield f"plots/{name}{suffix}.{kind}", stream.getvalue()


def _axes(group: Group, height: float) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, height), layout="constrained")
    figure.suptitle(_wrapped(group.title, 90), fontsize="medium")
    return figure.subplots()


def _scores(group: Group) -> Any:
    rows = group.rows
    axes = _axes(group, 1.4 + 0.4 * len(rows))
    for index, row in enumerate(rows):
        score = row.metrics[group.metric]
        if score is None:
            axes.text(0.01, index, "not available", color="0.4", va="center")
        else:
            margins = _margins(score, row.intervals[group.metric])
            colour = "C0" if row.rank else "0.5"
            axes.errorbar(
                score, index, xerr=margins, fmt="o", color=colour, capsize=3, clip_on=False
            )
    axes.set_yticks(range(len(rows)), [_wrapped(row.marked_label, 36) for row in rows])
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel(f"{group.main.title}, with 95% intervals")
    axes.grid(axis="x")
    return axes.figure


def _scatter(chart: Chart, group: Group) -> Any:
    axes = _axes(group, max(4.0, 1 + 0.3 * len(chart.points)))
    handles = []
    for line in chart.lines:
        axes.plot([point.x for point in line], [point.y for point in line], color="0.7", zorder=1)
    for point in chart.points:
        colour = f"C{point.row}"
        if point.x is None:
            handles.append(axes.axhline(point.y, color=colour, linestyle="--", linewidth=1))
        else:
            margins, marker = _margins(point.y, point.interval), _MARKERS[point.row % len(_MARKERS)]
            handles.append(
                axes.errorbar(
                    point.x,
                    point.y,
                    margins,
                    fmt=marker,
                    color=colour,
                    capsize=3,
                    fillstyle="none" if point.partial else "full",
                )
            )
    if chart.logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter("")
    else:
        axes.update_datalim([(0, 0)])
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.set(
        xlabel=chart.x_title, ylabel=f"{chart.y_title}, with 95% intervals", ylim=(-0.03, 1.03)
    )
    axes.grid()
    labels = [_wrapped(group.rows[point.row].marked_label, 28) for point in chart.points]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return axes.figure


def _margins(score: float, interval: Interval | None) -> list[list[float]] | None:
    return [[max(0, score - interval[0])], [max(0, interval[1] - score)]] if interval else None


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, max_lines=3)

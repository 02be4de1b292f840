"""The figures for a paper, drawn by matplotlib at a column's width, and readable in grey."""

import io
import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from memory_toolkits.core.errors import import_extra
from memory_toolkits.core.reply_text import printable
from memory_toolkits.report import tables
from memory_toolkits.report.formats.charts import Chart, Look, charts
from memory_toolkits.report.formats.paper import Style
from memory_toolkits.report.formatting import category
from memory_toolkits.report.groups import Group
from memory_toolkits.report.rows import Row
from memory_toolkits.report.tables import Cell
from memory_toolkits.scoring.statistics import Interval

_COLUMN_INCHES, _LINE_INCHES = 3.3, 0.135
_MOST_ROWS_BY_CATEGORY = 8
_MARKERS = "osD^vPX*<>ph"
_CONTROL_MARKERS = "x+12"
_FILLS = ("full", "none", "left", "bottom", "right", "top")
_DASHES = ("-", "--", ":", "-.")
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
_STYLE = {
    "text.parse_math": False,  # A dollar sign in a label is no formula.
    "text.usetex": False,
    "svg.hashsalt": "memtk",  # The same results give the same bytes.
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "font.size": 7.5,
    "lines.markersize": 4,
    "lines.linewidth": 1,
    "lines.markeredgewidth": 0.8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.9",
}


def plot_files(
    groups: Sequence[Group], looks: Mapping[str, Look], style: Style
) -> Iterator[tuple[str, bytes]]:
    """Each plot's file name and content."""
    with import_extra("matplotlib", "plots").rc_context(_STYLE):
        for group in groups:
            suffix = f"-group{group.number}" if group.number > 1 else ""
            for name, figure in _Plots(group, looks, style).figures():
                for kind, metadata in _UNDATED.items():
                    stream = io.BytesIO()
                    figure.savefig(stream, format=kind, dpi=200, metadata=metadata)
                    figure.set_layout_engine("none")  # It is slow, and once is enough.
                    yield f"plots/{name}{suffix}.{kind}", stream.getvalue()
                figure.clear()


class _Plots:
    def __init__(self, group: Group, looks: Mapping[str, Look], style: Style) -> None:
        self._group, self._looks, self._style = group, looks, style

    def figures(self) -> Iterator[tuple[str, Any]]:
        yield "scores", self._scores()
        if any(len(row.by_category) > 1 for row in self._group.rows):
            yield "categories", self._categories()
        for chart in charts(self._group, self._looks):
            yield chart.name, self._chart(chart)

    def _scores(self) -> Any:
        rows = self._group.rows
        labels = [self._label(row.label, row.marks) for row in rows]
        axes = self._bands(labels, 0)
        for place, cell in enumerate(tables.metric_column(self._group, self._group.metric).cells):
            if cell.value is None:
                axes.text(0.01, place, "not available", color="0.4", va="center")
            self._dot(axes, cell, place, rows[place], 0)
        return axes.figure

    def _categories(self) -> Any:
        group, rows = self._group, self._group.rows
        order = self._style.in_order(rows)
        if len(rows) > _MOST_ROWS_BY_CATEGORY:
            order = [index for index in order if index in self._main_rows()]
        names = sorted({name for row in rows for name in row.by_category})
        axes = self._bands([self._style.name(category(name)) for name in names], len(order))
        for band in range(0, len(names), 2):
            axes.axhspan(band - 0.5, band + 0.5, color="0.95", linewidth=0, zorder=0)
        cells = [tables.category_scores(group, name) for name in names]
        variants, handles = Counter[str](), []
        for step, index in enumerate(order):
            row, shift = rows[index], 0.9 * ((step + 0.5) / len(order) - 0.5)
            for band, each in enumerate(cells):
                self._dot(axes, each[index], band + shift, row, variants[row.layer])
            handles += axes.plot([], [], **self._pen(row, variants[row.layer]))
            variants[row.layer] += 1
        return _with_legend(
            axes, handles, [self._label(rows[n].label, rows[n].marks) for n in order]
        )

    def _main_rows(self) -> list[int]:
        """Those that the user has named, or else each layer's first."""
        rows = list(enumerate(self._group.rows))
        named = [n for n, row in rows if self._style.place("row", row.label, row.layer) is not None]
        firsts = sorted({row.layer: n for n, row in reversed(rows)}.values())
        return named or firsts[:_MOST_ROWS_BY_CATEGORY]

    def _bands(self, names: Sequence[str], dots: int) -> Any:
        """Axes with a band for each name, high enough for it and for that many dots."""
        wrapped = [_wrapped(name, 18 if dots else 26) for name in names]
        band = max(_LINE_INCHES * max(text.count("\n") + 1 for text in wrapped), 0.065 * dots)
        axes = _axes(0.6 + len(names) * (band + 0.04))
        axes.set_yticks(range(len(names)), wrapped)
        axes.set(xlim=(0, self._style.scale), ylim=(len(names) - 0.5, -0.5))
        axes.set_xlabel(self._title(self._group.main.title))
        axes.grid(axis="x")
        return axes

    def _dot(self, axes: Any, cell: Cell, y: float, row: Row, variant: int) -> None:
        if cell.value is not None:
            scale, pen = self._style.scale, self._pen(row, variant)
            bounds = [scale * bound for bound in cell.interval or ()]
            axes.plot(bounds, [y] * len(bounds), color=pen["color"], linewidth=0.7)
            axes.plot(scale * cell.value, y, clip_on=False, **pen)

    def _chart(self, chart: Chart) -> Any:
        axes, scale, handles = _axes(2.3), self._style.scale, []
        placed = [each for each in chart.series if each.points[0].x is not None]
        for each in chart.series:
            points, row = each.points, self._group.rows[each.points[0].row]
            if points[0].x is None:
                dashes = (0, ((5, 2), (1, 1.5), (5, 1.5, 1, 1.5))[each.look.number % 3])
                handles.append(axes.axhline(scale * points[0].y, c=each.look.colour, ls=dashes))
                continue
            # In a sweep, the series stand a little apart, so that no interval hides another.
            shift = 0.25 * ((placed.index(each) + 0.5) / len(placed) - 0.5) * bool(chart.ticks)
            margins = zip(
                *(_margins(point.y, point.interval, scale) for point in points), strict=True
            )
            pen = self._pen(row, each.variant)
            pen["linestyle"] = _DASHES[each.variant % len(_DASHES)] if points[1:] else ""
            xs, ys = [(p.x or 0) + shift for p in points], [scale * p.y for p in points]
            handles.append(axes.errorbar(xs, ys, list(margins), elinewidth=0.6, **pen).lines[0])
        if chart.ticks:
            axes.set_xticks(range(len(chart.ticks)), chart.ticks)
        else:
            _number_axis(axes, chart.logarithmic)
        axes.set(xlabel=self._style.name(chart.x_title), ylabel=self._title(chart.y_title))
        axes.grid()
        labels = [self._label(each.label, each.marks) for each in chart.series]
        return _with_legend(axes, handles, labels)

    def _pen(self, row: Row, variant: int) -> dict[str, Any]:
        look, markers = self._looks[row.layer], _CONTROL_MARKERS if row.control else _MARKERS
        return {
            "color": look.colour,
            "marker": markers[look.number % len(markers)],
            "fillstyle": _FILLS[variant % len(_FILLS)],
            "linestyle": "",
        }

    def _label(self, label: str, marks: Sequence[str]) -> str:
        return self._style.label(label) + f" ({', '.join(marks)})" * bool(marks)

    def _title(self, metric: str) -> str:
        name, unit = self._style.name, " (%)" * self._style.options.percent
        dataset = name(str(self._group.basis["dataset"]))
        return _wrapped(f"{name(metric)}{unit} on {dataset}", 30) + "\nwith 95% intervals"


def _axes(height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(_COLUMN_INCHES, height), layout="constrained").subplots()


def _number_axis(axes: Any, logarithmic: bool) -> None:
    if logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter("")
    else:
        axes.set_xlim(0, 1.05 * axes.dataLim.x1)
        axes.locator_params("x", nbins=4)
    axes.xaxis.set_major_formatter("{x:,.10g}")


def _with_legend(axes: Any, handles: Sequence[Any], labels: Sequence[str]) -> Any:
    """Underneath, in a figure that grows to make room for it."""
    figure, wrapped = axes.figure, [_wrapped(label, 48) for label in labels]
    columns = 2 if max(map(len, wrapped)) <= 22 else 1
    lines = math.ceil(sum(label.count("\n") + 1 for label in wrapped) / columns)
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * lines)
    spacing = {"labelspacing": 0.25, "columnspacing": 1, "handletextpad": 0.5}
    figure.legend(
        handles, wrapped, loc="outside lower center", ncols=columns, frameon=False, **spacing
    )
    return figure


def _margins(score: float, interval: Interval | None, scale: int) -> tuple[float, float]:
    low, high = interval or (score, score)
    return scale * max(0, score - low), scale * max(0, high - score)


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(
        printable(text), width, max_lines=4, break_long_words=len(text) > 3 * width
    )

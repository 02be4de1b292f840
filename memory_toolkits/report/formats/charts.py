"""What the charts show. The page draws them itself, and matplotlib draws them for papers."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from memory_toolkits.core.results import RunResult
from memory_toolkits.core.storage import digest, safe_name
from memory_toolkits.report.costs import method_tokens
from memory_toolkits.report.formatting import setting
from memory_toolkits.report.groups import Group
from memory_toolkits.report.rows import Row
from memory_toolkits.scoring.statistics import Interval

_LOGARITHMIC_SPREAD = 20
_COLOURS = (
    "#2f6bd8", "#d06a10", "#16876a", "#8f55c9", "#c93c64", "#1487a8", "#8a7a1c", "#a0522d",
    "#c238b0", "#5c8a1e", "#5560a8", "#d9442b",
)  # fmt: skip
_GREY = "#77808f"


@dataclass(frozen=True, slots=True)
class Look:
    """A layer's, in every chart. Its number picks a marker or a dash, for print in grey."""

    colour: str
    number: int


@dataclass(frozen=True, slots=True)
class Point:
    row: int  # Its place in the group.
    x: float | None  # None for a level line, such as a control's.
    y: float
    interval: Interval | None


@dataclass(frozen=True, slots=True)
class Series:
    """One row, or the rows of one sweep in its order."""

    label: str
    marks: list[str]
    look: Look
    variant: int  # Tells one layer's series apart.
    points: list[Point]


@dataclass(frozen=True, slots=True)
class Chart:
    name: str
    title: str
    x_title: str
    y_title: str
    logarithmic: bool
    series: list[Series]
    omitted: list[str]  # The labels of rows that lack one of the two figures.
    ticks: list[str] = field(default_factory=list)  # Of a sweep, whose x counts its values from 0.


def layer_looks(runs: Sequence[RunResult]) -> dict[str, Look]:
    """In the order of their first runs, so that a new layer changes no other's colour."""
    layers = dict.fromkeys(run.layer for run in runs if not run.control)
    controls = dict.fromkeys(run.layer for run in runs if run.control)
    looks = {name: Look(_COLOURS[n % len(_COLOURS)], n) for n, name in enumerate(layers)}
    return looks | {name: Look(_GREY, number) for number, name in enumerate(controls)}


def charts(group: Group, looks: Mapping[str, Look]) -> list[Chart]:
    """The score against context size, cost and latency, and along each swept setting."""
    rows, dollars = group.rows, [row.dollars for row in group.rows]
    stages = "construction and search" if group.main.measures == "retrieval" else "the whole run"
    waits = [None if r.search_seconds_p50 is None else 1000 * r.search_seconds_p50 for r in rows]
    axes = [
        (
            "context",
            "context size",
            "Context tokens per question",
            [r.context_tokens for r in rows],
        ),
        ("cost", "cost", f"Dollars for {stages}", dollars)
        if any(row.dollars for row in rows if not row.control)
        else (
            "cost",
            "tokens spent",
            f"Tokens for {stages}",
            [method_tokens(r.usage) for r in rows],
        ),
        ("latency", "latency", "Median search time in ms", waits),
    ]
    found = [_trade_off(group, looks, *axis) for axis in axes]
    drawn = [c for c in found if any(point.x for each in c.series for point in each.points)]
    return [*drawn, *_sweeps(group, looks)]


def _trade_off(
    group: Group,
    looks: Mapping[str, Look],
    name: str,
    subject: str,
    x_title: str,
    amounts: Sequence[float | None],
) -> Chart:
    places = {
        index: None if row.control else amount
        for index, (row, amount) in enumerate(zip(group.rows, amounts, strict=True))
        if row.metrics.get(group.context_metric) is not None and (row.control or amount is not None)
    }
    placed = [x for x in places.values() if x is not None]
    logarithmic = bool(placed) and 0 < min(placed) * _LOGARITHMIC_SPREAD < max(placed)
    y_title = group.metrics[group.context_metric].title
    title = f"{y_title} against {subject}{' (log scale)' * logarithmic}"
    omitted = [row.label for index, row in enumerate(group.rows) if index not in places]
    series = _series(group, looks, places, "top_k", names_values=True)
    return Chart(name, title, x_title, y_title, logarithmic, series, omitted)


def _sweeps(group: Group, looks: Mapping[str, Look]) -> Iterator[Chart]:
    metric = group.metrics[group.context_metric]
    rows = {
        index: row
        for index, row in enumerate(group.rows)
        if row.status != "incomplete" and row.metrics.get(metric.name) is not None
    }
    for name in dict.fromkeys(name for row in rows.values() for name in row.settings):
        levels = [
            index
            for index, row in rows.items()
            if row.control or (name == "top_k" and "same_for_k" in row.provenance)
        ]
        amounts = {
            index: amount
            for index, row in rows.items()
            if index not in levels and (amount := _amount(row, name)) is not None
        }
        values = sorted(set(amounts.values()))
        if len(values) > 1:
            places: dict[int, float | None] = {n: values.index(x) for n, x in amounts.items()}
            series = _series(group, looks, places | dict.fromkeys(levels), name)
            if any(each.points[1:] for each in series):
                ticks = ["no limit" if x == math.inf else f"{x:,.10g}" for x in values]
                file, title = f"sweep-{safe_name(name)}", f"{metric.title} by {name}"
                yield Chart(file, title, name, metric.title, False, series, [], ticks)


def _amount(row: Row, name: str) -> float | None:
    """None unless the setting is a number, or the lack of a limit."""
    value = row.settings.get(name, "")
    if (name, value) in (("top_k", -1), ("context_budget", None)):
        return math.inf
    return float(value) if type(value) in (int, float) else None


def _series(
    group: Group,
    looks: Mapping[str, Look],
    places: Mapping[int, float | None],
    swept: str,
    *,
    names_values: bool = False,
) -> list[Series]:
    metric, rows = group.context_metric, group.rows
    lines: dict[object, list[int]] = defaultdict(list)
    for index, x in places.items():
        row = rows[index]
        others = {name: value for name, value in row.settings.items() if name != swept}
        origin = [row.provenance.get(name) for name in ("code", "layer_version", "layer_identity")]
        is_alone = x is None or row.status == "incomplete"
        lines[index if is_alone else digest(row.layer, others, origin)].append(index)
    series, variants = [], Counter[str]()
    for indexes in lines.values():
        indexes.sort(key=lambda index: _amount(rows[index], swept) or 0)
        first, label = rows[indexes[0]], rows[indexes[0]].label
        if indexes[1:]:
            label = re.sub(rf" {re.escape(swept)}=\S+", "", label)
            values = (setting(rows[index].settings.get(swept)) for index in indexes)
            label += f" {swept}={', '.join(values)}" * names_values
        marks = list(dict.fromkeys(mark for index in indexes for mark in rows[index].marks))
        points = [
            Point(n, places[n], rows[n].metrics[metric] or 0.0, rows[n].intervals[metric])
            for n in indexes
        ]
        series.append(Series(label, marks, looks[first.layer], variants[first.layer], points))
        variants[first.layer] += 1
    return series

"""report.html: one file that needs no network.

Users' text travels only as JSON, and the page's script sets it only as text. The content security
policy admits that one script and one style sheet, by their hashes, and no request of any kind.
"""

import base64
import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from importlib.resources import files
from itertools import pairwise
from string import Template
from typing import Any

from memory_toolkits.core.results import RunResult
from memory_toolkits.core.storage import to_json
from memory_toolkits.report import tables
from memory_toolkits.report.caveats import caveats, definitions
from memory_toolkits.report.formats.charts import charts
from memory_toolkits.report.formats.explorer import Texts, explorer_data
from memory_toolkits.report.formatting import CAUSE_TITLES, MISSING, setting
from memory_toolkits.report.groups import Comparison, Group
from memory_toolkits.report.rows import Row

_MOST_ROWS_WITH_ALL_PAIRS = 12
_SCRIPTS = ("dom.js", "view.js", "tables.js", "charts.js", "explorer.js", "main.js")


def page(
    groups: Sequence[Group], runs: Mapping[str, RunResult], faulty: Mapping[str, Collection[str]]
) -> str:
    texts = Texts()
    sections = []
    for group in groups:
        members = [runs[row.run_id] for row in group.rows]
        rejected = {name for run in members for name in faulty.get(run.run_id, ())}
        explorer = explorer_data(members, group.context_metric, rejected, texts)
        sections.append(_figures(group, groups) | {"explorer": explorer})
    data = {
        "groups": sections,
        "texts": texts.as_list(),
        "causes": CAUSE_TITLES,
        "definitions": list(definitions(groups).items()),
    }
    script, style = "\n".join(map(_asset, _SCRIPTS)), _asset("report.css")
    return Template(_asset("report.html")).substitute(
        script=script,
        script_hash=_hash(script),
        style=style,
        style_hash=_hash(style),
        data=to_json(data).decode().replace("<", "\\u003c"),
    )


def _figures(group: Group, groups: Sequence[Group]) -> dict[str, Any]:
    labels = {row.run_id: row.marked_label for row in group.rows}
    shown = _main_comparisons(group)
    details = (tables.retrieval, tables.other_scores, tables.errata)
    costs = (tables.dollars, tables.tokens, tables.usage, tables.time)
    return {
        "title": group.title,
        "metric": group.metrics[group.context_metric].title,
        "judged": group.main.measures == "correctness",
        "rows": [
            {name: getattr(row, name) for name in ("run_id", "label", "rank", "doubts")}
            | {"marks": row.marks + ["newest"] * row.newest}
            for row in group.rows
        ],
        "caveats": caveats(group, groups),
        "ranking": asdict(tables.ranking(group)),
        "categories": asdict(tables.by_category(group)),
        "causes": asdict(tables.failure_causes(group)),
        "details": [asdict(make(group)) for make in details],
        "costs": [asdict(make(group)) for make in costs],
        "charts": [asdict(chart) for chart in charts(group)],
        "comparisons": [
            asdict(test)
            | {
                "first": labels[test.first],
                "second": labels[test.second],
                "differ": test.significant,
            }
            for test in shown
        ],
        "all_comparisons": len(shown) == len(group.comparisons),
        "settings": _settings(group.rows),
    }


def _main_comparisons(group: Group) -> list[Comparison]:
    """All pairs would grow with the square of the rows. leaderboard.json has them."""
    ranked = [row.run_id for row in group.rows if row.rank]
    if len(ranked) <= _MOST_ROWS_WITH_ALL_PAIRS:
        return group.comparisons
    kept = {*pairwise(ranked), *((ranked[0], other) for other in ranked)}
    return [test for test in group.comparisons if (test.first, test.second) in kept]


def _settings(rows: Sequence[Row]) -> list[tuple[str, list[str]]]:
    """Each setting's name, and its value in every row."""
    known = [{**row.settings, **row.terms, **row.provenance, "run_id": row.run_id} for row in rows]
    names = dict.fromkeys(name for each in known for name in each if each[name] is not None)
    return [
        (name, [MISSING if each.get(name) is None else setting(each[name]) for each in known])
        for name in names
    ]


def _asset(name: str) -> str:
    return (files("memory_toolkits.report") / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()

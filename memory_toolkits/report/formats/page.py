"""report.html: one file that needs no network.

Users' text travels only as JSON, and the page's script sets it only as text. The content security
policy admits that one script and one style sheet, by their hashes, and no request of any kind.
"""

import base64
import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.resources import files
from itertools import pairwise
from string import Template
from typing import Any

from memory_toolkits.core.results import RunResult
from memory_toolkits.core.storage import to_json
from memory_toolkits.report import tables
from memory_toolkits.report.caveats import caveats, definitions
from memory_toolkits.report.findings import finding
from memory_toolkits.report.formats.charts import Look, charts
from memory_toolkits.report.formats.explorer import Texts, layer_data, question_data
from memory_toolkits.report.formats.paper import PaperTable, cited_table
from memory_toolkits.report.formatting import CAUSE_TITLES, MISSING, setting
from memory_toolkits.report.groups import Comparison, Group
from memory_toolkits.report.rows import Row

_MOST_ROWS_WITH_ALL_PAIRS = 12
_SCRIPTS = ("dom.js", "view.js", "tables.js", "charts.js", "explorer.js", "main.js")


def page(
    overview: PaperTable | None,
    groups: Sequence[Group],
    runs: Mapping[str, RunResult],
    faulty: Mapping[str, Collection[str]],
    looks: Mapping[str, Look],
) -> Iterator[bytes]:
    """In pieces. Each row's answers are a block of their own, which is read when it is shown."""
    script, style = "\n".join(map(_asset, _SCRIPTS)), _asset("report.css")
    values = {"script": script, "script_hash": _hash(script)}
    values |= {"style": style, "style_hash": _hash(style)}
    values["written"] = f"{datetime.now(UTC):%Y-%m-%d at %H:%M} UTC"
    start, end = (
        Template(part).substitute(values) for part in _asset("report.html").split("$data")
    )
    yield start.encode()
    texts, sections = Texts(), []
    for group in groups:
        members = [runs[row.run_id] for row in group.rows]
        rejected = {name for run in members for name in faulty.get(run.run_id, ())}
        questions = question_data(members, rejected, texts)
        yield _block(f"questions-{group.number}", list(questions.values()))
        for place, run in enumerate(members):
            answers = layer_data(run, questions, group.context_metric, texts)
            yield _block(f"answers-{group.number}-{place}", answers)
        sections.append(_figures(group, groups, looks))
    yield _block("texts", texts.as_list())
    data = {
        "overview": overview,
        "groups": sections,
        "causes": CAUSE_TITLES,
        "definitions": list(definitions(groups).items()),
    }
    yield _block("report", data) + end.encode()


def _block(name: str, content: Any) -> bytes:
    text = to_json(content).replace(b"<", b"\\u003c")
    return b'<script id="data-%b" type="application/json">%b</script>\n' % (name.encode(), text)


def _figures(group: Group, groups: Sequence[Group], looks: Mapping[str, Look]) -> dict[str, Any]:
    labels = {row.run_id: row.marked_label for row in group.rows}
    shown = _main_comparisons(group)
    costs = (tables.cost_of_use, tables.dollars, tables.tokens, tables.usage, tables.time)
    return {
        "number": group.number,
        "title": group.title,
        "finding": finding(group),
        "metric": group.metrics[group.context_metric].title,
        "judged": group.main.measures == "correctness",
        "rows": [
            {name: getattr(row, name) for name in ("run_id", "label", "rank", "doubts", "repeats")}
            | {"marks": row.marks + ["newest"] * row.newest, "spread": row.spread.get(group.metric)}
            for row in group.rows
        ],
        "caveats": caveats(group, groups),
        "ranking": tables.ranking(group),
        "cited": cited_table(group),
        "controls": tables.against_controls(group),
        "categories": tables.by_category(group),
        "causes": tables.failure_causes(group),
        "details": [tables.retrieval(group), tables.other_scores(group)],
        "costs": [make(group) for make in costs],
        "charts": charts(group, looks),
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

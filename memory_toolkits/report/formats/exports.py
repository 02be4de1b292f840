"""The files that programs read: JSON, CSV and JSON Lines."""

import csv
import io
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

from memory_toolkits.core.reply_text import printable
from memory_toolkits.core.results import RunResult
from memory_toolkits.core.storage import to_json
from memory_toolkits.report.caveats import caveats
from memory_toolkits.report.cited import Cited
from memory_toolkits.report.costs import StageUsage
from memory_toolkits.report.findings import finding
from memory_toolkits.report.formatting import CAUSE_TITLES, setting
from memory_toolkits.report.groups import Group
from memory_toolkits.report.overview import Overview
from memory_toolkits.report.rows import Row
from memory_toolkits.report.scores import expected_questions, results_of

FORMAT_VERSION = 1
NOT_FINISHED = "run: not_finished: this question has no result yet"

_IDENTITY = ("group", "rank", "ties", "label", "layer", "dataset", "control", "status")
_FIGURES = (
    "context_tokens", "turns_cited", "turns_shown", "search_seconds_p50", "search_seconds_p95",
    "dollars", "dollars_per_correct", "write_seconds", "repeats",
)  # fmt: skip
_QUESTION_FIELDS = (
    "question", "answer", "category", "prediction", "context_tokens", "source_ids", "metrics",
    "error", "failure_cause",
)  # fmt: skip


def leaderboard_json(
    overview: Overview | None,
    groups: Sequence[Group],
    hypothesis_files: Mapping[str, str],
    cited: Sequence[Cited],
) -> str:
    rows = [row for group in groups for row in group.rows]
    document = {
        "format_version": FORMAT_VERSION,
        "overview": overview and _overview(overview),
        "rows": [asdict(row) for row in rows],
        "cited": [asdict(figure) for figure in cited],
        "groups": [
            {
                "group": group.number,
                "title": group.title,
                "result": finding(group),
                "ranked_by": group.metric,
                "comparisons": [asdict(comparison) for comparison in group.comparisons],
                "control_comparisons": [asdict(test) for test in group.control_comparisons],
                "caveats": caveats(group, groups),
            }
            for group in groups
        ],
        "hypothesis_files": hypothesis_files,
        "definitions": {
            n: g.metrics[n].definition for g in groups for row in g.rows for n in row.metrics
        },
    }
    return json.dumps(document, indent=2, default=str) + "\n"


def _overview(overview: Overview) -> dict[str, Any]:
    def score(row: Row | None, group: Group) -> dict[str, Any] | None:
        if row is None:
            return None
        place = {
            name: getattr(row, name) for name in ("run_id", "rank", "ties", "status", "doubts")
        }
        metric = group.metric
        return {"value": row.metrics.get(metric), "interval": row.intervals.get(metric), **place}

    return {
        "datasets": [
            {"name": ", ".join(names), "group": group.number, "metric": group.metric}
            for names, group in zip(overview.names, overview.groups, strict=True)
        ],
        "layers": [
            {"label": label, "scores": list(map(score, rows, overview.groups))}
            for label, rows in overview.lines.items()
        ],
    }


def overview_csv(overview: Overview) -> str:
    """Each score has its status beside it, so that an unfinished one cannot pass for final."""
    whole = _overview(overview)
    records = [{"label": layer["label"]} for layer in whole["layers"]]
    for record, layer in zip(records, whole["layers"], strict=True):
        for dataset, score in zip(whole["datasets"], layer["scores"], strict=True):
            for title, key in (
                (dataset["metric"], "value"),
                ("rank", "rank"),
                ("status", "status"),
            ):
                record[f"{dataset['name']}.{title}"] = score and score[key]
    return _csv(records)


def flat_records(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """One record of scalars per row, all with the same keys."""
    parts = [list(_flat_parts(row)) for row in rows]
    names = [name for same in zip(*parts, strict=True) for part in same for name in part]
    records = [{name: value for part in row for name, value in part.items()} for row in parts]
    return [dict.fromkeys(names) | record for record in records]


def _flat_parts(row: Row) -> Iterator[dict[str, Any]]:
    yield {name: getattr(row, name) for name in _IDENTITY} | row.questions
    yield {"doubts": " ".join(row.doubts), "answers_itself": row.answers_itself}
    scores: dict[str, float | None] = {}
    for name, value in row.metrics.items():
        low, high = row.intervals[name] or (None, None)
        scores |= {name: value, f"{name}_low": low, f"{name}_high": high}
    yield scores
    yield {f"{name}_spread": value for name, value in row.spread.items()}
    yield {name: getattr(row, name) for name in _FIGURES} | row.cost_of_use
    yield {
        f"{stage}_{field.name}": getattr(spent, field.name, None)
        for stage, spent in row.usage.items()
        for field in fields(StageUsage)
    }
    yield {f"missed_{cause}": row.failure_causes.get(cause, 0) for cause in CAUSE_TITLES}
    yield {"fallbacks": sum(row.fallbacks.values())}
    for_category = ((f"by_category.{name}", metrics) for name, metrics in row.by_category.items())
    yield {f"{p}.{name}": m.get(name) for p, m in for_category for name in row.samples}
    audited = row.without_errata.metrics if row.without_errata else {}
    yield {f"without_errata.{name}": audited[name] for name in row.samples if name in audited}
    yield {
        f"settings.{name}": setting(value) if isinstance(value, list | tuple | dict) else value
        for name, value in row.settings.items()
    }
    yield {**row.terms, "notes": " ".join(row.notes), "run_id": row.run_id}


def leaderboard_csv(rows: Sequence[Row]) -> str:
    return _csv(flat_records(rows))


def _csv(records: Sequence[dict[str, Any]]) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(map(_spreadsheet_cell, records[0] if records else _IDENTITY))
    writer.writerows(map(_spreadsheet_cell, record.values()) for record in records)
    return stream.getvalue()


def _spreadsheet_cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return "'" * is_formula + printable(value)


def question_lines(
    row: Row, run: RunResult, repeat: int, faulty: Collection[str] | None
) -> Iterator[dict[str, Any]]:
    """A record for every expected question, so that a partial run cannot pass for a whole one."""
    results = {(trajectory, q.question_id): q for trajectory, q in results_of(run)}
    unfinished = dict.fromkeys(_QUESTION_FIELDS) | {"metrics": {}, "error": NOT_FINISHED}
    for trajectory_id, question_id in expected_questions(run):
        result = results.get((trajectory_id, question_id))
        yield {
            "run_id": row.run_id,
            "label": row.label,
            "layer": row.layer,
            "repeat": repeat,
            "trajectory_id": trajectory_id,
            "question_id": question_id,
            **({n: getattr(result, n) for n in _QUESTION_FIELDS} if result else unfinished),
            **({} if faulty is None else {"faulty_gold": question_id in faulty}),
        }


def json_lines(records: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    return (to_json(record) + b"\n" for record in records)

"""Each row's answers in the shape that LongMemEval's own scripts read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from memory_toolkits.core.results import QuestionResult, RunResult
from memory_toolkits.core.storage import digest, from_json, safe_name
from memory_toolkits.report.rows import Row
from memory_toolkits.report.scores import results_of

_FOLDER = "hypotheses"


def hypothesis_files(rows: Sequence[Row], runs: Mapping[str, RunResult]) -> dict[str, str]:
    """The file of each answered LongMemEval row, by `run_id`."""
    stems = {
        row.run_id: safe_name(row.label)
        for row in rows
        if runs[row.run_id].scoring.hypothesis_files and hypotheses(runs[row.run_id])
    }
    uses = Counter(stem.casefold() for stem in stems.values())  # Some file systems ignore case.
    for run_id, stem in stems.items():
        if uses[stem.casefold()] > 1:
            stems[run_id] = f"{stem}-{digest(run_id)[:8]}"
    return {run_id: f"{_FOLDER}/{stem}.jsonl" for run_id, stem in stems.items()}


def hypotheses(run: RunResult) -> list[dict[str, Any]]:
    answered = (question for _, question in results_of(run) if question.prediction is not None)
    return [_hypothesis(question, run) for question in answered]


def earlier_hypothesis_files(output_dir: Path) -> list[Path]:
    """Those that the folder's present leaderboard wrote. Any other file there is the user's."""
    try:
        names = from_json((output_dir / "leaderboard.json").read_bytes())["hypothesis_files"]
        return [
            path
            for path in (output_dir / _FOLDER).iterdir()
            if f"{_FOLDER}/{path.name}" in names.values()
        ]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return []


def _hypothesis(question: QuestionResult, run: RunResult) -> dict[str, Any]:
    record: dict[str, Any] = {
        "question_id": question.question_id,
        "hypothesis": question.prediction,
    }
    verdict = run.scoring.is_right(question.metrics)
    if verdict is not None and question.error is None:
        record["autoeval_label"] = {"model": run.terms.judge_model, "label": verdict}
    return record

"""Works a bundle's or a folder's figures out again, and finds the first that differs."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel

from memory_toolkits.core.errors import FatalError
from memory_toolkits.core.results import QuestionResult, RunResult, TrajectoryResult
from memory_toolkits.core.types import Gold, Query, Question
from memory_toolkits.datasets.registry import BUILT_IN, find_dataset
from memory_toolkits.inference_utils.accounting.prices import PriceTable
from memory_toolkits.report import Leaderboard
from memory_toolkits.scoring.judge import Judge
from memory_toolkits.scoring.prompts import Prompts, Verbatim
from memory_toolkits.scoring.retrieval import LONGMEMEVAL_RANKING
from memory_toolkits.scoring.rules import Attempt, Rules, Scores, Sources
from memory_toolkits.scoring.text.similarity import EXTRA_METRICS
from memory_toolkits.workflows import bundle
from memory_toolkits.workflows.bundle import MANIFEST, Evidence, Manifest
from memory_toolkits.workflows.folders import ERRATA, kept_file

CANNOT_PROVE = (
    "This shows that the figures follow from the recorded answers, verdicts and usage. It cannot "
    "prove that a model gave those, that the gold answers are the dataset's, that the named code "
    "and prices were used, or that no worse run or question was left out. Of the report, only "
    "leaderboard.json is worked out again, so check a paper's table against that file."
)
_BOARD = "leaderboard.json"
_DESCRIPTIONS = {"notes", "provenance", "doubt_reasons", "title", "result", "caveats"}


@dataclass
class Verification:
    difference: str | None = None  # The first.
    rows: int = 0
    scores: int = 0  # That were worked out again.
    unchecked: Counter[str] = field(default_factory=Counter)  # Scores taken as stored, by metric.
    licences: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.difference is None


class _Board(BaseModel):
    rows: list[dict[str, Any]]
    groups: list[dict[str, Any]]
    overview: dict[str, Any] | None = None


def verify_figures(path: Path, prices: Path | None) -> Verification:
    found = Verification()
    if path.is_dir() and not (path / MANIFEST).is_file():
        evidence, errata = bundle.read_evidence(path, prices), kept_file(ERRATA, [path])
        stated = bundle.read_part(path, path, _BOARD, _Board)
        advice = (
            f" If an earlier release wrote {_BOARD}, or a command was cut short, "
            f"run memtk report {path} and verify again."
        )
        found.difference = next(_differences(evidence, stated, errata, found, advice), None)
        return found
    with bundle.opened_bundle(path) as files, TemporaryDirectory() as scratch:
        manifest = bundle.read_part(path, files, MANIFEST, Manifest)
        bundle.check_names(path, list(manifest.files))
        names = [name for name in manifest.files if name.startswith("runs/")]
        evidence = [bundle.read_part(path, files, name, Evidence) for name in names]
        stated, errata = bundle.read_part(path, files, _BOARD, _Board), None
        if (files / ERRATA).is_file():
            (errata := Path(scratch, ERRATA)).write_bytes((files / ERRATA).read_bytes())
        changed = (
            f"{name} is not the file that was exported."
            for name, expected in manifest.files.items()
            if not (files / name).is_file() or bundle.sha256(files / name) != expected
        )
        found.licences = manifest.licences
        found.difference = next(_differences(evidence, stated, errata, found), next(changed, None))
    return found


def _differences(
    evidence: Sequence[Evidence],
    stated: _Board,
    errata: Path | None,
    found: Verification,
    advice: str = "",
) -> Iterator[str]:
    """Scores from answers and verdicts, costs from usage, and then totals, which get `advice`."""
    try:
        for each in evidence:
            yield from _score_differences(each.run, found)
            for usage, rates in zip(bundle.usage_of(each.run), each.rates, strict=True):
                cost = PriceTable({usage.model: rates}).dollars(usage) if rates else None
                yield from _compared(usage.dollars, cost, f"{each.run.label}, {usage.model}: cost")
        board = Leaderboard([each.run for each in evidence], errata=errata)
        again = json.loads(board.to_json())
    except (LookupError, ValueError) as error:
        yield f"The stored results do not fit together ({type(error).__name__}: {error})."
        return
    found.rows = len(board.rows)
    yield from (difference + advice for difference in _total_differences(stated, again))


def _total_differences(stated: _Board, again: Mapping[str, Any]) -> Iterator[str]:
    rows = {row["run_id"]: row for row in again["rows"]}
    for row in stated.rows:
        yield from _compared(row, rows.pop(str(row.get("run_id")), None), f"{row.get('label')}:")
    yield from (f"{row['label']} has results, but is not in {_BOARD}." for row in rows.values())
    yield from _compared(stated.groups, again["groups"], "groups:")
    if stated.overview:
        yield from _compared(stated.overview, again["overview"], "overview:")


def _compared(stated: Any, again: Any, place: str) -> Iterator[str]:
    if isinstance(stated, dict) and isinstance(again, dict):
        for key in (key for key in stated if key not in _DESCRIPTIONS):
            yield from _compared(stated[key], again.get(key), f"{place} {key}")
    elif isinstance(stated, list) and isinstance(again, list) and len(stated) == len(again):
        for number, pair in enumerate(zip(stated, again, strict=True), 1):
            yield from _compared(*pair, f"{place} {number}")
    elif stated != again and not (
        {type(stated), type(again)} <= {int, float} and math.isclose(stated, again, abs_tol=1e-9)
    ):
        yield f"{place} is stated as {stated!r:.80}, and works out as {again!r:.80}."


def _score_differences(run: RunResult, found: Verification) -> Iterator[str]:
    """Only built-in rules are used, since a bundle must never choose code to run."""
    built_in = (find_dataset(name).rules for name in BUILT_IN)
    rules = next((each for each in built_in if each.name == run.protocol), None)
    rules = protocol.rules if (protocol := bundle.protocol_of(run)) else rules
    known = rules.summary().metrics.keys() - EXTRA_METRICS.keys() if rules else set()
    if any(each.user_turn_ids is None for each in run.trajectories):
        known -= {metric.name for metric in LONGMEMEVAL_RANKING.metrics}
    is_old = run.provenance.get("memory_toolkits") == "0.1.0"  # It kept no options or rubrics.
    advice = " Release 0.1 scored it: repeat its command to score it again." * is_old
    for trajectory in run.trajectories:
        for result in (each for each in trajectory.questions if each.error is None):
            place = f"{run.label}, question {result.question_id}:"
            try:
                again = _scored(rules, run, trajectory, result) if rules else {}
            except FatalError as error:
                yield f"{place} {error}{advice}"
                continue
            stated = {name: score for name, score in result.metrics.items() if score is not None}
            checked = {n for n in known if again.get(n) is not None} if is_old else known
            found.unchecked.update(stated.keys() - checked)
            found.scores += len(stated.keys() & checked)
            for name in (name for name in stated | again if name in checked):
                differences = _compared(stated.get(name), again.get(name), f"{place} {name}")
                yield from (difference + advice for difference in differences)


def _scored(
    rules: Rules, run: RunResult, trajectory: TrajectoryResult, result: QuestionResult
) -> Scores:
    labels = tuple(result.evidence), result.abstention, result.details or {}, result.rubric
    gold = Gold(result.answer, result.category, *labels)
    question = Question(result.question_id, Query(result.question), gold, choices=result.choices)

    def sources(indexes: Sequence[int], count: int | None) -> Sources:
        return [None] if count is None else [trajectory.memories[i].source_ids for i in indexes]

    ranked, cut = [i for i in result.retrieved if trajectory.memories[i].ranked], set(result.cut)
    attempt = Attempt(
        question,
        result.prediction or "",
        ranked=sources(ranked, result.turns_cited),
        shown=sources([i for i in result.retrieved if i not in cut], result.turns_shown),
        user_turn_ids=trajectory.user_turn_ids,
        top_k=trajectory.top_k or run.settings.get("top_k"),
    )
    scores = rules.score("search", attempt)
    if result.prediction is not None:
        scores |= rules.score("answer", attempt)
    if result.prediction is not None and run.terms.judge_model:
        judge = Judge(_replaying(result), _readings(rules, run), question, result.prediction)
        scores |= rules.judged(judge)
    return scores


def _replaying(result: QuestionResult) -> Callable[..., float]:
    replies = iter(result.judge_replies or [result.judge_reply or ""])

    def ask(_prompt: str, *, parse: Callable[[str], float], **_: object) -> float:
        if not any((result.prediction or "") in prompt for prompt in result.judge_prompts):
            raise FatalError("the judge was not asked about this answer.")
        return parse(next(replies, ""))

    return ask


def _readings(rules: Rules, run: RunResult) -> Prompts:
    """Each role's way of reading a verdict. The prompts' words are not needed for that."""
    texts: Mapping[str, Any] = protocol.texts if (protocol := bundle.protocol_of(run)) else {}
    own = dict.fromkeys(rules.prompts, Verbatim("", (), {}))
    return Prompts(own | {role: Verbatim("", (), text.request) for role, text in texts.items()})

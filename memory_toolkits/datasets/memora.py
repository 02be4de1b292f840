"""Memora: answers that must leave out what was deleted or replaced (arXiv:2604.20006)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import Metric
from memory_toolkits.core.types import Gold, Query, Question, Trajectory, Turn
from memory_toolkits.core.user_files import read_json
from memory_toolkits.datasets.base import Dataset
from memory_toolkits.datasets.fields import Field, FieldError, Record, fold
from memory_toolkits.scoring.prompts import built_in_prompts
from memory_toolkits.scoring.retrieval import RECALL
from memory_toolkits.scoring.rules import Attempt, Rules, Scorer, Scores

_TASKS = ("remembering", "reasoning", "recommending")
_PRESENCE, _ABSENCE = "memory_presence", "forgetting_absence"
_ROLES = {"user_agent": "user", "ai_agent": "assistant", "user": "user", "assistant": "assistant"}
_QUESTIONS = "evaluation_questions*.json"

_JUDGED = (
    Metric(
        "fama",
        "FAMA",
        "Memora's score: the share of a question's presence checks that pass, less the share of "
        "all its checks that are failed absence checks, and at least 0.",
        measures="correctness",
    ),
    Metric(_PRESENCE, "Presence", "The share of checks passed on what an answer should use."),
    Metric(_ABSENCE, "Absence", "The share of checks passed on what an answer should not use."),
)
_STALE = Metric(
    "stale_retrieved",
    "Stale retrieved",
    "The share of the turns about deleted or replaced facts that a question's ranked memories "
    "cite. Lower is usually better, but retrieving a deletion may be right.",
    measures="retrieval",
)


def fama(presence: Sequence[bool], absence: Sequence[bool]) -> float:
    """From whether each check passed."""
    penalty = absence.count(False) / (len(presence) + len(absence))
    return max((fmean(presence) if presence else 1.0) - penalty, 0.0)


def _judged(attempt: Attempt) -> Scores:
    passed: dict[str, list[bool]] = {_PRESENCE: [], _ABSENCE: []}
    for kind, check, expected in attempt.question.gold.details["checks"]:
        passed[kind].append(attempt.judge.mark("judge_check", check=check) == (expected == "yes"))
    shares = {kind: fmean(each) if each else None for kind, each in passed.items()}
    return {"fama": fama(*passed.values()), **shares}


def _stale(attempt: Attempt) -> Scores:
    stale = set(attempt.question.gold.details["stale"])
    if not stale or None in attempt.ranked:
        return {_STALE.name: None}
    return {_STALE.name: len(stale & {*chain(*filter(None, attempt.ranked))}) / len(stale)}


class Memora(Dataset):
    """Reads a tier's folder, or that of one persona, who is a trajectory."""

    rules = Rules(
        "memora",
        built_in_prompts("memora"),
        (Scorer(_judged, _JUDGED, "judge"), RECALL, Scorer(_stale, [_STALE], "search")),
        main_metric="fama",
        answer_tokens=120,
    )
    sample = Path(__file__).with_name("samples") / "memora"

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        found = [file for asked in _personas(path) for file in (asked, *_sessions(asked))]
        return found or [path]

    def read(self, path: Path) -> Sequence[Any]:
        if personas := _personas(path):
            return personas
        raise InputError(
            f"{path} holds no Memora persona. Give the folder of one tier, such as data/weekly, "
            f"in which each persona has a folder with {_QUESTIONS} and conversations/."
        )

    def parse(self, record: Path, index: int) -> Trajectory:
        folder = record.absolute().parent
        name, turns = f"{folder.parent.name}-{folder.name}", list[Turn]()
        telling: dict[str, list[str]] = {}  # By session: the turns that state or retire a fact.
        for number, path in enumerate(_sessions(record), 1):
            session = Field(read_json(path), path.name).record()
            marked = list(_turns(session, number))
            turns += (turn for turn, _ in marked)
            telling[session.get("session_id").text()] = [t.id for t, shares in marked if shares]
        tasks = Field(read_json(record), record.name).record().get("questions").record()
        questions, uses = [], Counter[str]()
        for written in tasks.names.values():
            task = Field(written, "questions").choice(_TASKS)
            for entry in (field.record() for field in tasks.get(written).items(required=False)):
                uses[own := entry.get("question_id").text()] += 1
                id_ = f"{name}:{own}" + f"#{uses[own]}" * (uses[own] > 1)
                query = Query(entry.get("question").text(), entry.get("question_date").time())
                questions.append(Question(id_, query, _gold(entry, task, telling)))
        return Trajectory(name, tuple(turns), tuple(questions))


def _personas(path: Path) -> list[Path]:
    """Each one's file of questions."""
    return sorted(path.glob(_QUESTIONS)) or sorted(path.glob(f"*/{_QUESTIONS}"))


def _sessions(questions: Path) -> list[Path]:
    found = questions.parent.glob("conversations/session_*.json")
    return sorted(found, key=lambda path: (len(path.name), path.name))


def _turns(session: Record, number: int) -> Iterator[tuple[Turn, bool]]:
    name, time = session.get("session_id").text(), session.get("date").time()
    for position, field in enumerate(session.get("conversation").items(), 1):
        entry = field.record()
        role = _ROLES[entry.get("speaker").choice(_ROLES)]
        if text := entry.body("message"):
            turn = Turn(f"S{name}:{position}", role, text, time, role, number, position)
            yield turn, entry.get("share_memory").flag()


def _gold(entry: Record, task: str, telling: dict[str, list[str]]) -> Gold:
    def turns_of(evidence: str) -> list[str]:
        sessions = dict.fromkeys(_session_ids(entry.get(evidence).value))
        return [turn for session in sessions for turn in telling.get(session, ())]

    listed = entry.get("evaluation").record().get("evaluation_questions")
    checks = [
        [
            check.get("evaluation_type").choice((_PRESENCE, _ABSENCE)),
            check.get("evaluation_question").text(),
            "yes" if check.get("expected_answer").flag() else "no",
        ]
        for check in (field.record() for field in listed.items())
    ]
    if not checks:
        raise FieldError(f"field '{listed.place}' is empty.")
    evidence = turns_of("memory_evidence")
    # One session can retire a fact and state its successor.
    stale = [turn for turn in turns_of("forgetting_evidence") if turn not in evidence]
    answer = "\n".join(f"{check} {expected.title()}." for _, check, expected in checks)
    return Gold(answer, task, tuple(evidence), details={"checks": checks, "stale": stale})


def _session_ids(value: Any) -> Iterator[str]:
    """At any depth, since each kind of question has evidence of another shape."""
    if isinstance(value, list):
        yield from chain.from_iterable(map(_session_ids, value))
    elif isinstance(value, dict):
        for key, part in value.items():
            is_id = fold(key) == "sessionid"
            yield from Field(part, key).texts() if is_id else _session_ids(part)

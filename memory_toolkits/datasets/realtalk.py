"""REALTALK: 21 days of messages between real people (Lee et al., arXiv:2502.13270)."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import Metric
from memory_toolkits.core.types import Gold, Query, Question, Trajectory, Turn
from memory_toolkits.core.user_files import read_json
from memory_toolkits.datasets.base import Dataset
from memory_toolkits.datasets.fields import Field, FieldError, Record, fold
from memory_toolkits.scoring.answers import word_scorer, word_scores
from memory_toolkits.scoring.prompts import built_in_prompts
from memory_toolkits.scoring.retrieval import RECALL
from memory_toolkits.scoring.rules import Attempt, Rules, Scorer, Scores
from memory_toolkits.scoring.text.overlap import locomo_f1

CATEGORIES = {"1": "multi_hop", "2": "temporal", "3": "commonsense"}

# An id such as D12:3, or a range such as D12:3-D12:5.
_CITATION = re.compile(r"D(\d{1,4}):(\d{1,4})(?:\s*[-–]\s*D\1:(\d{1,4}))?", re.IGNORECASE)
_GRADE = Metric(
    "judge_score",
    "Judge score",
    "REALTALK's grade: how far the judge finds that an answer gives the gold one, from 0 to 1.",
    measures="correctness",
)


def _graded(attempt: Attempt) -> Scores:
    return {_GRADE.name: attempt.judge.grade("judge")}


def _words(attempt: Attempt) -> Scores:
    gold = attempt.question.gold
    in_locomo = "open_domain" if gold.category == "commonsense" else gold.category
    f1 = locomo_f1(attempt.answer, gold.answer, in_locomo)
    return word_scores(attempt, official=True) | {"f1": f1}


class REALTALK(Dataset):
    """Reads one chat's file, or a folder of them."""

    rules = Rules(
        "realtalk",
        built_in_prompts("realtalk"),
        (Scorer(_graded, [_GRADE], "judge"), word_scorer(_words), RECALL),
        main_metric=_GRADE.name,
        main_metric_without_judge="f1",
        answer_tokens=10,
    )
    sample = Path(__file__).with_name("samples") / "realtalk"

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        chats = (file for file in path.glob("[!.]*") if file.suffix.lower() == ".json")
        return sorted(chats, key=_by_number) or [path]

    def read(self, path: Path) -> list[Path]:
        chats = self.files(path)
        if chats[0].is_dir():
            raise InputError(f"{path} holds no REALTALK chat, such as Chat_1_Emi_Elise.json.")
        return chats

    def notes(self) -> list[str]:
        golds = [each.gold for index in range(len(self)) for each in self.load(index).questions]
        faulty = sum("unknown_evidence" in gold.details for gold in golds)
        note = (
            f"{faulty:,} of REALTALK's {len(golds):,} questions cite turns that do not exist. "
            f"Those ids were dropped, and recall covers the "
            f"{sum(bool(gold.evidence) for gold in golds):,} questions that have gold turns."
        )
        return [note] if faulty else []

    def parse(self, record: Path, index: int) -> Trajectory:
        content = read_json(record)
        if not isinstance(content, dict):
            raise FieldError(f"{record.name} should hold one chat, as a JSON object.")
        chat = Record(content)
        turns = tuple(_turns(chat))
        if not turns:
            raise FieldError(f"{record.name} has no turns in a 'session_N' list.")
        turn_ids, questions = {turn.id for turn in turns}, []
        for number, field in enumerate(chat.get("qa").items()):
            qa = field.record()
            query = Query(qa.get("question").text(), turns[-1].time)
            questions.append(Question(f"{record.stem}:{number}", query, _gold(qa, turn_ids)))
        return Trajectory(record.stem, turns, tuple(questions))


def _by_number(path: Path) -> str:
    """Chat_2 comes before Chat_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), path.name)


def _turns(chat: Record) -> Iterator[Turn]:
    """The lists `events_session_N` are annotations, so they are never read."""
    numbers = [int(found[1]) for n in chat.names if (found := re.fullmatch(r"session(\d+)", n))]
    sessions = (chat.get(f"session_{number}").items(required=False) for number in sorted(numbers))
    spellings: dict[str, str] = {}
    for session, fields in enumerate(filter(None, sessions), 1):
        for position, field in enumerate(fields, 1):
            turn = field.record()
            speaker = turn.get("speaker").text()
            yield Turn(
                turn.get("dia_id").text().upper(),  # Its number is often not the session's.
                spellings.setdefault(fold(speaker), speaker),
                turn.body("clean_text"),
                _time(turn.get("date_time")),
                session=session,
                position=position,
                caption=turn.get("blip_caption").text("") or None,
            )


def _time(field: Field) -> datetime:
    with suppress(ValueError):
        return datetime.strptime(field.text(), "%d.%m.%Y, %H:%M:%S")
    return field.time()


def _gold(qa: Record, turn_ids: set[str]) -> Gold:
    cited = dict.fromkeys(id_ for text in qa.get("evidence").texts() for id_ in _cited(text))
    unknown = [id_ for id_ in cited if id_ not in turn_ids]
    return Gold(
        qa.get("answer").text(),
        CATEGORIES[qa.get("category").choice(CATEGORIES)],
        tuple(id_ for id_ in cited if id_ in turn_ids),
        details={"unknown_evidence": unknown} if unknown else {},
    )


def _cited(text: str) -> list[str]:
    ids = []
    for prefix, first, last in _CITATION.findall(text):
        low, high = sorted((int(first), int(last or first)))
        ids += [f"D{prefix}:{number}" for number in range(low, high + 1)]
    return ids or [text.upper()]

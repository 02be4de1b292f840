"""LongMemEval: one question on each user-assistant history (Wu et al., ICLR 2025)."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from memory_toolkits.core.types import Gold, Query, Question, Trajectory, Turn
from memory_toolkits.core.user_files import RecordFile
from memory_toolkits.datasets.base import Dataset, Outline, hidden_id
from memory_toolkits.datasets.fields import FieldError, Record
from memory_toolkits.datasets.protocols import LONGMEMEVAL
from memory_toolkits.datasets.times import clock_time, in_time_order

QUESTION_TYPES = (
    "single-session-user",
    "single-session-assistant",
    "single-session-preference",
    "multi-session",
    "temporal-reasoning",
    "knowledge-update",
)
_ROLES = ("user", "assistant", "system")
_CHECKED_WHOLE_BYTES = 32 * 2**20  # Of a larger file, only the records in use are parsed.


class LongMemEval(Dataset):
    rules = LONGMEMEVAL
    sample = Path(__file__).with_name("samples") / "longmemeval.json"

    def parse(self, record: dict[str, Any], index: int) -> Trajectory:
        instance = Record(record)
        question_id = instance.get("question_id").text()
        question_type = instance.get("question_type").choice(QUESTION_TYPES)
        history = list(_history(instance))
        evidence = {own_id: turn.role for turn, own_id, has_answer in history if has_answer}
        answer_sessions = instance.get("answer_session_ids").texts()
        gold = Gold(
            instance.get("answer").text(),
            question_type,
            tuple(evidence),
            abstention=_is_abstention(question_id),
            details={
                "user_evidence": [id_ for id_, role in evidence.items() if role == "user"],
                "answer_session_ids": answer_sessions,
            },
        )
        metadata = {
            "id": question_id,
            "question_type": question_type,
            "answer_session_ids": answer_sessions,
        }
        query = Query(instance.get("question").text(), instance.get("question_date").time())
        return Trajectory(
            question_id,
            tuple(turn for turn, _, _ in history),
            (Question(question_id, query, gold, toolkit_metadata=metadata),),
            label_free_id=hidden_id(question_id),
            dataset_turn_ids={turn.id: own_id for turn, own_id, _ in history},
            toolkit_user_id=f"user_LongMemEval_longmemeval_{question_id}",
        )

    @classmethod
    def _lightmem_labels(
        cls, metadata: Record, answer: str, user_id: str | None
    ) -> tuple[str, str, Gold]:
        if "category_id" in metadata:
            raise FieldError("the question is LoCoMo's. Use --dataset-type LoCoMo.")
        question_id = metadata.get("id").text()
        answer_sessions = metadata.get("answer_session_ids").texts()
        gold = Gold(
            answer,
            metadata.get("question_type").choice(QUESTION_TYPES),
            abstention=_is_abstention(question_id),
            details={"user_evidence": [], "answer_session_ids": answer_sessions},
        )
        return question_id, question_id, gold

    def _outline(self, index: int) -> Outline:
        records = self._records
        if index and isinstance(records, RecordFile) and records.size > _CHECKED_WHOLE_BYTES:
            with suppress(FieldError):
                head = Record(records.peek(index))
                id_ = head.get("question_id").text()
                question_type = head.get("question_type").choice(QUESTION_TYPES)
                return Outline(id_, (id_,), question_type, (question_type,), _is_abstention(id_))
        return super()._outline(index)


def _is_abstention(question_id: str) -> bool:
    return question_id.casefold().endswith("_abs")


def _sessions(instance: Record) -> list[tuple[datetime, str, list[Record]]]:
    """The time, id and turns of each session that has turns. Equal times keep their order."""
    sessions = instance.get("haystack_sessions").items()
    dates, ids = instance.get("haystack_dates"), instance.get("haystack_session_ids")
    for field in (dates, ids):
        if (count := len(field.items())) != len(sessions):
            raise field.error(f"has {count} items, but 'haystack_sessions' has {len(sessions)}.")
    filled = [
        (date.zoned_time(), id_.text(), [turn.record() for turn in turns])
        for date, id_, session in zip(dates.items(), ids.items(), sessions, strict=True)
        if (turns := session.items(required=False))
    ]
    return in_time_order(filled, lambda session: session[0])


def _history(instance: Record) -> Iterator[tuple[Turn, str, bool]]:
    """Each turn with text, its id in the dataset (which is a label), and whether it is evidence."""
    sessions = _sessions(instance)
    uses = Counter(session_id for _, session_id, _ in sessions)
    for session, (zoned, name, turns) in enumerate(sessions, 1):
        # Two sessions with one id would earn each other's recall.
        time, session_id = clock_time(zoned), name if uses[name] == 1 else f"{name}#{session}"
        for position, turn in enumerate(turns, 1):
            role = turn.get("role").choice(_ROLES)
            if text := turn.body("content"):
                yield (
                    Turn(f"S{session}:{position}", role, text, time, role, session, position),
                    f"{session_id}_{position}",
                    turn.get("has_answer").flag(),
                )

"""Files of predictions: ours by question id, and those that other runners write."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.user_files import read_records
from memory_toolkits.core.user_files.tables import read_csv
from memory_toolkits.datasets import Dataset
from memory_toolkits.datasets.fields import FieldError, Record, fold
from memory_toolkits.workflows.answer_files import examples

logger = logging.getLogger(__name__)

_ANSWER: tuple[str, ...] = (
    "hypothesis",
    "prediction",
    "response",
    "generated_answer",
    "llm_response",
    "model_response",
)
_GOLD = ("gold_answers", "gold_answer", "ground_truth")  # Beside these, `answer` is the prediction.
_CONVERSATION = ("sample_id", "conversation_id", "conversation")


def read_predictions(path: Path, dataset: Dataset, label: str | None) -> dict[str, str | None]:
    """By question id. A null is an answer that could not be made."""
    first_seen: dict[str, tuple[int, str | None]] = {}
    repeated, finder = [], _QuestionFinder(dataset)
    entries = _one_row(path, list(_entries(_records(path))), label)
    for number, (conversation, values) in enumerate(entries, 1):
        try:
            record = Record(values if isinstance(values, dict) else {})
            question_id = finder.id_of(conversation, record)
            names = (*_ANSWER, "answer") if any(name in record for name in _GOLD) else _ANSWER
            names = tuple(name for name in names if name in record)[:1] or names
            text = record.get(*names).text(record.body(*names))  # A list is refused.
        except FieldError as error:
            raise InputError(f"{path}, record {number}: {error}") from None
        answer = text if text or isinstance(values[record.names[fold(names[0])]], str) else None
        first_number, first = first_seen.setdefault(question_id, (number, answer))
        if first != answer:
            raise InputError(
                f"{path}, record {number}: the question_id '{question_id}' has another "
                f"hypothesis in record {first_number}. Keep one of them."
            )
        if first_number != number:
            repeated.append(question_id)
    if not first_seen:
        raise InputError(f"{path} holds no records.")
    if repeated:
        logger.warning("%s repeats predictions, which count once: %s.", path, examples(repeated))
    return {question_id: answer for question_id, (_, answer) in first_seen.items()}


def _records(path: Path) -> list[dict[str, Any]]:
    if path.suffix.lower() not in (".csv", ".tsv"):
        return read_records(path)
    if rows := read_csv(path, lambda cells: fold("question_id") in map(fold, cells)):
        return list(rows)
    raise InputError(f"{path} has no rows under a column 'question_id'.")


def _entries(records: list[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Each prediction, after the key of its conversation if the file groups them."""
    for record in records:
        groups = record.get("detailed_results", record)
        if isinstance(results := Record(record).get("results").value, list):
            yield from (("", values) for values in results)
        elif (
            isinstance(groups, dict)
            and groups
            and all(isinstance(v, list) for v in groups.values())
        ):
            yield from ((key, values) for key, group in groups.items() for values in group)
        else:
            yield "", record


def _one_row(
    path: Path, entries: list[tuple[str, Any]], label: str | None
) -> list[tuple[str, Any]]:
    """Our own questions.jsonl holds every row of a leaderboard, and every repeat of a row."""
    rows: dict[str, list[tuple[str, Any]]] = {}
    for key, values in entries:
        ours = values if isinstance(values, dict) and "run_id" in values else {}
        name, repeat = str(ours.get("label", "")), ours.get("repeat", 1)
        rows.setdefault(name if repeat == 1 else f"{name} #{repeat}", []).append((key, values))
    if len(rows) > 1 and label not in rows:
        raise InputError(f"{path} holds several rows. Pick one with --label: {', '.join(rows)}.")
    return rows[label or ""] if len(rows) > 1 else entries


class _QuestionFinder:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._places = {outline.id: index for index, outline in enumerate(dataset.outlines)}
        self._unused: dict[int, dict[str, list[str]]] = {}  # Ids by conversation and question.
        self._seen = Counter[str]()

    def id_of(self, conversation: str, record: Record) -> str:
        """A question that the dataset lacks gets a name that no id has, and is reported later."""
        if not conversation:
            beside = record.get("meta", "metadata")
            named = beside.record() if isinstance(beside.value, dict) else record
            conversation = record.get(*_CONVERSATION).text("") or named.get(*_CONVERSATION).text("")
            if record.get("question_id") or not conversation:
                return record.get("question_id").text()
        question = record.get("question", "query").text()
        if "llm_response" in record:
            return self._in_beam(conversation, question)
        number = re.search(r"\d{1,9}$", conversation)
        index = self._places.get(conversation, int(number[0]) if number else len(self._dataset))
        ids = self._questions(index).get(_plain(question)) or [f"{conversation}: {question}"]
        return ids.pop(0) if len(ids) > 1 else ids[0]  # A conversation may ask one thing twice.

    def _in_beam(self, ability: str, question: str) -> str:
        """Its runner writes a file for each chat, by ability, and does not say which chat."""
        position, self._seen[ability] = self._seen[ability], self._seen[ability] + 1
        ending = f":{fold(ability)}:{position}"
        ids = [
            id_
            for index in range(len(self._dataset))
            for id_ in self._questions(index).get(_plain(question), ())
            if fold(id_).endswith(ending)
        ]
        if len(ids) > 1:
            raise FieldError(f"it fits {examples(ids)}. Give one chat's folder as --dataset-path.")
        return ids[0] if ids else f"{ability}: {question}"

    def _questions(self, index: int) -> dict[str, list[str]]:
        if index not in self._unused:
            self._unused[index] = by_text = dict[str, list[str]]()
            questions = self._dataset.load(index).questions if index < len(self._dataset) else ()
            for each in sorted(questions, key=lambda question: question.adversarial):
                by_text.setdefault(_plain(each.query.text), []).append(each.id)
        return self._unused[index]


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())

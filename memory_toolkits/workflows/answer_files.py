"""Files of answers made elsewhere, and the questions that they answer."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Question
from memory_toolkits.core.user_files import iter_records
from memory_toolkits.datasets import Dataset
from memory_toolkits.datasets.fields import FieldError, Record
from memory_toolkits.planning.plan import Selection
from memory_toolkits.scoring.judge import read_verdict

logger = logging.getLogger(__name__)

ItemT = TypeVar("ItemT")

_MOST_EXAMPLES = 3


def selected_questions(selection: Selection) -> dict[str, list[Question]]:
    """By trajectory id: the questions that a run with these flags would ask."""
    trajectories = map(selection.dataset.load, selection.indices)
    chosen = {each.id: asked for each in trajectories if (asked := selection.asked.of(each))}
    if not chosen:
        raise InputError(f"The selected part of {selection.dataset.path} has no questions.")
    return chosen


def read_labels(path: Path) -> list[tuple[str, str, bool]]:
    """Question id, answer and whether it is right. A question may have several answers."""
    return [labelled for _, labelled in _read(path, _labelled)]


def check_ids(
    path: Path, given: Collection[str], dataset: Dataset, selected: Collection[str]
) -> list[str]:
    """Warn of the ids that will not be used, and return those that the dataset does not have."""
    known = {id_ for outline in dataset.outlines for id_ in outline.question_ids}
    unknown = [id_ for id_ in given if id_ not in known]
    unselected = [id_ for id_ in given if id_ in known and id_ not in selected]
    if len(unknown) + len(unselected) == len(given):
        raise InputError(
            f"{path}: no question_id is among the selected questions of {dataset.path}. The file "
            f"has ids such as '{next(iter(given))}', the selection '{next(iter(selected))}'."
        )
    if unknown:
        logger.warning("%s has ids that the dataset does not: %s.", path, examples(unknown))
    if unselected:
        logger.info(
            "Left out of %s, being adversarial or outside the selection: %s.",
            path,
            examples(unselected),
        )
    return unknown


def examples(ids: Sequence[str]) -> str:
    shown = ", ".join(id_[:60] for id_ in ids[:_MOST_EXAMPLES])
    more = len(ids) - _MOST_EXAMPLES
    return f"{shown} and {more:,} more" if more > 0 else shown


def _read(path: Path, parse: Callable[[dict[str, Any]], ItemT]) -> Iterator[tuple[int, ItemT]]:
    number = 0
    for number, record in enumerate(iter_records(path), 1):
        try:
            yield number, parse(record)
        except FieldError as error:
            raise InputError(f"{path}, record {number}: {error}") from None
    if not number:
        raise InputError(f"{path} holds no records.")


def _labelled(values: dict[str, Any]) -> tuple[str, str, bool]:
    record = Record(values)
    question_id, text = record.get("question_id").text(), record.body("hypothesis")
    label = record.get("label", "autoeval_label", "is_correct")
    if isinstance(label.value, dict):
        label = label.record().get("label")
    word = label.text()
    try:
        return question_id, text, bool(read_verdict(word))
    except ValueError:
        return question_id, text, label.flag()

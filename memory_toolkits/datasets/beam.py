"""BEAM: ten abilities on chats of 100K to 10M tokens (Tavakoli et al., arXiv:2510.27246)."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import Metric
from memory_toolkits.core.types import Gold, Query, Question, Trajectory, Turn
from memory_toolkits.core.user_files import read_json, read_records
from memory_toolkits.core.user_files.tables import ParquetRows
from memory_toolkits.datasets.base import Dataset
from memory_toolkits.datasets.fields import Field, Record, fold
from memory_toolkits.scoring.answers import (
    RUBRIC_SCORE,
    align_events,
    rubric_score,
    tau_norm,
    word_scorer,
    word_scores,
)
from memory_toolkits.scoring.prompts import Verbatim, built_in_prompts
from memory_toolkits.scoring.retrieval import RECALL
from memory_toolkits.scoring.rules import Attempt, Rules, Scorer, Scores

ABILITIES = (
    "abstention", "contradiction_resolution", "event_ordering", "information_extraction",
    "instruction_following", "knowledge_update", "multi_session_reasoning",
    "preference_following", "summarization", "temporal_reasoning",
)  # fmt: skip
_ANSWERS = ("answer", "ideal_response", "ideal_answer", "ideal_summary", "expected_compliance")
_COLUMNS = {fold(name) for name in ("conversation_id", "chat", "probing_questions")}
_WHOLE, _SHORTENED = "chat.json", "chat_trunecated.json"  # The authors' spelling.
_PART = re.compile(r"(.+)-\d{5}-of-(\d{5})\.parquet")  # As Hugging Face names them.
_QUESTIONS = "probing_questions/probing_questions.json"
# It numbers the point of the plan that a message was generated from.
_MARKER = re.compile(r"->->(?:[ ,]*(?:\d+|N/A))*\)?")

_METRICS = (
    RUBRIC_SCORE,
    Metric(
        "tau_norm",
        "Event order",
        "BEAM's tau_norm on event-ordering questions: Kendall's tau-b between the rubric's "
        "events and the answer's lines, scaled to lie from 0 to 1.",
    ),
    Metric(
        "beam_score",
        "BEAM average",
        "BEAM's headline: the unweighted mean over the abilities of the rubric score, "
        "with tau_norm in its place for event ordering.",
        measures="correctness",
        aggregate="mean_of_categories",
    ),
)


def _judged(attempt: Attempt) -> Scores:
    def is_same(event: str, line: str) -> bool:
        judge, role = attempt.judge, "judge_same_event"
        # The official scorer asks about blank lines too.
        is_asked = line.strip() or isinstance(judge.prompts.templates[role], Verbatim)
        return bool(is_asked and judge.verdict(role, event=event, line=line))

    gold, scores = attempt.question.gold, rubric_score(attempt)
    if gold.category != "event_ordering":
        return scores | {"beam_score": scores.get(RUBRIC_SCORE.name)}
    order = tau_norm(gold.rubric, align_events(gold.rubric, attempt.answer, is_same))
    return scores | {"tau_norm": order, "beam_score": order}


class BEAM(Dataset):
    """Reads a size's folder, one chat's folder, or Parquet files with a row for each chat."""

    rules = Rules(
        "beam",
        built_in_prompts("beam"),
        (Scorer(_judged, _METRICS, "judge"), word_scorer(word_scores), RECALL),
        main_metric=RUBRIC_SCORE.name,
        main_metric_without_judge="f1",
        answer_tokens=150,
    )
    sample = Path(__file__).with_name("samples") / "beam"

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        chats = _chat_files(path) if path.is_dir() else []
        files = [file for chat in chats for file in (chat, chat.parent / _QUESTIONS)]
        return files or _parts(path)

    def read(self, path: Path) -> Sequence[Any]:
        if path.suffix.lower() == ".json":
            raise InputError(f"Give BEAM a size's folder or its Parquet file, not {path}.")
        if path.is_dir() and (chats := _chat_files(path)):
            return chats
        if parts := _parts(path):
            return ParquetRows(parts, lambda name: fold(name) in _COLUMNS)
        raise InputError(
            f"{path} holds no BEAM chat. Give the folder of one size, such as chats/100K, "
            f"in which each chat has a folder with {_WHOLE}, or give a Parquet file."
        )

    def notes(self) -> list[str]:
        if isinstance(self._records, ParquetRows):
            return ["BEAM's chats came from Parquet, which does not say if they are shortened."]
        short = [chat.parent.name for chat in _chat_files(self.path) if chat.name == _SHORTENED]
        if not short:
            return [f"BEAM's chats were read whole, from {_WHOLE}."]
        return [
            f"Like BEAM's official runner, we read the shortened copy ({_SHORTENED}) of "
            f"{'chat' if len(short) == 1 else 'chats'} {', '.join(short)}."
        ]

    def parse(self, record: Path | dict[str, Any], index: int) -> Trajectory:
        if isinstance(record, Path):
            record = {
                "conversation_id": record.absolute().parent.name,
                "chat": read_records(record),
                "probing_questions": read_json(record.parent / _QUESTIONS),
            }
        row = Record(record)
        chat_id, turns = row.get("conversation_id").text(), tuple(_turns(row.get("chat")))
        abilities, known = row.get("probing_questions").literal().record(), {t.id for t in turns}
        questions = []
        for name in abilities.names.values():
            ability = Field(name, "probing_questions").choice(ABILITIES)
            for number, field in enumerate(abilities.get(name).items(required=False)):
                entry = field.record()
                query = Query(entry.get("question").text(), turns[-1].time if turns else None)
                gold = _gold(entry, ability, known)
                questions.append(Question(f"{chat_id}:{ability}:{number}", query, gold))
        return Trajectory(chat_id, turns, tuple(questions))


def _parts(path: Path) -> list[Path]:
    """All the Parquet files of one size, given one of them or their folder."""
    given = sorted(path.iterdir()) if path.is_dir() else [path]
    sizes = {(part[1], part[2]) for each in given if (part := _PART.fullmatch(each.name))}
    if len(sizes) > 1:
        raise InputError(f"{path} holds several sizes of BEAM. Name a Parquet file of one.")
    if not sizes:
        return [] if path.is_dir() else given
    [(size, count)] = sizes
    parts = [given[0].with_name(f"{size}-{n:05}-of-{count}.parquet") for n in range(int(count))]
    if len(parts) > 1 and (missing := [each for each in parts if not each.is_file()]):
        raise InputError(f"{missing[0]} is missing. BEAM {size} comes in {len(parts)} files.")
    return parts


def _chat_files(folder: Path) -> list[Path]:
    numbered = sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name))
    found = (
        next((each / name for name in (_SHORTENED, _WHOLE) if (each / name).is_file()), None)
        for each in [folder, *numbered]
    )
    return list(filter(None, found))


def _batches(chat: Field) -> Iterator[list[Record]]:
    """The messages of each batch. The 10M chats group their batches by plan."""
    for entry in chat.items():
        record = entry.record() if isinstance(entry.value, dict) else None
        if record is None or "turns" in record:
            yield [leaf.record() for leaf in _leaves(record.get("turns") if record else entry)]
            continue
        for plan in filter(None, map(record.get, record.names)):
            yield from _batches(plan)


def _leaves(field: Field) -> Iterator[Field]:
    for item in field.items(required=False):
        yield from _leaves(item) if isinstance(item.value, list) else [item]


def _turns(chat: Field) -> Iterator[Turn]:
    last_id, offset, time = -1, 0, None
    for session, messages in enumerate(filter(None, _batches(chat)), 1):
        time = messages[0].get("time_anchor").optional_time() or time
        if last_id >= 0 and messages[0].get("id").count() == 0:  # A plan that counts anew.
            offset = last_id + 1
        for position, message in enumerate(messages, 1):
            last_id = offset + message.get("id").count()
            role = message.get("role").choice(("user", "assistant", "system"))
            if text := _MARKER.sub("", message.body("content")).strip():
                yield Turn(str(last_id), role, text, time, role, session, position)


def _gold(entry: Record, ability: str, turn_ids: set[str]) -> Gold:
    rubric = tuple(entry.get("rubric").texts())
    if not rubric:
        raise entry.get("rubric").error("is missing or empty.")
    cited = entry.get("source_chat_ids")
    if isinstance(cited.value, dict):
        cited = Field(list(cited.value.values()), cited.place)
    evidence = [id_ for leaf in _leaves(cited) if (id_ := leaf.text("")) in turn_ids]
    answer = " ".join(entry.get(*_ANSWERS).texts() or rubric)
    return Gold(
        answer, ability, tuple(dict.fromkeys(evidence)), ability == "abstention", rubric=rubric
    )

"""The toolkit's search file: written from the workspace, and read back whoever wrote it."""

import json
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict, Field

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.storage import atomic_file
from memory_toolkits.core.types import Gold, Question
from memory_toolkits.core.user_files import iter_records
from memory_toolkits.core.validation import respell_keys, validate
from memory_toolkits.datasets import Dataset
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.workspace.documents import FORMAT_VERSION
from memory_toolkits.workspace.outputs import FoundMemory, SearchedQuestion, SearchOutput

_MISSING_MEMORY = "[NO RETRIEVED MEMORIES]"
_RECORD_KEYS = ("retrieved_memories", "qa_pair", "user_id")


class _Origin(BaseModel):
    """What our own records add, under `memtk`."""

    model_config = ConfigDict(extra="ignore")

    format_version: int
    dataset: str
    trajectory_id: str
    question_id: str
    gold: Gold
    choices: tuple[str, ...] = ()
    own_answer: str | None = Field(default=None, exclude_if=operator.not_)
    search_output: str | None = Field(default=None, pattern=r"^memories/[^/]+/[^/]+/g\d+/[^/]+$")


def search_records(
    output: SearchOutput, run_id: str, dataset: str, reference: str | None
) -> Iterator[Json]:
    hits = [
        {
            "content": memory.content,
            "metadata": memory.metadata
            | {"score": memory.score, "source_ids": memory.source_ids, "ranked": memory.ranked},
            "used_content": memory.shown,
        }
        for memory in output.memories
    ]
    for asked in output.questions:
        question = asked.question
        origin = _Origin(
            format_version=FORMAT_VERSION,
            dataset=dataset,
            trajectory_id=output.trajectory_id,
            question_id=question.id,
            gold=question.gold,
            choices=question.choices,
            own_answer=asked.own_answer,
            search_output=reference,
        )
        yield {
            "retrieved_memories": [hits[index] for index in asked.retrieved],
            "qa_pair": {
                "role": "user",
                "question": question.query.text,
                "answer_list": [question.gold.answer],
                "timestamp": question.query.time.isoformat() if question.query.time else None,
                "metadata": {"id": question.id, **question.toolkit_metadata},
            },
            "user_id": output.user_id,
            "run_id": run_id,
            "error": asked.error,
            "memtk": origin.model_dump(mode="json"),
        }


@dataclass
class FileSearch:
    """The records of one trajectory."""

    output: SearchOutput
    reference: str | None  # Of the search output that they were exported from.
    record_numbers: list[int] = field(default_factory=list)
    places: dict[tuple[Any, ...], int] = field(default_factory=dict)

    def add(
        self, number: int, question: Question, hits: Any, error: Any, origin: _Origin | None
    ) -> None:
        if not isinstance(hits, list):
            raise InputError("'retrieved_memories' should be a list.")
        if any(asked.question.id == question.id for asked in self.output.questions):
            raise InputError(f"the question '{question.id}' is given twice.")
        retrieved = [self._place_of(hit, origin is not None) for hit in hits]
        if [self.output.memories[place].shown for place in retrieved[:2]] == [_MISSING_MEMORY]:
            retrieved, error = [], "search: no_memory: the memory had not been built"
        self.record_numbers.append(number)
        self.output.questions.append(
            SearchedQuestion(
                question=question,
                retrieved=retrieved,
                error=error and str(error),
                own_answer=origin.own_answer if origin else None,
            )
        )

    def _place_of(self, hit: Any, ours: bool) -> int:
        shown = hit.get("used_content", hit.get("content")) if isinstance(hit, dict) else None
        if not isinstance(shown, str):
            raise InputError("each of 'retrieved_memories' needs the text 'used_content'.")
        metadata = hit["metadata"] if ours and isinstance(hit.get("metadata"), dict) else {}
        score, sources = metadata.get("score"), metadata.get("source_ids")
        ranked = metadata.get("ranked", True)
        key = (shown, str(score), str(sources), str(ranked))
        if key not in self.places:
            self.places[key] = len(self.output.memories)
            fields = {"shown": shown, "score": score, "source_ids": sources, "ranked": ranked}
            self.output.memories.append(validate(FoundMemory, fields | {"content": ""}, "metadata"))
        return self.places[key]


@dataclass(frozen=True)
class SearchFile:
    run_id: str | None  # None: it is from elsewhere.
    searches: list[FileSearch]


def read_search_file(path: Path, dataset: type[Dataset]) -> SearchFile:
    """The file is what counts: a user may have filtered or edited its records."""
    searches: dict[str, FileSearch] = {}
    run_ids: set[str | None] = set()
    for number, raw in enumerate(iter_records(path), 1):
        try:
            record = respell_keys(raw, _RECORD_KEYS, "the record")
            origin = _read_origin(record, dataset)
            trajectory_id, question = _read_question(record, dataset, origin)
            run_ids.add(str(record.get("run_id")) if origin else None)
            if len(run_ids) > 1:
                raise InputError("it is from another run than the records before it.")
            if trajectory_id not in searches:
                output = SearchOutput(
                    trajectory_id=trajectory_id,
                    user_id=str(record.get("user_id")),
                    top_k=None,
                    questions=[],
                )
                searches[trajectory_id] = FileSearch(
                    output, origin.search_output if origin else None
                )
            hits, error = record.get("retrieved_memories"), record.get("error")
            searches[trajectory_id].add(number, question, hits, error, origin)
        except InputError as problem:
            raise InputError(f"{path}, record {number}: {problem}") from None
    if not searches:
        raise InputError(f"{path} holds no search results.")
    for search in searches.values():
        search.output.cites_sources = any(m.source_ids for m in search.output.memories)
    return SearchFile(run_ids.pop(), list(searches.values()))


def _read_origin(record: Json, dataset: type[Dataset]) -> _Origin | None:
    if "memtk" not in record:
        return None
    origin = validate(_Origin, record["memtk"], "'memtk'")
    if origin.format_version > FORMAT_VERSION:
        raise InputError("it was written by a newer release. Upgrade memory-toolkits.")
    if origin.dataset != dataset.name:
        raise InputError(f"it is from {origin.dataset}. Use --dataset-type {origin.dataset}.")
    return origin


def _read_question(
    record: Json, dataset: type[Dataset], origin: _Origin | None
) -> tuple[str, Question]:
    if not isinstance(record.get("qa_pair"), dict):
        raise InputError("it has no 'qa_pair', so this is not a file of search results.")
    user_id = record.get("user_id")
    trajectory_id, question = dataset.question_from_toolkit(
        record["qa_pair"], None if user_id is None else str(user_id)
    )
    if origin is None:
        return trajectory_id, question
    gold = replace(origin.gold, answer=question.gold.answer)
    return origin.trajectory_id, replace(
        question, id=origin.question_id, gold=gold, choices=origin.choices
    )


def indented(value: Any, level: int = 0) -> bytes:
    """A FullContext file has a million objects, for which `json.dumps(indent=4)` takes a minute."""
    try:
        text = orjson.dumps(value, option=orjson.OPT_INDENT_2)
    except orjson.JSONEncodeError:
        text = json.dumps(value, indent=2).encode()
    # JSON strings hold no raw tab or line break, so a tab can stand for one level.
    text = text.replace(b"\n  ", b"\n\t")
    while b"\t  " in text:
        text = text.replace(b"\t  ", b"\t\t")
    return text.replace(b"\t", b"    ").replace(b"\n", b"\n" + b"    " * level)


def write_json_list(path: Path, records: Iterable[Any]) -> None:
    with atomic_file(path) as stream:
        stream.write(b"[")
        for number, record in enumerate(records):
            stream.write((b",\n    " if number else b"\n    ") + indented(record, 1))
        stream.write(b"\n]\n")

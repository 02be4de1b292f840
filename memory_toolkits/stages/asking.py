"""Puts a search's questions to an open memory, and turns what it gives into a stored output."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import Any, cast

from memory_toolkits.core.errors import ItemError, TransientError
from memory_toolkits.core.results import RetrievedText
from memory_toolkits.core.types import Memory, Query, Question, Trajectory
from memory_toolkits.inference_utils.accounting.usage import first_time_stopwatch
from memory_toolkits.inference_utils.calls.scope import current_item
from memory_toolkits.layers.interface.hooks import BrokenContract
from memory_toolkits.layers.open_memory import OpenMemory, plain_metadata
from memory_toolkits.planning.plan import Search
from memory_toolkits.stages.runtime import Runtime
from memory_toolkits.workspace.outputs import (
    FoundMemory,
    SearchedQuestion,
    SearchOutput,
)

_QUERIES_TIMED_ALONE = 3


def toolkit_user_id(trajectory: Trajectory) -> str:
    return trajectory.toolkit_user_id or f"user_{trajectory.id}"


class Asker:
    def __init__(
        self, runtime: Runtime, search: Search, trajectory: Trajectory, memory: OpenMemory
    ) -> None:
        self.memory = memory
        self.lone_wait = 0.0  # What preparing one query takes.
        self._runtime, self._search, self._trajectory = runtime, search, trajectory
        self._layer = memory.layer
        self._k = search.top_k if search.top_k > 0 else len(trajectory.turns)
        self._dataset_ids = {t.id: trajectory.dataset_turn_id(t.id) for t in trajectory.turns}
        self._layer_ids = {own: hidden for hidden, own in self._dataset_ids.items()}
        self._memories: list[FoundMemory] = []
        self._places: dict[tuple[Any, ...], int] = {}

    def search_all(self) -> SearchOutput:
        questions = self._search.questions(self._trajectory)
        self.lone_wait = self._prepare([question.query for question in questions])
        searched = [SearchedQuestion(question=question) for question in questions]
        found: dict[int, list[Memory]] = {}

        def search(asked: SearchedQuestion) -> None:
            with first_time_stopwatch() as stopwatch:
                found[id(asked)] = self._retrieve(asked.question)
            asked.seconds = stopwatch.seconds + self.lone_wait

        self._ask_each("search", searched, search)
        for asked in searched:  # In order, so that the places do not depend on timing.
            asked.retrieved = [self._place_of(memory) for memory in found.get(id(asked), ())]
        return self._output(searched)

    def answer_all(self, searched: Sequence[SearchedQuestion]) -> None:
        """For a layer that answers for itself."""

        def answer(asked: SearchedQuestion) -> None:
            query, choices = asked.question.query, asked.question.choices
            asked.own_answer = self.memory.answer(replace(query, text=query.posed(choices)))

        self._ask_each("answer", searched, answer)

    def _ask_each(
        self,
        stage: str,
        searched: Sequence[SearchedQuestion],
        ask: Callable[[SearchedQuestion], None],
    ) -> None:
        def ask_as_item(asked: SearchedQuestion) -> None:
            self._runtime.gateway.check()
            token = current_item.set(asked.question.id)
            try:
                ask(asked)
            finally:
                current_item.reset(token)

        name, at_once = self._search.build.name, self._layer.concurrent_retrieval
        self._runtime.ask_each(name, stage, searched, ask_as_item, concurrently=at_once)

    def _prepare(self, queries: list[Query]) -> float:
        """Some are timed alone, since a share of the batch would flatter the layer."""
        waits = []
        # If this fails, each question meets the fault itself and records it.
        with suppress(ItemError, TransientError):
            for query in queries[:_QUERIES_TIMED_ALONE]:
                with first_time_stopwatch() as stopwatch:
                    self._layer.prepare_queries([query])
                waits.append(stopwatch.seconds)
            if len(queries) > 1:
                self._layer.prepare_queries(queries)
        return median(waits or [0.0])

    def _retrieve(self, question: Question) -> list[Memory]:
        if not self._search.build.is_shown_evidence:
            return self.memory.retrieve(question.query, self._k)
        past = self._layer_ids.keys() & question.gold.evidence
        return list(cast(Any, self._layer).reveal({self._layer_ids[own] for own in past}))

    def _place_of(self, memory: Memory) -> int:
        """A whole history is returned for every question, and stored once."""
        sources = None if memory.source_ids is None else tuple(memory.source_ids)
        key = (memory.shown, memory.score, sources, memory.ranked)
        if key not in self._places:
            self._places[key] = len(self._memories)
            self._memories.append(
                FoundMemory(
                    content=memory.content,
                    shown=memory.shown,
                    score=memory.score,
                    source_ids=None if sources is None else self._own_ids(sources),
                    ranked=memory.ranked,
                    metadata=plain_metadata(memory),
                )
            )
        return self._places[key]

    def _own_ids(self, turn_ids: Sequence[str]) -> list[str]:
        try:
            return [self._dataset_ids[turn_id] for turn_id in turn_ids]
        except KeyError as error:
            raise BrokenContract(f"It cited {error}, which is no turn's id.") from None

    def _stored_from(self, evidence: set[str]) -> list[RetrievedText] | None:
        """For `memtk explain`. The layer lists all that it holds, and learns of no evidence."""
        stored = self.memory.stored()
        cited = [(memory, self._own_ids(memory.source_ids or ())) for memory in stored or ()]
        texts = [
            RetrievedText(shown=memory.shown, source_ids=sources, ranked=memory.ranked)
            for memory, sources in cited
            if not evidence.isdisjoint(sources)
        ]
        return None if stored is None else texts

    def _output(self, searched: list[SearchedQuestion]) -> SearchOutput:
        turns, stored = self._trajectory.turns, self._layer.stored_source_ids()
        evidence = {own for asked in searched for own in asked.question.gold.evidence}
        cited = any(memory.source_ids is not None for memory in self._memories)
        return SearchOutput(
            trajectory_id=self._trajectory.id,
            user_id=toolkit_user_id(self._trajectory),
            top_k=self._search.top_k,
            questions=searched,
            memories=self._memories,
            cites_sources=cited or stored is not None,
            always_ranks=self._layer.always_ranks,
            stored_ids=None if stored is None else self._own_ids(sorted(stored)),
            user_turn_ids=self._own_ids([turn.id for turn in turns if turn.role == "user"]),
            stored_evidence=self._stored_from(evidence),
            evidence_turns={
                own: turn.dated for turn in turns if (own := self._dataset_ids[turn.id]) in evidence
            },
        )

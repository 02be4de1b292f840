"""The layer: one memory for each turn, ranked by a weighted sum of signals."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, field_validator

from memory_toolkits.core.errors import ItemError, did_you_mean, missing_extra
from memory_toolkits.core.types import Memory, Query, Turn, format_time
from memory_toolkits.inference_utils.backend import Vectors
from memory_toolkits.inference_utils.providers.in_process.reranker import load_reranker, relevance
from memory_toolkits.layers.baselines.turn_store import turn_memory
from memory_toolkits.layers.hybrid import selection
from memory_toolkits.layers.hybrid.keywords import KeywordIndex, Vocabulary
from memory_toolkits.layers.hybrid.signals import Signals, standardise
from memory_toolkits.layers.hybrid.store import (
    PASSAGE_CHARACTERS,
    Entry,
    Indexes,
    Scores,
    Store,
    passages,
)
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import ADDED_LATER, Affects, LayerConfig, setting
from memory_toolkits.layers.interface.forecast import (
    Forecast,
    Workload,
    chat_usage,
    embedding_usage,
)
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.vectors import best_first

Weight = Annotated[float, Field(ge=0, le=1000), Affects.SEARCH]


class HybridConfig(LayerConfig):
    """A turn's score is the weighted sum of its signals. A weight of 0 turns a signal off."""

    # These signals are in standard deviations.
    sentence_weight: Weight = setting(
        1.75,
        "Weighs the cosine of the best sentence or caption, in standard deviations. A sentence "
        "gains if it tells of its speaker, and loses if it asks or speaks of the listener.",
    )
    turn_weight: Weight = setting(
        1.25, "The same for the turn's first 800 characters, after any question that it answers."
    )
    keyword_weight: Weight = setting(
        0.75, "The same for BM25 over those texts in full, with pairs of words as terms."
    )
    neighbour_weight: Weight = setting(
        0.6, "The same for BM25 over the turn, the two before it and the one after it."
    )
    thread_weight: Weight = setting(
        0.5, "The same for the best mean of the two cosines nearby. It fades over eight turns."
    )
    session_weight: Weight = setting(
        1.0, "The same for the best mean of the two cosines in the turn's session."
    )
    novelty_weight: Weight = setting(
        0.75, "The same for how seldom the turn's terms were used before it, which marks news."
    )
    # These run from 0 to 1.
    speaker_weight: Weight = setting(8.0, "Favours the turns of a speaker whom the question names.")
    date_weight: Weight = setting(
        9.0, "Favours a turn said in, or speaking of, the question's period. It fades over weeks."
    )
    event_weight: Weight = setting(
        3.0, "Favours a turn that mentions a time: in full if the question asks when, else by half."
    )
    instruction_weight: Weight = setting(
        4.0, "Favours a standing instruction to an assistant, such as `Always use metric units`."
    )

    mask_speakers: Annotated[bool, Affects.SEARCH] = setting(
        True, "Search without speakers' names, which draw a question towards greetings."
    )
    language: Annotated[str, Affects.SEARCH] = setting(
        "english", "The Snowball stemmer and stop words for BM25, or `none`."
    )

    rerank: Annotated[bool, Affects.SEARCH] = setting(
        False, "Have a cross-encoder read the best turns. It needs the `local` extra."
    )
    reranker: Annotated[str, Affects.SEARCH] = setting(
        "cross-encoder/ms-marco-MiniLM-L6-v2", "The cross-encoder's repository or folder."
    )
    rerank_depth: Annotated[int, Field(ge=1), Affects.SEARCH] = setting(
        20, "How many turns it reads, or `--top-k` if that is more."
    )
    rerank_weight: Weight = setting(2.5, "Weighs its score, in standard deviations.")

    select: Annotated[bool, Affects.SEARCH, ADDED_LATER] = setting(
        False, "Have `llm_model` choose among the best turns, in one call for each question."
    )
    select_depth: Annotated[int, Field(ge=1), Affects.SEARCH, ADDED_LATER] = setting(
        50, "How many turns it chooses among, or `--top-k` if that is more."
    )

    def uses_llm(self, stage: Literal["construction", "search"]) -> bool:
        return stage == "search" and self.select

    @field_validator("language")
    @classmethod
    def _known_language(cls, language: str) -> str:
        import Stemmer

        known = [*Stemmer.algorithms(), "none"]
        if language.lower() not in known:
            hint = did_you_mean(language, known) or f" Choose from {', '.join(known)}."
            raise ValueError(f"there is no stemmer for '{language}'.{hint}")
        return language.lower()


TurnPair = tuple[Turn | None, Turn]  # The turn before, and the turn.

_LONGEST_OFFERED = 2 * PASSAGE_CHARACTERS  # Of a longer turn, `select` shows the best passage.
_TURNS_A_BATCH = 64  # Between reports of progress.
_LENGTH_OF_RETRIEVED = 1.3  # Against the mean turn: informative turns are longer.


ConfigT = TypeVar("ConfigT", bound=HybridConfig)


class TurnRanker(MemoryLayer[ConfigT]):
    """What HybridRAG and AtomMemPlus share. They differ in whether a turn comes with facts."""

    version = "2"
    supports_checkpoints = True

    def __init__(self, config: ConfigT, services: Services) -> None:
        super().__init__(config, services)
        if config.rerank:  # Now, so that a wrong name stops the run before anything is spent.
            load_reranker(config.reranker, config.use_gpu)
        self.concurrent_retrieval = config.select
        self._ranking = threading.Lock()  # The indexes and the stemmer serve one thread at a time.
        self._vocabulary = Vocabulary(config.language)
        self._store = Store()
        self._latest: Turn | None = None
        self._indexes = Signals(self._store, self._vocabulary)
        self._listing: list[Memory] = []  # Like the indexes, it catches up when it is needed.
        # Borrowers' indexes and listings, by their settings, for the next checkpoint to add to.
        self._lent: dict[str, tuple[Signals, list[Memory]]] = {}

    def add_message(self, turn: Turn) -> None:
        self._add(self._entries(self._after_previous([turn])))

    def add_messages(self, turns: Sequence[Turn]) -> None:
        for start in range(0, len(turns), _TURNS_A_BATCH):
            batch = turns[start : start + _TURNS_A_BATCH]
            self._add(self._entries(self._after_previous(batch)))
            self.services.advance(len(batch))

    def prepare_queries(self, queries: Sequence[Query]) -> None:
        if self._store.entries:
            self._embed_queries(queries)

    def retrieve(self, query: Query, k: int) -> list[Memory]:
        if k <= 0 or not self._store.entries:
            return []
        if not self.config.select:
            return list(self._best(query, k, k).values())
        with self._ranking:
            best = self._best(query, k, max(k, self.config.select_depth))
            in_time, terms = sorted(best), self._vocabulary.terms(query.text)
            texts = [self._offered(self._store.entries[index], terms) for index in in_time]
        chosen = [best.pop(in_time[n]) for n in selection.select(self.services, query, texts)]
        marked = [replace(each, metadata={**each.metadata, "selected": True}) for each in chosen]
        return [*marked, *best.values()][:k]

    def _best(self, query: Query, k: int, depth: int) -> dict[int, Memory]:
        """The first `depth` of the ranking, by their places in the history."""
        vector = self._embed_queries([query])[0]
        signals = self._signals()
        words = self._unnamed(query) if signals.speakers.are_two else query.text
        measured = signals.measure(query, vector, words)
        parts = {
            name: weight * measured[name] for name, weight in self._weights().items() if weight
        }
        scores: Scores = sum(parts.values(), np.zeros(len(self._store.entries)))
        order = best_first(scores)
        if self.config.rerank:
            order, rest = np.split(order, [max(k, self.config.rerank_depth)])
            parts["rerank"] = np.zeros(len(scores))
            parts["rerank"][order] = self.config.rerank_weight * self._rerank(query, order)
            scores = scores + parts["rerank"]
            order = np.concatenate([order[best_first(scores[order])], rest])
        return {int(index): self._memory(index, scores, parts) for index in order[:depth]}

    def stored_memories(self) -> list[Memory]:
        for entry in self._store.entries[len(self._listing) :]:
            self._listing.append(replace(turn_memory(entry.turn, None), shown=self._shown(entry)))
        return list(self._listing)

    def save_memory(self, folder: Path) -> None:
        self._store.save(folder)

    def load_memory(self, folder: Path) -> None:
        self._store = Store.load(folder)
        self._latest = self._store.entries[-1].turn if self._store.entries else None
        self._indexes = Signals(self._store, self._vocabulary)
        self._listing, self._lent = [], {}

    def borrow_memory(self, source: Self) -> None:
        self._store, self._lent = source._store, source._lent
        new = Signals(self._store, self._vocabulary), self._listing
        self._indexes, self._listing = self._lent.setdefault(repr(self.config), new)

    @classmethod
    def identity(cls, config: ConfigT) -> dict[str, Any]:
        if config.rerank and find_spec("sentence_transformers") is None:
            raise missing_extra("sentence_transformers", "local")
        return {}

    @classmethod
    def forecast(cls, config: ConfigT, workload: Workload) -> Forecast:
        entries = map(Entry.after, [None, *workload.turns], workload.turns)
        texts = {t for entry in entries for kind in entry.embedded_texts().values() for t in kind}
        share = min(workload.top_k * _LENGTH_OF_RETRIEVED / max(len(workload.turns), 1), 1)
        search = [embedding_usage(config, workload.question_tokens)]
        if config.select:
            sizes = [workload.count_tokens(t.dated[:_LONGEST_OFFERED]) + 3 for t in workload.turns]
            depth = max(workload.top_k, config.select_depth) * _LENGTH_OF_RETRIEVED
            shown = sum(sizes) * min(depth / max(len(sizes), 1), 1)
            asked, each = workload.questions, workload.count_tokens(selection.PROMPT) + shown
            read = asked * each + workload.question_tokens
            search.append(chat_usage(config.llm_model, "select", asked, read, asked * 20))
        return Forecast(
            context_tokens=round(workload.turn_tokens * share),
            construction=[embedding_usage(config, sum(map(workload.count_tokens, texts)))],
            search=search,
        )

    def _entries(self, pairs: Sequence[TurnPair]) -> list[Entry]:
        return [Entry.after(previous, turn) for previous, turn in pairs]

    def _after_previous(self, turns: Sequence[Turn]) -> list[TurnPair]:
        pairs = list(zip([self._latest, *turns], turns, strict=False))
        self._latest = turns[-1]
        return pairs

    def _add(self, entries: Sequence[Entry]) -> None:
        """Embed and store. If the embedder refuses a batch, only the turns at fault are lost."""
        try:
            self._store.add(entries, self.services.embedder.embed)
        except ItemError as error:
            if len(entries) == 1:
                self.services.record_fallback("lost_turn", entries[0].turn.id, str(error))
                return
            self._add(entries[: len(entries) // 2])
            self._add(entries[len(entries) // 2 :])

    def _signals(self) -> Signals:
        self._indexes.catch_up()  # Only now, since a build searches nothing.
        return self._indexes

    def _weights(self) -> dict[str, float]:
        return {
            name.removesuffix("_weight"): weight
            for name, weight in self.config
            if name.endswith("_weight") and name != "rerank_weight"
        }

    def _unnamed(self, query: Query) -> str:
        speakers = self._signals().speakers
        return speakers.masked(query.text) if self.config.mask_speakers else query.text

    def _embed_queries(self, queries: Sequence[Query]) -> Vectors:
        return self.services.embedder.embed(list(map(self._unnamed, queries)), query=True)

    def _rerank(self, query: Query, candidates: Indexes) -> Scores:
        terms = self._vocabulary.terms(query.text)
        texts = [self._reranked_text(self._store.entries[index], terms) for index in candidates]
        logits = relevance(self.config.reranker, query.text, texts, self.config.use_gpu)
        return standardise(np.array(logits))

    def _reranked_text(self, entry: Entry, terms: list[str]) -> str:
        """The turn after any question that it answers. Of a long turn, its best passage."""
        text = entry.turn.spoken
        if len(text) > PASSAGE_CHARACTERS:
            parts = passages(entry.turn)
            matches = KeywordIndex([self._vocabulary.terms(part) for part in parts]).scores(terms)
            text = f"{entry.turn.speaker}: {parts[matches.argmax()]}"
        return f"{entry.cue} {text}".lstrip()

    def _offered(self, entry: Entry, terms: list[str]) -> str:
        turn = entry.turn
        if len(turn.spoken) <= _LONGEST_OFFERED:
            return self._shown(entry)
        when = f"[{format_time(turn.time)}] " if turn.time else ""
        return when + self._reranked_text(entry, terms)

    def _shown(self, entry: Entry) -> str:
        return entry.turn.dated

    def _memory(self, index: int, scores: Scores, parts: dict[str, Scores]) -> Memory:
        entry = self._store.entries[index]
        memory = turn_memory(entry.turn, float(scores[index]))
        signals = {name: round(float(part[index]), 3) for name, part in parts.items()}
        return replace(
            memory, shown=self._shown(entry), metadata={**memory.metadata, "signals": signals}
        )


class HybridRAG(TurnRanker[HybridConfig]):
    """Turns ranked by meaning, words, neighbourhood, speaker and date. A build calls no LLM."""

    config_class = HybridConfig
    lends_memory = True

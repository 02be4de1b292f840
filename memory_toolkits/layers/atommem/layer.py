"""AtomMem as the harness sees it: a store, with a writer and a retriever."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from memory_toolkits.core.results import Usage
from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.atommem.prompts import load_prompt, prompt_digests
from memory_toolkits.layers.atommem.reading.recollection import RecalledFact
from memory_toolkits.layers.atommem.reading.retriever import Retriever
from memory_toolkits.layers.atommem.storage.graphml import write_graphml
from memory_toolkits.layers.atommem.storage.persistence import load_store, save_store
from memory_toolkits.layers.atommem.storage.records import Fact
from memory_toolkits.layers.atommem.storage.store import Store
from memory_toolkits.layers.atommem.writing.annotation import FACTS_PER_CALL
from memory_toolkits.layers.atommem.writing.extraction import (
    FACT_TOKENS,
    expected_facts,
    extraction_caveats,
    extraction_doubts,
    extraction_forecast,
    extraction_identity,
)
from memory_toolkits.layers.atommem.writing.writer import Writer
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.forecast import (
    Forecast,
    Workload,
    chat_usage,
    embedding_usage,
)
from memory_toolkits.layers.interface.services import Services

_FACT_PROMPTS = ("annotate", "conflict", "attribute", "summarise", "intent")
_PROFILE_PROMPTS = ("propose_profiles", "merge_profile")


class AtomMem(MemoryLayer[AtomMemConfig]):
    """Atomic facts, grouped into events and profiles, and retrieved by a walk over their graph."""

    config_class = AtomMemConfig
    version = "2"
    lends_memory = True

    def __init__(self, config: AtomMemConfig, services: Services) -> None:
        super().__init__(config, services)
        self.concurrent_retrieval = not config.is_flat
        self._turn_ids: set[str] = set()
        self._whole_history = True  # Only then can a facts file be checked against the turns.
        self._listed: dict[str, tuple[Fact, Memory]] = {}  # Each checkpoint lists the facts.
        self._open(Store())

    def _open(self, store: Store) -> None:
        self.store = store
        self.writer = Writer(store, self.config, self.services)
        self.retriever = Retriever(store, self.config, self.services)

    def add_message(self, turn: Turn) -> None:
        self.add_messages([turn])

    def add_messages(self, turns: Sequence[Turn]) -> None:
        self._turn_ids.update(turn.id for turn in turns)
        if self._whole_history:
            self.writer.extractor.check_turn_ids(self._turn_ids, complete=False)
        self.writer.add(turns, embed_events=not self.services.is_lent_next)

    def finish(self) -> None:
        if self._whole_history:
            self.writer.extractor.check_turn_ids(self._turn_ids)
        self.writer.embed_events()
        self.writer.flush_profiles()

    def prepare_queries(self, queries: Sequence[Query]) -> None:
        self.retriever.prepare(queries)

    def retrieve(self, query: Query, k: int) -> list[Memory]:
        return self.retriever.retrieve(query, k).memories()

    def stored_memories(self) -> list[Memory]:
        for fact in self.store.facts:
            if fact.id not in self._listed or self._listed[fact.id][0] is not fact:
                self._listed[fact.id] = fact, RecalledFact(fact, 0.0).as_memory()
        return [self._listed[fact.id][1] for fact in self.store.facts]

    def save_memory(self, folder: Path) -> None:
        save_store(self.store, folder)
        self.export_graphml(folder / "graph.graphml")

    def load_memory(self, folder: Path) -> None:
        self._open(load_store(folder))
        self._whole_history = False

    def borrow_memory(self, source: Self) -> None:
        self._open(source.store.with_own_profiles())
        self.writer.take_over_events(source.writer)
        self._whole_history, self._listed = False, source._listed

    def export_graphml(self, path: str | Path) -> None:
        """Write the facts, events and profiles as one graph."""
        write_graphml(self.store, Path(path))

    @classmethod
    def identity(cls, config: AtomMemConfig) -> dict[str, Any]:
        names = () if config.is_flat else _FACT_PROMPTS
        prompts = prompt_digests(
            [*names, *(_PROFILE_PROMPTS if config.has_profiles else ())], config.replaced_prompts
        )
        return extraction_identity(config) | {"prompts": prompts}

    @classmethod
    def label_suffix(cls, config: AtomMemConfig) -> str:
        words = [] if config.variant == "full" else [f"variant={config.variant}"]
        return ", ".join([*words, "pre-extracted facts"] if config.facts_dir else words)

    @classmethod
    def caveats(cls, config: AtomMemConfig) -> list[str]:
        return extraction_caveats(config)

    @classmethod
    def doubts(cls, config: AtomMemConfig, histories: Iterable[Sequence[Turn]]) -> dict[str, str]:
        return extraction_doubts(config, histories)

    @classmethod
    def forecast(cls, config: AtomMemConfig, workload: Workload) -> Forecast:
        facts = expected_facts(workload)
        shown = min(workload.top_k, facts) + (_PROFILES_PER_QUESTION if config.has_profiles else 0)
        construction = extraction_forecast(config, workload)
        search = [embedding_usage(config, workload.question_tokens)]
        if config.is_flat:
            construction.append(embedding_usage(config, facts * FACT_TOKENS))
        else:
            construction += _construction_usage(config, workload, facts)
            construction.append(embedding_usage(config, 2 * facts * FACT_TOKENS))
            question = workload.question_tokens / max(workload.questions, 1) + _DATE_TOKENS
            search.append(_step_usage(config, workload, "intent", workload.questions, question, 35))
        return Forecast(shown * (FACT_TOKENS + _DATE_TOKENS), construction, search)


_TURNS_WITH_FACTS = 0.7  # As in the authors' facts for LoCoMo.
_CONFLICT_CHECKS_PER_FACT = 0.6
_SUMMARIES_PER_FACT = 1.2
_LASTING_SHARE = 0.3  # Of the facts.
_PEOPLE_PER_BATCH = 2
_MERGES_PER_LASTING_FACT = 0.5
_PROFILES_PER_QUESTION = 2
_ENTRY_TOKENS = FACT_TOKENS + 18  # A summary or a profile with its keywords.
_DATE_TOKENS = 10


def _construction_usage(config: AtomMemConfig, workload: Workload, facts: int) -> list[Usage]:
    annotations = max(min(len(workload.turns) * _TURNS_WITH_FACTS, facts), facts / FACTS_PER_CALL)
    together = facts / max(annotations, 1)
    candidates = min(config.attribution_candidates * 1.5, facts / 2)
    steps: dict[str, tuple[float, float, float]] = {  # Calls, and a call's tokens in and out.
        "annotate": (annotations, together * FACT_TOKENS + _DATE_TOKENS, together * 40),
        "conflict": (facts * _CONFLICT_CHECKS_PER_FACT, 4 * FACT_TOKENS, 12),
        "attribute": (facts, FACT_TOKENS + candidates * _ENTRY_TOKENS, 10),
        "summarise": (facts * _SUMMARIES_PER_FACT, 2 * _ENTRY_TOKENS, 65),
    }
    if config.has_profiles:
        lasting, size = facts * _LASTING_SHARE, config.profile_batch_size
        per_call = size / _PEOPLE_PER_BATCH
        known = lasting / _PEOPLE_PER_BATCH / 4  # Half become profiles; half are there on average.
        given = (per_call + known) * FACT_TOKENS + per_call * _DATE_TOKENS
        steps["propose_profiles"] = (lasting / per_call, given, per_call * _ENTRY_TOKENS)
        steps["merge_profile"] = (
            lasting * _MERGES_PER_LASTING_FACT, (config.profile_candidates + 1) * _ENTRY_TOKENS, 50
        )  # fmt: skip
    return [_step_usage(config, workload, step, *sizes) for step, sizes in steps.items()]


def _step_usage(
    config: AtomMemConfig, workload: Workload, step: str, calls: float, given: float, reply: float
) -> Usage:
    instructions = workload.count_tokens(load_prompt(step).instructions)
    return chat_usage(config.llm_model, step, calls, calls * (instructions + given), calls * reply)

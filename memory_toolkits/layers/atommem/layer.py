"""AtomMem as the harness sees it: a store, with a writer and a retriever."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.atommem.forecast import forecast
from memory_toolkits.layers.atommem.prompts import prompt_digests
from memory_toolkits.layers.atommem.reading.recollection import RecalledFact
from memory_toolkits.layers.atommem.reading.retriever import Retriever
from memory_toolkits.layers.atommem.storage.graphml import write_graphml
from memory_toolkits.layers.atommem.storage.persistence import load_store, save_store
from memory_toolkits.layers.atommem.storage.store import Store
from memory_toolkits.layers.atommem.writing.extraction import (
    extraction_caveats,
    extraction_doubts,
    extraction_identity,
)
from memory_toolkits.layers.atommem.writing.writer import Writer
from memory_toolkits.layers.interface.base import Forecast, MemoryLayer, Workload
from memory_toolkits.layers.interface.services import Services

_FACT_PROMPTS = ("annotate", "conflict", "attribute", "summarise", "intent")
_PROFILE_PROMPTS = ("propose_profiles", "merge_profile")


class AtomMem(MemoryLayer[AtomMemConfig]):
    """Atomic facts, grouped into events and profiles, and retrieved by a walk over their graph."""

    config_class = AtomMemConfig
    version = "2"

    def __init__(self, config: AtomMemConfig, services: Services) -> None:
        super().__init__(config, services)
        self.concurrent_retrieval = not config.is_flat
        self._turn_ids: set[str] = set()
        self._whole_history = True  # Only then can a facts file be checked against the turns.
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
        self.writer.add(turns)

    def finish(self) -> None:
        if self._whole_history:
            self.writer.extractor.check_turn_ids(self._turn_ids)
        self.writer.flush_profiles()

    def prepare_queries(self, queries: Sequence[Query]) -> None:
        self.retriever.prepare(queries)

    def retrieve(self, query: Query, k: int) -> list[Memory]:
        return self.retriever.retrieve(query, k).memories()

    def stored_memories(self) -> list[Memory]:
        return [RecalledFact(fact, 0.0).as_memory() for fact in self.store.facts]

    def stored_source_ids(self) -> set[str]:
        return set(self.store.turn_ids(fact.id for fact in self.store.facts))

    def save_memory(self, folder: Path) -> None:
        save_store(self.store, folder)
        self.export_graphml(folder / "graph.graphml")

    def load_memory(self, folder: Path) -> None:
        self._open(load_store(folder))
        self._whole_history = False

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
        return forecast(config, workload)

"""AtomMemPlus: AtomMem's facts, kept with the turn they came from and ranked as in HybridRAG."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from memory_toolkits.core.types import Turn
from memory_toolkits.layers.atommem.writing.extraction import (
    FACT_TOKENS,
    ExtractionConfig,
    FactExtractor,
    expected_facts,
    extraction_caveats,
    extraction_doubts,
    extraction_forecast,
    extraction_identity,
)
from memory_toolkits.layers.hybrid.layer import HybridConfig, TurnPair, TurnRanker, Weight
from memory_toolkits.layers.hybrid.store import Entry
from memory_toolkits.layers.interface.config import Affects, setting
from memory_toolkits.layers.interface.forecast import Forecast, Workload, embedding_usage
from memory_toolkits.layers.interface.services import Services


class AtomMemPlusConfig(ExtractionConfig, HybridConfig):
    fact_weight: Weight = setting(
        1.25, "Weighs the cosine of the turn's best fact. Facts also count as its keywords."
    )
    show_facts: Annotated[bool, Affects.SEARCH] = setting(
        True, "Show the facts below the turn. Otherwise they only help to find it."
    )

    def uses_llm(self, stage: Literal["construction", "search"]) -> bool:
        return super().uses_llm(stage) or HybridConfig.uses_llm(self, stage)


class AtomMemPlus(TurnRanker[AtomMemPlusConfig]):
    """Each turn is found by its facts too. Extraction is the only LLM call of a build."""

    config_class = AtomMemPlusConfig
    version = f"{TurnRanker.version}.2"  # That of the ranking, then that of the extraction.
    supports_checkpoints = True  # Its `finish` only checks.
    lends_memory = True

    def __init__(self, config: AtomMemPlusConfig, services: Services) -> None:
        super().__init__(config, services)
        self._extractor = FactExtractor(config, services)
        self._turn_ids: set[str] = set()  # Of the turns that this instance was given.

    def finish(self) -> None:
        if self._turn_ids:
            self._extractor.check_turn_ids(self._turn_ids.union(self.stored_source_ids() or ()))

    @classmethod
    def identity(cls, config: AtomMemPlusConfig) -> dict[str, Any]:
        return super().identity(config) | extraction_identity(config)

    @classmethod
    def label_suffix(cls, config: AtomMemPlusConfig) -> str:
        return "pre-extracted facts" if config.facts_dir else ""

    @classmethod
    def caveats(cls, config: AtomMemPlusConfig) -> list[str]:
        return extraction_caveats(config)

    @classmethod
    def doubts(
        cls, config: AtomMemPlusConfig, histories: Iterable[Sequence[Turn]]
    ) -> dict[str, str]:
        return extraction_doubts(config, histories)

    @classmethod
    def forecast(cls, config: AtomMemPlusConfig, workload: Workload) -> Forecast:
        turns_alone = super().forecast(config, workload)
        fact_tokens = expected_facts(workload) * FACT_TOKENS
        shown_per_turn_token = config.show_facts * fact_tokens / max(workload.turn_tokens, 1)
        embedded = fact_tokens + sum(use.embedding_tokens for use in turns_alone.construction)
        return Forecast(
            context_tokens=round(turns_alone.context_tokens * (1 + shown_per_turn_token)),
            construction=[
                *extraction_forecast(config, workload),
                embedding_usage(config, embedded),
            ],
            search=turns_alone.search,
        )

    def _entries(self, pairs: Sequence[TurnPair]) -> list[Entry]:
        self._turn_ids.update(turn.id for _, turn in pairs)
        return self.services.map(self._entry, pairs)

    def _entry(self, pair: TurnPair) -> Entry:
        previous, turn = pair
        return Entry.after(previous, turn, self._extractor.facts(turn, previous))

    def _shown(self, entry: Entry) -> str:
        if not (self.config.show_facts and entry.facts):
            return entry.turn.dated
        return f"{entry.turn.dated}\nFacts: {' '.join(entry.facts)}"

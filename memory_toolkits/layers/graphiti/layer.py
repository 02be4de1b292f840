"""The Graphiti layer, and the turns behind its facts and summaries."""

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from memory_toolkits.core.errors import import_extra, missing_extra
from memory_toolkits.core.storage import from_json, to_json
from memory_toolkits.core.types import Memory, Query, Turn, format_time
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.providers.in_process.reranker import load_reranker
from memory_toolkits.layers.adapters.third_party import Origin, importing_with, installed_version
from memory_toolkits.layers.graphiti.step import TAMED, GraphitiConfig, GraphitiStep, turn_number
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.forecast import (
    Forecast,
    Workload,
    chat_usage,
    embedding_usage,
)
from memory_toolkits.layers.interface.services import Services

# Tokens. The prompts are the library's own text and schemas; the rest are assumptions.
_ENTITIES_PROMPT, _FACTS_PROMPT, _RESOLVE_FACT_PROMPT = 2100, 1980, 940
_RESOLVE_ENTITIES_PROMPT, _SUMMARY_PROMPT = 850, 700
_FACT, _EXTRACTED_FACT, _LISTED_FACT, _SHOWN_FACT = 16, 75, 26, 45
_EXTRACTED_ENTITY, _LISTED_ENTITY, _SUMMARY, _SHOWN_SUMMARY, _VERDICT = 20, 45, 200, 90, 15
_FACTS_PER_TOKEN = 1 / 35
_EARLIER_TURNS, _CANDIDATE_FACTS, _CANDIDATE_ENTITIES = 10, 12, 20
_SHARE_WITH_NEW_ENTITY, _SHARE_SUMMARISED = 0.7, 0.25


@dataclass
class Sources:
    turns: list[Origin] = field(default_factory=list)  # One for each turn, lost ones too.
    # By entity: its summary, and the turns that have written to it since it was last rewritten.
    summaries: dict[str, tuple[str, list[str]]] = field(default_factory=dict)

    @classmethod
    def from_json(cls, saved: Json) -> "Sources":
        return cls([*map(Origin.from_json, saved["turns"])], saved["summaries"])

    def cite(self, entity: Any, turn_id: str) -> None:
        summary, turn_ids = self.summaries.get(entity.uuid, ("", []))
        if entity.summary != summary:
            kept = turn_ids if entity.summary.startswith(summary) else []
            self.summaries[entity.uuid] = entity.summary, [*dict.fromkeys([*kept, turn_id])]

    def fact(self, fact: Any, score: float | None = None) -> Memory:
        turns = [self.turns[turn_number(episode)] for episode in fact.episodes]
        turn_ids = tuple(turn_id for turn in turns for turn_id in turn.turn_ids)
        said = Origin(turn_ids, turns[-1].speaker, turns[-1].time).memory(fact.fact, score)
        if turns[-1].time:
            ends = {"from": fact.valid_at, "until": fact.invalid_at}
            span = " ".join(f"{word} {_day(time)}" for word, time in ends.items() if time)
            validity = f" (valid {span})" if span else ""
        else:  # Its dates are reckoned from a made-up one.
            validity = " (no longer valid)" if fact.invalid_at else ""
        return Memory(said.content, said.shown + validity, score, turn_ids)

    def entity(self, entity: Any, score: float | None = None) -> Memory:
        _, turn_ids = self.summaries.get(entity.uuid, ("", []))
        facts = re.sub(r"(?<=\w)\n", "; ", entity.summary.strip())  # One may lack its full stop.
        shown = f"About {entity.name}: {' '.join(facts.split())}"
        return Memory(entity.summary, shown, score, tuple(turn_ids), ranked=False)


def _day(time: datetime) -> str:
    """Without the weekday and hour, which a model makes up for a date such as `in 2019`."""
    return format_time(time).partition(" ")[2].partition(",")[0]


_STATE = "graphiti.json"
_UNDATED_START = datetime(2000, 1, 1)


class Graphiti(MemoryLayer[GraphitiConfig]):
    """A graph of entities and of dated facts between them, in which a new fact can end an old."""

    config_class = GraphitiConfig
    supports_checkpoints = True
    always_ranks = True
    toolkit_operations: ClassVar[dict[str, str]] = dict.fromkeys(
        ("resolve_entities", "resolve_fact", "summarise"), "update"
    )

    def __init__(self, config: GraphitiConfig, services: Services) -> None:
        super().__init__(config, services)
        if config.reranker:  # Now, so that a wrong name stops the run before anything is spent.
            load_reranker(config.reranker, config.use_gpu)
        # On import, the library would also load any `.env` above its own folder.
        with importing_with(GRAPHITI_TELEMETRY_ENABLED="false", PYTHON_DOTENV_DISABLED="true"):
            import_extra("graphiti_core.driver.kuzu_driver", "graphiti")
            from memory_toolkits.layers.graphiti.clients import Engine
            from memory_toolkits.layers.graphiti.graph import GROUP, Graph
        self._group, self._sources = GROUP, Sources()
        self._time = _UNDATED_START
        with ExitStack() as cleanup:
            cleanup.enter_context(TAMED)
            self._graph = Graph(services.scratch / "graph.kuzu")
            cleanup.callback(self._graph.release)
            self._engine = Engine(self._graph, config, services)
            self._cleanup = cleanup.pop_all()

    async def add_message(self, turn: Turn) -> None:  # type: ignore[override]
        step = GraphitiStep(self.services, turn.id, len(self._sources.turns))
        self._sources.turns.append(Origin.of([turn]))
        # The library needs a time, and only a later fact can end an earlier one.
        self._time = turn.time or self._time + timedelta(minutes=1)
        with step.running():
            added = await self._engine.add_episode(
                name=turn.id,
                episode_body=turn.spoken,
                source_description="conversation",
                reference_time=self._time.replace(tzinfo=UTC),
                group_id=self._group,
            )
        for entity in added.nodes:
            self._sources.cite(entity, turn.id)

    def prepare_queries(self, queries: Sequence[Query]) -> None:
        self.services.embedder.embed([q.text for q in queries if q.text.strip()], query=True)

    async def retrieve(self, query: Query, k: int) -> list[Memory]:  # type: ignore[override]
        if k == 0 or not query.text.strip():
            return []
        [vector] = await self.services.embedder.embed_async([query.text], query=True)
        limit = k if k > 0 else len(await self.stored_memories()) + 1
        found = await self._engine.search_(
            query.text, self._recipe(limit), query_vector=vector.tolist()
        )
        entities = map(self._sources.entity, found.nodes, found.node_reranker_scores)
        return [
            *map(self._sources.fact, found.edges, found.edge_reranker_scores),
            *(entity for entity in entities if entity.content),
        ]

    async def stored_memories(self) -> list[Memory]:  # type: ignore[override]
        entities = [entity for entity in await self._graph.entities() if entity.summary]
        facts = await self._graph.facts()
        return [*map(self._sources.fact, facts), *map(self._sources.entity, entities)]

    async def save_memory(self, folder: Path) -> None:  # type: ignore[override]
        state = {"time": self._time.isoformat(), "sources": asdict(self._sources)}
        (folder / _STATE).write_bytes(to_json(state | await self._graph.save(folder)))

    async def load_memory(self, folder: Path) -> None:  # type: ignore[override]
        state = from_json((folder / _STATE).read_bytes())
        self._time = datetime.fromisoformat(state["time"])
        self._sources = Sources.from_json(state["sources"])
        await self._graph.load(folder, state)

    def close(self) -> None:
        self._cleanup.close()

    def _recipe(self, limit: int) -> Any:
        """Keywords and vectors, with no threshold: every layer is asked for its best k."""
        from graphiti_core.search.search_config import SearchConfig

        config = self.config
        fused = {
            "search_methods": ["bm25", "cosine_similarity"],
            "reranker": "reciprocal_rank_fusion",
            "sim_min_score": -1.0,
        }
        facts = fused | {"reranker": "cross_encoder"} if config.reranker else fused
        entities = facts if config.rerank_entities else fused
        return SearchConfig(
            edge_config=facts,
            node_config=entities if config.entity_summaries else None,
            limit=limit,
            reranker_min_score=-math.inf,
        )

    @classmethod
    def identity(cls, config: GraphitiConfig) -> dict[str, Any]:
        if config.reranker and find_spec("sentence_transformers") is None:
            raise missing_extra("sentence_transformers", "local")
        return {name: installed_version(name, "graphiti") for name in ("graphiti-core", "kuzu")}

    @classmethod
    def label_suffix(cls, config: GraphitiConfig) -> str:
        reranked = "all reranked" if config.rerank_entities else "facts reranked"
        search = reranked if config.reranker else "rank fusion"
        return f"graphiti-core {installed_version('graphiti-core', 'graphiti')}, {search}"

    @classmethod
    def forecast(cls, config: GraphitiConfig, workload: Workload) -> Forecast:
        turns = len(workload.turns)
        if not turns:
            return Forecast(0)
        facts = round(workload.turn_tokens * _FACTS_PER_TOKEN)
        per_turn = facts / turns
        # Most prompts hold the turn and those before it.
        seen = 1 + sum(min(earlier, _EARLIER_TURNS) for earlier in range(turns)) / turns
        talk = seen * workload.turn_tokens / turns
        rivals = min(facts / 2, _CANDIDATE_FACTS) * _LISTED_FACT
        namesakes = min(facts / 2, _CANDIDATE_ENTITIES) * _LISTED_ENTITY
        calls = {  # How many, and the tokens that each reads and writes.
            "extract_entities": (
                turns,
                _ENTITIES_PROMPT + talk,
                (1 + per_turn) * _EXTRACTED_ENTITY,
            ),
            "resolve_entities": (
                turns * _SHARE_WITH_NEW_ENTITY,
                _RESOLVE_ENTITIES_PROMPT + talk + namesakes,
                (1 + per_turn) * _EXTRACTED_ENTITY,
            ),
            "extract_facts": (turns, _FACTS_PROMPT + talk, per_turn * _EXTRACTED_FACT),
            "resolve_fact": (facts, _RESOLVE_FACT_PROMPT + rivals, _VERDICT),
            "summarise": (turns * _SHARE_SUMMARISED, _SUMMARY_PROMPT + talk + _SUMMARY, _SUMMARY),
        }
        construction = [
            chat_usage(config.llm_model, operation, n, n * read, n * written)
            for operation, (n, read, written) in calls.items()
        ]
        shown = min(workload.top_k, facts) if workload.top_k >= 0 else facts
        return Forecast(
            shown * (_SHOWN_FACT + config.entity_summaries * _SHOWN_SUMMARY),
            [*construction, embedding_usage(config, facts * _FACT)],
            [embedding_usage(config, workload.question_tokens)],
        )

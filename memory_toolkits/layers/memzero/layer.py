"""The MemZero and MemZeroGraph layers."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import field_validator

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.storage import from_json, to_json
from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.layers.adapters.batches import (
    BATCH_HELP,
    Batch,
    BatchedConfig,
    BatchedLayer,
    as_messages,
)
from memory_toolkits.layers.adapters.third_party import Origin, ToolCheck, installed_version
from memory_toolkits.layers.interface.config import ADDED_LATER, Affects, setting
from memory_toolkits.layers.interface.forecast import (
    Forecast,
    Workload,
    chat_usage,
    embedding_usage,
)
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.memzero import library
from memory_toolkits.layers.memzero.graph import Graph
from memory_toolkits.layers.memzero.library import (
    USER_ID,
    export_points,
    import_points,
    is_additive,
    mem0_version,
)
from memory_toolkits.layers.memzero.step import Mem0Step, extraction_prompt


class MemZeroConfig(BatchedConfig):
    batch: Batch = setting("pair", BATCH_HELP)
    custom_instructions: Annotated[str | None, ADDED_LATER] = setting(
        None, "What to extract and how to word it. `--protocol mem0` supplies the paper's."
    )
    enable_graph: bool = setting(False, "Also build the graph of entities and relations.")
    graph_store_provider: Annotated[Literal["kuzu"] | None, Affects.NOTHING] = setting(
        None, "Only `kuzu` is possible."
    )
    graph_store_config: Annotated[dict[str, Any], Affects.NOTHING] = setting(
        {}, "LightMem's `db` is accepted, and has no effect."
    )

    @field_validator("graph_store_config")
    @classmethod
    def _only_a_path(cls, store: dict[str, Any]) -> dict[str, Any]:
        # `db` is accepted and unused, like `save_dir`: each trajectory gets a database of its own.
        if unknown := sorted(set(store) - {"db"}):
            raise ValueError(f"the embedded kuzu store has no setting {', '.join(unknown)}")
        return store

    def uses_tools(self) -> bool:
        return self.enable_graph

    def uses_llm(self, stage: Literal["construction", "search"]) -> bool:
        return stage == "construction" or self.enable_graph


class MemZeroGraphConfig(MemZeroConfig):
    enable_graph: bool = setting(True, "Also build the graph of entities and relations.")


_STATE, _VECTORS, _ENTITY_VECTORS = "mem0.json", "memories.npy", "entities.npy"
_SESSION_SCOPE = f"user_id={USER_ID}"  # 2.x files its recent messages under this.


class MemZero(BatchedLayer[MemZeroConfig]):
    """Mem0: a model extracts facts from the turns and, in 1.x, reconciles them with the stored."""

    config_class: ClassVar[type[MemZeroConfig]] = MemZeroConfig
    toolkit_operations: ClassVar[dict[str, str]] = {"update": "update", "graph_delete": "update"}

    def __init__(self, config: MemZeroConfig, services: Services) -> None:
        super().__init__(config, services)
        self.identity(config)
        self.concurrent_retrieval = config.enable_graph
        self._memory: Any = None  # Opened once the vectors' size is known.
        self._graph: Graph | None = None
        self._origins: dict[str, Origin] = {}  # By Mem0's id, oldest first.
        self._users: set[str] = set()
        self._tool_check = ToolCheck()
        self._cleanup = ExitStack()

    def add_batch(self, turns: Sequence[Turn]) -> None:
        if self._memory is None:
            self._open(self.services.embedder.embed([turns[0].dated]).shape[1])
        self._users |= {turn.speaker for turn in turns if turn.role == "user"}
        instructions = self.config.custom_instructions
        if is_additive():
            self._memory.custom_instructions = instructions
        else:
            self._memory.config.custom_fact_extraction_prompt = extraction_prompt(turns)
        speakers, time = [turn.speaker for turn in turns], turns[-1].time
        date = time.date().isoformat() if time else ""
        step = Mem0Step(self.services, turns[0].id, self._tool_check, speakers, date, instructions)
        try:
            with step.running():
                if self._graph:
                    for speaker in speakers:
                        self._graph.meet(speaker)
                added = self._memory.add(as_messages(turns), user_id=USER_ID)
        finally:
            if self._graph:
                self._graph.cite(turns)
        for change in added["results"]:
            if change["event"] == "DELETE":
                self._origins.pop(change["id"], None)
            else:
                self._origins[change["id"]] = Origin.of(turns, self._origins.get(change["id"]))

    def prepare_queries(self, queries: Sequence[Query]) -> None:
        if self._memory is not None:
            self.services.embedder.embed([_as_embedded(query) for query in queries], query=True)

    def retrieve(self, query: Query, k: int) -> list[Memory]:
        if self._memory is None or k == 0 or not query.text.strip():
            return []
        limit = k if k > 0 else max(len(self._origins), 1)
        options: dict[str, Any] = {"user_id": USER_ID, "limit": limit}
        if is_additive():  # No threshold: every layer is asked for its best k.
            options = {"filters": {"user_id": USER_ID}, "top_k": limit, "threshold": 0.0}
        asker = next(iter(self._users)) if len(self._users) == 1 else "user"
        step = Mem0Step(self.services, query.text, self._tool_check, [asker])
        step.query = _as_embedded(query)
        with step.running():
            found = self._memory.search(step.query, **options)
        ranked = [
            self._origins[hit["id"]].memory(hit["memory"], hit["score"]) for hit in found["results"]
        ]
        return ranked + (self._graph.memories(found["relations"]) if self._graph else [])

    def stored_memories(self) -> list[Memory]:
        facts = [
            origin.memory(self._memory.get(key)["memory"], None)
            for key, origin in self._origins.items()
        ]
        return facts + (self._graph.stored() if self._graph else [])

    def save_memory(self, folder: Path) -> None:
        state: dict[str, Any] = {}
        if memory := self._memory:
            state = {
                "dimensions": memory.vector_store.embedding_model_dims,
                "points": export_points(memory.vector_store, folder / _VECTORS, [*self._origins]),
                "origins": {key: origin.to_json() for key, origin in self._origins.items()},
                "users": sorted(self._users),
                "tool_callers": sorted(self._tool_check.passed),
            }
            if self._graph:
                state["graph"] = self._graph.save(folder)
            if is_additive():
                state["messages"] = memory.db.get_last_messages(_SESSION_SCOPE)
            if is_additive() and "entities" in library.search_signals():
                state["entities"] = export_points(memory.entity_store, folder / _ENTITY_VECTORS)
        (folder / _STATE).write_bytes(to_json(state))

    def load_memory(self, folder: Path) -> None:
        state = from_json((folder / _STATE).read_bytes())
        if not state:
            return
        self._open(state["dimensions"])
        import_points(self._memory.vector_store, folder / _VECTORS, state["points"])
        self._origins = {key: Origin.from_json(one) for key, one in state["origins"].items()}
        self._users = set(state["users"])
        self._tool_check.passed = set(state["tool_callers"])
        if self._graph:
            self._graph.load(folder, state["graph"])
        if "entities" in state:
            import_points(self._memory.entity_store, folder / _ENTITY_VECTORS, state["entities"])
        for message in state.get("messages", ()):
            self._memory.db.save_messages([message], _SESSION_SCOPE)

    def close(self) -> None:
        self._cleanup.close()

    def _open(self, dimensions: int) -> None:
        library.import_mem0(self.services.scratch)
        self._cleanup.enter_context(library.TAMED)
        model = self.config.chat_spec(self.config.llm_model or "").name
        memory = library.open_memory(
            self.services, model, dimensions, graph=self.config.enable_graph
        )
        self._cleanup.callback(memory.close)
        self._cleanup.callback(memory.vector_store.client.close)
        if self.config.enable_graph:
            self._graph = memory.graph = Graph(memory.graph)
            self._cleanup.callback(self._graph.close)
            _search_one_at_a_time(memory.vector_store)
        self._memory = memory

    @classmethod
    def identity(cls, config: MemZeroConfig) -> dict[str, Any]:
        identity: dict[str, Any] = {"mem0ai": mem0_version()}
        if is_additive():
            _check_additive(config)
            identity["search_signals"] = library.search_signals()
        elif config.enable_graph:
            identity["kuzu"] = installed_version("kuzu", "mem0-graph")
            identity["graph_method"] = 2  # Raise it when a change moves the graph alone.
            installed_version("rank-bm25", "mem0-graph")
        return identity

    @classmethod
    def label_suffix(cls, config: MemZeroConfig) -> str:
        words = [f"mem0ai {mem0_version()}", super().label_suffix(config)]
        if config.custom_instructions:
            words.append("instructed")
        if config.enable_graph != isinstance(config, MemZeroGraphConfig):
            words.append("with graph" if config.enable_graph else "without graph")
        return ", ".join(words)

    @classmethod
    def caveats(cls, config: MemZeroConfig) -> list[str]:
        if not is_additive():
            return super().caveats(config)
        return [
            *super().caveats(config),
            f"mem0ai {mem0_version()} only adds memories, unlike the algorithm of the Mem0 paper. "
            f"It ranked by: {', '.join(library.search_signals())}.",
        ]

    @classmethod
    def forecast(cls, config: MemZeroConfig, workload: Workload) -> Forecast:
        return _forecast(config, workload)


class MemZeroGraph(MemZero):
    """Mem0 with a graph of entities, whose relations come on top of the ranked facts."""

    config_class = MemZeroGraphConfig


class MemZero2(MemZero):
    """Mem0 2, which only adds memories. It cannot be installed beside version 1."""

    requirements = ("mem0ai==2.2.1", "openai>=3.76,<4")

    @classmethod
    def identity(cls, config: MemZeroConfig) -> dict[str, Any]:
        if not is_additive():
            raise InputError(
                f"MemZero2 needs mem0ai 2.x, but its environment has {mem0_version()}."
            )
        return super().identity(config)


def _as_embedded(query: Query) -> str:
    return query.text.replace("\n", " ").strip()


def _search_one_at_a_time(store: Any) -> None:
    """Embedded qdrant writes to its arrays even while it searches."""
    lock, plain_search = threading.Lock(), store.search

    def search(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return plain_search(*args, **kwargs)

    store.search = search


def _check_additive(config: MemZeroConfig) -> None:
    if config.enable_graph:
        raise InputError(
            f"mem0ai {mem0_version()} has no graph memory. Run MemZeroGraph, with mem0ai 1.x: "
            "pip install -r envs/memzero-graph.txt"
        )
    if library.is_installed("spacy") and not library.is_installed("en_core_web_sm"):
        raise InputError(
            "mem0ai would download spaCy's English model in mid-run. Install it first: "
            "python -m spacy download en_core_web_sm"
        )


# Tokens. The prompts are the library's own text and tool schemas; the rest are assumptions.
_EXTRACT_PROMPT, _UPDATE_PROMPT, _ADDITIVE_PROMPT = 900, 1520, 7700
_ENTITIES_PROMPT, _RELATIONS_PROMPT, _DELETE_PROMPT = 210, 380, 570
_FACT, _RELATION, _ENTRY = 16, 10, 32  # An entry is a fact with its id and event, as JSON.
_SHOWN_FACT = 34
_UPDATE_RULES = 1150  # The start of the update prompt, before the stored facts.
_FACTS_PER_TOKEN = 1 / 30
_NEIGHBOURS, _RELATIONS_SEEN, _RECENT_MESSAGE = 10, 60, 80


def _forecast(config: MemZeroConfig, workload: Workload) -> Forecast:
    adds, text = len(config.batches(workload.turns)), workload.turn_tokens
    instructions = adds * workload.count_tokens(config.custom_instructions or "")
    facts = round(text * _FACTS_PER_TOKEN)
    neighbours = (adds if is_additive() else len(workload.turns)) * _NEIGHBOURS * _ENTRY
    embedded = facts * _FACT
    if is_additive():
        recent = 10 * min(text, adds * _RECENT_MESSAGE)
        calls = {
            "extract": (
                adds * _ADDITIVE_PROMPT + instructions + text + neighbours + recent,
                facts * _ENTRY,
            )
        }
        embedded += text
    else:
        entries = neighbours + facts * _ENTRY
        calls = {
            "extract": (adds * _EXTRACT_PROMPT + instructions + text, facts * _FACT),
            "update": (adds * _UPDATE_PROMPT + entries, entries),
        }
    k = workload.top_k if workload.top_k >= 0 else facts
    context = min(k, facts) * _SHOWN_FACT
    search = [embedding_usage(config, workload.question_tokens)]
    if config.enable_graph:
        seen = adds * _RELATIONS_SEEN * _RELATION
        calls["graph_entities"] = (adds * _ENTITIES_PROMPT + text, facts * _ENTRY)
        calls["graph_relations"] = (adds * _RELATIONS_PROMPT + text, facts * _ENTRY)
        calls["graph_delete"] = (adds * _DELETE_PROMPT + text + seen, adds * _ENTRY)
        context += min(k, facts) * _RELATION
        asked = workload.questions
        prompts = asked * _ENTITIES_PROMPT + workload.question_tokens
        search.append(
            chat_usage(config.llm_model, "graph_entities", asked, prompts, asked * _ENTRY)
        )
    fixed = {"extract": _ADDITIVE_PROMPT} if is_additive() else {"update": _UPDATE_RULES}
    construction = [
        chat_usage(config.llm_model, operation, adds, *tokens, fixed.get(operation, 0))
        for operation, tokens in calls.items()
    ]
    return Forecast(context, [*construction, embedding_usage(config, embedded)], search)

"""Graphiti's settings, and one turn in it: its calls, its ids, and what it loses."""

import asyncio
import itertools
import logging
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Annotated, Any, Literal

from pydantic import BaseModel

from memory_toolkits.core.errors import ItemError
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.sdk_hook.patches import SharedPatch, attached, replace
from memory_toolkits.layers.adapters.third_party import (
    LibraryStep,
    ToolCheck,
    count_logged_losses,
    limited_kuzu,
)
from memory_toolkits.layers.interface.config import Affects, LayerConfig, setting
from memory_toolkits.layers.interface.services import Services


class GraphitiConfig(LayerConfig):
    max_tokens: int = setting(4096, "The longest reply.", ge=1)
    entity_summaries: Annotated[bool, Affects.SEARCH] = setting(
        True, "Show k entities' summaries on top of the k facts."
    )
    reranker: Annotated[str | None, Affects.SEARCH] = setting(
        None, "A local cross-encoder for the facts, such as `cross-encoder/ms-marco-MiniLM-L6-v2`."
    )
    rerank_entities: Annotated[bool, Affects.SEARCH] = setting(
        False, "`reranker` orders the entities too, which Zep's paper leaves to rank fusion."
    )

    def uncounted_settings(self) -> set[str]:
        is_new = self.reranker and self.entity_summaries and not self.rerank_entities
        return super().uncounted_settings() | (set() if is_new else {"rerank_entities"})

    def uses_llm(self, stage: Literal["construction", "search"]) -> bool:
        return stage == "construction"


_ID_BITS = 48

# By the type of the reply: the operation, and the reply that stands for "leave things as they are".
_CALLS: dict[str, tuple[str, Json | None]] = {
    "ExtractedEntities": ("extract_entities", None),
    "ExtractedEdges": ("extract_facts", None),
    "NodeResolutions": ("resolve_entities", {"entity_resolutions": []}),
    "EdgeDuplicate": ("resolve_fact", {"duplicate_facts": [], "contradicted_facts": []}),
    "EdgeTimestamps": ("date_fact", {}),
    "SummarizedEntities": ("summarise", {"summaries": []}),
}
# By the library's function that logs a warning.
_LOSSES = {
    "_resolve_with_llm": "skipped_resolve_entities",
    "_dedupe_extracted_edge": "skipped_resolve_fact",
    "_extract_edge_timestamps": "skipped_date_fact",
    "_process_summary_flight": "skipped_summarise",
}


def turn_number(made_id: str) -> int:
    """Of the turn, counted from 0, in which an episode, an entity or a fact was made."""
    return uuid.UUID(made_id).int >> _ID_BITS


class GraphitiStep(LibraryStep):
    def __init__(self, services: Services, turn_id: str, number: int) -> None:
        super().__init__(services, turn_id, ToolCheck())
        self._ids = itertools.count(number << _ID_BITS)
        self._asked: dict[str, asyncio.Task[Json]] = {}

    def next_id(self) -> uuid.UUID:
        """Ids sort by age, which lets a search break its ties in the same way on every run."""
        return uuid.UUID(int=next(self._ids))

    async def ask(self, prompt: str, reply_type: type[BaseModel], **options: Any) -> Json:
        """Equal requests share a call. Sent side by side, they could swap replies on replay."""
        if prompt not in self._asked:
            self._asked[prompt] = asyncio.create_task(self._ask(prompt, reply_type, options))
        return await self._asked[prompt]

    async def _ask(self, prompt: str, reply_type: type[BaseModel], options: Json) -> Json:
        operation, unchanged = _CALLS[reply_type.__name__]
        try:
            reply = await self.services.llm.ask_json_async(
                prompt, reply_type, operation=operation, **options
            )
        except ItemError as error:
            if unchanged is None:
                raise
            self.lose(f"skipped_{operation}", str(error))
            return unchanged
        return reply.model_dump()


def _loss_kind(record: logging.LogRecord) -> str | None:
    message = record.getMessage()
    if message.startswith("Materialized"):  # A fact named a new entity, which was added.
        return None
    if record.funcName == "extract_edges":
        return "skipped_date_fact" if "Error parsing" in message else "dropped_fact"
    return _LOSSES.get(record.funcName, "library_warning")


def _repeatable_uuid4() -> uuid.UUID:
    steps = attached(GraphitiStep)
    return steps[0].next_id() if steps else uuid.uuid4()


class _SortedSet(set[str]):
    def __iter__(self) -> Iterator[str]:
        return iter(sorted(super().__iter__()))


def _tame(undo: ExitStack) -> None:
    from graphiti_core import edges, nodes
    from graphiti_core.driver import kuzu_driver
    from graphiti_core.utils.maintenance import dedup_helpers

    count_logged_losses(undo, "graphiti_core", _loss_kind)
    replace(undo, kuzu_driver, "kuzu", limited_kuzu("graphiti"))
    for module in (edges, nodes):
        replace(undo, module, "uuid4", _repeatable_uuid4)
    # Of two stored names that are equally like a new one, it takes the first in a set of ids.
    vars(dedup_helpers)["set"] = _SortedSet
    undo.callback(vars(dedup_helpers).pop, "set")


TAMED = SharedPatch(_tame)

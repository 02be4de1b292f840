"""MemGPT's tools. A class's docstring is the description that the model reads."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from memory_toolkits.core.types import Memory
from memory_toolkits.layers.classic.memgpt.config import RESULTS_A_PAGE, MemGPTConfig
from memory_toolkits.layers.classic.memgpt.stores import Note, Stores
from memory_toolkits.layers.classic.shared import ids_of, split_text
from memory_toolkits.layers.classic.tool_calls import Declared, Numbers, Refused, Text
from memory_toolkits.layers.interface.services import Services

Day = Annotated[date, WithJsonSchema({"type": "string"})]
Block = Literal["human", "persona"]


@dataclass
class Desk:
    """What the tools work on while the model is awake."""

    config: MemGPTConfig
    services: Services
    stores: Stores
    new_ids: tuple[str, ...] = ()  # The turns that woke it.
    found: list[list[Memory]] = field(default_factory=list)  # What each search showed.


class Tool(Declared):
    @abstractmethod
    def run(self, desk: Desk) -> str: ...

    @property
    def wants_heartbeat(self) -> bool:
        return False


class Done(Tool):
    """Stop, since nothing more needs doing. Give the reason in a few words."""

    tool_name = "done"
    reason: Annotated[Any, WithJsonSchema({"type": "string"})] = ""

    def run(self, desk: Desk) -> str:
        return ""


class _Write(Tool):
    request_heartbeat: bool = False

    @property
    def wants_heartbeat(self) -> bool:
        return self.request_heartbeat


class _CoreEdit(_Write):
    name: Block

    @abstractmethod
    def edited(self, block: str) -> str: ...

    def run(self, desk: Desk) -> str:
        core, limit = desk.stores.context.core, desk.config.core_chars
        text = self.edited(core[self.name]).strip()
        if len(text) > limit:
            raise Refused(
                f"the block would have {len(text)} of {limit} characters. "
                "Shorten it first, or use archival memory"
            )
        core[self.name] = text
        return "Saved."


class CoreAppend(_CoreEdit):
    """Add a line to a block of core memory."""

    tool_name = "core_memory_append"
    content: Text

    def edited(self, block: str) -> str:
        return f"{block}\n{self.content}"


class CoreReplace(_CoreEdit):
    """Replace exact text in a block of core memory. An empty new_content deletes it."""

    tool_name = "core_memory_replace"
    old_content: Text
    new_content: str

    def edited(self, block: str) -> str:
        if self.old_content not in block:
            raise Refused("old_content is not in that block. Copy it exactly")
        return block.replace(self.old_content, self.new_content, 1)


class ArchivalInsert(_Write):
    """Store a note in archival memory. `messages` are the numbers of those that it rests on."""

    tool_name = "archival_memory_insert"
    content: Text
    messages: Numbers = Field(default_factory=list)

    def run(self, desk: Desk) -> str:
        stores, services = desk.stores, desk.services
        cited = ids_of(
            stores.messages[n - 1] for n in self.messages if 0 < n <= len(stores.messages)
        )
        texts = split_text(self.content, desk.config.passage_tokens, services.count_tokens)
        stores.index.add(services.embedder.embed(texts))
        stores.notes += [Note(text, cited or desk.new_ids) for text in texts]
        return "Saved."


class _Search(Tool):
    page: Annotated[int, BeforeValidator(lambda page: page or 1)] = 1

    @abstractmethod
    def matches(self, desk: Desk) -> Sequence[Memory]: ...

    @property
    def wants_heartbeat(self) -> bool:
        return True  # A search is of no use unless its results are read.

    def run(self, desk: Desk) -> str:
        if not (matches := self.matches(desk)):
            return "Nothing found."
        pages = math.ceil(len(matches) / RESULTS_A_PAGE)
        if not 1 <= self.page <= pages:
            raise Refused(f"the pages of this search go from 1 to {pages}")
        shown = list(matches[(self.page - 1) * RESULTS_A_PAGE : self.page * RESULTS_A_PAGE])
        desk.found.append(shown)
        return "\n".join([f"Page {self.page} of {pages}:", *(f"- {m.shown}" for m in shown)])


class ArchivalSearch(_Search):
    """Find notes in archival memory by meaning, nearest first. Pages count from 1."""

    tool_name = "archival_memory_search"
    query: Text

    def matches(self, desk: Desk) -> Sequence[Memory]:
        if not desk.stores.notes:
            return []
        return desk.stores.nearest_notes(desk.services.embedder.embed([self.query], query=True)[0])


class RecallSearch(_Search):
    """Find the messages that hold this exact text, in any case, oldest first. One or two words
    work best. Pages count from 1."""

    tool_name = "conversation_search"
    query: Text

    def matches(self, desk: Desk) -> Sequence[Memory]:
        wanted = self.query.casefold()
        return desk.stores.recall(lambda turn: wanted in turn.body.casefold())


class DateSearch(_Search):
    """Find the messages from start_date to end_date, both as YYYY-MM-DD. Pages count from 1."""

    tool_name = "conversation_search_date"
    start_date: Day
    end_date: Day

    def matches(self, desk: Desk) -> Sequence[Memory]:
        if not any(turn.time for turn in desk.stores.messages):
            raise Refused("these messages have no dates")
        return desk.stores.recall(
            lambda t: t.time is not None and self.start_date <= t.time.date() <= self.end_date
        )


SEARCH_TOOLS: tuple[type[Tool], ...] = (ArchivalSearch, RecallSearch, DateSearch, Done)
ALL_TOOLS: tuple[type[Tool], ...] = (CoreAppend, CoreReplace, ArchivalInsert, *SEARCH_TOOLS)

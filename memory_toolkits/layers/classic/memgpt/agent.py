"""The tool loop, and the memory pressure under which it runs."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from memory_toolkits.core.errors import TOO_LONG, ItemError
from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.layers.classic.memgpt.config import EVICTED, WARN_AT, MemGPTConfig
from memory_toolkits.layers.classic.memgpt.stores import Entry, Stores
from memory_toolkits.layers.classic.memgpt.tools import (
    ALL_TOOLS,
    SEARCH_TOOLS,
    Desk,
    Tool,
)
from memory_toolkits.layers.classic.shared import ids_of, posed, split_turn, transcript
from memory_toolkits.layers.classic.tool_calls import (
    Refused,
    ask_for_calls,
    declarations,
    parse_call,
)
from memory_toolkits.layers.interface.services import Services

_SUMMARY_TOKENS = 256


class _Agent:
    """Runs the model until it asks for no heartbeat."""

    operation: str
    tools: Sequence[type[Tool]]

    def __init__(
        self, config: MemGPTConfig, services: Services, stores: Stores, closing: Sequence[str] = ()
    ) -> None:
        self._config, self._services, self._stores = config, services, stores
        self._context, self._closing = stores.context, closing
        self._declarations = declarations(self.tools)
        fixed = [config.prompts[self.operation], json.dumps(self._declarations), *closing]
        self._fixed_tokens = services.count_tokens("\n".join(fixed))

    def _run(self, desk: Desk, steps: int, item: str) -> None:
        for _ in range(steps):
            self._relieve_pressure(item)
            try:
                calls = self._ask()
            except ItemError as error:
                if error.kind in TOO_LONG and self._flush(self._context.queue_tokens() / 2, item):
                    self._services.record_fallback("window_overflow", item, str(error))
                    continue
                self._services.record_fallback(f"{self.operation}_failed", item, str(error))
                return
            self._context.messages_read = len(self._stores.messages)
            heartbeats = [self._carry_out(*call, desk, item) for call in calls]
            if not any(heartbeats):
                return
        self._services.record_fallback("step_limit", item, f"stopped after {steps} steps")

    def _ask(self) -> list[tuple[str, Any]]:
        head = self._context.head(self._config.core_chars)
        prompt = "\n".join([head, *self._context.queue_lines(), *self._closing])
        system, most = self._config.prompts[self.operation], self._config.max_tokens
        return ask_for_calls(
            self._services.llm, system, prompt, self._declarations, self.operation, most
        )

    def _carry_out(self, name: str, given: Any, desk: Desk, item: str) -> bool:
        """Whether the model is to run again, as it is after any failure."""
        try:
            tool = parse_call(self.tools, name, given)
        except ValueError as error:
            self._services.record_fallback("bad_tool_call", item, f"{name}: {error}")
            self._note(f"You called {name}. Error: {error}.")
            return True
        again = True
        try:
            result, again = tool.run(desk), tool.wants_heartbeat
        except Refused as refusal:
            result = f"Error: {refusal}."
        except ItemError as error:
            self._services.record_fallback("tool_failed", item, f"{name}: {error}")
            result = "Error: the embedder refused this text."
        if result:
            arguments = tool.model_dump_json(exclude={"request_heartbeat"}, exclude_defaults=True)
            self._note(f"You called {name} {arguments}. {result}")
        return again

    def _note(self, text: str, message: int | None = None) -> None:
        self._context.queue.append(Entry(text, self._services.count_tokens(text) + 1, message))

    def _room(self) -> int:
        """The tokens that the window has for the queue."""
        head = self._services.count_tokens(self._context.head(self._config.core_chars))
        return self._config.context_window - self._fixed_tokens - head

    def _relieve_pressure(self, item: str) -> None:
        if (excess := self._context.queue_tokens() - self._room()) > 0:
            self._flush(excess, item)

    def _flush(self, tokens: float, item: str) -> bool:
        """Whether anything could be evicted."""
        return bool(self._context.evict(tokens))


class Keeper(_Agent):
    """Reads the history, and decides what to keep of it."""

    operation, tools = "manage", ALL_TOOLS

    def add(self, turn: Turn) -> None:
        messages = self._stores.messages
        if messages and messages[-1].session != turn.session:
            self._wake()
        for piece in split_turn(turn, self._config.passage_tokens, self._services.count_tokens):
            self._note(f"#{len(messages) + 1} {piece.dated}", len(messages))
            messages.append(piece)
            share = 1 if self._context.warned else WARN_AT
            if self._context.queue_tokens() > share * self._room():
                self._wake()
        if self._config.wake == "turn":
            self._wake()

    def _wake(self) -> None:
        if new_ids := ids_of(self._stores.messages[self._context.messages_read :]):
            desk = Desk(self._config, self._services, self._stores, new_ids)
            self._run(desk, self._config.max_steps, new_ids[-1])
            self._context.messages_read = len(self._stores.messages)  # Even if the call failed.
            self._closing = []  # Left in view, a warning would be acted on at every turn.

    def _relieve_pressure(self, item: str) -> None:
        used, room = self._context.queue_tokens(), self._room()
        if used > room:
            self._flush(used - (1 - EVICTED) * room, item)
        elif used > WARN_AT * room and not self._context.warned:
            self._closing = [self._config.prompts["warning"]]
            self._context.warned = True

    def _flush(self, tokens: float, item: str) -> bool:
        context, evicted = self._context, self._context.evict(tokens)
        context.warned, self._closing = False, []
        if turns := [self._stores.messages[e.message] for e in evicted if e.message is not None]:
            earlier = f"Summary so far:\n{context.summary}\n\n" if context.summary else ""
            try:
                context.summary = self._services.llm.ask(
                    f"{earlier}Messages:\n{transcript(turns)}",
                    operation="summarise",
                    system=self._config.prompts["summarise"],
                    max_tokens=_SUMMARY_TOKENS,
                )
            except ItemError as error:
                self._services.record_fallback("summarise_failed", item, str(error))
        return bool(evicted)


class Searcher(_Agent):
    """Searches for one question, on a copy of the context, with tools that change nothing."""

    operation, tools = "search", SEARCH_TOOLS

    def __init__(
        self, config: MemGPTConfig, services: Services, stores: Stores, query: Query
    ) -> None:
        # Whoever answers is not shown earlier tool calls, so the search must not rely on them.
        queue = [entry for entry in stores.context.queue if entry.message is not None]
        context = replace(stores.context, queue=queue, messages_read=len(stores.messages))
        super().__init__(config, services, replace(stores, context=context), ["", posed(query)])
        self._query = query

    def search(self) -> list[list[Memory]]:
        """What each search showed."""
        desk = Desk(self._config, self._services, self._stores)
        self._run(desk, self._config.max_search_steps, self._query.text)
        return desk.found

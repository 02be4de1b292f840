"""Mem0's requests and replies: what is changed on the way out, and what is missed on the way in."""

import json
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from memory_toolkits.core.errors import FatalError
from memory_toolkits.core.types import Turn
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.layers.adapters.third_party import (
    LibraryStep,
    ToolCheck,
    message_of,
    tool_names,
)
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.memzero.library import USER_ID, is_additive, mem0_version

_GRAPH_OPERATIONS = {
    "extract_entities": "graph_entities",
    "establish_relationships": "graph_relations",
    "delete_graph_memory": "graph_delete",
}
_USER = re.compile(f"(user_id: )?{USER_ID}")
_LISTED_ID = re.compile(r"\{'id': '(\d+)', 'text': ")
_TODAY = re.compile(r"- Today's date is [\d-]+\.")
_DATE_SECTIONS = re.compile(
    r"## Observation Date\n\S+\n\n## Current Date\n\S+"
    r"(?=\n\n(# Output:\Z|## Custom Instructions\n))"
)
_NAME_THE_SPEAKER = (
    "- A message begins with its time and its speaker. Name the speaker in each fact."
)
_ANY_SPEAKER = "<speaker>"
_WHO_SPEAKS = (
    f"Each message begins with its time and its speaker. Never write {_ANY_SPEAKER} itself: it "
    "stands for the name of whoever wrote that message."
)
_INSTRUCTED = (
    "{prompt}\n\nFollow these instructions in choosing and wording the facts:\n{instructions}\n\n"
    'Whatever they say, reply with a JSON object whose "facts" is a list of strings.'
)


def extraction_prompt(batch: Sequence[Turn]) -> str | None:
    """The prompt for 1.x, whose default forbids facts from an assistant. None: that default."""
    from mem0.configs.prompts import FACT_RETRIEVAL_PROMPT

    return str(FACT_RETRIEVAL_PROMPT) if any(t.role == "assistant" for t in batch) else None


class Mem0Step(LibraryStep):
    loss_without_tools = "dropped_relations"

    def __init__(
        self,
        services: Services,
        item: str,
        tool_check: ToolCheck,
        speakers: Sequence[str],
        date: str = "",
        instructions: str | None = None,
    ) -> None:
        super().__init__(services, item, tool_check)
        self._speaker = speakers[0] if len(set(speakers)) == 1 else _ANY_SPEAKER
        self._instructions = instructions
        self._date = date or "unknown"

    def chat(self, route: str, body: Json) -> Json:
        body.pop(
            "store", None
        )  # Sent or not by an environment variable, and some servers refuse it.
        messages = body["messages"]
        if tools := tool_names(body):
            operation = _GRAPH_OPERATIONS.get(tools[0], "graph")
            # The graph's prompts take "I" for the user id, which would merge all speakers.
            rules = _USER.sub(lambda _: self._speaker, messages[0]["content"])
            messages[0]["content"] = f"{rules}\n{_WHO_SPEAKS}" if _ANY_SPEAKER in rules else rules
        elif messages[0]["role"] == "system":
            operation = "extract"
            self._replace_today(messages)
            if self._instructions and not is_additive():  # 1.x can only replace its whole prompt.
                messages[0]["content"] = _INSTRUCTED.format(
                    prompt=messages[0]["content"], instructions=self._instructions.strip()
                )
        else:
            operation = "update"
        reply = self.send(route, body, operation, partial(_is_rejected, operation, body))
        message = message_of(reply)
        if not tools:
            if problem := _unlogged_loss(operation, message.get("content") or ""):
                self.lose("dropped_memory", problem)
        elif problem := _unlogged_graph_loss(operation, messages[-1]["content"], message):
            self.lose("dropped_relations", problem)
        elif operation == "graph_relations":
            self._join_calls(message.get("tool_calls") or [])
        return reply

    def _join_calls(self, calls: list[Json]) -> None:
        """Mem0 reads the relations of the first call only, so that one gets them all."""
        if len(calls) < 2:
            return
        relations = []
        for call in calls:
            try:
                relations += json.loads(call["function"]["arguments"], strict=False)["entities"]
            except (KeyError, TypeError, ValueError):
                self.lose("dropped_relations", "One of several tool calls cannot be read.")
        calls[0]["function"]["arguments"] = json.dumps({"entities": relations})
        del calls[1:]

    def _replace_today(self, messages: list[Json]) -> None:
        if is_additive():
            message, pattern = messages[-1], _DATE_SECTIONS
            dated = f"## Observation Date\n{self._date}\n\n## Current Date\n{self._date}"
        else:
            message, pattern = messages[0], _TODAY
            dated = f"- Today's date is {self._date}.\n{_NAME_THE_SPEAKER}"
        message["content"], found = pattern.subn(dated, message["content"])
        if not found:
            raise FatalError(
                f"The prompt of mem0ai {mem0_version()} does not give the date where this layer "
                "expects it. Install a tested version from envs/memzero.txt or envs/memzero2.txt."
            )


def _is_rejected(operation: str, body: Json, reply: Json) -> bool:
    """Whether Mem0 will drop some of the reply, with a word or without."""
    message, prompt = message_of(reply), body["messages"][-1]["content"]
    if body.get("tools"):
        return bool(_unlogged_graph_loss(operation, prompt, message))
    if _unlogged_loss(operation, text := message.get("content") or ""):
        return True
    if operation != "update":
        return False
    changes = (one for one in _json_in(text)["memory"] if one["event"] in ("UPDATE", "DELETE"))
    return any(one.get("id") not in _LISTED_ID.findall(prompt) for one in changes)


def _json_in(text: str) -> Any:
    from mem0.memory.utils import extract_json, remove_code_blocks

    return json.loads(extract_json(remove_code_blocks(text)), strict=False)


def _unlogged_loss(operation: str, text: str) -> str | None:
    """What Mem0 will pass over in a reply without a word."""
    try:
        reply = _json_in(text)
    except ValueError:
        return f"The {operation} reply is not JSON." if text.strip() else "The reply is empty."
    key = "facts" if operation == "extract" and not is_additive() else "memory"
    entries = reply.get(key) if isinstance(reply, dict) else None
    if not isinstance(entries, list):
        return f"The {operation} reply has no list '{key}'."
    if operation == "update" and not (entries and all(map(_is_action, entries))):
        return "The update reply leaves a fact without a usable action."
    if is_additive() and not all(isinstance(one, dict) and one.get("text") for one in entries):
        return "An extracted memory has no text."
    return None


def _is_action(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    event = entry.get("event")
    return event == "NONE" or (event in ("ADD", "UPDATE", "DELETE") and bool(entry.get("text")))


def _unlogged_graph_loss(operation: str, prompt: str, message: Json) -> str | None:
    if message.get("tool_calls") or operation == "graph_delete":  # No call: nothing to delete.
        return None
    if prompt.startswith("List of entities: []"):
        return None
    return f"The {operation} reply calls no tool."

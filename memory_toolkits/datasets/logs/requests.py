"""Logs of requests to a model, in which each record sends the history so far once more."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from memory_toolkits.core.storage import digest
from memory_toolkits.datasets.logs.exports import Json
from memory_toolkits.inference_utils.replies import text_of

_INSTRUCTIONS = ("system", "developer")
# A reply comes with these, and is sent back without them.
_NOT_RESENT = ("annotations", "reasoning", "provider_specific", "thinking", "cache_control")


def with_reply(record: Json) -> Json:
    """The request's messages at the top, and after them any reply that is logged beside them."""
    request, response = record.get("request"), record.get("response")
    if isinstance(request, dict) and "messages" in request:
        record = request | record
    if not isinstance(record.get("messages"), list):
        return record
    reply: Any = {"role": "assistant", "content": response} if isinstance(response, str) else None
    if isinstance(response, dict) and isinstance(choices := response.get("choices"), list):
        reply = next((each.get("message") for each in choices if isinstance(each, dict)), None)
    elif isinstance(response, dict):  # As Ollama or Anthropic replies.
        said = response.get("message", response)
        if isinstance(said, dict) and "content" in said:
            reply = {"role": "assistant", "content": said["content"]}
    is_new = reply and _key(reply) not in map(_key, record["messages"][-1:])
    return record | {"messages": [*record["messages"], reply]} if is_new else record


class Request(NamedTuple):
    ids: str  # May be blank.
    is_one_chat: bool  # Whether they are a conversation's, and not only a person's.
    messages: list[Json]


@dataclass
class Resent:
    """By place, earliest first: how many messages a record repeats, and which it goes on from."""

    repeated: dict[int, int] = field(default_factory=dict)
    first: dict[int, int] = field(default_factory=dict)
    continuations: int = 0


def is_instruction(message: Json) -> bool:
    """These may change from one request to the next."""
    return message.get("role") in _INSTRUCTIONS


def find_resent(records: Sequence[Request]) -> Resent:
    keyed = [
        (place, ids, is_one_chat, [_key(each) for each in messages if not is_instruction(each)])
        for place, (ids, is_one_chat, messages) in enumerate(records)
    ]
    # It may be listed in any order. Where no record goes on from another, repeats are real.
    orders = keyed, keyed[::-1], sorted(keyed, key=lambda each: len(each[-1]))
    return max(Resent(), *map(_follow, orders), key=lambda found: found.continuations)


def _key(message: Any) -> str:
    if not isinstance(message, dict):
        return digest(message)
    if text := text_of(message.get("content")).strip():
        message = message | {"content": text}
    return digest({k: v for k, v in message.items() if v and not k.startswith(_NOT_RESENT)})


def _follow(records: Sequence[tuple[int, str, bool, list[str]]]) -> Resent:
    found, last = Resent(), dict[str, list[str]]()
    seen: set[str] = set()  # Every beginning of a history that has ids.
    ends: dict[str, list[int]] = defaultdict(list)  # Whole records that nothing continues yet.
    for place, ids, is_one_chat, keys in records:
        starts = list(itertools.accumulate(keys, digest, initial=ids))
        whole = max((n for n, start in enumerate(starts[:-1]) if n and ends[start]), default=0)
        if whole:
            found.first[place] = found.first.get(earlier := ends[starts[whole]].pop(), earlier)
        found.repeated[place] = whole
        if ids:  # Only then is it safe to follow an edit, a retry or a history that is cut short.
            window = _overlap(last.get(ids, []), keys)
            same = max((n for n, start in enumerate(starts) if start in seen), default=0)
            # A person may begin a new conversation just as an earlier one.
            if not is_one_chat and (len(keys) <= 2 or (whole and keys != last[ids])):
                same = whole
            found.repeated[place], whole = max(same, window), whole or window
            seen.update(starts)
            last[ids] = keys
        found.continuations += bool(whole)
        ends[starts[-1]].append(place)
    return found


def _overlap(before: list[str], after: list[str]) -> int:
    """One shared message may be chance, and two are not."""
    sizes = range(min(len(before), len(after) - 1), 1, -1)
    return next((n for n in sizes if before[-n] == after[0] and before[-n:] == after[:n]), 0)

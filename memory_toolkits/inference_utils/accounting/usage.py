"""Who used how many tokens, and how long calls took when they were first made."""

import contextvars
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from memory_toolkits.core.results import Usage
from memory_toolkits.core.storage import to_json
from memory_toolkits.inference_utils.accounting.tokens import TokenCounter
from memory_toolkits.inference_utils.backend import EMBEDDINGS, Json
from memory_toolkits.inference_utils.replies import text_of

_SUMMED = (
    "calls", "input_tokens", "cached_input_tokens", "output_tokens", "embedding_tokens", "seconds",
    "cache_write_tokens",
)  # fmt: skip
_TOKENS_AROUND_A_MESSAGE = 4


class Tally:
    """Sums usage by model and operation. Thread-safe."""

    def __init__(self, usage: Iterable[Usage] = ()) -> None:
        self._totals: dict[tuple[str, ...], Usage] = {}
        self._lock = threading.Lock()
        for item in usage:
            self.add(item)

    def add(self, usage: Usage) -> None:
        with self._lock:
            key = (usage.model, usage.operation, usage.provider or "", usage.service_tier or "")
            if (total := self._totals.get(key)) is None:
                self._totals[key] = usage.model_copy(update={"dollars": None})
                return
            for name in _SUMMED:
                setattr(total, name, getattr(total, name) + getattr(usage, name))
            total.estimated |= usage.estimated
            total.parameters = merge_parameters(total.parameters, usage.parameters)

    def totals(self) -> list[Usage]:
        with self._lock:
            return [self._totals[key].model_copy() for key in sorted(self._totals)]

    def drain(self) -> list[Usage]:
        """The totals, which then start again from nothing."""
        with self._lock:
            totals, self._totals = self._totals, {}
        return list(totals.values())


def less(whole: Iterable[Usage], part: Iterable[Usage]) -> list[Usage]:
    """What is left of `whole` without `part`. A vector is one, whichever operation wanted it."""
    left = Tally(whole).totals()
    for taken in Tally(part).totals():
        for each in left:
            for name in _SUMMED if each.model == taken.model else ():
                if name == "embedding_tokens" or each.operation == taken.operation:
                    amount = min(getattr(each, name), getattr(taken, name))
                    setattr(each, name, getattr(each, name) - amount)
                    setattr(taken, name, getattr(taken, name) - amount)
    return [each for each in left if each.calls or each.embedding_tokens]


def scaled(usage: Usage, factor: float) -> Usage:
    counts = {name: round(getattr(usage, name) * factor) for name in _SUMMED}
    return usage.model_copy(update=counts | {"estimated": True})


def merge_parameters(*sent: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """Every value that each parameter has had, in an order that does not depend on timing."""
    merged: dict[str, dict[str, Any]] = {}
    for parameters in sent:
        for name, values in parameters.items():
            merged.setdefault(name, {}).update((repr(value), value) for value in values)
    return {name: [values[k] for k in sorted(values)] for name, values in sorted(merged.items())}


def describe_parameters(sent: Mapping[str, list[Any]]) -> str:
    return ", ".join(
        f"{name} " + " or ".join("left out" if v is None else to_json(v).decode() for v in values)
        for name, values in sent.items()
    )


def effort_was_switched_off(model_id: str, sent: Mapping[str, list[Any]]) -> bool:
    """Whether calls went without reasoning although the model's parameters do not say so."""
    return "none" in sent.get("reasoning_effort", ()) and "reasoning_effort=" not in model_id


def reported_count(usage: Any, *names: str) -> int | None:
    counts = (usage.get(name) for name in names) if isinstance(usage, dict) else ()
    return next((count for count in counts if isinstance(count, int) and count >= 0), None)


def unlisted_tokens(usage: Any) -> int:
    """Gemini bills its thinking as output, and shows it only in the total."""
    read = reported_count(usage, "prompt_tokens", "input_tokens")
    written = reported_count(usage, "completion_tokens", "output_tokens") or 0
    return max((reported_count(usage, "total_tokens") or 0) - read - written, 0) if read else 0


def prompt_text(request: Json) -> str:
    if "messages" in request:
        return "\n".join(text_of(message.get("content")) for message in request["messages"])
    given = request.get("input")
    return given if isinstance(given, str) else to_json(given).decode()


def reported_usage(route: str, reply: Any) -> Usage | None:
    """What any reply says that it used, with no model's name yet. None unless it says all."""
    reported = reply.get("usage") if isinstance(reply, dict) else None
    if route == EMBEDDINGS:
        tokens = reported_count(reported, "prompt_tokens", "total_tokens")
        return Usage(model="", operation="embed", embedding_tokens=tokens) if tokens else None
    read, written = _reported_tokens(reported)
    return (
        _call("", "generation", reported, read, written) if read and written is not None else None
    )


def _reported_tokens(reported: Any) -> tuple[int | None, int | None]:
    written = reported_count(reported, "completion_tokens", "output_tokens")
    if unlisted := unlisted_tokens(reported):
        written = (written or 0) + unlisted
    return reported_count(reported, "prompt_tokens", "input_tokens"), written


def chat_usage(request: Json, reply: Json, operation: str, counter: TokenCounter) -> Usage:
    """What the provider reports, or else an estimate that says so."""
    reported = reply.get("usage") or {}
    input_tokens, output_tokens = _reported_tokens(reported)
    estimated = not input_tokens or output_tokens is None
    if not input_tokens:
        tools = to_json(request["tools"]).decode() if request.get("tools") else ""
        input_tokens = counter.count(prompt_text(request) + tools)
        input_tokens += _TOKENS_AROUND_A_MESSAGE * len(request.get("messages", ()))
        output_tokens = output_tokens or None
    if output_tokens is None:
        messages = [choice.get("message") or {} for choice in reply.get("choices", ())]
        output_tokens = sum(
            counter.count(text_of(message.get("content")) + str(message.get("tool_calls") or ""))
            for message in messages or reply.get("output", ())
        )
    usage = _call(request["model"], operation, reported, input_tokens, output_tokens)
    return usage.model_copy(update={"estimated": estimated})


def _call(model: str, operation: str, reported: Any, read: int, written: int) -> Usage:
    details = reported.get("prompt_tokens_details") or reported.get("input_tokens_details")
    return Usage(
        model=model,
        operation=operation,
        calls=1,
        input_tokens=read,
        cached_input_tokens=reported_count(details, "cached_tokens")
        or reported_count(reported, "prompt_cache_hit_tokens")
        or 0,
        cache_write_tokens=reported_count(details, "cache_write_tokens") or 0,
        output_tokens=written,
    )


class Stopwatch:
    """Wall time in which each model call counts as long as it took when it was first made."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.correction = 0.0


_stopwatch = contextvars.ContextVar[Stopwatch | None]("stopwatch", default=None)


@contextmanager
def first_time_stopwatch() -> Iterator[Stopwatch]:
    stopwatch, started = Stopwatch(), time.perf_counter()
    token = _stopwatch.set(stopwatch)
    try:
        yield stopwatch
    finally:
        _stopwatch.reset(token)
        stopwatch.seconds = max(0.0, time.perf_counter() - started + stopwatch.correction)


def count_as_first_measured(started: float, first_seconds: float) -> None:
    """Replace the time since `started`, with its queueing or its replay, by `first_seconds`."""
    if stopwatch := _stopwatch.get():
        stopwatch.correction += first_seconds - (time.perf_counter() - started)

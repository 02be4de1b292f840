"""What the layers that run on other people's libraries share."""

import importlib.metadata
import itertools
import logging
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from types import SimpleNamespace

from memory_toolkits.core.errors import (
    FatalError,
    ItemError,
    MemtkError,
    import_extra,
    missing_extra,
)
from memory_toolkits.core.types import Memory, Turn, format_time
from memory_toolkits.inference_utils.backend import CHAT, Json
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.sdk_hook.patches import attached, replace
from memory_toolkits.layers.adapters.route import Route
from memory_toolkits.layers.interface.services import Services

_TOOL_CHECKS = 2
_DETAIL_LENGTH = 300
_IMPORT_LOCK = threading.Lock()


def installed_version(distribution: str, extra: str) -> str:
    """A library's version, found without importing it."""
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        raise missing_extra(distribution, extra) from None


@contextmanager
def importing_with(**variables: str) -> Iterator[None]:
    """Set environment variables while the block imports a library that reads them."""
    with _IMPORT_LOCK, ExitStack() as undo:
        for name, value in variables.items():
            if name in os.environ:
                undo.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                undo.callback(os.environ.pop, name)
            os.environ[name] = value
        yield


@dataclass(frozen=True)
class Origin:
    """The turns that wrote a memory, and the speakers and time of the last batch of them."""

    turn_ids: tuple[str, ...]
    speaker: str
    time: str | None

    @classmethod
    def of(cls, batch: Sequence[Turn], earlier: "Origin | None" = None) -> "Origin":
        turn_ids = dict.fromkeys((*(earlier.turn_ids if earlier else ()), *(t.id for t in batch)))
        speakers, time = dict.fromkeys(turn.speaker for turn in batch), batch[-1].time
        return cls(tuple(turn_ids), " and ".join(speakers), format_time(time) if time else None)

    @classmethod
    def from_json(cls, saved: Json) -> "Origin":
        return cls(tuple(saved["turn_ids"]), saved["speaker"], saved["time"])

    def to_json(self) -> Json:
        return asdict(self)

    def memory(self, text: str, score: float | None) -> Memory:
        when = f"{self.time}, " if self.time else ""
        return Memory(text, f"[{when}from {self.speaker}] {text}", score, self.turn_ids)


def message_of(reply: Json) -> Json:
    message: Json = reply["choices"][0]["message"]
    return message


def missed_tool_call(body: Json, reply: Json) -> bool:
    """Whether a call was lost. A model that is free to choose may rightly find nothing to store."""
    message = message_of(reply)
    return not message.get("tool_calls") and (
        body.get("tool_choice") not in (None, "auto")
        or reply["choices"][0].get("finish_reason") == "length"
        or "{" in (message.get("content") or "")  # A call written out as text.
    )


class ToolCheck:
    """Tells a model that chose not to call a tool from one that cannot."""

    def __init__(self) -> None:
        self.passed: set[str] = set()  # Models that have called one.

    def observe(self, model: ChatModel, body: Json, reply: Json) -> bool:
        """Whether `reply` dates from when the server could not call tools, and is a loss."""
        if model.name in self.passed:
            return False
        forced = {**body, "model": model.model.id, "tool_choice": "required"}
        for number, one in enumerate(itertools.chain([reply], self._replies_to(model, forced))):
            if message_of(one).get("tool_calls"):
                self.passed.add(model.name)
                return number > _TOOL_CHECKS
            if one["choices"][0].get("finish_reason") == "length" and one is not reply:
                return False  # It proves nothing.
        raise FatalError(
            f"This layer needs tool calling, but '{model.name}' wrote plain text when told to call "
            "a tool. Use a model and a server that support tools."
        )

    def _replies_to(self, model: ChatModel, request: Json) -> Iterator[Json]:
        """Recorded replies, then new ones: the server may have been mended since the last run."""
        scope = model.scope
        call = scope.begin_call(CHAT, request, "tool_check", "", model.model)
        rounds, new = itertools.count(1), 0
        while new < _TOOL_CHECKS:
            retry_round = next(rounds)
            recorded = scope.replay(call, request, retry_round)
            new += not recorded
            yield recorded or scope.converse(call, lambda send: send(request), retry_round)


class LibraryStep(Route):
    """One add or search of a library: routes its calls, and counts what it drops."""

    loss_without_tools = "dropped_memory"

    def __init__(
        self,
        services: Services,
        item: str,
        tool_check: ToolCheck,
        other_models: Collection[str] = (),
    ) -> None:
        super().__init__(services, "generation", other_models)
        self._item = item
        self._tool_check = tool_check
        self._losses: dict[str, str] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the library. Whatever it trips over in a model's reply becomes an `ItemError`."""
        with self.opened(), as_item_error():
            yield
        for kind, detail in sorted(self._losses.items()):
            self.services.record_fallback(kind, self._item, detail)

    def lose(self, kind: str, detail: str) -> None:
        """Count a loss, at most one of a kind in a step."""
        self._losses.setdefault(kind, detail[:_DETAIL_LENGTH])

    def send(
        self, route: str, body: Json, operation: str, rejects: Callable[[Json], object]
    ) -> Json:
        model = self.model_for(body)
        reply = model.send(route, body, operation=operation, rejects=rejects)
        if body.get("tools") and self._tool_check.observe(model, body, reply):
            self.lose(self.loss_without_tools, "The model could not call tools at the time.")
        return reply


@contextmanager
def as_item_error() -> Iterator[None]:
    """The libraries index into replies unchecked, so a malformed one can raise anything."""
    try:
        yield
    except (MemtkError, OSError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error.__cause__, MemtkError):
            raise error.__cause__ from None
        detail = f"{type(error).__name__}: {error}"
        raise ItemError("library_error", detail[:_DETAIL_LENGTH]) from error


class _LossHandler(logging.Handler):
    def __init__(self, loss_kind: Callable[[logging.LogRecord], str | None]) -> None:
        super().__init__(logging.WARNING)
        self._loss_kind = loss_kind

    def emit(self, record: logging.LogRecord) -> None:
        if (steps := attached(LibraryStep)) and (kind := self._loss_kind(record)):
            steps[0].lose(kind, record.getMessage())


def count_logged_losses(
    undo: ExitStack, logger_name: str, loss_kind: Callable[[logging.LogRecord], str | None]
) -> None:
    """Until `undo` closes, a library's complaints count against the step that caused them."""
    logger, handler = logging.getLogger(logger_name), _LossHandler(loss_kind)
    undo.callback(logger.setLevel, logger.level)
    logger.setLevel(logging.WARNING)
    replace(undo, logger, "propagate", False)
    logger.addHandler(handler)
    undo.callback(logger.removeHandler, handler)


def tool_names(body: Json) -> list[str]:
    return [tool["function"]["name"] for tool in body.get("tools") or []]


# Kuzu reserves 8 TiB of address space per database unless told otherwise, and its threads return
# rows in any order, which would reach the prompts.
_LIMITS = {"max_db_size": 2**33, "buffer_pool_size": 2**29, "max_num_threads": 1}
_STORAGE_FAULTS = ("IO exception", "Buffer manager exception")


def limited_kuzu(extra: str) -> SimpleNamespace:
    """Stands in for the `kuzu` module in a library that opens its own database."""
    kuzu = import_extra("kuzu", extra)
    return SimpleNamespace(**{**vars(kuzu), "Database": partial(kuzu.Database, **_LIMITS)})


@contextmanager
def storage_faults_are_fatal() -> Iterator[None]:
    """A full disk must not pass for a fault of one turn."""
    try:
        yield
    except RuntimeError as error:
        if str(error).startswith(_STORAGE_FAULTS):
            raise FatalError(f"The graph database failed: {error}") from error
        raise

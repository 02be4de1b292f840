"""The child that runs a layer in its own environment, with services that the harness lends it."""

import contextvars
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from multiprocessing.connection import Client
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from pydantic import SecretStr

from memory_toolkits.core.types import Memory
from memory_toolkits.inference_utils.backend import Json, Vectors
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.embedder import Embedder
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.threads import running_ahead
from memory_toolkits.layers.adapters.coroutines import open_layer
from memory_toolkits.layers.environments.line import Crash, Line
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.open_memory import plain_metadata

_cause = contextvars.ContextVar("cause", default=-1)  # The number of the harness's call.
_this_thread = threading.local()
_open: dict[int, MemoryLayer[Any]] = {}


def serve() -> None:
    """There is always a spare line, for the next thread of the harness that needs one."""
    with suppress(ImportError):  # Libraries look for a `.env` beside their own files too.
        import dotenv.main

        cast(Any, dotenv.main.DotEnv).dict = lambda self: {}
    logger = logging.getLogger("memory_toolkits")
    logger.addHandler(_Messages())
    logger.setLevel(logging.INFO)
    while True:
        line = _dial("spare")
        line.connection.poll(None)
        threading.Thread(target=line.serve, daemon=True).start()


def _dial(purpose: str) -> Line:
    port, secret = os.environ["MEMTK_PARENT"].split()
    line = Line(Client(("127.0.0.1", int(port)), authkey=secret.encode()), _handle)
    line.connection.send(purpose)
    return line


def _line() -> Line:
    if not hasattr(_this_thread, "line"):
        _this_thread.line = _dial("services")
    return cast(Line, _this_thread.line)


def _ask(memory: int | None, *call: Any, back: Callable[..., Any] | None = None) -> Any:
    return _line().call(_cause.get(), running_ahead.get(), memory, *call, back=back)


def _handle(line: Line, cause: int, kind: str, *arguments: Any) -> Any:
    _cause.set(cause)
    if kind == "describe":
        layer_class, hook, config, *workloads = arguments
        counted = (replace(each, count_tokens=line.call_back) for each in workloads)
        return getattr(layer_class, hook)(config, *counted)
    result = None
    if kind == "open":
        number, layer_class, config, fan_out, places = arguments
        services = _Services(config, partial(_ask, number), fan_out, **places)
        layer = _open[number] = open_layer(layer_class, config, services)
    else:
        number, at_checkpoint, name, *given = arguments
        layer = _open.pop(number) if name == "close" else _open[number]
        layer.services.at_checkpoint = at_checkpoint
        result = getattr(layer, name)(*given)
    if isinstance(result, Sequence | Iterator) and not isinstance(result, str):
        result = [_plain(each) if isinstance(each, Memory) else each for each in result]
    return result, (layer.concurrent_retrieval, layer.always_ranks)


def _plain(memory: Memory) -> Memory:
    """Without objects of this environment's libraries."""
    score = None if memory.score is None else float(memory.score)
    return replace(memory, score=score, metadata=plain_metadata(memory))


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _ask(None, record.levelno, record.getMessage())


class _Scope:
    """What models and routes ask of a scope."""

    def __init__(self, ask: Callable[..., Any], fan_out: int, model: int = 0) -> None:
        self._ask, self._model = ask, model
        self.gateway = SimpleNamespace(fan_out=fan_out)
        self.check, self.has_round, self.replay = (
            partial(ask, name) for name in ("check", "has_round", "replay")
        )

    def begin_call(self, route: str, request: Json, operation: str, key: str, _: object) -> Any:
        return self._ask("begin_call", self._model, route, request, operation, key)

    def converse(self, call: str, talk: Callable[..., Any], retry_round: int = 0) -> Any:
        """The layer's own parser runs here, and what it returns or raises stays here."""
        outcomes = []

        def back() -> None:
            try:
                outcomes.append(talk(_line().call_back))
            except Exception as error:
                outcomes.append(error)
                raise

        try:
            self._ask("converse", call, retry_round, back=back)
        except Crash:
            if outcomes and isinstance(outcomes[-1], Exception):
                raise outcomes[-1] from None
            raise
        return outcomes[-1]


class _Embedder(Embedder):
    ask: Callable[..., Any]

    def embed(self, texts: Sequence[str], **options: Any) -> Vectors:
        data, shape = self.ask("embed", texts if isinstance(texts, str) else [*texts], options)
        return np.frombuffer(data, np.float32).reshape(shape).copy()


class _Services(Services):
    def __init__(
        self, config: LayerConfig, ask: Callable[..., Any], fan_out: int, **places: Any
    ) -> None:
        scope = cast(Scope, _Scope(ask, fan_out))
        super().__init__(config, scope, on_advance=partial(ask, "advance"), **places)
        self._ask = ask

    @cached_property
    def embedder(self) -> Embedder:
        embedder = _Embedder(self.scope, self._config.embedder_spec())
        embedder.ask = self._ask
        return embedder

    def chat_model(
        self, name: str, *, base_url: str | None = None, api_key: SecretStr | None = None
    ) -> ChatModel:
        number, model = self._ask("chat_model", name, base_url, api_key)
        return ChatModel(cast(Scope, _Scope(self._ask, self.scope.gateway.fan_out, number)), model)

    def count_tokens(self, text: str) -> int:
        return int(self._ask("count_tokens", text))

    def record_fallback(self, kind: str, item: str = "", detail: str = "") -> None:
        super().record_fallback(kind, item, detail)
        self._ask("record_fallback", kind, item, detail)

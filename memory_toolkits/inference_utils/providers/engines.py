"""The engines that run a model in this process, and the one loaded copy of each model."""

import itertools
import pkgutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from memory_toolkits.core.errors import FatalError, InputError, missing_extra
from memory_toolkits.inference_utils.backend import Backend, InProcessEmbedder, Json
from memory_toolkits.inference_utils.model_spec import ModelSpec

_PACKAGE = "memory_toolkits.inference_utils.providers.in_process"
# By prefix, which also names the extra: the library that it needs, and its chat class.
_ENGINES = {
    "local": ("sentence_transformers", "transformers_chat:TransformersChat"),
    "ct2": ("ctranslate2", "ct2_chat:Ct2Chat"),
    "vllm": ("vllm", "vllm_chat:VllmChat"),
}


def require_engine(engine: str) -> None:
    module = _ENGINES[engine][0]
    if module not in sys.modules and find_spec(module) is None:
        raise missing_extra(module, engine)


class InProcessModels:
    def __init__(self) -> None:
        self.embedding_queue = ShortestFirst()  # Waiting for it is no part of a latency.
        self._loaded: dict[tuple[str, str, str], Any] = {}
        self._have_answered: set[Backend] = set()
        self._lock = threading.Lock()

    def send(self, model: ModelSpec, device: str, route: str, body: Json) -> Json:
        key = (_ENGINES[model.engine or ""][1], model.repo, device)
        backend: Backend = self._load(key)
        try:
            reply = backend.send(route, body)
        except (FatalError, InputError):
            if backend not in self._have_answered:  # It would remember a failure to load.
                self._loaded.pop(key, None)
            raise
        self._have_answered.add(backend)
        return reply

    def embedder(self, model: ModelSpec, device: str) -> InProcessEmbedder:
        if model.engine != "local":
            raise InputError(f"'{model.name}' cannot embed. Use local:REPO or an endpoint's model.")
        key = ("sentence_embedder:SentenceEmbedder", model.repo, device)
        embedder: InProcessEmbedder = self._load(key)
        return embedder

    def close(self) -> None:
        for loaded in list(self._loaded.values()):
            if hasattr(loaded, "close"):
                loaded.close()

    def _load(self, key: tuple[str, str, str]) -> Any:
        with self._lock:
            if (loaded := self._loaded.get(key)) is None:
                loaded = self._loaded[key] = pkgutil.resolve_name(f"{_PACKAGE}.{key[0]}")(*key[1:])
            return loaded


class ShortestFirst:
    """A lock that goes to the waiter with the least work, and among equals to the earliest."""

    def __init__(self) -> None:
        self._waiting: list[tuple[int, int]] = []
        self._arrivals = itertools.count()
        self._held = False
        self._changed = threading.Condition()

    @contextmanager
    def turn(self, work: int) -> Iterator[None]:
        with self._changed:
            ticket = (work, next(self._arrivals))
            self._waiting.append(ticket)
            try:
                self._changed.wait_for(lambda: not self._held and ticket == min(self._waiting))
                self._held = True
            finally:  # An interrupted waiter must not keep the others out.
                self._waiting.remove(ticket)
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._held = False
                self._changed.notify_all()

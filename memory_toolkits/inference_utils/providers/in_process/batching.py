"""Gathers the requests of many threads for one thread that runs the model."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property

from memory_toolkits.core.errors import FatalError, MemtkError
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.providers.in_process.chat_bodies import (
    ChatRequest,
    read_request,
)
from memory_toolkits.inference_utils.providers.in_process.loading import read_context_window


@dataclass(frozen=True)
class Job:
    request: ChatRequest
    reply: Future[Json] = field(default_factory=Future)


class LoadedChat(ABC):
    """A chat backend that loads its model at the first request."""

    def __init__(self, repo: str, device: str = "cpu") -> None:
        self.repo = repo
        self.device = device
        self._closed = threading.Event()
        self._load_lock = threading.Lock()
        self._loaded = False
        self._load_error: MemtkError | None = None

    @abstractmethod
    def _load(self) -> None: ...

    @cached_property
    def context_window(self) -> int | None:
        return read_context_window(self.repo)

    def close(self) -> None:
        self._closed.set()

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise FatalError(f"The model '{self.repo}' was closed before it replied.")

    def _load_once(self) -> None:
        with self._load_lock:
            self._check_open()
            if not self._loaded:
                try:
                    self._load()
                except Exception as error:
                    self._load_error = self._explained(error)
                self._loaded = True
            if self._load_error:  # Kept, or each waiting thread would try the download in turn.
                raise self._load_error

    def _explained(self, error: Exception) -> MemtkError:
        if isinstance(error, MemtkError):
            return error
        fault = FatalError(f"The model '{self.repo}' failed: {error!r}")
        fault.__cause__ = error
        return fault


class BatchedChat(LoadedChat):
    """One that answers waiting requests together."""

    def __init__(self, repo: str, device: str = "cpu") -> None:
        super().__init__(repo, device)
        self._waiting: deque[Job] = deque()
        self._taken: list[Job] = []
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="memtk-model")

    @abstractmethod
    def _serve(self) -> None:
        """Settle the reply of every job that `_take` hands over."""

    def send(self, route: str, body: Json) -> Json:
        job = Job(read_request(route, body))
        self._load_once()
        self._waiting.append(job)
        self._worker.submit(self._serve_safely)
        return job.reply.result()

    def _take(self) -> list[Job]:
        """The jobs that came since the last call. Raises once the backend is closed."""
        jobs = [self._waiting.popleft() for _ in range(len(self._waiting))]
        self._taken = [job for job in self._taken if not job.reply.done()] + jobs
        self._check_open()
        return jobs

    def _serve_safely(self) -> None:
        if not self._waiting:
            return
        try:
            self._serve()
        except Exception as error:
            for job in self._taken:
                if not job.reply.done():
                    job.reply.set_exception(self._explained(error))

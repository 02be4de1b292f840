"""Work that waits for models, and that another thread can end."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from memory_toolkits.core.errors import FatalError, MemtkError
from memory_toolkits.inference_utils.calls.gateway import Gateway

Kind = Literal["reply", "flush", "update", "recall"]

_current: ContextVar["Task | None"] = ContextVar("live_task", default=None)


class Interrupted(FatalError):
    """The work was ended from outside, through no fault of a message's or a model's."""


class Outdated(Interrupted):
    """A fact was forgotten or the endpoints changed, so the work has to start again."""


class Task:
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.started = time.monotonic()
        self._cause: MemtkError | None = None
        self._gateway: Gateway | None = None
        self._lock = threading.Lock()

    def use(self, gateway: Gateway) -> None:
        """The task's calls now go through `gateway`."""
        with self._lock:
            self._gateway = gateway
        self.check()

    def stop(self, cause: MemtkError, grace: float = 0.0) -> None:
        """Requests in flight are cut after `grace` seconds. The first cause is the one raised."""
        with self._lock:
            self._cause = self._cause or cause
            if self._gateway:
                self._gateway.stop(self._cause, grace)

    def trouble(self) -> str | None:
        return self._gateway.trouble() if self._gateway else None

    def check(self) -> None:
        if self._cause:
            raise type(self._cause)(*self._cause.args) from None


class Tasks:
    """Those under way for one user."""

    def __init__(self) -> None:
        self._running: set[Task] = set()

    @contextmanager
    def running(self, kind: Kind) -> Iterator[Task]:
        """A new task, unless this thread is already inside one."""
        if outer := _current.get():
            yield outer
            return
        task = Task(kind)
        self._running.add(task)
        token = _current.set(task)
        try:
            yield task
        except Exception:
            task.check()  # A request that was cut fails in many ways, and none is the cause.
            raise
        finally:
            _current.reset(token)
            self._running.discard(task)

    def stop(self, cause: MemtkError, *kinds: Kind, grace: float = 0.0) -> None:
        """The tasks of these kinds, or all of them."""
        for task in self._running.copy():
            if not kinds or task.kind in kinds:
                task.stop(cause, grace)

    def trouble(self) -> str | None:
        """Why one of them is trying a request again."""
        return next(filter(None, (task.trouble() for task in self._running.copy())), None)

    def seconds(self, *kinds: Kind) -> float:
        """How long the oldest of these has been at work."""
        starts = [task.started for task in self._running.copy() if task.kind in kinds]
        return time.monotonic() - min(starts) if starts else 0.0

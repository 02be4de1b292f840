"""Background threads that take the users with waiting messages in turn."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tenacity import wait_exponential

from memory_toolkits.inference_utils.providers.openai_compatible.transport import pauses
from memory_toolkits.inference_utils.threads import running_ahead
from memory_toolkits.live.queue import describe

logger = logging.getLogger(__name__)

_DOUBLING = wait_exponential(0.5, max=15)
_MOST_WORKERS = 256


@dataclass
class _Job:
    due: float
    running: bool = False
    woken: bool = False  # While it was running, so it must run again.
    waits: Iterator[float] = field(default_factory=lambda: pauses(_DOUBLING))
    error: str | None = None


class Backlog:
    """`step(user_id)` does what is due, and says in how many seconds more is. None is given up."""

    def __init__(self, step: Callable[[str], float | None]) -> None:
        self._step = step
        self._jobs: dict[str, _Job] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._workers = 0

    def wake(self, user_id: str, *, now: bool = False) -> None:
        """Note that the user may have work. Only `now` cuts short the pause after a failure."""
        with self._changed:
            job = self._jobs.setdefault(user_id, _Job(time.monotonic()))
            job.woken = True
            # A user whose endpoint hangs holds a thread, so every user with work gets one.
            if self._workers < min(len(self._jobs), _MOST_WORKERS):
                self._workers += 1
                threading.Thread(target=self._work, name="memtk-backlog", daemon=True).start()
            if now or not job.error:
                job.due = min(job.due, time.monotonic())
                job.waits, job.error = pauses(_DOUBLING), None
            self._changed.notify()

    def error(self, user_id: str) -> str | None:
        job = self._jobs.get(user_id)
        return job.error if job else None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _work(self) -> None:
        running_ahead.set(True)  # Someone is waiting for a reply or a search, so those go first.
        while user_id := self._take():
            try:
                self._release(user_id, self._step(user_id), None)
            except Exception as error:
                self._release(user_id, 0, describe(error))

    def _take(self) -> str | None:
        with self._changed:
            while not self._closed:
                free = [(job.due, user) for user, job in self._jobs.items() if not job.running]
                due, user_id = min(free, default=(None, ""))
                if due is None or due > time.monotonic():
                    self._changed.wait(due and due - time.monotonic())
                    continue
                self._jobs[user_id].running, self._jobs[user_id].woken = True, False
                self._changed.notify()  # Another thread takes over the watch for the next one.
                return user_id
        return None

    def _release(self, user_id: str, due_in: float | None, error: str | None) -> None:
        with self._changed:
            job = self._jobs[user_id]
            if error and error != job.error and not self._closed:
                logger.warning("A message of %r is waiting: %s", user_id, error)
            pause = next(job.waits) if error else 0 if job.woken else due_in or 0
            job.running, job.error, job.due = False, error, time.monotonic() + pause
            job.waits = job.waits if error else pauses(_DOUBLING)
            if due_in is None and not job.woken:
                del self._jobs[user_id]

"""Ordered concurrency on daemon threads, which carry the caller's context."""

import contextvars
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import Generic, TypeVar

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

# Above 0 in work that nobody waits for yet, whose requests let others go first. The more items
# remain, the lower it is: the longest history sets the run's end, so it should never wait.
running_ahead = contextvars.ContextVar("running_ahead", default=0.0)


class _Batch(Generic[ItemT, ResultT]):
    """Workers take the items in order, and take no more after a failure."""

    def __init__(self, function: Callable[[ItemT], ResultT], items: list[ItemT]) -> None:
        self._function = function
        self._waiting = enumerate(items)
        self._size = len(items)
        self._outcomes: dict[int, tuple[ResultT] | BaseException] = {}
        self._changed = threading.Condition()
        self._wanted = 0
        self.stopped = False

    def work(self, ahead: bool) -> None:
        while True:
            with self._changed:
                taken = None if self.stopped else next(self._waiting, None)
            if taken is None:
                return
            index, item = taken
            if ahead:
                running_ahead.set(1 / (self._size - index))
            outcome: tuple[ResultT] | BaseException
            try:
                outcome = (self._function(item),)
            except BaseException as error:
                outcome, self.stopped = error, True
            with self._changed:
                self._outcomes[index] = outcome
                if index == self._wanted:
                    self._changed.notify()

    def result(self, index: int) -> ResultT:
        with self._changed:
            self._wanted = index
            self._changed.wait_for(lambda: index in self._outcomes)
            outcome = self._outcomes.pop(index)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome[0]


def _in_order(
    function: Callable[[ItemT], ResultT], items: list[ItemT], workers: int, ahead: bool
) -> Generator[ResultT, None, None]:
    batch = _Batch(function, items)
    threads = [
        threading.Thread(
            target=contextvars.copy_context().run, args=(batch.work, ahead), daemon=True
        )
        for _ in range(min(workers, len(items)))
    ]
    try:
        for thread in threads:
            thread.start()
        for index in range(len(items)):
            yield batch.result(index)
    except KeyboardInterrupt:
        threads = []  # Closing the gateway decides how long to wait for them.
        raise
    finally:
        batch.stopped = True
        for thread in threads:
            if thread.is_alive():
                thread.join()  # Requests under way are paid for: let them be recorded.


def parallel_map(
    function: Callable[[ItemT], ResultT],
    items: Iterable[ItemT],
    workers: int,
    *,
    always_threads: bool = False,
) -> list[ResultT]:
    """The results in order, or the failure of the earliest item that failed."""
    items = list(items)
    if (workers == 1 or len(items) <= 1) and not always_threads:
        return [function(item) for item in items]
    with closing(_in_order(function, items, workers, ahead=False)) as results:
        return list(results)


def run_ahead(
    function: Callable[[ItemT], ResultT], items: Iterable[ItemT], workers: int
) -> Generator[ResultT, None, None]:
    """The results in order, each as soon as it is ready. Work starts at the first `next`."""
    return _in_order(function, list(items), workers, ahead=True)

"""Lets the stages call a layer's `async def` methods as they call any other."""

import asyncio
import contextvars
import inspect
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, cast

from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.services import Services

_METHODS = (
    "add_message", "add_messages", "finish", "save_memory", "load_memory", "prepare_queries",
    "retrieve", "answer", "stored_memories", "stored_source_ids", "purge_outside", "close",
    "borrow_memory",
)  # fmt: skip
_CALLERS = (MemoryLayer.add_messages, MemoryLayer.stored_source_ids)  # They wait for other methods.


def open_layer(
    layer_class: type[MemoryLayer[Any]], config: LayerConfig, services: Services
) -> MemoryLayer[Any]:
    """A new instance whose methods all block until they are done. Close it after use."""
    if any(_is_async(getattr(layer_class, name, None)) for name in _METHODS):
        return cast(MemoryLayer[Any], _Blocking(layer_class, config, services))
    return layer_class(config, services)


def _is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(inspect.unwrap(function, stop=inspect.iscoroutinefunction))


class _LoopThread:
    """One thread and one event loop, since clients and SQLite connections are tied to theirs."""

    def __init__(self, workers: int) -> None:
        self._loop = asyncio.new_event_loop()
        self._workers = ThreadPoolExecutor(workers)
        self._loop.set_default_executor(self._workers)
        self._plain_calls: deque[Callable[[], None]] = deque()
        self._open = True
        threading.Thread(target=self._serve, daemon=True).start()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The loop pauses for a plain function, which may therefore run a loop of its own."""
        if _is_async(function):
            return asyncio.run_coroutine_threadsafe(function(*arguments), self._loop).result()
        outcome, context = Future[Any](), contextvars.copy_context()

        def run() -> None:
            try:
                outcome.set_result(context.run(function, *arguments))
            except BaseException as error:
                outcome.set_exception(error)

        self._loop.call_soon_threadsafe(self._pause_for, run)
        return outcome.result()

    def close(self) -> None:
        try:
            self.call(_cancel_other_tasks)
            self._workers.shutdown()  # Requests under way are paid for: let them be recorded.
        finally:
            self._loop.call_soon_threadsafe(self._pause_for, partial(setattr, self, "_open", False))

    def _pause_for(self, call: Callable[[], None]) -> None:
        self._plain_calls.append(call)
        self._loop.stop()

    def _serve(self) -> None:
        asyncio.set_event_loop(self._loop)
        while self._open:
            with suppress(SystemExit, KeyboardInterrupt):  # The task hands it to its caller.
                self._loop.run_forever()
            while self._plain_calls:
                self._plain_calls.popleft()()
        self._loop.close()


async def _cancel_other_tasks() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()


class _Blocking:
    """Stands in for the layer, whose methods can thus still await one another."""

    def __init__(
        self, layer_class: type[MemoryLayer[Any]], config: LayerConfig, services: Services
    ) -> None:
        self._thread = _LoopThread(services.scope.gateway.fan_out)
        try:
            self._layer = self._thread.call(layer_class, config, services)
        except BaseException:
            self._thread.close()
            raise

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._layer, name)
        if getattr(found, "__func__", None) in _CALLERS:
            return partial(found.__func__, self)
        return partial(self._thread.call, found) if name in _METHODS else found

    def close(self) -> None:
        try:
            self._thread.call(self._layer.close)
        finally:
            self._thread.close()

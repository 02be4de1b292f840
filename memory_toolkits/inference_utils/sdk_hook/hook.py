"""Intercepts each HTTP request of the OpenAI SDK, to answer it or to watch it."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from memory_toolkits.core.errors import FatalError, import_extra
from memory_toolkits.inference_utils.sdk_hook.patches import SharedPatch, attach, attached, replace

# No HTTP client speaks this scheme, so a request that misses the hook goes nowhere.
INERT_URL = "memtk://gateway/v1"


class Responder:
    """Answers requests in place of the network."""

    def respond(self, request: Any) -> Any:
        raise NotImplementedError

    def fail(self, error: FatalError) -> None:
        """A request that may have been this responder's was refused."""


class Watcher:
    """Sees the responses that come from the network."""

    def watch(self, request: Any, response: Any, started: float) -> None:
        raise NotImplementedError


_open_responders: list[Responder] = []
_hook_verified = False


@contextmanager
def hooked(listener: Responder | Watcher) -> Iterator[None]:
    """Hand this block's SDK requests to `listener`."""
    with _HOOK, attach(listener), ExitStack() as undo:
        if isinstance(listener, Responder):
            _open_responders.append(listener)
            undo.callback(_open_responders.remove, listener)
        yield


def _responder() -> Responder | None:
    """Who answers this thread's request. None lets it out to the network."""
    if responders := attached(Responder):
        return responders[0]
    if not attached(Watcher) and (waiting := list(_open_responders)):
        error = FatalError(
            "An OpenAI SDK call came from a thread that belongs to no trajectory, so it was not "
            "sent. Start the thread, or submit the job, inside `with route_openai(services):`."
        )
        for responder in waiting:
            responder.fail(error)
        raise error
    return None


def _shown_to_watchers(request: Any, response: Any, started: float) -> Any:
    for watcher in dict.fromkeys(attached(Watcher)):
        watcher.watch(request, response, started)
    return response


def _install(undo: ExitStack) -> None:
    global _hook_verified
    openai = import_extra("openai", "openai")
    import anyio.to_thread

    try:
        plain_send = openai.OpenAI._send_request
        plain_send_async = openai.AsyncOpenAI._send_request
    except AttributeError as error:
        raise _unsupported_sdk(error) from error

    def send(client: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if responder := _responder():
            return responder.respond(request)
        started = time.perf_counter()
        return _shown_to_watchers(request, plain_send(client, request, *args, **kwargs), started)

    async def send_async(client: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if responder := _responder():
            return await anyio.to_thread.run_sync(responder.respond, request)
        started = time.perf_counter()
        response = await plain_send_async(client, request, *args, **kwargs)
        return _shown_to_watchers(request, response, started)

    replace(undo, openai.OpenAI, "_send_request", send)
    replace(undo, openai.AsyncOpenAI, "_send_request", send_async)
    if not _hook_verified:
        with ThreadPoolExecutor(1) as pool:  # This thread may be running an event loop.
            pool.submit(_verify).result()
        _hook_verified = True


_HOOK = SharedPatch(_install)


class _Probe(Responder):
    def __init__(self) -> None:
        self.error = FatalError("probe")

    def respond(self, request: Any) -> Any:
        raise self.error


def _verify() -> None:
    """The hook is private to the SDK: prove that it sees calls and that errors pass unretried."""
    import openai

    def call() -> None:
        with openai.OpenAI(api_key="unused", base_url=INERT_URL) as client:
            client.post("/probe", cast_to=object, body={})

    async def call_async() -> None:
        async with openai.AsyncOpenAI(api_key="unused", base_url=INERT_URL) as client:
            await client.post("/probe", cast_to=object, body={})

    probe = _Probe()
    with attach(probe):
        for attempt in (call, lambda: asyncio.run(call_async())):
            try:
                attempt()
            except Exception as error:
                if error is not probe.error:
                    raise _unsupported_sdk(error) from error
            else:
                raise _unsupported_sdk("a request went round the hook")


def _unsupported_sdk(cause: object) -> FatalError:
    import openai

    return FatalError(
        f"Calls made with openai {openai.__version__} cannot be intercepted ({cause}), so they "
        "would go uncounted. Install the tested version: pip install -c envs/constraints.txt openai"
    )

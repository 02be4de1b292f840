"""Any layer behind the protocol that Remote speaks."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio.to_thread
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from memory_toolkits.core.errors import ItemError, MemtkError, TransientError, disk_error
from memory_toolkits.core.storage import digest, from_json, to_json
from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.secrets import redact
from memory_toolkits.layers.outside import protocol
from memory_toolkits.layers.outside.client import first_problem
from memory_toolkits.planning.plan import Build, Search
from memory_toolkits.server.guard import Access, Guard
from memory_toolkits.server.layer_namespace import Namespace, NotReady
from memory_toolkits.workspace.upgrade import build_accounts

_REQUESTS = (protocol.Add, protocol.Wait, protocol.Search, protocol.Answer, protocol.Delete)
_REQUEST_THREADS = 512  # Waits must not hold up other requests.
_FEWEST_KEPT_LOADED = 16
# Any other fault, such as a crash or the spend cap, is a 424: it stops the run and loses nothing.
_STATUSES = {NotReady: 409, ItemError: 422, TransientError: 503}


class ServedLayer:
    def __init__(self, build: Build, folder: Path, resources: Resources) -> None:
        self.name = f"{build.name} {Search(build, top_k=0).id[:8]}"
        self._build, self._folder, self._resources = build, folder, resources
        self._namespaces: dict[str, Namespace] = {}
        self._recent: OrderedDict[Namespace, None] = OrderedDict()  # Those that may be loaded.
        self._lock = threading.Lock()
        ledger = resources.keep_ledger(folder / "spend", [build.account])
        ledger.cover(build_accounts(folder / "spend"))  # Nothing here says whose those were.

    def handle(self, request: protocol.Request) -> protocol.Reply:
        reply: protocol.Reply = getattr(self._namespace(request), request.route)(request)
        return reply

    def close(self) -> None:
        for namespace in list(self._namespaces.values()):
            namespace.close()
        self._resources.close()

    def _namespace(self, request: protocol.Request) -> Namespace:
        name = digest(request.namespace)  # The caller's text is never part of a path.
        most = max(_FEWEST_KEPT_LOADED, self._resources.settings.max_concurrency)
        with self._lock:
            if name not in self._namespaces:
                self._namespaces[name] = Namespace(
                    self._folder / "namespaces" / name, self._build, self._resources, self.name
                )
            namespace = self._namespaces[name]
            self._recent[namespace] = None
            self._recent.move_to_end(namespace)
            oldest = self._recent.popitem(last=False)[0] if len(self._recent) > most else None
        if oldest:
            oldest.unload_if_idle()
        return namespace


def make_layer_app(served: ServedLayer, access: Access) -> Starlette:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        anyio.to_thread.current_default_thread_limiter().total_tokens = _REQUEST_THREADS
        yield
        served.close()

    def route(kind: type[protocol.Request]) -> Route:
        async def respond(request: Request) -> Response:
            try:
                return await anyio.to_thread.run_sync(_respond, served, kind, await request.body())
            except asyncio.CancelledError:
                return _json(503, {"detail": "The server is stopping."})

        return Route(f"/{protocol.PREFIX}/{kind.route}", respond, methods=["POST"])

    return Starlette(
        routes=[route(kind) for kind in _REQUESTS],
        middleware=[Middleware(Guard, access=access)],
        lifespan=lifespan,
    )


def _respond(served: ServedLayer, kind: type[protocol.Request], body: bytes) -> Response:
    try:
        request = kind.model_validate(from_json(body))
    except ValidationError as error:
        return _json(400, {"detail": f"The request breaks the protocol: {first_problem(error)}."})
    except (ValueError, RecursionError):
        return _json(400, {"detail": "The request is not JSON."})
    try:
        return _json(200, served.handle(request).model_dump())
    except (MemtkError, OSError) as caught:
        fault = disk_error(caught) if isinstance(caught, OSError) else caught
        return _json(_STATUSES.get(type(fault), 424), {"detail": redact(str(fault))})


def _json(status: int, content: object) -> Response:
    return Response(to_json(content), status, media_type="application/json")

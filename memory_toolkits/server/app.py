"""The application: routes, pages, the guard, and errors as JSON."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio.to_thread
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from memory_toolkits.core.errors import InputError, ItemError, MemtkError, WorkspaceError
from memory_toolkits.live.erasure import NotFound
from memory_toolkits.live.queue import describe
from memory_toolkits.live.store import EmbedderChanged
from memory_toolkits.server.guard import DOCS_PATH, Access, Guard
from memory_toolkits.server.routes import all_users, health, router
from memory_toolkits.server.service import Service
from memory_toolkits.server.users import Busy, Cancelled

_STATIC = Path(__file__).with_name("static")
_REQUEST_THREADS = 512  # Requests that wait for a model must not hold up those that do not.
_STATUSES: dict[type[Exception], int] = {
    NotFound: 404,
    Busy: 409,
    Cancelled: 409,
    EmbedderChanged: 409,
    WorkspaceError: 500,
    InputError: 422,
    ItemError: 502,
}


def make_app(service: Service, access: Access) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        anyio.to_thread.current_default_thread_limiter().total_tokens = _REQUEST_THREADS
        yield
        service.close()

    app = FastAPIOffline(
        title="Memory service",
        summary="Long-term memory for agents, kept apart for each user.",
        version="1",
        docs_url=DOCS_PATH,
        redoc_url=None,
        lifespan=lifespan,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.include_router(all_users)
    app.include_router(router)
    app.add_api_route("/health", health, tags=["service"])
    app.add_api_route("/", lambda: FileResponse(_STATIC / "index.html"), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=_STATIC))
    app.add_exception_handler(RequestValidationError, _invalid_request)
    app.add_exception_handler(MemtkError, _expected_error)
    app.add_exception_handler(OSError, _expected_error)
    app.add_middleware(Guard, access=access)
    return app


async def _expected_error(request: Request, error: Exception) -> JSONResponse:
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 503)
    return JSONResponse({"detail": describe(error)}, status)


async def _invalid_request(request: Request, error: Exception) -> JSONResponse:
    """FastAPI's own reply quotes the input, which may hold a key."""
    assert isinstance(error, RequestValidationError)
    sentences = []
    for problem in error.errors()[:5]:
        place = ".".join(part for part in problem["loc"][1:] if isinstance(part, str))
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        sentences.append(
            f"'{place[:80]}': {message}."
            if place
            else "The body should be a JSON object, sent as Content-Type: application/json."
        )
    return JSONResponse({"detail": describe(InputError(" ".join(sentences)))}, 422)

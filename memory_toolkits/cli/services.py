"""The commands that offer a memory to other programs. A server's extra is imported late."""

import logging
import os
import shlex
import socket
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memory_toolkits.cli.outcome import FINISHED_WITH_FAILURES, carry_out, say_spending
from memory_toolkits.cli.process import say
from memory_toolkits.core.errors import InputError, import_extra
from memory_toolkits.core.storage import safe_name
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.secrets import remember_secret
from memory_toolkits.live.backfill import Backfilled, BackfillPlan
from memory_toolkits.live.opening import DEFAULT_MODEL, open_memories, require_models
from memory_toolkits.planning import commands
from memory_toolkits.planning.layer_choices import lone_build
from memory_toolkits.server.mcp_tools import mcp_server
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workspace.documents import locked

if TYPE_CHECKING:
    from memory_toolkits.server.guard import Access

logger = logging.getLogger(__name__)

_SECONDS_TO_FINISH = 3  # For the requests under way when the server is stopped.


def serve(**given: Any) -> int:
    access = _access(options := commands.Serve.of(**given))
    import_extra("fastapi_offline", "server")
    from memory_toolkits.server.app import make_app
    from memory_toolkits.server.service import Service

    memories = open_memories(options.data_dir, options, "serve")
    require_models(memories)
    with _listen(options.host, options.port) as listener:
        memories.data_dir.mkdir(parents=True, exist_ok=True)
        service = Service(memories, may_choose_endpoints=not options.fixed_endpoints)
        config = memories.config
        url = _url_of(listener)
        logger.info("Chat at %s/ and read about the API at %s/docs", url, url)
        embedder = config.embedder_name() if config.uses_embedder() else "none"
        model = config.llm_model or f"{DEFAULT_MODEL}, for the chat page only"
        logger.info(
            "Layer: %s. Model: %s. Embedder: %s.", memories.store_type.name, model, embedder
        )
        if config.llm_model == DEFAULT_MODEL:
            logger.info(
                "So small a model only demonstrates the memory. Name another with --llm-model."
            )
        _serve(make_app(service, access), listener)
    return 0


def serve_layer(**given: Any) -> int:
    access = _access(options := commands.ServeLayer.of(**given))
    from memory_toolkits.server.layer_app import ServedLayer, make_layer_app

    with Gateway(shared=(resources := Resources(options))) as gateway:
        build = lone_build(options, options.layer, gateway)
    if build.is_shown_evidence:
        raise InputError(f"{build.name} needs the gold evidence, which never leaves the run.")
    if options.data_dir.is_file():
        raise InputError(f"{options.data_dir} is a file, not a folder.")
    folder = options.data_dir.absolute() / f"{safe_name(build.name)}-{build.id}"

    def refuse() -> None:
        raise InputError(f"Another server is using {folder}. Choose another --data-dir.")

    with _listen(options.host, options.port) as listener, locked(folder, refuse):
        app = make_layer_app(ServedLayer(build, folder, resources), access)
        url = _url_of(listener)
        settings = [f"url={url}", f"name={build.name}"] + [
            "own_answers=true"
        ] * build.answers_itself
        flags = shlex.join(word for setting in settings for word in ("--set", setting))
        logger.info("Serving %s at %s from %s", build.name, url, folder)
        logger.info("Use it with: memtk run --memory-type Remote %s", flags)
        _serve(app, listener)
    return 0


def mcp(**given: Any) -> int:
    """Standard output belongs to the protocol, so nothing is printed."""
    mcp_server(**given).run()
    return 0


def backfill(**given: Any) -> int:
    options = commands.Backfill.of(**given)
    return carry_out(BackfillPlan, options, partial(_show_backfill, options.data_dir))


def _show_backfill(data_dir: Path, result: Backfilled, progress: Progress) -> int:
    say(f"Users: {result.users:,}. Messages in the log: {result.messages:,}.")
    say(f"Newly remembered in {data_dir}: {result.remembered:,}.")
    if result.deleted:
        say(f"Deleted users, who were left out: {result.deleted:,}. --restore-deleted loads them.")
    for kind, count in result.fallbacks.items():
        say(f"The layer fell back {count:,} times with {kind}.")
    if result.failed:
        say(f"Messages set aside: {len(result.failed):,}. The same command retries only these.")
        for failure in result.failed[:5]:
            say(f"  {failure}")
    say_spending(progress)
    return 0 if result.ok else FINISHED_WITH_FAILURES


def _access(options: commands.ServerOptions) -> "Access":
    for module in ("fastapi", "uvicorn"):
        import_extra(module, "server")
    from memory_toolkits.server.guard import TOKEN_VARIABLE, Access

    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    remember_secret(token)
    return Access(options.host, options.allowed_host, token)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror or error}. "
            "Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _serve(app: Any, listener: socket.socket) -> None:
    uvicorn = import_extra("uvicorn", "server")
    options = uvicorn.Config(
        app, log_level="warning", ws="none", timeout_graceful_shutdown=_SECONDS_TO_FINISH
    )
    uvicorn.Server(options).run([listener])

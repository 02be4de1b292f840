"""Hindsight's server, with a Postgres that lasts as long as it does."""

import logging
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import urllib3

from memory_toolkits.core.errors import InputError, PluginError
from memory_toolkits.core.processes import Guarded, keyless_variables
from memory_toolkits.layers.outside.client import pause
from memory_toolkits.layers.outside.recording import RecordingEndpoint

logger = logging.getLogger(__name__)

_START_SECONDS = 600
_NEVER = "86400"  # Seconds. A call that the server gave up on and sent again would be paid twice.
# Its data is thrown away. Without fresh statistics, searches of a new bank are slow.
_POSTGRES_SETTINGS = ("fsync=off", "unix_socket_directories=", "autovacuum_naptime=2s")
_NOBODY = 65534
_FIND_PG0 = "import importlib.util; print(importlib.util.find_spec('pg0').origin)"


class Server(Guarded):
    def __init__(
        self, python: Path, model: str, dimensions: int, check: Callable[[], None]
    ) -> None:
        super().__init__()
        try:
            self._start(python, model, dimensions)
            self._wait(check)
        except BaseException:
            self.close()
            raise

    def _start(self, python: Path, model: str, dimensions: int) -> None:
        self.endpoint = endpoint = RecordingEndpoint()
        self.cleanup.callback(endpoint.close)
        port, database_port = _free_ports()
        self.url, self.token = f"http://127.0.0.1:{port}", secrets.token_hex(32)
        # A dry run may open no connection, and so ends here.
        socket.create_connection(("127.0.0.1", endpoint.server_port)).close()
        logger.info("Starting Hindsight's server and its Postgres.")
        password = secrets.token_hex(16)
        settings = {
            "HOST": "127.0.0.1",
            "PORT": port,
            "LOG_LEVEL": "info" if os.environ.get("MEMTK_DEBUG") else "warning",
            "MCP_ENABLED": "false",
            "TENANT_EXTENSION": "hindsight_api.extensions.builtin.tenant:ApiKeyTenantExtension",
            "TENANT_API_KEY": self.token,
            "DATABASE_URL": f"postgresql://postgres:{password}@127.0.0.1:{database_port}/hindsight",
            "DB_POOL_MAX_SIZE": 80,
            "WORKER_POLL_INTERVAL_MS": 100,
            "WORKER_MAX_RETRIES": 0,
            "LLM_PROVIDER": "openai",
            "LLM_BASE_URL": endpoint.url,
            "LLM_API_KEY": endpoint.token,
            "LLM_MODEL": model,
            "LLM_TIMEOUT": _NEVER,
            "LLM_SEND_BANK_AS_USER": "true",
            "LLM_CACHE_AFFINITY": "none",  # It would put the bank's random name in each request.
            "LLM_TRACE_ENABLED": "false",
            "SKIP_LLM_VERIFICATION": "true",
            "RETAIN_WALL_TIMEOUT": _NEVER,
            "ADMISSION_RETAIN_MAX_WAIT_MS": f"{_NEVER}000",
            "EMBEDDINGS_PROVIDER": "openai",
            "EMBEDDINGS_OPENAI_BASE_URL": endpoint.url,
            "EMBEDDINGS_OPENAI_API_KEY": endpoint.token,
            "EMBEDDINGS_OPENAI_MODEL": "embedder",
            "EMBEDDINGS_OPENAI_DIMENSIONS": dimensions,
            "VECTOR_INDEX_MIN_ROWS": 10**9,  # An approximate search would not be repeatable.
            "RERANKER_PROVIDER": "rrf",
            # It is sized for a cross-encoder's scores. On fused ranks, half a year costs 30 places.
            "RECENCY_DECAY_FUNCTION": "none",
        }
        pg0, how = self._postgres(python)
        options = [word for each in _POSTGRES_SETTINGS for word in ("-c", each)]
        self.start(
            [python, "-I", Path(__file__).with_name("launch.py")],
            {f"HINDSIGHT_API_{name}": str(value) for name, value in settings.items()},
            before=[pg0, "start", "-p", database_port, "-P", password, "-n", "hindsight", *options],
            after=[pg0, "stop"],
            **how,
        )

    def _postgres(self, python: Path) -> tuple[Path, dict[str, Any]]:
        """Its program, and how to run it. It refuses root, whose files others may not read."""
        found = subprocess.run(
            [python, "-I", "-c", _FIND_PG0], env=keyless_variables(), capture_output=True, text=True
        )
        if found.returncode:
            raise InputError(f"{python} lacks hindsight-api-slim[embedded-db].")
        pg0, home = Path(found.stdout.strip()).with_name("bin") / "pg0", self.folder / "postgres"
        home.mkdir(mode=0o700)
        how: dict[str, Any] = {"cwd": home, "env": {"HOME": home, "PATH": os.defpath}}
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            pg0 = Path(shutil.copy(pg0, self.folder))
            self.folder.chmod(0o711)
            os.chown(home, _NOBODY, _NOBODY)
            how |= {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
        return pg0, how

    def _wait(self, check: Callable[[], None]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self.is_alive() and time.monotonic() < deadline:
            try:
                if urllib3.request("GET", f"{self.url}/health", retries=False).status == 200:
                    return
            except urllib3.exceptions.HTTPError:
                pass
            pause(0.2, check)
        raise PluginError(f"Hindsight's server did not start. {self.last_words()}")


def _free_ports() -> tuple[str, str]:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return str(one.getsockname()[1]), str(two.getsockname()[1])

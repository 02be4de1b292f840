"""An OpenAI-compatible endpoint on loopback, through which a server's model calls are recorded."""

import contextvars
import secrets
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from memory_toolkits.core.errors import MemtkError
from memory_toolkits.core.storage import from_json, to_json
from memory_toolkits.inference_utils.backend import CHAT, EMBEDDINGS, RESPONSES
from memory_toolkits.inference_utils.secrets import redact
from memory_toolkits.layers.adapters.route import Route

_JSON = "application/json"


class RecordingEndpoint(ThreadingHTTPServer):
    """A request's `user` names the namespace whose route answers it."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.token = f"http://127.0.0.1:{self.server_port}/v1", secrets.token_hex(32)
        self._routes: dict[str, tuple[Route, contextvars.Context]] = {}
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def assign(self, namespace: str, route: Route) -> None:
        """From now on its calls count as this thread's, and so as its question's."""
        self._routes[namespace] = route, contextvars.copy_context()

    def release(self, namespace: str) -> None:
        self._routes.pop(namespace, None)

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, path: str, content: bytes) -> tuple[int, str, bytes]:
        """A refusal is a 400, so that no client tries again what the gateway gave up on."""
        try:
            body = from_json(content)
            route, context = self._routes[body.pop("user")]
            name = {f"/v1/{each}": each for each in (CHAT, RESPONSES, EMBEDDINGS)}[path]
        except (AttributeError, KeyError, TypeError, ValueError):
            return _refusal(400, "The request belongs to no open memory, so it was not sent.")
        try:
            return 200, *context.copy().run(route.answer, name, body)
        except MemtkError as error:
            return _refusal(400, redact(str(error)))


def _refusal(status: int, message: str) -> tuple[int, str, bytes]:
    return status, _JSON, to_json({"error": {"message": message}})


class _Handler(BaseHTTPRequestHandler):
    server: RecordingEndpoint
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        given = self.headers.get("Authorization", "").encode()
        if secrets.compare_digest(given, f"Bearer {self.server.token}".encode()):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content_type, reply = self.server.answer(self.path, content)
        else:
            status, content_type, reply = _refusal(401, "The token is wrong.")
        with suppress(OSError):  # The server may have been stopped. Its reply is recorded.
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass

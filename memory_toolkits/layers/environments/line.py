"""Calls between the harness and a child, over loopback.

Messages are pickles, which is safe because both ends first prove that they know the secret.
"""

import socket
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from memory_toolkits.core.errors import MemtkError, PluginError, is_disk_full
from memory_toolkits.core.plugins import describe_crash
from memory_toolkits.layers.interface.hooks import BrokenContract


class Hangup(PluginError):
    """The other process has gone."""


class Crash(BrokenContract):
    """Stands for an exception whose class the other side may lack."""


class Line:
    """One thread's connection. The other side answers it on one thread too."""

    def __init__(self, connection: Connection, handle: Callable[..., Any]) -> None:
        """`handle(line, *arguments)` answers the other side's calls."""
        self.connection, self._handle = connection, handle
        with socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as same:
            same.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def call(self, *arguments: Any, back: Callable[..., Any] | None = None) -> Any:
        """While this waits, the other side reaches `back` through its `call_back`."""
        return self._exchange(("call", arguments), back)

    def call_back(self, *arguments: Any, back: Callable[..., Any] | None = None) -> Any:
        return self._exchange(("back", arguments), back)

    def serve(self) -> None:
        with suppress(Hangup), self.connection:
            self._exchange(None, None)

    def _exchange(self, message: Any, back: Any) -> Any:
        try:
            if message:
                self.connection.send(message)
            while (received := self._receive())[0] in ("call", "back"):
                self._answer(*received, back)
        except (EOFError, OSError):
            self.connection.close()
            raise Hangup("The other process has ended.") from None
        except KeyboardInterrupt:
            self.connection.close()  # The reply would be taken for that of the next call.
            raise
        if received[0] == "error":
            raise received[1]
        return received[1]

    def _receive(self) -> tuple[str, Any]:
        try:
            kind, content = self.connection.recv()
        except (ImportError, AttributeError) as error:
            return "error", Crash(f"One side lacks what the other sent: {error}.")
        return kind, content

    def _answer(self, kind: str, arguments: tuple[Any, ...], back: Any) -> None:
        try:
            result = back(*arguments) if kind == "back" else self._handle(self, *arguments)
            self.connection.send(("result", result))
        except (Exception, SystemExit) as error:
            is_ours = type(error).__module__.startswith("memory_toolkits.")
            travels = is_ours or isinstance(error, MemtkError) or is_disk_full(error)
            self.connection.send(
                ("error", error if travels else Crash(f"{describe_crash(error)}."))
            )

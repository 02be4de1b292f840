"""A child process as the harness sees it, and the endpoint at which its model calls come back."""

import contextvars
import itertools
import logging
import queue
import secrets
import socket
import sys
import sysconfig
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from pathlib import Path
from typing import Any

import memory_toolkits
from memory_toolkits.core.errors import InputError, PluginError
from memory_toolkits.core.processes import Guarded
from memory_toolkits.core.storage import to_json
from memory_toolkits.inference_utils.sdk_hook.hook import INERT_URL
from memory_toolkits.inference_utils.threads import running_ahead
from memory_toolkits.layers.environments.line import Hangup, Line

# Our package and the layer's are found where we found them, but none of their neighbours is.
_START = """
import importlib, importlib.machinery, json, sys
if sys.version_info < (3, 11):
    sys.exit("It needs Python 3.11 or newer.")
roots, paths, module = json.loads(sys.argv[1])
class Finder:
    def find_spec(name, path=None, target=None):
        if name in roots:
            return importlib.machinery.PathFinder.find_spec(name, [roots[name]])
sys.meta_path.insert(0, Finder)
sys.path += paths
importlib.import_module(module)
importlib.import_module("memory_toolkits.server.environment").serve()
"""


class Child(Guarded):
    """Serves all the memories of one layer. It listens nowhere: it opens every connection."""

    def __init__(self, python: Path, layer: type) -> None:
        places = _places(layer)
        super().__init__()
        self.lenders: dict[int, Callable[..., Any]] = {}  # Each open memory's services.
        self.numbers = itertools.count()
        self._python, self._secret = python, secrets.token_hex(32)
        self._contexts: dict[int, contextvars.Context] = {}  # Of the calls that we wait for.
        self._spare_lines: queue.Queue[Line] = queue.Queue()
        self._this_thread = threading.local()
        listener = self.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(1)  # Closing it wakes no thread.
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        variables = {
            "MEMTK_PARENT": f"{listener.getsockname()[1]} {self._secret}",
            "OPENAI_BASE_URL": INERT_URL,
            "OPENAI_API_KEY": "unused",
        }
        self.start([python, "-I", "-c", _START, to_json(places).decode()], variables)

    def call(self, *arguments: Any, back: Callable[..., Any] | None = None) -> Any:
        number = next(self.numbers)
        self._contexts[number] = contextvars.copy_context()
        try:
            return self._line().call(number, *arguments, back=back)
        except Hangup:
            self.close()
            raise PluginError(f"The layer's process has ended. {self.last_words()}") from None
        finally:
            del self._contexts[number]

    def _line(self) -> Line:
        line: Line | None = getattr(self._this_thread, "line", None)
        while not line or line.connection.closed:
            with suppress(queue.Empty):
                line = self._this_thread.line = self._spare_lines.get(timeout=0.2)
            if not self.is_alive():
                self.close()
                raise InputError(
                    f"The layer cannot run in {self._python}: {self.last_words()}\n"
                    "An interpreter needs the layer's libraries and those of memory-toolkits."
                )
        return line

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                with suppress(TimeoutError):
                    connection = Connection(listener.accept()[0].detach())
                    threading.Thread(target=self._greet, args=(connection,), daemon=True).start()

    def _greet(self, connection: Connection) -> None:
        with suppress(AuthenticationError, EOFError, OSError):
            deliver_challenge(connection, self._secret.encode())
            answer_challenge(connection, self._secret.encode())
            line = Line(connection, self._lend)
            if connection.recv() == "spare":
                self._spare_lines.put(line)
            else:
                line.serve()

    def _lend(self, line: Line, number: int, ahead: float, memory: int | None, *call: Any) -> Any:
        """In the context of the call that caused it, which tells whose question it serves."""
        if memory is None:
            return logging.getLogger("memory_toolkits.layers").log(*call)
        context = self._contexts.get(number, contextvars.Context()).copy()
        context.run(running_ahead.set, ahead)
        return context.run(self.lenders[memory], line, *call)


def _places(layer: type) -> tuple[dict[str, str], list[str], str]:
    """Where packages lie, more folders to import from, and the layer's module."""
    top = layer.__module__.partition(".")[0]
    module = sys.modules.get(top)
    place = next(iter(getattr(module, "__path__", ())), None) or getattr(module, "__file__", None)
    if top == "__main__" or not place or "<locals>" in layer.__qualname__:
        raise InputError(
            f"{layer.__name__} can run in another environment only from a module that can be "
            "imported. Move the class into a file of its own."
        )
    ours, theirs = (
        str(Path(memory_toolkits.__file__).parents[1]),
        str(Path(place).absolute().parent),
    )
    is_loose = top != "memory_toolkits" and theirs != sysconfig.get_path("purelib")
    return {top: theirs, "memory_toolkits": ours}, [theirs] * is_loose, layer.__module__

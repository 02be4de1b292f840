"""Child processes that get no key and never outlive this one.

Each runs under a guardian, which is this file as a script. The guardian's input is a pipe from us,
so it ends however we do, SIGKILL included. It may import only the standard library.
"""

import atexit
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

Command = Sequence[str | Path]

_IDLE_SECONDS = 60.0
_HARMLESS = re.compile(
    r"PATH|HOME|USER(PROFILE)?|LANG|LC_\w+|TZ|TE?MP(DIR)?|SYSTEMROOT|(DY)?LD_LIBRARY_PATH|XDG_\w+"
    r"|SSL_CERT_\w+|\w+_CA_BUNDLE|(HTTPS?|ALL|NO)_PROXY|\w+_CACHE(_DIR|_PATH)?|\w+_NUM_THREADS"
    r"|HF_HOME|HF_ENDPOINT|HF_HUB_(?!\w*TOKEN)\w+|CUDA_\w+|PYTHONHASHSEED|MEMTK_DEBUG",
    re.IGNORECASE,
)
_QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHON_DOTENV_DISABLED": "1",
}


def keyless_variables() -> dict[str, str]:
    """A key may have any name, so only variables that are known to be harmless are passed on."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if _HARMLESS.fullmatch(name) and not re.search(r":(//)?[^/]*@", value)  # A URL's login.
    }
    return (
        kept | _QUIET | {"no_proxy": f"127.0.0.1,{kept.get('no_proxy', kept.get('NO_PROXY', ''))}"}
    )


class Guarded:
    """A program in a temporary folder, whose empty `.env` hides any other."""

    def __init__(self) -> None:
        self.cleanup = ExitStack()
        self.folder = Path(tempfile.mkdtemp(prefix="memtk-"))
        self.cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
        (self.folder / ".env").touch()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (it is read after the end)
        self._guardian: subprocess.Popen[bytes] | None = None
        self._closing = threading.Lock()
        _running.add(self)

    def start(
        self,
        command: Command,
        variables: Mapping[str, str],
        *,
        before: Command = (),
        after: Command = (),
        **how: Any,
    ) -> None:
        """`before` and `after` start and stop a daemon that it needs. `how` is for their `run`."""
        self._guardian = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.PIPE,
            stdout=sys.__stderr__ if os.environ.get("MEMTK_DEBUG") else self._log,
            stderr=subprocess.STDOUT,
            cwd=self.folder,
            env=keyless_variables() | dict(variables),
            start_new_session=True,  # Ctrl-C is ours: replies on their way are recorded first.
        )
        assert self._guardian.stdin
        plan = json.dumps([self.folder, command, before, after, how], default=str)
        self._guardian.stdin.write(f"{plan}\n".encode())
        self._guardian.stdin.flush()

    def is_alive(self) -> bool:
        return self._guardian is not None and self._guardian.poll() is None

    def last_words(self) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 1000, 0))
        return " ".join(self._log.read().decode(errors="replace").splitlines()[-3:]).strip()

    def close(self) -> None:
        with self._closing, self.cleanup:
            if self._guardian and self._guardian.stdin:
                with suppress(OSError):
                    self._guardian.stdin.close()
                self._guardian.wait()
            _running.discard(self)


GuardedT = TypeVar("GuardedT", bound=Guarded)


@dataclass
class _Shared:
    process: Guarded | None = None
    users: int = 0
    idle: threading.Timer | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def close_if_idle(self) -> None:
        with self.lock:
            if self.process and not self.users:
                self.process.close()


_running: set[Guarded] = set()
_shared: dict[Hashable, _Shared] = {}


@contextmanager
def shared(key: Hashable, start: Callable[[], GuardedT]) -> Iterator[GuardedT]:
    """One process for all who ask with this key. It stops once it has been idle for a minute."""
    entry = _shared.setdefault(key, _Shared())
    with entry.lock:
        if entry.idle:
            entry.idle.cancel()
        if not (entry.process and entry.process.is_alive()):
            entry.process = start()
        process = cast(GuardedT, entry.process)
        entry.users += 1
    try:
        yield process
    finally:
        with entry.lock:
            entry.users -= 1
            if not entry.users:
                entry.idle = threading.Timer(_IDLE_SECONDS, entry.close_if_idle)
                entry.idle.daemon = True
                entry.idle.start()


@atexit.register
def stop_children() -> None:
    for process in list(_running):
        process.close()


def _guard() -> None:
    folder, command, before, after, how = json.loads(sys.stdin.buffer.readline())
    ended = threading.Event()

    def watch() -> None:
        os.read(0, 1)
        ended.set()

    threading.Thread(target=watch, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: ended.set())
    with ExitStack() as undo:
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
        if after:
            undo.callback(lambda: subprocess.run(after, stdout=subprocess.DEVNULL, **how))
        if before and subprocess.run(before, stdout=subprocess.DEVNULL, **how).returncode:
            return
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        while child.poll() is None and not ended.wait(0.2):
            pass
        if hasattr(os, "killpg"):
            with suppress(OSError):  # With whatever it has started. It holds nothing worth saving.
                os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        child.wait()


if __name__ == "__main__":
    _guard()

"""What is installed: users' layers, datasets and functions by name, and our own version."""

import importlib
import os
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from traceback import extract_tb
from typing import Any

from memory_toolkits.core.errors import (
    InputError,
    MemtkError,
    PluginError,
    did_you_mean,
    is_disk_full,
)

_HEAP_TYPE = 1 << 9  # Marks a class that was made while Python ran.
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _ImportLog:
    """Notes when modules are imported, which tells whether a file was edited afterwards.

    It stands first among the import system's finders, and finds nothing.
    """

    def __init__(self) -> None:
        self._started = time.time()
        self._times: dict[str, float] = {}
        self._repeated: set[str] = set()

    def start(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if target or name in self._times:
            self._repeated.add(name)
        self._times[name] = time.time()

    def time_of(self, name: str) -> float:
        return self._times.get(name, self._started)

    def was_repeated(self, name: str) -> bool:
        return name in self._repeated


IMPORTS = _ImportLog()


def describe_crash(error: BaseException) -> str:
    """The error and its last place outside Python's own and installed libraries, if it has one."""
    frames = extract_tb(error.__traceback__)
    libraries = (*map(sysconfig.get_path, ("stdlib", "purelib")), "<")
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    theirs = [frame for frame in own if not frame.filename.startswith(_PACKAGE_FOLDER)]
    place = (theirs or frames)[-1]
    what = f"it called sys.exit({error})" if isinstance(error, SystemExit) else None
    return f"{what or f'{type(error).__name__}: {error}'} ({place.filename}, line {place.lineno})"


@contextmanager
def blamed(failure: str, check: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Whatever a plug-in raises becomes `failure`, unless `check` raises the real cause."""
    try:
        yield
    except MemtkError:
        raise
    except (Exception, SystemExit) as error:
        check()
        if is_disk_full(error):
            raise
        raise PluginError(
            f"{failure}: {describe_crash(error)}. MEMTK_DEBUG=1 shows the traceback."
        ) from error


def import_object(reference: str) -> Any:
    """The object that `module:name` names. The working directory is searched last."""
    module_name, _, attribute = reference.partition(":")
    if not module_name or not attribute:
        raise InputError(f"'{reference}' should have the form module:name.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name.removesuffix(".py"))
    except (ImportError, SyntaxError, TypeError) as error:
        raise InputError(f"Cannot import '{reference}': {error}") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot import '{reference}': {describe_crash(error)}.") from error
    if not hasattr(module, attribute):
        hint = did_you_mean(attribute, dir(module))
        raise InputError(f"Module '{module_name}' has no '{attribute}'.{hint}")
    return getattr(module, attribute)


def is_homeless(kind: type) -> bool:
    """A class that `type(...)` or `exec` made names a module of Python's own, which lacks it."""
    is_made = kind.__module__ in ("abc", "builtins", "types") and kind.__flags__ & _HEAP_TYPE
    return bool(is_made) and not hasattr(sys.modules[kind.__module__], kind.__name__)


def resolve_plugin(
    name: str,
    kind: str,
    built_in: Mapping[str, str],
    group: str,
    aliases: Mapping[str, str] | None = None,
) -> tuple[str, Any]:
    """The proper name and the object for a name in any case, or for `module:name`."""
    if ":" in name:
        return name, import_object(name)
    spellings = {known.casefold(): known for known in built_in}
    spellings |= {alias.casefold(): known for alias, known in (aliases or {}).items()}
    if known := spellings.get(name.casefold()):
        return known, import_object(built_in[known])
    from importlib.metadata import entry_points  # Slow to import, and `--help` needs none.

    installed = entry_points(group=group)
    for entry in installed:
        if entry.name.casefold() == name.casefold():
            return entry.name, import_object(entry.value)
    choices = [*built_in, *sorted(installed.names)]
    raise InputError(
        f"Unknown {kind} '{name}'.{did_you_mean(name, choices)} "
        f"Choose from {', '.join(choices)}, or give module:Class."
    )


def own_version() -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("memory-toolkits")
    except PackageNotFoundError:
        return "unknown"

"""A fingerprint of code as it is in memory, for where no file says what it is, as in a notebook."""

import copyreg
import dis
import hashlib
import logging
import re
import sys
import sysconfig
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel

from memory_toolkits.core.plugins import is_homeless
from memory_toolkits.core.storage import digest

logger = logging.getLogger(__name__)

PLAIN = (str, bytes, int, float, complex, bool, type(None), type(...))
_LOCKS = (type(threading.Lock()), type(threading.RLock()), threading.local)
_STANDARD = sysconfig.get_path("stdlib")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_BOOKKEEPING = re.compile(r"__\w+__|_abc_impl|_hashable_values_")
_MOST_VALUES = 200_000


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from codes_in(each)


def shape(value: Any) -> Any:
    """What compiled code does, whatever its file, lines and comments."""
    if isinstance(value, CodeType):
        arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
        steps = (value.co_code + value.co_exceptiontable).hex()
        return digest(steps, value.co_names, arguments, [*map(shape, value.co_consts)])
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


class RunningCode:
    """A class or function, and all of the user's code and values that it can reach by name."""

    def __init__(self, code: Any) -> None:
        self._package = str(getattr(code, "__module__", "")).partition(".")[0]
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}  # Held, so that no id is used again.
        self._unreadable: str | None = None
        self._room = _MOST_VALUES
        self.is_users = False
        self.globals: list[tuple[Mapping[str, Any], str]] = []  # Each name after its namespace.
        try:
            self._add(code)
        except RecursionError:
            self._give_up()

    def digest(self) -> str:
        if self._unreadable is None:
            return self._hash.hexdigest()[:20]
        logger.warning(
            "Your code uses %s, which cannot be fingerprinted, so each run makes a new row. "
            "Recorded replies are still reused. To avoid this, create it inside the class.",
            self._unreadable,
        )
        return uuid.uuid4().hex[:20]

    def _give_up(self) -> None:
        name = f"'{self.globals[-1][1]}'" if self.globals else "a value"
        self._unreadable = self._unreadable or name

    def _owns(self, module: str | None, file: str | None) -> bool:
        top = (module or "").partition(".")[0]
        if top == "memory_toolkits" or top in sys.stdlib_module_names:
            return False
        is_library = file and (file.startswith(_STANDARD) or _LIBRARY_FOLDERS & {*Path(file).parts})
        return top in (self._package, "__main__") or not is_library

    def _owns_module(self, name: str) -> bool:
        module = sys.modules.get(name) or sys.modules.get(name.partition(".")[0])
        namespace = vars(module) if module else {}
        return self._owns(
            name, namespace.get("__file__") or [*namespace.get("__path__", ""), ""][0]
        )

    def _add(self, *values: Any) -> None:
        for value in values:
            if (room := self._room - 1) < 0:
                return self._give_up()
            self._room = room
            if type(value) in PLAIN:
                text = value if isinstance(value, bytes) else ascii(value).encode()
                self._hash.update(b"%s %d %s" % (type(value).__name__.encode(), len(text), text))
            elif type(value) is tuple:  # Whether equal tuples are one object is an accident.
                self._add("tuple", len(value), *value)
            elif id(value) in self._seen:
                self._add("seen", self._seen[id(value)][0])
            else:
                self._seen[id(value)] = len(self._seen), value
                self._add(type(value).__name__, tuple(self._parts(value)))

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, FunctionType):
            yield from self._function(value)
        elif isinstance(value, type):
            yield from self._class(value)
        elif isinstance(value, ModuleType):
            yield value.__name__
            if self._owns_module(value.__name__):
                yield from sorted(_without_bookkeeping(vars(value)))
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, property):
            yield from (value.fget, value.fset)
        elif isinstance(value, cached_property):
            yield value.func
        elif type(value) in (set, frozenset):
            yield from sorted(value, key=repr)
        elif type(value) in (list, dict):
            yield from value.items() if isinstance(value, dict) else value
        elif not (isinstance(value, _LOCKS) or type(value).__name__.endswith("_descriptor")):
            yield from self._instance(value)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                yield cell.cell_contents
        namespace = function.__globals__
        yield function.__qualname__
        if not self._owns(namespace.get("__name__"), namespace.get("__file__")):
            return
        self.is_users = True
        yield from (shape(function.__code__), function.__defaults__, function.__kwdefaults__)
        yield vars(function)
        for code in codes_in(function.__code__):
            steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
            for place, step in enumerate(steps):
                name = step.argval
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in namespace:
                    self.globals.append((namespace, name))
                    self._add(name, namespace[name])
                elif step.opname == "IMPORT_NAME":
                    level, names = (each.argval for each in steps[place - 2 : place])
                    with suppress(ImportError, ValueError):  # Running it gives the better message.
                        if level or self._would_own(name.partition(".")[0]):
                            yield __import__(name, namespace, None, names, level)

    def _would_own(self, package: str) -> bool:
        spec = find_spec(package)
        places = (spec.origin, *(spec.submodule_search_locations or ())) if spec else ()
        return any(self._owns(package, place) for place in places if place)

    def _class(self, kind: type) -> Iterator[Any]:
        yield from (kind.__module__, kind.__qualname__)
        if is_homeless(kind) or self._owns_module(kind.__module__):
            self.is_users = True
            yield from (kind.__doc__, kind.__bases__, *_without_bookkeeping(vars(kind)))
            if issubclass(kind, BaseModel):
                for name, field in kind.model_fields.items():
                    yield name, field.annotation, field.default, field.default_factory
                    yield field.description, field.metadata

    def _instance(self, value: Any) -> Iterator[Any]:
        """As `pickle` would take it apart."""
        try:
            if wrapped := getattr(value, "__wrapped__", None):
                yield wrapped
                return
            reduce: Any = copyreg.dispatch_table.get(type(value))
            parts = reduce(value) if reduce else value.__reduce_ex__(4)
            yield from (tuple(each) if isinstance(each, Iterator) else each for each in parts)
        except Exception:
            self._give_up()


def _without_bookkeeping(namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in list(namespace.items()):
        if isinstance(value, FunctionType) or not _BOOKKEEPING.fullmatch(name):
            yield name, value

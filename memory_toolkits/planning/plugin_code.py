"""A fingerprint of users' code. It holds their prompts, so an edit must not reuse old work."""

import ast
import hashlib
import inspect
import logging
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from memory_toolkits.core.plugins import IMPORTS
from memory_toolkits.core.storage import digest, parse_python
from memory_toolkits.planning.running_code import PLAIN, RunningCode, codes_in, shape
from memory_toolkits.workspace.upgrade import has_uncounted_helpers

logger = logging.getLogger(__name__)

IN_MEMORY = "m-"  # Starts the digest of code that no file describes.
_imported_texts: dict[tuple[Path, float], bytes] = {}  # By file and time of import.
_edits_named: set[tuple[Path, bytes]] = set()


class _NotAsOnFile(Exception):
    """What runs is not known to be what the files say."""


def source_digest(code: Any, output_dir: Path | None = None) -> str | None:
    """Of the files that `code` was imported from or, where they cannot tell, of the code itself."""
    is_ours = str(getattr(code, "__module__", "")).startswith("memory_toolkits.")
    if is_ours and not getattr(code, "__closure__", None):
        return None
    with suppress(OSError, TypeError, SyntaxError, ValueError, _NotAsOnFile):
        if not is_ours:
            return _files_digest(code, output_dir)
    running = RunningCode(code)
    return IN_MEMORY + running.digest() if running.is_users else None


def _files_digest(code: Any, output_dir: Path | None) -> str:
    """Of the file that defines `code`, and of what it imports from its own folder or package."""
    file, module = Path(inspect.getfile(code)), sys.modules.get(code.__module__)
    is_plain_function = isinstance(code, FunctionType) and not code.__closure__
    if not (module and (is_plain_function or any(code is each for each in vars(module).values()))):
        raise _NotAsOnFile  # A function made it, or its module has been reloaded since.
    texts, modules = _read_with_helpers(file, module)
    trees = {path: _parsed(text) for path, text in texts.items()}
    nodes = (node for tree in trees.values() for node in ast.walk(tree))
    set_by_others = {n.attr for n in nodes if isinstance(n, ast.Attribute) and _stores(n)}
    for path, each in modules.items():
        if type(each.__loader__) is SourceFileLoader:  # Other loaders may rewrite the code.
            _require_unpatched(each, trees[path], set_by_others)
    if module.__name__ == "__main__":
        _require_constant(code, module, trees[file])
    own = _sha256(texts.pop(file))
    helpers = digest(sorted(map(_sha256, texts.values())))
    if not texts or (output_dir and has_uncounted_helpers(output_dir, own, helpers)):
        return own
    return digest(own, helpers)


def _sha256(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:20]


def _parsed(text: bytes) -> Any:
    with suppress(SyntaxError, ValueError):  # Importing it gives the better message.
        return parse_python(text)
    return parse_python("")


def _read_with_helpers(
    file: Path, module: ModuleType
) -> tuple[dict[Path, bytes], dict[Path, ModuleType]]:
    """Helpers are found by reading, so that an import inside a function counts too."""
    name = module.__name__
    root = file.parents[min(name.count(".") + (file.stem == "__init__"), len(file.parents) - 1)]
    is_installed = root == Path(sysconfig.get_path("purelib"))
    texts, waiting = {file: _as_imported(file, module)}, [file]
    modules = {file: module} if _is_from(module, file) else {}
    while waiting:
        importer = waiting.pop()
        for top, *rest in _imported(_parsed(texts[importer]), importer, root):
            if top == "memory_toolkits" or (is_installed and top != name.partition(".")[0]):
                continue
            for parts in ([top, *rest[:depth]] for depth in range(len(rest) + 1)):
                place, helper = root.joinpath(*parts), sys.modules.get(".".join(parts))
                for path in filter(Path.is_file, (place.with_suffix(".py"), place / "__init__.py")):
                    if helper and _is_from(helper, path):
                        modules.setdefault(path, helper)
                        _require_loaded_first(helper, modules.get(importer))
                    if path not in texts:
                        texts[path] = _as_imported(path, modules.get(path))
                        waiting.append(path)
    return texts, modules


def _is_from(module: ModuleType, file: Path) -> bool:
    return Path(getattr(module, "__file__", None) or "") == file


def _imported(tree: ast.AST, file: Path, root: Path) -> Iterator[list[str]]:
    with suppress(ValueError):
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = file.relative_to(root).parts[: -node.level] if node.level else ()
                parts = [*package, *(node.module.split(".") if node.module else ())]
                yield from ([*parts, alias.name] for alias in node.names)


def _as_imported(file: Path, module: ModuleType | None) -> bytes:
    text = file.read_bytes()
    if module is None:
        return text
    key = file, IMPORTS.time_of(module.__name__)
    if not key[1] < file.stat().st_mtime <= time.time():  # A file server's clock may be ahead.
        _imported_texts.setdefault(key, text)
    if _imported_texts.get(key) != text and (file, text) not in _edits_named:
        _edits_named.add((file, text))
        logger.warning(
            "%s was edited after it was imported, so its earlier code runs. To run the edit, "
            "reload the module or restart Python.",
            file,
        )
    if key not in _imported_texts:
        raise _NotAsOnFile
    return _imported_texts[key]


def _require_loaded_first(helper: ModuleType, importer: ModuleType | None) -> None:
    """Else the importer may hold values of the helper as it was before a reload."""
    if importer and IMPORTS.was_repeated(helper.__name__):
        order = list(sys.modules)  # A module moves to the end when it has been run.
        if order.index(helper.__name__) > order.index(importer.__name__):
            raise _NotAsOnFile


def _stores(node: ast.Name | ast.Attribute) -> bool:
    return isinstance(node.ctx, ast.Store)


def _bindings(tree: ast.AST) -> Counter[str]:
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    nodes = list(ast.walk(tree))
    names = [node.id for node in nodes if isinstance(node, ast.Name) and _stores(node)]
    return Counter(names + [node.name for node in nodes if isinstance(node, definitions)])


def _constants(body: list[ast.stmt]) -> Iterator[tuple[str, Any]]:
    for node in body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from ((t.id, node.value.value) for t in targets if isinstance(t, ast.Name))


def _require_unpatched(module: ModuleType, tree: ast.Module, set_by_others: set[str]) -> None:
    """No function or constant has been replaced, as by `module.PROMPT = ...` in a notebook."""
    file, bindings = module.__file__ or "", _bindings(tree)
    shapes = set(map(shape, codes_in(compile(tree, file, "exec", dont_inherit=True))))
    scopes: list[tuple[Mapping[str, Any], list[ast.stmt]]] = [(vars(module), tree.body)]
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and isinstance(kind := vars(module).get(node.name), type):
            scopes.append((vars(kind), node.body))
    for namespace, body in scopes:
        for name, written in _constants(body):
            value = namespace.get(name, written)
            is_fixed = bindings[name] == 1 and name not in set_by_others
            if is_fixed and type(value) in PLAIN and value != written:
                raise _NotAsOnFile
        for function in list(namespace.values()):
            if isinstance(function, FunctionType):
                if function.__code__.co_filename == file:
                    if shape(function.__code__) not in shapes:
                        raise _NotAsOnFile
                elif function.__module__ == "__main__" != module.__name__:
                    raise _NotAsOnFile


def _require_constant(code: Any, script: ModuleType, tree: ast.Module) -> None:
    """A script goes on after a definition, and may give a name one meaning after another."""
    bindings, constants = _bindings(tree), dict(_constants(tree.body))
    used = {name for namespace, name in RunningCode(code).globals if namespace is vars(script)}
    definitions = {getattr(node, "name", None) for node in tree.body}
    for name in {*used, code.__name__}:
        if bindings[name] > (name in constants or name in definitions):
            raise _NotAsOnFile

"""A fingerprint of users' code. It holds their prompts, so an edit must not reuse old work."""

import ast
import hashlib
import inspect
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from memory_toolkits.core.storage import digest, parse_python
from memory_toolkits.workspace.upgrade import has_uncounted_helpers


def source_digest(code: Any, output_dir: Path | None = None) -> str | None:
    """Of the file that defines `code`, and of what it imports from its own folder or package."""
    if getattr(code, "__module__", "").startswith("memory_toolkits."):
        return None
    try:
        file = Path(inspect.getfile(code))
        own = _sha256(file)
    except (OSError, TypeError):
        return None
    files = _helper_files(file, code.__module__)
    helpers = digest(sorted(map(_sha256, files)))
    if not files or (output_dir and has_uncounted_helpers(output_dir, own, helpers)):
        return own
    return digest(own, helpers)


def _sha256(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:20]


def _helper_files(file: Path, module: str) -> set[Path]:
    """Found by reading, so that an import inside a function counts too."""
    root = file.parents[min(module.count(".") + (file.stem == "__init__"), len(file.parents) - 1)]
    is_installed = root == Path(sysconfig.get_path("purelib"))
    found, waiting = {file}, [file]
    while waiting:
        for top, *rest in _imported(waiting.pop(), root):
            if top == "memory_toolkits" or (is_installed and top != module.partition(".")[0]):
                continue
            for depth in range(len(rest) + 1):
                place = root.joinpath(top, *rest[:depth])
                new = set(filter(Path.is_file, (place.with_suffix(".py"), place / "__init__.py")))
                waiting += new - found
                found |= new
    return found - {file}


def _imported(file: Path, root: Path) -> Iterator[list[str]]:
    with suppress(SyntaxError, ValueError):  # Importing it gives the better message.
        for node in ast.walk(parse_python(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = file.relative_to(root).parts[: -node.level] if node.level else ()
                parts = [*package, *(node.module.split(".") if node.module else ())]
                yield from ([*parts, alias.name] for alias in node.names)

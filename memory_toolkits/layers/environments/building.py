"""From the setting `environment` to an interpreter, which uv builds once if it has to."""

import importlib.metadata
import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.processes import Command, keyless_variables
from memory_toolkits.core.storage import digest, from_json
from memory_toolkits.inference_utils.secrets import redact

logger = logging.getLogger(__name__)

_PYTHON = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
_INCLUDE = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", re.MULTILINE)
_FOR_UV = re.compile(r"UV_(?!PUBLISH)\w+|(HTTPS?|ALL)_PROXY", re.IGNORECASE)  # With their logins.
_PROGRESS = ("Resolved", "Downloading", "Building", "Installed")
_LIST_VERSIONS = """
import importlib.metadata, json, platform
found = {one.name.lower(): one.version for one in importlib.metadata.distributions() if one.name}
print(json.dumps({"python": platform.python_version(), **dict(sorted(found.items()))}))
"""


def harness_requirements() -> list[str]:
    """Our own package is not among them: a child imports the very files that we run."""
    listed = importlib.metadata.requires("memory-toolkits") or []
    return [each for each in listed if "extra ==" not in each and not re.match(r"uv\b", each)]


def find_interpreter(given: Path | None, built_in: Sequence[str], also: Sequence[str] = ()) -> Path:
    """That of the setting, or else one with the `built_in` packages. A new one gets `also` too."""
    if given is None:
        return _built(" ".join(built_in), [*built_in, *also], [])
    path = given.absolute()  # A virtual environment's interpreter is a link, and must stay one.
    if not path.exists():
        raise InputError(f"environment: {given} does not exist.")
    if path.is_file() and path.suffix.lower() in (".txt", ".in", ".lock"):
        return _built(str(given), ["-r", str(path), *also], list(_texts(path, set())))
    if not shutil.which(python := path / _PYTHON if path.is_dir() else path):
        raise InputError(
            f"environment: {given} is neither a requirements file (.txt) nor a Python interpreter."
        )
    return python


def resolved_versions(python: Path) -> dict[str, str]:
    try:
        command: Command = [python, "-I", "-c", _LIST_VERSIONS]
        listed = subprocess.check_output(
            command, env=keyless_variables(), stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        return dict(from_json(listed))
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise InputError(f"environment: {python} is no Python of version 3.11 or newer.") from None


def _texts(path: Path, seen: set[Path]) -> Iterator[str]:
    """Of a requirements file and of those that it includes, so that an edit to any is seen."""
    from memory_toolkits.core.user_files import read_text

    if path.is_file() and path.resolve() not in seen:
        seen.add(path.resolve())
        yield (text := read_text(path) if path.stat().st_size else "")
        for included in _INCLUDE.findall(text):
            yield from _texts(path.parent / included, seen)


def _built(title: str, arguments: Sequence[str], texts: Sequence[str]) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "memory-toolkits"
    root = Path(os.environ.get("MEMTK_ENVIRONMENTS") or cache / "environments").absolute()
    folder = root / digest(arguments, texts, sys.version, sys.base_prefix)
    python, finished = folder / _PYTHON, folder / "finished"
    if not finished.exists():
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not finished.exists():
                logger.info("Building the environment for %s, once, in %s", title, folder)
                shutil.rmtree(folder, ignore_errors=True)  # Left by an attempt that died.
                _uv(title, "venv", "--no-project", "--python", sys.executable, folder)
                _uv(title, "pip", "install", "--python", python, *arguments)
                finished.touch()
    return python


def _uv(title: str, *arguments: str | Path) -> None:
    from uv import find_uv_bin

    own = {name: value for name, value in os.environ.items() if _FOR_UV.fullmatch(name)}
    said = []
    with subprocess.Popen(
        [find_uv_bin(), "--color", "never", *arguments],
        env=keyless_variables() | own,  # Building a package runs its code.
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in map(str.strip, process.stdout or ()):
            if line.startswith(_PROGRESS):
                logger.info("  %s", line)
            else:
                said.append(line)
    if process.returncode:
        cause = redact("\n".join(said[-15:]))
        raise InputError(f"The environment for {title} cannot be built:\n{cause}")

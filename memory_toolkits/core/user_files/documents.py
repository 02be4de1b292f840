"""Small files that are read whole: settings, prompts, `.env`."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.user_files import refusals
from memory_toolkits.core.user_files.encoding import HEAD_BYTES, decode, opened, refuse_impostors


def read_text(path: str | Path) -> str:
    """The file's text, with `\\n` line ends. It may be empty."""
    path = Path(path).expanduser()
    with opened(path) as stream:
        data = stream.read(refusals.MAX_BYTES + 1)
    refuse_impostors(data[:HEAD_BYTES], path)
    if len(data) > refusals.MAX_BYTES:
        raise InputError(f"{path} {refusals.too_large()}.")
    return re.sub(r"\r+\n|\r", "\n", decode(data, path)).lstrip("\ufeff")


def read_json(path: str | Path) -> Any:
    """One JSON value. A repeated key is refused, since one of its values would be lost."""
    text = _read_filled(path)

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if key in mapping and mapping[key] != value:
                name = f"the key '{key}'" if re.fullmatch(r"[A-Za-z_]{1,30}", key) else "a key"
                raise InputError(f"{path} gives {name} twice, with different values. Keep one.")
            mapping[key] = value
        return mapping

    try:
        return _shallow(json.loads(text, object_pairs_hook=without_repeats), path)
    except RecursionError:
        raise InputError(f"{path} {refusals.too_deep()}.") from None
    except ValueError as error:
        raise InputError(f"{path} {refusals.json_problem(error)}") from None


def read_toml(path: str | Path) -> dict[str, Any]:
    text = _read_filled(path)
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} {refusals.too_deep()}.") from None
    except ValueError as error:
        problem = re.sub(r"[\w-]{20,}", "...", str(error))
        if text.lstrip().startswith("{"):
            problem += ". It looks like JSON"
        elif "\\" in problem or "hex value" in problem:
            problem += ". Put a Windows path in 'single quotes'"
        raise InputError(f"{path} is not valid TOML: {problem}.") from None
    _shallow(table, path)
    return table


def _read_filled(path: str | Path) -> str:
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty.")
    return text


def _shallow(value: Any, path: str | Path) -> Any:
    level = [value]
    for _ in range(refusals.MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return value
        level = [
            child
            for item in containers
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise InputError(f"{path} {refusals.too_deep()}.")

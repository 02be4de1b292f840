"""Reads `.env` from the working directory."""

import io
import os
from collections.abc import Mapping
from pathlib import Path

from memory_toolkits.core.errors import InputError
from memory_toolkits.inference_utils.endpoints import one_pair

# Each key's variable, with those that give its address.
_PAIRS = {
    "OPENAI_API_KEY": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    **{
        f"ATOMMEM_{role}API_KEY": (f"ATOMMEM_{role}API_BASE",)
        for role in ("", "FACT_EXTRACTOR_", "FACT_EXECUTOR_")
    },
}
_OUR_PREFIXES = ("OPENAI_", "ATOMMEM_", "MEMTK_")


def load_env_file(path: Path = Path(".env")) -> None:
    """Variables that are already set win, but an address and its key are never split."""
    if not path.is_file() or path.stat().st_size <= len(b"\xef\xbb\xbf\r\n"):
        return
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    from memory_toolkits.core.user_files import read_text

    text = read_text(path)
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key and binding.value is None):
            line = binding.original.line + binding.original.string.split(
                binding.original.string.strip()
            )[0].count("\n")
            raise InputError(f"{path}, line {line}: expected NAME=value.")
    found = {
        name.upper() if name.upper().startswith(_OUR_PREFIXES) else name: value
        for name, value in dotenv_values(stream=io.StringIO(text)).items()
        if value
    }
    for key_name, address_names in _PAIRS.items():
        already = _pair(os.environ, key_name)
        _, key = one_pair(already, _pair(found, key_name))
        found.pop(key_name, None)
        if key:
            os.environ[key_name] = key
        for name in address_names if already[0] else ():
            found.pop(name, None)
    os.environ.update({name: value for name, value in found.items() if not os.environ.get(name)})


def _pair(variables: Mapping[str, str], key_name: str) -> tuple[str, str]:
    address = next(filter(None, map(variables.get, _PAIRS[key_name])), "")
    return address, variables.get(key_name, "")

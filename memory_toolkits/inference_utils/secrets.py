"""Keeps API keys out of messages and stored files."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

# Anything shorter is a placeholder such as EMPTY, and hiding it would mangle ordinary words.
_SHORTEST_KEY = 8
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/@\s]+@")
_SECRET_FIELD = re.compile(
    r"(.*[_-])?(headers|extra_query|authorization|password|secret|credentials?|token"
    r"|(api|access|secret|subscription)[_-]?key)",
    re.IGNORECASE,
)
_MODELS_OWN_TOKEN = re.compile(r"(.*_)?(bos|eos|pad|stop|start|end|special)_token")
_known_keys: set[str] = set()


def remember_secret(key: str) -> None:
    if len(key) >= _SHORTEST_KEY:
        _known_keys.add(key)


def without_secrets(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A request's fields, less those at any depth whose names mark them as credentials."""
    kept = {}
    for name, value in fields.items():
        if not _is_secret(name, value) and ((safe := _inside(value)) or not value):
            kept[name] = safe
    return kept


def remember_secrets_in(value: Any, is_secret: bool = False) -> None:
    """Those that `without_secrets` would drop, since a server may quote them in an error."""
    if isinstance(value, Mapping):
        for name, each in value.items():
            remember_secrets_in(each, is_secret or _is_secret(name, each))
    elif isinstance(value, list):
        for each in value:
            remember_secrets_in(each, is_secret)
    elif is_secret and isinstance(value, str):
        remember_secret(value)
        remember_secret(value.rpartition(" ")[2])  # Without "Bearer".


def _is_secret(name: str, value: Any) -> bool:
    is_setting = isinstance(value, int | float) or _MODELS_OWN_TOKEN.fullmatch(name)
    return bool(_SECRET_FIELD.fullmatch(name)) and not is_setting


def _inside(value: Any) -> Any:
    if isinstance(value, list):
        return [_inside(each) for each in value]
    return without_secrets(value) if isinstance(value, Mapping) else value


def redact(text: str, also: Iterable[str] = ()) -> str:
    others = {each for each in also if len(each) >= _SHORTEST_KEY}
    for key in sorted(_known_keys | others, key=len, reverse=True):
        text = text.replace(key, "[key]")
    return _PASSWORD_IN_URL.sub("", text)

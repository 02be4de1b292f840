"""Which address and key a request goes to."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import SecretStr

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.inference_utils.secrets import remember_secret

HOSTED_URL = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Endpoint:
    base_url: str = field(repr=False)
    api_key: str = field(default="", repr=False)
    headers: tuple[tuple[str, SecretStr], ...] = ()
    key_place: str = field(default="", compare=False)  # Where the user can give it a key.

    @property
    def path(self) -> str:
        """Consoles show the address of a route, and people paste that."""
        return re.sub(
            r"(/chat/completions|/embeddings)?/*$", "", urlsplit(self.base_url).path, count=1
        )

    @property
    def address(self) -> str:
        """The URL without a password or query: safe to show and store."""
        parts = urlsplit(self.base_url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{self.path}"

    def is_at(self, base_url: str) -> bool:
        return self.address.casefold() == Endpoint(base_url.strip()).address.casefold()

    @property
    def key_advice(self) -> str:
        """For a server that has refused it."""
        if self.api_key:
            return f"refused the API key. Check the base URL, and the key in {self.key_place}"
        return (
            "wants an API key. It was sent none, because a key goes only to its own address. "
            f"Give it one in {self.key_place}"
        )


@dataclass(frozen=True)
class Connection:
    """A caller's own choices. `resolve_endpoints` supplies what it leaves out."""

    base_url: str | None = field(default=None, repr=False)
    api_key: SecretStr | None = None
    headers: tuple[tuple[str, SecretStr], ...] = ()
    query: SecretStr | None = None  # Added to every request's URL.
    missing_key: str | None = None  # The variable that should have held it.
    key_place: str = field(default="", compare=False)  # Where the user can give it a key.


def environment_endpoint(environment: Mapping[str, str]) -> Endpoint:
    return Endpoint(
        environment.get("OPENAI_BASE_URL") or environment.get("OPENAI_API_BASE") or HOSTED_URL,
        environment.get("OPENAI_API_KEY", "").strip(),
        key_place="OPENAI_API_KEY",
    )


def ollama_base_url() -> str:
    host = os.environ.get("OLLAMA_HOST") or "127.0.0.1"
    if "://" not in host:
        host = f"http://{host}" if ":" in host else f"http://{host}:11434"
    return f"{host.rstrip('/')}/v1"


def make_endpoint(base_url: str, api_key: str, source: str) -> Endpoint:
    base_url, api_key = base_url.strip(), api_key.strip()
    remember_secret(api_key)
    if not (api_key.isascii() and api_key.isprintable()):
        raise InputError(f"{source}: the API key holds a line break or a non-ASCII character.")
    try:
        parts = urlsplit(base_url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:  # The value is not shown: it may be a key in the wrong place.
        raise InputError(f"{source}: the base URL should look like https://host/v1.")
    return Endpoint(base_url, api_key)


def one_pair(first: tuple[str, str], second: tuple[str, str]) -> tuple[str, str]:
    """The address and key where two sources may each give either, and `first` ranks higher.

    One fills the other's gap, but a source that gives both is never split.
    """
    (address, key), (other_address, other_key) = first, second
    if not address:
        return second if other_address and other_key else (other_address, key or other_key)
    is_elsewhere = other_address and other_address.rstrip("/") != address.rstrip("/")
    return address, key or ("" if is_elsewhere else other_key)


def resolve_endpoints(
    model: str, own: Connection, configured: Sequence[Endpoint], default: Endpoint
) -> tuple[Endpoint, ...]:
    """Where `model` is asked, and with which key. No key leaves the address it was given with.

    The model's own connection comes first, then the API config, then the environment.
    """
    source = f"The endpoint for '{model}'"
    if own.missing_key:
        raise InputError(f"There is no API key for '{model}'. Set {own.missing_key}.")
    known = [replace(each, base_url=each.base_url or default.base_url) for each in configured]
    known = [
        replace(each, api_key=default.api_key)
        if not each.api_key and default.is_at(each.base_url)
        else each
        for each in known
    ]
    key = None if own.api_key is None else own.api_key.get_secret_value().strip()
    if own.base_url:
        given = make_endpoint(own.base_url, key or "", source)
        given = replace(given, key_place=own.key_place or "its settings")
        keyed = [each for each in known if each.is_at(own.base_url)] or [
            each for each in [default] if each.is_at(own.base_url)
        ]
        pairs = [replace(each, base_url=given.base_url) for each in keyed if key is None] or [given]
    elif key:
        pairs = [each for each in [*known, default] if each.api_key == key][:1]
        if not pairs and any(not default.is_at(each.base_url) for each in known):
            raise InputError(
                f"'{model}' has a key of its own, in {own.key_place}, and no address. The "
                "API config's servers have their own keys, so give this key's base URL beside it."
            )
        pairs = pairs or [replace(default, api_key=key, key_place=own.key_place)]
    else:
        pairs = known or [default]
    return tuple(_ready(each, own, model, source) for each in pairs)


def _ready(pair: Endpoint, own: Connection, model: str, source: str) -> Endpoint:
    checked = make_endpoint(pair.base_url, pair.api_key, source)
    if not checked.api_key and checked.address == HOSTED_URL:
        raise InputError(
            f"There is no API key for '{model}'. Set {pair.key_place}, pass "
            "--api-config-path, point OPENAI_BASE_URL at a server of your own, or run a model in "
            "this process as local:REPO or vllm:REPO."
        )
    url = checked.base_url
    if own.query:
        url += ("&" if "?" in url else "?") + own.query.get_secret_value()
    return Endpoint(url, checked.api_key, own.headers, pair.key_place)


def load_api_config(path: Path) -> tuple[Endpoint, ...]:
    """Read `{"api_keys": [...], "base_urls": [...]}`. Half of an entry may be empty."""
    from memory_toolkits.core.user_files import read_json

    config = read_json(path)
    if isinstance(config, list) and len(config) == 1:
        config = config[0]
    if not isinstance(config, dict):
        raise InputError(f"{path}: expected an object with 'api_keys' and 'base_urls'.")
    lists: dict[str, list[str]] = {"api_keys": [], "base_urls": []}
    for name, value in config.items():
        if name.casefold() not in lists:
            hint = did_you_mean(name, lists)
            shown = f" '{name}'" if hint else ""  # An unrecognisable name may be a key.
            raise InputError(f"{path}: unknown field{shown}; use api_keys and base_urls.{hint}")
        values = [value] if isinstance(value, str) else value
        if not isinstance(values, list) or not all(isinstance(item, str) for item in values):
            raise InputError(f"{path}: '{name}' should be a list of strings.")
        lists[name.casefold()] = values
    keys, urls = lists["api_keys"], lists["base_urls"]
    if len(keys) != len(urls):
        raise InputError(
            f"{path}: 'api_keys' has {len(keys)} entries and 'base_urls' has {len(urls)}. "
            "Give one address for each key."
        )
    endpoints = []
    for number, (key, url) in enumerate(zip(keys, urls, strict=True), 1):
        if key or url:
            checked = make_endpoint(url or HOSTED_URL, key, f"{path}, entry {number}")
            place = f"entry {number} of 'api_keys' in {path}"
            endpoints.append(Endpoint(url.strip(), checked.api_key, key_place=place))
    return tuple(endpoints)

"""The way to a service: its settings, the token, retries, and what each refusal means."""

import math
import os
import random
import time
from contextlib import suppress
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, field_validator

from memory_toolkits.core.errors import InputError, ItemError, PluginError, TransientError
from memory_toolkits.core.storage import from_json, to_json
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.endpoints import Endpoint, make_endpoint
from memory_toolkits.inference_utils.providers.openai_compatible.transport import (
    NetworkError,
    Response,
)
from memory_toolkits.inference_utils.secrets import redact
from memory_toolkits.layers.interface.config import Affects, LayerConfig
from memory_toolkits.layers.interface.hooks import BrokenContract
from memory_toolkits.layers.remote.protocol import PREFIX, Reply, Request, State, Wait

ReplyT = TypeVar("ReplyT", bound=Reply)

DEFAULT_TOKEN_VARIABLE = "MEMTK_REMOTE_TOKEN"
_RATE_LIMIT_PATIENCE = 6  # Rate limits are counted by the minute.
_MOST_TIMEOUTS = 3
_FAILED_REQUESTS_OF_AN_OUTAGE = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_BRIEF_SECONDS = 5.0


class RemoteConfig(LayerConfig):
    url: str
    name: str = ""  # Tells apart the systems that take turns at one address.
    batch_turns: PositiveInt = 100
    own_answers: Annotated[bool, Affects.SEARCH] = False
    token_env: Annotated[str | None, Affects.NOTHING] = None
    token_header: Annotated[str, Affects.NOTHING, Field(pattern=r"^[A-Za-z0-9_-]+$")] = (
        "Authorization"
    )
    wait_seconds: Annotated[PositiveFloat, Affects.NOTHING] = 6 * 3600

    @field_validator("url")
    @classmethod
    def _is_safe_to_store(cls, url: str) -> str:
        url = url.strip().rstrip("/")
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or " " in url or not url.isprintable():
            raise ValueError("should look like http://127.0.0.1:8100")
        if any(mark in url for mark in "@?#"):
            raise ValueError(
                "is stored with the results, so it may hold no password or query. "
                f"Put a token in {DEFAULT_TOKEN_VARIABLE}"
            )
        return url

    def uses_embedder(self) -> bool:
        return False


class Client:
    """A `PluginError` from here ends this layer's work, and lets the other layers finish."""

    def __init__(self, config: RemoteConfig, gateway: Gateway) -> None:
        self._config, self._gateway = config, gateway
        self._endpoint = _endpoint(config)
        self._transport = gateway.resources.transport(config.url)
        self._failed_in_a_row = 0

    def send(self, request: Request, reply_type: type[ReplyT], *, briefly: bool = False) -> ReplyT:
        """Every request is safe to repeat, so any passing fault is retried."""
        settings = self._gateway.settings
        usual_patience = min(settings.retry_seconds, _BRIEF_SECONDS if briefly else math.inf)
        attempts, timeouts, waited = 0, 0, 0.0
        while True:
            self._gateway.check()
            patience, pause, unreachable = usual_patience, backoff(attempts), False
            try:
                response = self._exchange(request, settings.request_timeout)
            except NetworkError as error:
                problem, unreachable = str(error), error.unreachable
                timeouts += error.timed_out
            else:
                if response.status not in (408, 429) and response.status < 500:
                    self._failed_in_a_row = 0
                    return self._read(request, response, reply_type)
                problem, pause = _describe(response), max(pause, response.retry_after or 0)
                patience *= _RATE_LIMIT_PATIENCE if response.status == 429 else 1
            attempts, waited = attempts + 1, waited + pause
            if waited > patience or timeouts >= _MOST_TIMEOUTS:
                raise self._given_up(request, problem, unreachable)
            self.pause(pause)

    def service_name(self) -> str | None:
        """From a single attempt, since a run whose work is all done needs no service."""
        request = Wait(namespace="memtk-none")
        with suppress(NetworkError, PluginError, ItemError):
            return self._read(request, self._exchange(request, _BRIEF_SECONDS), State).service
        return None

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.2))
            self._gateway.check()

    def _exchange(self, request: Request, timeout: float) -> Response:
        route, body = f"{PREFIX}/{request.route}", to_json(request.model_dump())
        return self._transport.exchange(self, self._endpoint, route, body, timeout)

    def _place(self, request: Request) -> str:
        return f"{self._config.url}/{PREFIX}/{request.route}"

    def _given_up(self, request: Request, problem: str, unreachable: bool) -> Exception:
        self._failed_in_a_row += 1
        if unreachable or self._failed_in_a_row >= _FAILED_REQUESTS_OF_AN_OUTAGE:
            return PluginError(f"{self._place(request)}: {problem}. Is the service running?")
        return TransientError(f"{self._place(request)}: {problem}")

    def _read(self, request: Request, response: Response, reply_type: type[ReplyT]) -> ReplyT:
        place = self._place(request)
        if response.status in (413, 422):
            raise ItemError("refused", f"{place}: {_describe(response)}")
        if response.status == 401:
            variable = "the variable that token_env names" if self._config.token_env else None
            raise PluginError(
                f"{place}: {_describe(response)}. "
                f"Put the service's token in {variable or DEFAULT_TOKEN_VARIABLE}."
            )
        if not 200 <= response.status < 300:
            raise PluginError(f"{place}: {_describe(response)}.")
        try:
            return reply_type.model_validate(from_json(response.body or b"{}"))
        except ValidationError as error:
            problem = first_problem(error)
        except (ValueError, RecursionError):
            problem = "it is not JSON"
        raise BrokenContract(f"The reply of {place} breaks the protocol: {problem}.")


def backoff(attempts: int) -> float:
    return min(_FIRST_PAUSE * 2.0 ** min(attempts, 10), _LONGEST_PAUSE) * random.uniform(0.5, 1)


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"'{place}': {problem['msg']}" if place else "it should be a JSON object"


def _endpoint(config: RemoteConfig) -> Endpoint:
    token = os.environ.get(config.token_env or DEFAULT_TOKEN_VARIABLE, "")
    if config.token_env and not token:  # The name is not shown: it may be the token itself.
        raise InputError("Remote: the environment variable that token_env names is not set.")
    endpoint = make_endpoint(config.url, token, "Remote's token")
    if not token or config.token_header.casefold() == "authorization":
        return endpoint
    return Endpoint(config.url, headers=((config.token_header, SecretStr(endpoint.api_key)),))


def _describe(response: Response) -> str:
    detail = response.body.decode(errors="replace")
    with suppress(ValueError, RecursionError, KeyError, TypeError):
        detail = str(from_json(response.body)["detail"])
    shown = " ".join(redact(detail).split())[:500].rstrip(".")
    return f"HTTP {response.status}: {shown}" if shown else f"HTTP {response.status}"

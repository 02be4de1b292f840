"""The way to a service: its settings, the token, retries, and what each refusal means."""

import math
import os
import time
from contextlib import suppress
from typing import Annotated, NamedTuple, TypeVar
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, field_validator
from tenacity import RetryCallState, Retrying, retry_if_result

from memory_toolkits.core.errors import InputError, ItemError, PluginError, TransientError
from memory_toolkits.core.storage import from_json, to_json
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.endpoints import Endpoint, make_endpoint
from memory_toolkits.inference_utils.providers.openai_compatible.transport import (
    NetworkError,
    Response,
    backoff,
)
from memory_toolkits.inference_utils.secrets import redact
from memory_toolkits.layers.interface.config import Affects, LayerConfig, setting
from memory_toolkits.layers.interface.hooks import BrokenContract
from memory_toolkits.layers.remote.protocol import PREFIX, Reply, Request, State, Wait

ReplyT = TypeVar("ReplyT", bound=Reply)

DEFAULT_TOKEN_VARIABLE = "MEMTK_REMOTE_TOKEN"
_RATE_LIMIT_PATIENCE = 6  # Rate limits are counted by the minute.
_MOST_TIMEOUTS = 3
_FAILED_REQUESTS_OF_AN_OUTAGE = 3
BACKOFF = backoff(first=0.05, longest=5.0)
_BRIEF_SECONDS = 5.0


class RemoteConfig(LayerConfig):
    url: str = setting(
        ..., "The service's address, without `/v1`. It is stored, so it may hold no password."
    )
    name: str = setting(
        "",
        "The row's name, which tells apart systems at one address. By default the host and port.",
    )
    batch_turns: PositiveInt = setting(100, "The most turns in one add.")
    own_answers: Annotated[bool, Affects.SEARCH] = setting(
        False, "Ask the service's `answer` route, in place of the shared answer prompt."
    )
    token_env: Annotated[str | None, Affects.NOTHING] = setting(
        None, "The variable that holds the token. By default `MEMTK_REMOTE_TOKEN`."
    )
    token_header: Annotated[str, Affects.NOTHING, Field(pattern=r"^[A-Za-z0-9_-]+$")] = setting(
        "Authorization",
        "`Authorization` gets `Bearer TOKEN`, and any other header the token alone.",
    )
    wait_seconds: Annotated[PositiveFloat, Affects.NOTHING] = setting(
        6 * 3600, "How long a history may stay pending before it counts as unfinished."
    )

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


class _Failure(NamedTuple):
    problem: str
    unreachable: bool = False
    timed_out: bool = False
    rate_limited: bool = False
    retry_after: float | None = None


class Client:
    """A `PluginError` from here ends this layer's work, and lets the other layers finish."""

    def __init__(self, config: RemoteConfig, gateway: Gateway) -> None:
        self._config, self._gateway = config, gateway
        self._endpoint = _endpoint(config)
        self._transport = gateway.resources.transport(config.url)
        self._failed_in_a_row = 0

    def send(self, request: Request, reply_type: type[ReplyT], *, briefly: bool = False) -> ReplyT:
        """Every request is safe to repeat, so any passing fault is retried."""
        patience = min(
            self._gateway.settings.retry_seconds, _BRIEF_SECONDS if briefly else math.inf
        )
        failures: list[_Failure] = []

        def is_out_of_patience(state: RetryCallState) -> bool:
            most = patience * (_RATE_LIMIT_PATIENCE if failures[-1].rate_limited else 1)
            timeouts = sum(failure.timed_out for failure in failures)
            return state.idle_for + state.upcoming_sleep > most or timeouts >= _MOST_TIMEOUTS

        retrying = Retrying(
            retry=retry_if_result(lambda response: response is None),
            wait=lambda state: max(BACKOFF(state), failures[-1].retry_after or 0),
            stop=is_out_of_patience,
            sleep=self.pause,
            retry_error_callback=lambda _: None,
        )
        if (response := retrying(self._attempt, request, failures)) is None:
            raise self._given_up(request, failures[-1])
        self._failed_in_a_row = 0
        return self._read(request, response, reply_type)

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

    def _attempt(self, request: Request, failures: list[_Failure]) -> Response | None:
        """None after a passing fault, which is added to `failures`."""
        self._gateway.check()
        try:
            response = self._exchange(request, self._gateway.settings.request_timeout)
        except NetworkError as error:
            failures.append(_Failure(str(error), error.unreachable, error.timed_out))
            return None
        if response.status not in (408, 429) and response.status < 500:
            return response
        problem, is_limit = _describe(response), response.status == 429
        failures.append(_Failure(problem, rate_limited=is_limit, retry_after=response.retry_after))
        return None

    def _exchange(self, request: Request, timeout: float) -> Response:
        route, body = f"{PREFIX}/{request.route}", to_json(request.model_dump())
        return self._transport.exchange(self, self._endpoint, route, body, timeout)

    def _place(self, request: Request) -> str:
        return f"{self._config.url}/{PREFIX}/{request.route}"

    def _given_up(self, request: Request, failure: _Failure) -> Exception:
        message = f"{self._place(request)}: {failure.problem}"
        self._failed_in_a_row += 1
        if failure.unreachable or self._failed_in_a_row >= _FAILED_REQUESTS_OF_AN_OUTAGE:
            return PluginError(f"{message}. Is the service running?")
        return TransientError(message)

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

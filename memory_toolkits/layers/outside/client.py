"""The way to a service: retries, and what each refusal means."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, SecretStr, ValidationError
from tenacity import RetryCallState, Retrying, retry_if_result

from memory_toolkits.core.errors import ItemError, PluginError, TransientError
from memory_toolkits.core.storage import from_json, to_json, write_atomically
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.endpoints import Endpoint
from memory_toolkits.inference_utils.providers.openai_compatible.transport import (
    NetworkError,
    Response,
    backoff,
)
from memory_toolkits.inference_utils.secrets import redact
from memory_toolkits.layers.interface.hooks import BrokenContract

ReplyT = TypeVar("ReplyT", bound=BaseModel)

_RATE_LIMIT_PATIENCE = 6  # Rate limits are counted by the minute.
_MOST_TIMEOUTS = 3
_FAILED_REQUESTS_OF_AN_OUTAGE = 3
BACKOFF = backoff(first=0.05, longest=5.0)
BRIEF_SECONDS = 5.0


def _is_safe_to_store(url: str) -> str:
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
            "Put a token in an environment variable"
        )
    return url


ServiceUrl = Annotated[str, AfterValidator(_is_safe_to_store)]


class _Failure(NamedTuple):
    problem: str
    unreachable: bool = False
    timed_out: bool = False
    rate_limited: bool = False
    retry_after: float | None = None


class Mark(NamedTuple):
    """On disk from before a request is sent, unless it is known not to have been acted on."""

    file: Path
    key: str

    def is_set(self) -> bool:
        return self.file.exists() and self.file.read_text() == self.key


class Client:
    """A `PluginError` from here ends this layer's work, and lets the other layers finish."""

    def __init__(self, endpoint: Endpoint, gateway: Gateway) -> None:
        """`endpoint.key_place` tells a user where the token belongs."""
        self.url, self._endpoint, self._gateway = endpoint.base_url, endpoint, gateway
        self._transport = gateway.resources.transport(self.url)
        self._failed_in_a_row = 0

    def send(
        self,
        method: str,
        route: str,
        body: Any,
        reply_type: type[ReplyT],
        *,
        briefly: bool = False,
        mark: Mark | None = None,
        same_as: str | None = None,
        may_be_absent: bool = False,
    ) -> ReplyT:
        """The reply to a request with a JSON `body`, or with none. Passing faults are retried.

        One with a `mark` is sent again only if it cannot have been acted on. `same_as` is an
        idempotency key.
        With `may_be_absent`, a 404 is read as an empty object.
        """
        patience = min(self._gateway.settings.retry_seconds, BRIEF_SECONDS if briefly else math.inf)
        failures: list[_Failure] = []

        def is_out_of_patience(state: RetryCallState) -> bool:
            if mark and mark.is_set():
                return True
            most = patience * (_RATE_LIMIT_PATIENCE if failures[-1].rate_limited else 1)
            timeouts = sum(failure.timed_out for failure in failures)
            return state.idle_for + state.upcoming_sleep > most or timeouts >= _MOST_TIMEOUTS

        retrying = Retrying(
            retry=retry_if_result(lambda response: response is None),
            wait=lambda state: max(BACKOFF(state), failures[-1].retry_after or 0),
            stop=is_out_of_patience,
            sleep=partial(pause, check=self._gateway.check),
            retry_error_callback=lambda _: None,
        )
        content = None if body is None else to_json(body)
        endpoint = self._endpoint
        if same_as:
            header = "Idempotency-Key", SecretStr(same_as)
            endpoint = replace(endpoint, headers=(*endpoint.headers, header))
        timeout = self._gateway.settings.request_timeout
        exchange = partial(
            self._transport.exchange, self, endpoint, route, content, timeout, method
        )
        if (response := retrying(self._attempt, exchange, mark, failures)) is None:
            raise self._given_up(route, failures[-1])
        self._failed_in_a_row = 0
        if may_be_absent and response.status == 404:
            return reply_type.model_validate({})
        return self.read(route, response, reply_type)

    def exchange(self, method: str, route: str, content: bytes | None, timeout: float) -> Response:
        """A single attempt, which may raise `NetworkError`."""
        return self._transport.exchange(self, self._endpoint, route, content, timeout, method)

    def read(self, route: str, response: Response, reply_type: type[ReplyT]) -> ReplyT:
        place = f"{self.url}/{route}"
        if response.status in (413, 422):
            raise ItemError("refused", f"{place}: {describe(response)}")
        if response.status == 401:
            advice = f"Put the service's token in {self._endpoint.key_place}."
            raise PluginError(f"{place}: {describe(response)}. {advice}")
        if not 200 <= response.status < 300:
            raise PluginError(f"{place}: {describe(response)}.")
        try:
            return reply_type.model_validate(from_json(response.body or b"{}"))
        except ValidationError as error:
            problem = first_problem(error)
        except (ValueError, RecursionError):
            problem = "it is not JSON"
        raise BrokenContract(f"The reply of {place} breaks the protocol: {problem}.")

    def _attempt(
        self, exchange: Callable[[], Response], mark: Mark | None, failures: list[_Failure]
    ) -> Response | None:
        """None after a passing fault, which is added to `failures`."""
        self._gateway.check()
        if mark:
            write_atomically(mark.file, mark.key)
        try:
            response = exchange()
        except NetworkError as error:
            if mark and error.unreachable:
                mark.file.unlink()
            failures.append(_Failure(str(error), error.unreachable, error.timed_out))
            return None
        if mark and 300 <= response.status < 500:
            mark.file.unlink()
        if response.status not in (408, 429) and response.status < 500:
            return response
        problem, is_limit = describe(response), response.status == 429
        failures.append(_Failure(problem, rate_limited=is_limit, retry_after=response.retry_after))
        return None

    def _given_up(self, route: str, failure: _Failure) -> Exception:
        message = f"{self.url}/{route}: {failure.problem}"
        self._failed_in_a_row += 1
        if failure.unreachable or self._failed_in_a_row >= _FAILED_REQUESTS_OF_AN_OUTAGE:
            return PluginError(f"{message}. Is the service running?")
        return TransientError(message)


def pause(seconds: float, check: Callable[[], None]) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, 0.2))
        check()


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"'{place}': {problem['msg']}" if place else "it should be a JSON object"


def describe(response: Response) -> str:
    detail = response.body.decode(errors="replace")
    with suppress(ValueError, RecursionError, KeyError, TypeError):
        detail = str(from_json(response.body)["detail"])
    shown = " ".join(redact(detail).split())[:500].rstrip(".")
    return f"HTTP {response.status}: {shown}" if shown else f"HTTP {response.status}"

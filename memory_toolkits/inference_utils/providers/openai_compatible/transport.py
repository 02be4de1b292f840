"""One HTTP exchange, on urllib3. The OpenAI SDK cannot cut a request in flight, and its import
time, its own retries and the hook that we put in it would all be in the way."""

import contextlib
import http.client
import io
import ipaddress
import os
import random
import socket
import threading
import time
import urllib.request
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import unquote, urlsplit

import certifi
import urllib3
from tenacity import RetryCallState, Retrying, wait_exponential

from memory_toolkits.inference_utils.endpoints import Endpoint

_CONNECT_SECONDS = 10.0
_LARGEST_BODY = 256 * 2**20
_this_thread = threading.local()


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    retry_after: float | None


class NetworkError(Exception):
    def __init__(self, detail: str, *, unreachable: bool = False, timed_out: bool = False) -> None:
        super().__init__(detail)
        self.unreachable = unreachable
        self.timed_out = timed_out


def _retry_after(headers: Any) -> float | None:
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with contextlib.suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with contextlib.suppress(KeyError, ValueError):
        return float(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    host = parts.hostname or ""
    with contextlib.suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return None
    if urllib.request.proxy_bypass(host):
        return None
    proxy = urllib.request.getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _basic_auth(url: str) -> str | None:
    parts = urlsplit(url)
    return f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else None


def request_headers(endpoint: Endpoint) -> dict[str, str]:
    headers = {"Content-Type": "application/json", "User-Agent": "memory-toolkits"}
    if credentials := _basic_auth(endpoint.base_url):
        headers |= urllib3.make_headers(basic_auth=credentials)
    elif endpoint.api_key:
        headers["Authorization"] = f"Bearer {endpoint.api_key}"
        if "/openai/deployments/" in endpoint.path:  # Azure's older form of address.
            headers["api-key"] = endpoint.api_key
    own = {name: value.get_secret_value() for name, value in endpoint.headers}
    replaced = {name.lower() for name in own}
    return {name: value for name, value in headers.items() if name.lower() not in replaced} | own


class _ReadUntil(io.RawIOBase):
    """A socket's timeout starts again with each byte. This one covers the whole reply."""

    def __init__(self, raw: Any, connection: socket.socket) -> None:
        self._raw, self._connection, self._deadline = raw, connection, _this_thread.deadline

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._connection.settimeout(left)
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, connection: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(connection, *args, **kwargs)
        self.fp = io.BufferedReader(_ReadUntil(self.fp.detach(), connection))


class Transport:
    """Kept-alive connections to one address, for all who call it. `abort` cuts one caller's."""

    def __init__(self, address: str, connections: int) -> None:
        self._address, self._connections = address, connections
        self._callers = weakref.WeakKeyDictionary[socket.socket, int]()  # Each one's last.
        self._lock = threading.Lock()
        self._pool: urllib3.PoolManager | None = None

    def _make_pool(self) -> urllib3.PoolManager:
        options: dict[str, Any] = {
            "maxsize": self._connections,
            "retries": False,
            "ca_certs": os.environ.get("SSL_CERT_FILE") or certifi.where(),
        }
        manager = urllib3.PoolManager(**options)
        if proxy := _proxy_for(self._address):
            headers = urllib3.make_headers(proxy_basic_auth=_basic_auth(proxy))
            manager = urllib3.ProxyManager(proxy, proxy_headers=headers, **options)
        pool = manager.connection_from_url(self._address)
        mark = self._mark

        class Tracked(pool.ConnectionCls):  # type: ignore[name-defined,misc]
            response_class = _TimedResponse

            def connect(self) -> None:
                super().connect()
                mark(self.sock)

            def request(self, *args: Any, **kwargs: Any) -> None:
                mark(self.sock)
                super().request(*args, **kwargs)

        pool.ConnectionCls = Tracked
        return manager

    def _mark(self, connection: socket.socket | None) -> None:
        if connection:
            with self._lock:
                self._callers[connection] = _this_thread.caller

    def exchange(
        self,
        caller: object,
        endpoint: Endpoint,
        route: str,
        body: bytes | None,
        timeout: float,
        method: str | None = None,
    ) -> Response:
        _this_thread.caller = id(caller)
        with self._lock:
            pool = self._pool = self._pool or self._make_pool()
        query = urlsplit(endpoint.base_url).query
        _this_thread.deadline = time.monotonic() + timeout
        try:
            response = pool.urlopen(
                method or ("GET" if body is None else "POST"),
                f"{self._address}/{route}" + (f"?{query}" if query else ""),
                body=body,
                headers=request_headers(endpoint),
                timeout=urllib3.Timeout(connect=min(timeout, _CONNECT_SECONDS), read=timeout),
                redirect=False,  # A redirect would take the key elsewhere.
                preload_content=False,
            )
            content = bytearray()
            while chunk := response.read1(2**18):
                content += chunk
                if len(content) > _LARGEST_BODY:
                    response.close()
                    raise NetworkError("the reply never ended", timed_out=True)
            response.release_conn()
        except (urllib3.exceptions.ConnectTimeoutError, urllib3.exceptions.ProxyError) as error:
            reason = error.__cause__ or type(error).__name__
            raise NetworkError(f"cannot connect ({reason})", unreachable=True) from None
        except urllib3.exceptions.ReadTimeoutError:
            raise NetworkError(f"no reply within {timeout:g} s", timed_out=True) from None
        except urllib3.exceptions.SSLError as error:
            raise NetworkError(f"TLS failed ({error})", unreachable=True) from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise NetworkError(f"the connection broke ({type(error).__name__})") from None
        return Response(response.status, bytes(content), _retry_after(response.headers))

    def abort(self, caller: object) -> None:
        with self._lock:
            for connection, last in list(self._callers.items()):
                if last == id(caller):
                    with contextlib.suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._pool = None  # A pool closes its connections once no exchange holds it.


def backoff(first: float, longest: float) -> Callable[[RetryCallState], float]:
    """Pauses that double. Each is cut by up to half, so that requests do not return together."""
    doubling = wait_exponential(first, longest)
    return lambda state: doubling(state) * random.uniform(0.5, 1.0)


def pauses(wait: Callable[[RetryCallState], float]) -> Iterator[float]:
    """The seconds that `wait` gives in turn, for a caller that does its own waiting."""
    state = RetryCallState(Retrying(), None, (), {})
    while True:
        yield wait(state)
        state.prepare_for_next_attempt()

"""Gateways that share their resources, as a service's users do."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from memory_toolkits.core.errors import FatalError
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.endpoints import Connection
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.inference_utils.settings import GatewaySettings
from tests.support.mock_server import MockServer


def ask(gateway, server, prompt):
    with Scope(gateway) as scope:
        return ChatModel(scope, Models().resolve("any", Connection(server.url))).ask(
            prompt, operation=""
        )


def hold(server):
    """Requests wait for the event."""
    release = threading.Event()
    server.reply = lambda body: release.wait(60) and "done"
    return release


def until(condition):
    while not condition():
        time.sleep(0.01)


def test_a_hanging_or_queued_call_is_cancelled_alone(server):
    release, shared = hold(server), Resources(GatewaySettings(max_concurrency=2))
    hanging, other, queued = (Gateway(shared=shared) for _ in range(3))
    with ThreadPoolExecutor() as pool:
        calls = {gateway: pool.submit(ask, gateway, server, "Hi") for gateway in (hanging, other)}
        until(lambda: server.in_flight == 2)
        calls[queued] = pool.submit(ask, queued, server, "Hi")
        until(lambda: shared.limiter(())._queue)
        for gateway in (queued, hanging):
            gateway.stop(FatalError("Cancelled"), grace=0)
            with pytest.raises(FatalError, match="Cancelled"):
                calls[gateway].result(30)
        release.set()
        assert calls[other].result() == "done"
    assert len(server.requests) == 2


def test_a_full_endpoint_does_not_hold_up_another(server):
    release = hold(server)
    shared = Resources(GatewaySettings(max_concurrency=1), limit_each_endpoint=True)
    with ThreadPoolExecutor() as pool, MockServer() as healthy:
        slow = pool.submit(ask, Gateway(shared=shared), server, "Hi")
        until(lambda: server.in_flight)
        assert ask(Gateway(shared=shared), healthy, "Hi") == "Hi"
        assert not slow.done()
        release.set()

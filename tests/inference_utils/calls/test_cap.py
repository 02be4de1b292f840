"""The cap bounds what a provider can bill, whatever becomes of each attempt."""

import contextlib
import random
import threading
from dataclasses import replace

import pytest

from memory_toolkits.core.errors import InputError, LocalLimitError, MemtkError
from memory_toolkits.inference_utils.accounting.ledger import account_of
from memory_toolkits.inference_utils.backend import CHAT
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.inference_utils.settings import GatewaySettings
from memory_toolkits.inference_utils.threads import parallel_map
from tests.support.mock_server import Reply, count_tokens, error_reply

FREE_FAULTS = ("429", "500")
BILLED_FAULTS = ("reset", "stall", "broken", "short", "error", "error without usage", "504")


class Provider:
    """Bills gpt-4o-mini's prices for every attempt that reaches its model, at the full limit."""

    def __init__(self, server, choose_fault=lambda: None):
        self.billed, self._choose_fault, self._lock = 0.0, choose_fault, threading.Lock()
        server.intercept, server.stall_seconds = self._serve, 0.5

    def _serve(self, request):
        read = count_tokens(request.prompt)
        written = request.body.get("max_tokens", 16384) * request.body.get("n", 1)
        with self._lock:
            if (fault := self._choose_fault()) not in FREE_FAULTS:
                self.billed += (read * 0.15 + written * 0.6) / 1e6
        usage = {"prompt_tokens": read, "completion_tokens": written}
        special = {
            "error": Reply("Half of", finish_reason="error", usage=usage),
            "error without usage": Reply("Half of", finish_reason="error", usage={}),
            "504": error_reply(504, "The upstream took too long"),
        }
        return special.get(fault) or Reply("fine", usage=usage, fault=fault)


@contextlib.contextmanager
def capped(
    folder, cap, model="gpt-4o-mini", account="test", shared_limit=None, parameters=None, **settings
):
    limits = GatewaySettings(max_cost=cap, retry_seconds=1, request_timeout=0.2, **settings)
    with Gateway(limits, shared_limit=shared_limit) as gateway:
        gateway.resources.keep_ledger(folder, [account])
        with Scope(gateway, stop_at_transient=False) as scope:
            yield ChatModel(scope, replace(Models().resolve(model), parameters=parameters or {}))


def ask_many(chat, count, workers=16):
    """How each question ended. It fails, and does not hang, if they never do."""

    def ask(number):
        try:
            return chat.ask(f"Question {number}. " + "word " * 400, operation="test")
        except MemtkError as error:
            return type(error)

    ends = []
    thread = threading.Thread(
        target=lambda: ends.extend(parallel_map(ask, range(count), workers)), daemon=True
    )
    thread.start()
    thread.join(60)
    assert not thread.is_alive(), "the requests wait for each other"
    return ends


@pytest.mark.parametrize("seed", range(12))
def test_under_any_faults_work_ends_within_the_cap(server, tmp_path, seed):
    chance = random.Random(seed)
    cap, slots = chance.choice([0.001, 0.003, 0.01, 1]), chance.choice([1, 2, 4, 16])
    faults = [*FREE_FAULTS * 3, *BILLED_FAULTS, *[None] * 40]
    provider = Provider(server, lambda: chance.choice(faults))
    cluster = threading.Semaphore(slots) if seed % 2 else None
    for _ in range(2):
        with capped(tmp_path, cap, shared_limit=cluster, max_concurrency=slots) as chat:
            ends = ask_many(chat, 24)
    assert 0 < provider.billed <= cap
    assert (LocalLimitError in ends) == (cap < 1)


def test_a_paused_request_holds_neither_money_nor_the_clusters_place(server, tmp_path):
    faults = iter(["429"])
    server.intercept = lambda request: Reply("fine", fault=next(faults, None))
    cluster = threading.Semaphore(1)
    with capped(tmp_path, 0.001, shared_limit=cluster, max_concurrency=1) as chat:
        assert ask_many(chat, 3) == ["fine"] * 3


@pytest.mark.parametrize("fault", BILLED_FAULTS)
def test_an_attempt_that_may_be_billed_counts(server, tmp_path, fault):
    provider = Provider(server, lambda: fault)
    with capped(tmp_path, 0.0012) as chat:
        assert ask_many(chat, 1) == [LocalLimitError]
        reported = sum(usage.calls for usage in chat.scope.gateway.spent.totals())
    assert 0.0006 < provider.billed <= 0.0012
    assert reported == (len(server.requests) if fault == "error" else 0)


@pytest.mark.parametrize("fault", FREE_FAULTS)
def test_a_refused_attempt_costs_nothing(server, tmp_path, fault):
    faults = iter([fault] * 4)
    Provider(server, lambda: next(faults, None))
    with capped(tmp_path, 0.0007) as chat:
        assert ask_many(chat, 1) == ["fine"]


def test_each_of_n_replies_is_held(server, tmp_path):
    provider = Provider(server)
    with capped(tmp_path, 0.01, parameters={"n": 8}) as chat:
        assert LocalLimitError in ask_many(chat, 16)
    assert 0.005 < provider.billed <= 0.01


def test_a_request_without_a_limit_gets_one_that_grows_to_fit(server, tmp_path):
    server.reply = lambda body: Reply(
        "long", finish_reason="length" if body["max_tokens"] < 5000 else "stop"
    )
    with capped(tmp_path, 1) as chat:
        reply = chat.send(CHAT, {"messages": [{"role": "user", "content": "Go"}]}, operation="")
        assert sum(usage.calls for usage in chat.scope.gateway.spent.totals()) == 2
    assert reply["choices"][0]["finish_reason"] == "stop"


def test_a_cap_covers_uncapped_work_of_the_same_name_alone(server, tmp_path):
    faults = iter(["short", "short"])
    Provider(server, lambda: next(faults, None))
    with capped(tmp_path, None, account=account_of("Notes", "a")) as chat:
        ask_many(chat, 1)
    for name, end in [("Notes", LocalLimitError), ("Note", "fine")]:
        with capped(tmp_path, 0.0015, account=account_of(name, "b")) as chat:
            assert ask_many(chat, 1) == [end]


def test_earlier_work_without_a_price_is_not_free(server, tmp_path):
    with capped(tmp_path, None, "house-model") as chat:
        ask_many(chat, 1)
    with capped(tmp_path, 1) as chat, pytest.raises(InputError, match="price for 'house-model'"):
        chat.ask("Hello?", operation="test")

"""What the gateway does with each way in which a server can fail."""

import json
import logging
import socket

import pytest
from pydantic import BaseModel

from memory_toolkits.core.errors import FatalError, InputError, ItemError, TransientError
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.inference_utils.settings import GatewaySettings
from memory_toolkits.inference_utils.threads import parallel_map
from tests.support.mock_server import PASSING_FAULTS, MockServer, Reply, error_reply

pytestmark = pytest.mark.slow


class Colour(BaseModel):
    name: str


@pytest.fixture
def open_chat(request):
    def open_chat(model="gpt-4o-mini", api_config_path=None, **settings):
        quick = {"retry_seconds": 1, "request_timeout": 20}
        gateway = Gateway(GatewaySettings(**quick | settings))
        request.addfinalizer(gateway.close)
        return ChatModel(Scope(gateway), Models.read({}, api_config_path).resolve(model))

    return open_chat


def ask(chat, prompt="Hello?"):
    return chat.ask(prompt, operation="test")


def ask_many(chat, count=12):
    return parallel_map(lambda number: ask(chat, f"Question {number}"), range(count), count)


def script(server, *replies):
    waiting = list(replies)
    server.reply = lambda body: waiting.pop(0) if waiting else "fine"


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_passing_fault_is_retried_and_not_counted(server, open_chat, fault):
    script(server, Reply(fault=fault), Reply(fault=fault))
    chat = open_chat(request_timeout=0.5)
    assert ask(chat) == "fine"
    assert chat.scope.usage()[0].calls == 1


def test_retry_after_is_honoured(server, open_chat):
    script(server, error_reply(429, "Slow down", **{"Retry-After": "0.4"}))
    assert ask(open_chat()) == "fine"
    assert server.requests[1].started - server.requests[0].ended >= 0.4


def test_a_wait_beyond_all_patience_is_reported_and_not_slept(server, open_chat):
    script(server, error_reply(429, "Daily limit", **{"Retry-After": "86400"}))
    with pytest.raises(TransientError, match="wait of 86400 s"):
        ask(open_chat())


def test_concurrency_eases_off_under_rate_limits(server, open_chat):
    server.latency = 0.05
    crowding = []

    def refuse_a_crowd(request):
        crowding.append(server.in_flight)
        return Reply(fault="429") if server.in_flight > 3 else None

    server.intercept = refuse_a_crowd
    assert len(ask_many(open_chat(retry_seconds=10), 160)) == 160
    assert max(crowding[:40]) > 8
    assert min(max(crowding[n : n + 20]) for n in range(len(crowding) - 60)) <= 8


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (error_reply(401, "Incorrect API key provided", "invalid_api_key"), "refused the API key"),
        (error_reply(400, "API key not valid."), "refused the API key"),
        (error_reply(404, "No such model", "model_not_found"), "does not serve this model"),
        (error_reply(429, "Check your plan", "insufficient_quota"), "no quota"),
        (error_reply(429, "Out of credit", "credit_balance_exhausted"), "no quota"),
        (error_reply(402, "Payment required"), "no quota"),
        (error_reply(400, "smol does not support tools"), "tool calling"),
    ],
)
def test_a_fatal_fault_stops_everything_without_retries(server, open_chat, reply, message):
    server.reply = lambda body: reply
    chat = open_chat(max_concurrency=2)
    with pytest.raises(FatalError, match=message):
        ask_many(chat)
    with pytest.raises(FatalError, match=message):
        ask(chat)
    assert len(server.requests) <= 2


def test_a_closed_port_is_fatal(open_chat, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{reserved.getsockname()[1]}/v1")
        with pytest.raises(FatalError, match="cannot connect"):
            ask(open_chat())


def test_a_hung_server_is_fatal_long_before_the_request_times_out(server, open_chat):
    server.hung = True
    with pytest.raises(FatalError, match="stopped answering"):
        ask(open_chat(request_timeout=3600))


def test_a_slow_server_is_not_taken_for_a_hung_one(server, open_chat):
    server.latency = 2.5
    script(server)
    assert ask(open_chat()) == "fine"
    assert len(server.requests) == 1


def test_one_failing_request_is_latched_and_many_are_an_outage(server, open_chat):
    server.reply = lambda body: error_reply(500, "Something odd")
    chat = open_chat()
    with pytest.raises(TransientError, match="Something odd"):
        ask(chat)
    with pytest.raises(TransientError):
        chat.scope.check()

    gateway = chat.scope.gateway
    for _ in range(2):
        with Scope(gateway) as scope, pytest.raises((FatalError, TransientError)):
            ask(ChatModel(scope, Models().resolve("gpt-4o-mini")))
    with pytest.raises(FatalError, match="Something odd"):
        gateway.check()


def test_an_unknown_refusal_of_everything_is_fatal_even_after_a_success(server, open_chat):
    chat = open_chat()
    ask(chat)
    server.reply = lambda body: error_reply(400, "Your organisation is suspended")
    with pytest.raises(FatalError, match="suspended"):
        ask(chat)


def api_config(folder, keys, urls):
    path = folder / "api.json"
    path.write_text(json.dumps({"api_keys": keys, "base_urls": urls}))
    return path


def test_keys_rotate_and_a_dead_one_is_set_aside(server, open_chat, tmp_path, caplog):
    keys = ["sk-first-key", "sk-revoked-key", "sk-third-key"]
    server.intercept = lambda request: (
        error_reply(401, f"Bad key {request.key}") if "revoked" in request.key else None
    )
    chat = open_chat(api_config_path=api_config(tmp_path, keys, [server.url] * 3))
    with caplog.at_level(logging.WARNING):
        for number in range(12):
            ask(chat, f"Question {number}")

    used = [request.key for request in server.requests]
    assert used.count("sk-revoked-key") == 1
    assert min(used.count("sk-first-key"), used.count("sk-third-key")) >= 5
    assert "(key 2)" in caplog.text
    assert "sk-revoked-key" not in caplog.text


def test_a_dead_address_among_several_is_passed_over(server, open_chat, tmp_path):
    with MockServer() as gone:
        pass
    path = api_config(tmp_path, ["sk-one", "sk-two"], [gone.url, server.url])
    assert len(ask_many(open_chat(api_config_path=path))) == 12


def test_no_key_for_the_hosted_api_names_the_alternatives(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    with Gateway() as gateway, pytest.raises(InputError, match="vllm:REPO"):
        gateway.require(Models().resolve("gpt-4o-mini"))


LONG_PROMPT = "The quick brown fox jumps over the lazy dog. " * 500


def read_only(tokens):
    return Reply("an answer", usage={"prompt_tokens": tokens, "completion_tokens": 2})


@pytest.mark.parametrize(
    ("reply", "kind", "requests"),
    [
        (Reply(None, message={"refusal": "I cannot help"}), "refusal", 1),
        (Reply("", finish_reason="content_filter"), "content_filter", 1),
        (error_reply(400, "Filtered", "content_filter"), "content_filter", 1),
        (error_reply(400, "Too long", "context_length_exceeded"), "context_overflow", 1),
        (error_reply(400, "exceeds the available context size"), "context_overflow", 1),
        (error_reply(429, "Request too large for gpt-4o-mini on TPM"), "context_overflow", 1),
        (error_reply(400, "Something odd"), "rejected", 2),
        (read_only(512), "prompt_truncated", 1),
        (read_only(4096), "prompt_truncated", 1),
        (Reply("  "), "empty_reply", 3),
        (Reply("<think>Let me see"), "empty_reply", 3),
        (Reply("It was on", finish_reason="length"), "cut_off", 3),
    ],
)
def test_an_item_fault_spares_the_other_items(server, open_chat, reply, kind, requests):
    server.reply = lambda body: reply if "fox" in body["messages"][0]["content"] else "fine"
    chat = open_chat()
    with pytest.raises(ItemError) as failure:
        ask(chat, LONG_PROMPT)
    assert (failure.value.kind, len(server.requests)) == (kind, requests)
    assert ask(chat) == "fine"


def test_another_tokenizers_count_is_not_taken_for_truncation(server, open_chat):
    script(server, read_only(4700), read_only(8192))
    chat = open_chat()
    assert ask(chat, LONG_PROMPT) == ask(chat, LONG_PROMPT) == "an answer"


def test_a_cut_off_reply_is_asked_again_with_more_room(server, open_chat):
    script(server, Reply("It was", finish_reason="length"))
    assert ask(open_chat()) == "fine"
    assert [request.body["max_tokens"] for request in server.requests] == [512, 1024]


def test_an_invalid_reply_is_asked_again_with_the_complaint(server, open_chat):
    script(server, {"colour": "red"}, {"name": "red"})
    assert open_chat().ask_json("A colour?", Colour, operation="test").name == "red"
    assert "name: Field required" in server.requests[1].prompt


@pytest.mark.parametrize("refused", [{"json_schema"}, {"json_schema", "json_object"}])
def test_a_refused_schema_steps_down_once(server, open_chat, refused):
    def reply(body):
        if body.get("response_format", {}).get("type") in refused:
            return error_reply(400, "This response_format type is unavailable")
        return '```json\n{"name": "red"}\n```'

    server.reply = reply
    chat = open_chat()
    for _ in range(2):
        assert chat.ask_json("A colour?", Colour, operation="test").name == "red"
    assert len(server.requests) == 2 + len(refused)
    assert '"name"' in server.requests[-1].prompt


@pytest.mark.parametrize(
    ("model", "requests"), [("o4-mini", 1), ("gpt-5-mini", 1), ("deployed", 3)]
)
def test_reasoning_models_get_the_parameters_that_they_take(server, open_chat, model, requests):
    def reply(body):
        if "max_tokens" in body:
            return error_reply(400, "Unsupported: 'max_tokens'. Use 'max_completion_tokens'.")
        if "temperature" in body:
            return error_reply(400, "Unsupported value: 'temperature' does not support 0.")
        return "Paris"

    server.reply = reply
    assert ask(open_chat(model)) == "Paris"
    assert len(server.requests) == requests
    assert server.requests[-1].body["max_completion_tokens"] > 8000


def test_thinking_is_removed_and_given_room(server, open_chat):
    server.reply = lambda body: "<think>Is it {Lyon}? No.</think>\n\nParis"
    chat = open_chat("qwen3")
    assert ask(chat) == ask(chat) == "Paris"
    assert server.requests[1].body["max_tokens"] > 8000

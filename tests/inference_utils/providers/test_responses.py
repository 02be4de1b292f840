"""Models that take tools, or anything at all, only through the Responses API."""

import json
from dataclasses import replace

import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import BaseModel, TypeAdapter

from memory_toolkits.core.errors import FatalError
from memory_toolkits.inference_utils.backend import CHAT, RESPONSES
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.journal import JournalWriter, read_journal
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.inference_utils.providers import presets
from memory_toolkits.inference_utils.settings import GatewaySettings
from tests.support import providers
from tests.support.harness import layer_flags, leaderboard_rows, scripted_replies
from tests.support.mock_server import Reply, error_reply

TOOL = {"name": "save", "parameters": {"type": "object", "properties": {}}}
CALL = {"id": "call_7", "type": "function", "function": {"name": "save", "arguments": "{}"}}
REQUEST = {
    "messages": [
        {"role": "system", "content": "Keep notes."},
        {"role": "user", "content": [{"type": "text", "text": "I moved to Porto."}]},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call_7", "content": "Saved."},
    ],
    "tools": [{"type": "function", "function": TOOL}],
    "tool_choice": {"type": "function", "function": {"name": "save"}},
    "max_tokens": 100,
    "temperature": 0.0,
    "seed": 1,
}


class City(BaseModel):
    name: str


@pytest.fixture(autouse=True)
def like_openai(server):
    providers.refuse_as(server, providers.openai)
    server.reply = lambda body: Reply(tool_calls=[("save", {"city": "Porto"})])


def with_chat(action, name="gpt-6-luna", journal=None, **parameters):
    with (
        Gateway(GatewaySettings(retry_seconds=1)) as gateway,
        Scope(gateway, journal=journal) as scope,
    ):
        return action(ChatModel(scope, replace(Models().resolve(name), parameters=parameters)))


def call_tool(chat):
    return chat.send(CHAT, REQUEST, operation="test")


def test_a_tool_call_goes_there_and_comes_back_as_a_chat_and_is_replayed(server, tmp_path):
    reply = with_chat(call_tool, journal=tmp_path)
    assert with_chat(call_tool, journal=tmp_path) == reply
    [request] = server.requests
    assert request.route == RESPONSES
    TypeAdapter(ResponseCreateParamsNonStreaming).validate_python(request.body)
    assert request.body == {
        "model": "gpt-6-luna",
        "input": [
            {"role": "system", "content": "Keep notes."},
            {"role": "user", "content": [{"type": "input_text", "text": "I moved to Porto."}]},
            {"type": "function_call", "call_id": "call_7", "name": "save", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "call_7", "output": "Saved."},
        ],
        "tools": [{"type": "function", "strict": False, **TOOL}],
        "tool_choice": {"type": "function", "name": "save"},
        "max_output_tokens": 100 + 8192,
        "store": False,
    }
    completion = ChatCompletion.model_validate(reply)
    [call] = completion.choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Porto"}
    assert completion.usage.prompt_tokens == request.usage["prompt_tokens"]


def test_the_users_effort_is_sent_in_each_apis_words(server):
    with_chat(call_tool, reasoning_effort="high")
    with_chat(call_tool, reasoning_effort="none")
    with_chat(lambda c: c.send(RESPONSES, {"input": "Hi"}, operation=""), reasoning_effort="low")
    high, none, low = server.requests
    assert (high.route, high.body["reasoning"]) == (RESPONSES, {"effort": "high"})
    assert (none.route, none.body["reasoning_effort"]) == (CHAT, "none")
    assert low.body["reasoning"] == {"effort": "low"}


@pytest.mark.parametrize(("name", "refusals"), [("gpt-6.2-pro", 0), ("my-deployment", 1)])
def test_a_model_that_speaks_no_other_api_is_asked_in_it(server, name, refusals):
    only = error_reply(404, "This model is only supported in v1/responses.")
    server.intercept = lambda request: only if request.route == CHAT else None
    replies = iter([Reply("Por", finish_reason=end) for end in ("error", "length")])
    server.reply = lambda body: next(replies, {"name": "Porto"})
    assert with_chat(lambda c: c.ask_json("Where?", City, operation=""), name).name == "Porto"
    assert [r.route for r in server.requests] == [CHAT] * refusals + [RESPONSES] * 3
    assert server.requests[-1].body["text"]["format"]["schema"]["required"] == ["name"]


@pytest.mark.parametrize("status", [400, 404, 405, 501])
def test_a_server_without_it_stops_the_work_and_the_setting_is_named(server, status):
    server.intercept = lambda request: error_reply(status, "No such route")
    with pytest.raises(FatalError, match=r'Responses API.*reasoning_effort = "none"'):
        with_chat(call_tool)
    assert {request.route for request in server.requests} == {RESPONSES}


def test_a_recorded_reply_without_reasoning_is_replaced_once(server, tmp_path):
    with_chat(call_tool, journal=tmp_path / "new")
    [record] = read_journal(tmp_path / "new")
    record["usage"]["parameters"]["reasoning_effort"] = ["none"]
    writer = JournalWriter(tmp_path / "old")
    writer.append(record)
    writer.close()
    for _ in range(2):
        with_chat(call_tool, journal=tmp_path / "old")
    assert len(server.requests) == 2


@pytest.mark.slow
def test_all_layers_get_one_effort_and_a_row_that_had_none_is_told_apart(
    memtk, server, monkeypatch
):
    server.reply = scripted_replies
    models = ["--llm-model", "gpt-6-luna", "--embedder", "text-embedding-3-small"]
    command = ["run", *layer_flags("A-MEM", "MemGPT"), *models, "--end-idx", 1]
    with monkeypatch.context() as earlier:  # As the earlier releases sent tools.
        none = presets.Quirk("forced_tool", {"reasoning_effort": "none"}, (None,), "luna", "^$")
        dialect = "memory_toolkits.inference_utils.providers.openai_compatible.dialect"
        earlier.setattr(f"{dialect}.QUIRKS", [none])
        earlier.setattr("memory_toolkits.planning.plan.needs_responses", lambda *model: None)
        earlier.setattr(presets, "needs_responses", lambda *model: None)
        assert memtk(*command)[0] == 0
    server.requests.clear()

    status, output = memtk(*command)
    assert status == 0 and "Reasoning effort of gpt-6-luna: the provider's default" in output
    assert {r.route for r in server.chats if "tools" in r.body} == {RESPONSES}
    assert not any({"reasoning", "reasoning_effort"} & r.body.keys() for r in server.chats)
    assert {
        row["label"]: (
            row["provenance"]["reasoning_effort"]["gpt-6-luna"],
            "unequal_effort" in row["doubts"],
        )
        for row in leaderboard_rows("runs")
    } == {
        "A-MEM": (["default"], False),
        "MemGPT": (["default"], False),
        "MemGPT reasoning_effort=none": (["default", "none"], True),
    }

"""Replies, vectors and ledgers that must not pass as they are."""

import base64
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.core.reply_text import with_whole_characters, without_reasoning
from memory_toolkits.inference_utils.backend import CHAT
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.models import Models
from tests.support.harness import MODELS, leaderboard_rows
from tests.support.mock_server import Reply, error_reply


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<thought>A city?</thought>Porto", "Porto"),
        ("<REASONING>\nHm.\n</REASONING>\n<think>Yes.</think>\n\nPorto", "Porto"),
        ("[THINK]Hm.[/THINK]Porto", "Porto"),
        ("The tag was in the prompt.</think>Porto", "Porto"),
        ("Porto <reflection>Surely.</reflection>", "Porto"),
        ("<thinking>It never ends", ""),
        ("She typed <think> by mistake", "She typed <think> by mistake"),
        ('<think>Hm.</think>{"fact": "uses </think>"}', '{"fact": "uses </think>"}'),
    ],
)
def test_reasoning_is_removed(text, answer):
    assert without_reasoning(text) == answer


@given(st.text(st.sampled_from(["\ud83d", "\ude00", "😀", "\\", "u", "d83d"[0], "8", "3", '"'])))
def test_json_with_halves_of_characters_stays_json_and_becomes_encodable(text):
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert json.loads(with_whole_characters(json.dumps(text))) == whole


def test_libraries_get_a_regular_reply_also_from_the_journal(server, tmp_path):
    parts = [
        {"type": "thinking", "text": "Hm."},
        {"type": "text", "text": "<thought>a</thought>Hi"},
    ]
    calls = [("save", {"fact": "Pixel \ud83d"})]
    server.reply = lambda body: Reply(tool_calls=calls, message={"content": parts})
    for _ in range(2):
        with Gateway() as gateway, Scope(gateway, journal=tmp_path) as scope:
            request = {"messages": [{"role": "user", "content": "Hello"}]}
            message = ChatModel(scope, Models().resolve("any")).send(CHAT, request, operation="")[
                "choices"
            ][0]["message"]
        assert message["content"] == "Hi"
        assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == {
            "fact": "Pixel \ufffd"
        }
    assert len(server.requests) == 1


def dataset(text):
    sample = Path(__file__).parents[3] / "memory_toolkits/datasets/samples/locomo.json"
    content = json.loads(sample.read_text())[:1]
    content[0]["conversation"]["session_1"][0]["text"] = text
    Path("a.json").write_text(json.dumps(content))
    return ["run", "--memory-type", "NaiveRAG", "--dataset-path", "a.json", *MODELS]


@pytest.mark.parametrize(
    ("words", "limit", "embedder"),
    [
        (15_000, 10**6, "text-embedding-3-small"),
        (600, 2000, "served"),
        pytest.param(
            600, 0, "local:sentence-transformers/all-MiniLM-L6-v2", marks=pytest.mark.slow
        ),
    ],
)
def test_a_cut_turn_is_counted_also_from_the_cache(memtk, server, words, limit, embedder):
    refusal = error_reply(500, "input too long: 600 tokens > n_ctx 512")
    server.intercept = lambda r: refusal if max(map(len, r.body["input"])) > limit else None
    command = [*dataset("bee " * words), "--retrieval-only", "--embedder", embedder]
    for more in ([], ["--rerun"]):
        server.requests.clear()
        status, output = memtk(*command, *more)
        assert status == 0 and "text_cut_for_embedding" in output
        assert leaderboard_rows("runs")[0]["fallbacks"] == {"text_cut_for_embedding": 1}
    assert not server.requests


def test_vectors_of_zeros_name_the_embedder_and_are_not_kept(memtk, server):
    def zeros(request):
        item = {"embedding": base64.b64encode(bytes(256)).decode()}
        return Reply(body={"data": [item] * len(request.body["input"])})

    server.intercept, command = zeros, [*dataset("Hello"), "--retrieval-only"]
    status, output = memtk(*command)
    assert status == 1 and "'text-embedding-3-small' returned a vector of zeros" in output
    assert not list(Path("runs").rglob("*.data"))
    server.intercept = lambda request: None
    assert memtk(*command)[0] == 0


def test_a_ledger_of_zeros_is_named_and_nothing_is_spent(memtk, server):
    command = [*dataset("Hello"), "--max-cost", 1]
    assert memtk(*command, "--max-questions", 1)[0] == 0
    [ledger] = Path("runs").glob(".memtk/spend/*/*.log")
    ledger.write_bytes(bytes(ledger.stat().st_size))
    server.requests.clear()
    status, output = memtk(*command)
    assert (status, server.requests) == (2, []) and ledger.name in output

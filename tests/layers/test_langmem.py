import json
from functools import partial

import pytest

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Query, Turn
from memory_toolkits.layers.langmem import LangMem
from memory_toolkits.layers.registry import make_config
from tests.support.langmem_replies import patch, reply
from tests.support.mock_server import Reply, error_reply
from tests.support.third_party import TURNS

pytestmark = pytest.mark.slow

pytest.importorskip("trustcall")

CUT_OFF = {"id": "call_0", "type": "function", "function": {"name": "Memory", "arguments": '{"co'}}


@pytest.fixture
def make_layer(make_layer):
    """One turn a call. Batches are in test_batches.py."""
    return partial(make_layer, batch="turn", enable_deletes=True)


@pytest.fixture(autouse=True)
def _scripted(server):
    server.reply = reply


def losses(layer):
    return [(fallback.kind, fallback.item) for fallback in layer.services.fallbacks]


def test_the_toolkits_keys_work(make_layer, server):
    layer = make_layer(
        LangMem,
        user_id="dummy",
        llm_model="openai:gpt-4.1-mini",
        embedder="",
        retriever_name_or_path="openai:text-embedding-3-small",
        retriever_dim=1536,
        query_limit=40,
        enable_inserts=True,
        enable_deletes=False,
        query_model="openai:gpt-4.1-nano",
        embedding_api_key="sk-embedding-key",
        embedding_base_url=server.url,
    )
    layer.add_messages(TURNS)
    calls = {(u.model, u.operation): u.calls for u in layer.services.scope.usage() if u.calls}
    assert calls == {("gpt-4.1-mini", "manage"): 6, ("gpt-4.1-nano", "query"): 6}
    assert {request.key for request in server.embeddings} == {"sk-embedding-key"}
    assert layer.retrieve(Query("cello"), 1)[0].source_ids == ("t2", "t5")  # Patched, not removed.
    assert losses(layer) == []


def test_a_query_limit_that_looks_nothing_up_is_refused():
    with pytest.raises(InputError, match="query_limit below 4"):
        make_config(LangMem, {"query_limit": 3})


@pytest.mark.parametrize(
    "broken",
    [
        "Noted!",
        Reply(message={"tool_calls": [CUT_OFF]}),
        Reply(tool_calls=[patch("no-such-memory", "Plays the cello")]),
        Reply(tool_calls=[("PatchDoc", {"patches": []})]),
        Reply(tool_calls=[("Memory", {"text": "Plays the cello"})]),
        Reply(tool_calls=[("Remember", {"content": "Plays the cello"})]),
    ],
)
def test_a_broken_reply_is_counted_after_few_calls(broken, make_layer, server):
    layer = make_layer(LangMem)
    layer.add_messages(TURNS[:1])
    server.reply = lambda body: broken
    layer.add_messages(TURNS[1:2])
    assert len(server.chats) <= 1 + 3
    server.reply = reply
    layer.add_messages(TURNS[2:3])
    assert [item for _, item in losses(layer)] == ["t2"]
    assert layer.stored_source_ids() == {"t1", "t3"}


def test_a_repaired_call_is_no_loss_and_replays(make_layer, server, tmp_path):
    def repair_when_asked(body):
        if "PatchFunctionErrors" not in json.dumps(body["tools"]):
            return Reply(tool_calls=[("Memory", {}), ("Memory", {})])
        call_id = body["messages"][-1]["tool_call_id"]
        patches = [{"op": "add", "path": "/content", "value": f"Mended {call_id}"}]
        arguments = {"json_doc_id": call_id, "planned_edits": "Add it.", "patches": patches}
        return Reply(tool_calls=[("PatchFunctionErrors", arguments)])

    server.reply = repair_when_asked
    for _ in range(2):
        layer = make_layer(LangMem, journal=tmp_path / "journal")
        layer.add_message(TURNS[0])
        found = {memory.content for memory in layer.retrieve(Query("Mended"), 5)}
        assert (found, losses(layer)) == ({"Mended call_0", "Mended call_1"}, [])
    assert len(server.chats) == 3


def test_a_memory_that_cannot_be_embedded_is_counted(make_layer, server):
    server.intercept = lambda request: (
        error_reply(400, "Filtered", "content_filter")
        if request.route == "embeddings" and "Tomas says" in request.prompt
        else None
    )
    layer = make_layer(LangMem)
    layer.add_messages(TURNS[:2])
    assert (losses(layer), layer.stored_source_ids()) == ([("dropped_memory", "t2")], {"t1"})


def test_an_empty_memory_text_is_counted_and_does_not_break_saving(make_layer, server, tmp_path):
    server.reply = lambda body: Reply(tool_calls=[("Memory", {"content": t}) for t in ("", "Red")])
    layer = make_layer(LangMem)
    layer.add_message(TURNS[0])
    (folder := tmp_path / "saved").mkdir()
    layer.save_memory(folder)
    loaded = make_layer(LangMem)
    loaded.load_memory(folder)
    assert loaded.retrieve(Query("Red"), 5) == layer.retrieve(Query("Red"), 5)
    assert loaded.retrieve(Query("Red"), 1)[0].content == "Red"


@pytest.mark.parametrize(
    ("said", "lost"), [("Nothing here is worth keeping.", 0), ('Memory({"content": "Hi"})', 1)]
)
def test_storing_nothing_from_a_greeting_is_no_loss(said, lost, make_layer, server):
    server.reply = lambda body: reply(body) if body.get("tool_choice") == "required" else said
    layer = make_layer(LangMem)
    layer.add_message(Turn("t1", "Ada", "Good morning!"))
    assert layer.stored_source_ids() == set()
    assert len(layer.services.fallbacks) == lost

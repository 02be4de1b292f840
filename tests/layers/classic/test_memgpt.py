import json
import re

import pytest

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Query
from memory_toolkits.layers.classic.memgpt import MemGPT
from memory_toolkits.layers.classic.memgpt.config import WARNING
from tests.support.classic_replies import DONE, FILTERED, TOO_LONG, calls, chat, step_of
from tests.support.mock_server import Reply

SMALL = {"context_window": 1800, "core_chars": 200}
QUESTION = Query("Who said it?")


def append(content, **more):
    return "core_memory_append", {"name": "human", "content": content, **more}


def insert(content, **more):
    return "archival_memory_insert", {"content": content, **more}


def find(query, **more):
    return "conversation_search", {"query": query, **more}


def raw(*tool_calls):
    return Reply(message={"tool_calls": list(tool_calls)})


def ranked_ids(memories):
    return [id_ for memory in memories if memory.ranked for id_ in memory.source_ids]


@pytest.mark.parametrize("wake", ["turn", "session"])
def test_each_flush_follows_one_warning_and_no_message_leaves_unread(build, server, asked, wake):
    layer = build(MemGPT, chat(60, a_day=25), wake=wake, **SMALL)
    events = "".join(
        "F" if step_of(r.body) == "summarise" else "W" * (WARNING in r.prompt) for r in server.chats
    )
    assert re.fullmatch("(WF){2,}W?", events)
    read = set(re.findall(r"^#(\d+)", "\n".join(asked("manage")), re.MULTILINE))
    summed_up = re.findall(
        r"topic(\d+)x", "".join(t.partition("Messages:")[2] for t in asked("summarise"))
    )
    queued = [m.source_ids[0][1:] for m in layer.retrieve(QUESTION, 0) if m.source_ids]
    assert summed_up + queued == [str(n) for n in range(1, 61)]
    assert read >= set(summed_up)
    assert asked("summarise")[1].startswith("Summary so far:")
    for request in server.chats:
        whole = request.prompt + json.dumps(request.body.get("tools"))
        assert layer.services.count_tokens(whole) < SMALL["context_window"] + 50
    assert not layer.services.fallbacks


def test_waking_by_session_leaves_the_last_one_in_the_queue(build, asked):
    layer = build(MemGPT, chat(12), wake="session")
    assert len(asked("manage")) == 2
    assert "topic12x" in layer.retrieve(QUESTION, 3)[-1].shown


def test_core_memory_is_edited_and_a_refused_edit_is_explained(build, script, asked):
    def swap(old):
        return "core_memory_replace", {"name": "human", "old_content": old, "new_content": "Porto"}

    replies = [calls(append("Ines: Lisbon"), append("x" * 200)), calls(swap("Faro"))]
    script(manage=[*replies, calls(swap("Lisbon"))])
    layer = build(MemGPT, chat(1), **SMALL)
    assert "Error: the block would have 213 of 200" in asked("manage")[1]
    assert "Error: old_content is not in that block" in asked("manage")[2]
    assert layer.retrieve(QUESTION, 0)[0].shown == "Core memory (human):\nInes: Porto"
    assert (len(asked("manage")), layer.services.fallbacks) == (3, [])


@pytest.mark.parametrize(
    ("messages", "cited"),
    [([1, 2], ("t1", "t2")), ("#1", ("t1",)), ([0, 99, "x", "²"], ("t2",)), (None, ("t2",))],
)
def test_a_note_cites_the_messages_named_or_else_the_new_ones(build, script, messages, cited):
    script(manage=[calls(DONE), calls(insert("A note.", messages=messages))])
    assert [note.source_ids for note in build(MemGPT, chat(2)).stores.notes] == [cited]


@pytest.mark.parametrize(
    "bad",
    [
        calls(("send_message", {"message": "Hi"})),
        calls(("core_memory_append", {"name": "dog", "content": "x"})),
        calls(insert(" ")),
        calls(("conversation_search_date", {"start_date": "May", "end_date": 5.5})),
        raw({"function": {"name": "archival_memory_insert", "arguments": '{"content": "cut o'}}),
        raw({"function": {"name": "archival_memory_insert", "arguments": "[1]"}}),
        raw({"function": None}),
        raw("text"),
    ],
)
def test_a_bad_call_is_counted_and_the_model_may_mend_it(build, script, asked, bad):
    mended = {"name": "archival_memory_insert", "arguments": {"content": "Mended."}}
    script(manage=[bad, raw({"function": mended})])
    layer = build(MemGPT, chat(1))
    assert "Error: " in asked("manage")[1]
    assert [note.text for note in layer.stores.notes] == ["Mended."]
    assert layer.services.fallback_counts() == {"bad_tool_call": 1}


@pytest.mark.parametrize(
    ("reply", "requests", "fallback"),
    [
        ("Hello, Ines!", 1, "no_tool_call: Hello"),
        (Reply("", finish_reason="length"), 1, "cut_off"),
        (calls(append("Again.", request_heartbeat="true"), DONE), 3, "stopped after 3 steps"),
    ],
)
def test_a_loop_that_goes_wrong_ends_and_is_counted(
    build, script, server, reply, requests, fallback
):
    script(manage=reply)
    [counted] = build(MemGPT, chat(1), max_steps=3).services.fallbacks
    assert (len(server.chats), counted.item) == (requests, "t1")
    assert counted.detail.startswith(fallback)


def test_a_note_that_the_embedder_refuses_is_counted(build, script, server):
    server.intercept = lambda request: FILTERED if request.route == "embeddings" else None
    script(manage=[calls(insert("A note.")), calls(DONE)])
    layer = build(MemGPT, chat(1))
    assert (layer.stores.notes, layer.services.fallback_counts()) == ([], {"tool_failed": 1})


def test_a_window_smaller_than_the_setting_flushes_early(build, script, asked):
    script(manage=lambda text: TOO_LONG if len(text) > 1500 else None)
    layer = build(MemGPT, chat(20))
    assert layer.services.fallback_counts().keys() == {"window_overflow"}
    assert asked("summarise") and len(layer.stores.notes) == 10


def test_searches_are_paged_and_take_turns_in_the_ranking(build, script, asked):
    layer = build(MemGPT, chat(12))
    day = "conversation_search_date", {"start_date": "2021-03-01", "end_date": "2021-03-01"}
    script(search=[calls(find("AND SO", page=3), find("so", page=4)), calls(day), calls(DONE)])
    memories = layer.retrieve(QUESTION, 5)
    assert ranked_ids(memories) == ["t11", "t1", "t12", "t2", "t3"]
    assert [m.source_ids for m in memories if m.metadata and not m.ranked] == [("t4",)]
    assert "Page 3 of 3" in asked("search")[1] and "go from 1 to 3" in asked("search")[1]


def test_a_question_changes_nothing(build, script, asked):
    layer = build(MemGPT, chat(30, dated=False), **SMALL)
    before = repr(layer.stores)
    day = "conversation_search_date", {"start_date": "2021-03-01", "end_date": "2021-03-01"}
    script(search=calls(find("and so"), day, append("Planted.")))
    assert ranked_ids(layer.retrieve(QUESTION, 10)) == ["t1", "t2", "t3", "t4", "t5"]
    assert repr(layer.stores) == before
    assert layer.services.fallback_counts() == {"bad_tool_call": 10, "step_limit": 1}
    assert "You called" not in asked("search")[0]
    assert "have no dates" in asked("search")[1]
    assert asked("search")[-1].endswith(QUESTION.text) and len(asked("search")[-1]) < 5000


def test_a_window_with_no_room_is_refused(make_layer):
    with pytest.raises(InputError, match="at least 2350"):
        make_layer(MemGPT, context_window=2048)

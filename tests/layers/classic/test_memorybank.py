import math
from dataclasses import replace

import pytest

from memory_toolkits.core.types import Query
from memory_toolkits.layers.classic.memorybank import MemoryBank, exchanges
from tests.support.classic_replies import FILTERED, chat


def with_roles(*roles):
    turns = zip(chat(len(roles), a_day=6), roles, strict=True)
    return [replace(turn, speaker=role, role=role) for turn, role in turns]


@pytest.mark.parametrize("dated", [True, False])
def test_a_day_or_a_session_gets_a_summary_and_portraits(build, server, asked, dated):
    server.latency = 0.02
    layer = build(MemoryBank, chat(12, dated=dated))
    steps = ("daily_summary", "daily_portrait", "overall_summary", "overall_portrait")
    assert [len(asked(step)) for step in steps] == [3, 6, 1, 2]
    assert server.most_in_flight > 1
    assert ("(Tue 2 March 2021)" if dated else "(session 2)") in asked("overall_summary")[0]

    memories = layer.retrieve(Query("topic5x topic6x"), 20)
    assert [m.shown.partition(" (")[0] for m in memories if not m.ranked] == [
        "Summary",
        "Portrait of Ines",
        "Portrait of Tomas",
    ]
    cited = [memory.source_ids for memory in memories if memory.ranked]
    assert (cited[0], len(cited), cited.count(())) == (("t5", "t6"), 9, 3)


def test_an_exchange_is_a_message_and_its_reply_on_one_day():
    turns = with_roles("assistant", "user", "user", "assistant", "assistant", "user", "assistant")
    assert [len(exchange) for exchange in exchanges(turns)] == [1, 1, 2, 1, 1, 1]


def test_only_the_main_people_get_a_portrait(build, asked):
    turns = with_roles("user", "assistant", "user", "assistant", "assistant", "user")
    build(MemoryBank, [replace(turns[0], speaker="Guest"), *turns[1:]], max_portraits=1)
    assert [text.rpartition("Speaker: ")[2] for text in asked("daily_portrait")] == ["user"]


def test_summaries_that_overflow_are_condensed_in_rounds(build, script, asked):
    script(overall_summary="Longer than the limit. " * 40)
    layer = build(MemoryBank, chat(32), max_input_tokens=100, max_portraits=0)
    assert all(text.count("Summary (") == 2 for text in asked("overall_summary"))
    assert len(asked("overall_summary")) == len(asked("daily_summary")) - 1
    assert len(layer.stored_memories()[-1].source_ids) == 32


def test_a_refused_text_loses_only_its_exchange(build, server, script):
    script(daily_summary="A day.")
    server.intercept = lambda r: FILTERED if "topic3x" in str(r.body.get("input")) else None
    layer = build(MemoryBank, chat(8))
    assert layer.stored_source_ids() == {"t1", "t2", "t5", "t6", "t7", "t8"}
    assert layer.services.fallback_counts() == {"lost_exchange": 1}


def test_forgetting_follows_the_curve_and_reuses_the_memory(build, make_layer, tmp_path):
    build(MemoryBank, chat(1600, a_day=400, words=0), max_portraits=0).save_memory(tmp_path)

    def loaded(**settings):
        layer = make_layer(MemoryBank, **settings)
        layer.load_memory(tmp_path)
        return layer

    kept = loaded(forgetting_days=2).stored_source_ids()
    for day in range(4):
        share = sum(f"t{400 * day + n}" in kept for n in range(1, 401)) / 400
        assert share == pytest.approx(math.exp((day - 3) / 2), abs=0.08)
    assert kept == loaded(forgetting_days=2).stored_source_ids()
    assert kept != loaded(forgetting_days=2, forgetting_seed=1).stored_source_ids()
    assert len(loaded().stored_source_ids()) == 1600
    found = loaded(forgetting_days=0.01).retrieve(Query("topic1x"), 2000)
    assert all("4 March" in memory.shown for memory in found if memory.ranked)


def test_forgetting_without_dates_says_so(build):
    layer = build(MemoryBank, chat(8, dated=False), forgetting_days=1)
    assert len(layer.stored_source_ids()) == 8
    assert layer.services.fallback_counts() == {"undated_not_forgotten": 1}

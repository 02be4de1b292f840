"""What MemGPT, MemoryBank and ReadAgent have in common."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.core.types import Query
from memory_toolkits.inference_utils.accounting.tokens import TokenCounter
from memory_toolkits.layers.classic.shared import pack, split_text
from memory_toolkits.layers.registry import find_layer, make_config, read_config_file
from tests.support.classic_replies import DONE, FILTERED, calls, chat
from tests.support.harness import (
    CLASSIC_LAYERS,
    MODELS,
    REPOSITORY,
    forecast_and_run,
    leaderboard_rows,
)

pytestmark = pytest.mark.slow

each_layer = pytest.mark.parametrize("name", CLASSIC_LAYERS)


@given(st.text("ab. \n。", max_size=200), st.integers(1, 40))
def test_splitting_loses_nothing_and_keeps_the_limit(text, limit):
    pieces = split_text(text, limit, len)
    assert "".join(pieces) == text
    assert max(map(len, pieces)) <= limit


@given(st.lists(st.integers(0, 30)), st.integers(1, 20), st.integers(1, 2))
def test_packing_keeps_the_order_and_the_limit(sizes, limit, at_least):
    runs = pack(sizes, limit, int, at_least=at_least)
    assert [size for run in runs for size in run] == sizes
    assert all(sum(run) <= limit or len(run) <= at_least for run in runs)
    assert all(len(run) >= at_least for run in runs[:-1])


@each_layer
def test_an_empty_history_costs_nothing(build, server, tmp_path, name):
    layer = build(find_layer(name)[1], [])
    layer.save_memory(tmp_path)
    layer.load_memory(tmp_path)
    layer.prepare_queries([Query("Who?")])
    assert (layer.retrieve(Query("Who?"), 5), server.requests) == ([], [])


@each_layer
@pytest.mark.parametrize(
    "text", ["A long sentence. " * 2500, "很长的句子" * 2500], ids=["en", "zh"]
)
def test_a_huge_turn_is_read_whole_in_bounded_prompts(build, server, name, text):
    turns = chat(3, dated=False)
    turns[1] = replace(turns[1], text=f"{text}THE-END", speaker="assistant", role="assistant")
    layer = build(find_layer(name)[1], turns)
    assert max(layer.services.count_tokens(request.prompt) for request in server.chats) < 8192
    assert any("THE-END" in request.prompt for request in server.chats)
    assert layer.stored_source_ids() == {"t1", "t2", "t3"}
    assert set(layer.services.fallback_counts()) <= {"text_cut_for_embedding"}


@each_layer
def test_a_model_that_refuses_all_loses_no_turn_and_is_counted(build, server, name):
    server.reply = lambda body: FILTERED
    layer = build(find_layer(name)[1], chat(40))
    assert layer.retrieve(Query("topic3x?"), 5)
    assert len(layer.stored_source_ids()) == 40
    assert len(layer.services.fallbacks) == len(server.chats)


@each_layer
def test_progress_counts_each_turn_once(make_layer, name):
    layer, steps = make_layer(find_layer(name)[1]), []
    layer.services.advance = lambda turns=1: steps.append(turns)
    layer.add_messages(chat(12))
    layer.finish()
    assert (sum(steps), max(steps) <= 4) == (12, True)


@each_layer
def test_the_example_config_holds_the_defaults(name):
    layer = find_layer(name)[1]
    settings = read_config_file(REPOSITORY / "configs" / f"{name}.json")
    models = {key: settings[key] for key in ("llm_model", "embedder") if key in settings}
    assert make_config(layer, settings).model_dump() == make_config(layer, models).model_dump()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("MemGPT", {"context_window": 3000}),
        ("MemGPT", {"wake": "session"}),
        ("MemoryBank", {}),
        ("ReadAgent", {}),
        ("ReadAgent", {"look_up": "sequential"}),
    ],
    ids=str,
)
def test_the_ledger_is_the_servers_and_the_forecast_is_near(memtk, server, name, settings):
    forecast, row = forecast_and_run(name, settings, chat(80, a_day=10, words=30))
    assert row["status"] == "complete"
    served = server.totals()
    assert {n: sum(used[n] for used in row["usage"].values() if used) for n in served} == served
    # The mock's count of what it reads is rough, and leaves out the tools.
    count = TokenCounter(None).count
    read = sum(count(r.prompt + json.dumps(r.body.get("tools", ""))) for r in server.chats)
    assert sum(usage.calls for usage in forecast) == pytest.approx(served["calls"], rel=0.3)
    assert sum(usage.input_tokens for usage in forecast) == pytest.approx(read, rel=0.3)


@pytest.mark.parametrize("name", ["MemGPT", "ReadAgent"])
def test_a_search_that_ranks_nothing_has_missed(memtk, script, name):
    script(search=calls(DONE), look_up={"pages": []})
    assert memtk("run", "--memory-type", name, *MODELS, "--retrieval-only", "--end-idx", 1)[0] == 0
    assert leaderboard_rows("runs")[0]["metrics"]["evidence_recall"] == 0

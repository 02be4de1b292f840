"""FileAgent, Compaction, Observational, and a model's choice among HybridRAG's turns."""

import random
import re
from dataclasses import replace

import pytest

from memory_toolkits.core.types import Query
from memory_toolkits.layers.baselines.file_agent import tools
from memory_toolkits.layers.interface.config import Affects
from memory_toolkits.layers.registry import find_layer, make_config, read_config_file
from tests.support.baseline_replies import SMALL, step_of
from tests.support.classic_replies import FILTERED, calls, chat
from tests.support.harness import (
    MODELS,
    REPOSITORY,
    forecast_and_run,
    scripted_replies,
)

QUERY = Query("What of topic5x?")


@pytest.fixture(autouse=True)
def scripted(server):
    server.reply = scripted_replies


@pytest.fixture
def build(make_layer):
    def built(name, turns, **settings):
        layer = make_layer(find_layer(name)[1], **SMALL.get(name, {}) | settings)
        layer.add_messages(turns)
        layer.finish()
        return layer

    return built


def ids(memories):
    return [turn_id for memory in memories for turn_id in memory.source_ids or ()]


@pytest.mark.parametrize("name", SMALL)
def test_the_example_config_holds_the_defaults(name):
    layer, model = find_layer(name)[1], {"llm_model": "gpt-6-luna"}
    settings = read_config_file(REPOSITORY / "configs" / f"{name}.json")
    assert make_config(layer, settings).model_dump() == make_config(layer, model).model_dump()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Compaction", SMALL["Compaction"]),
        ("Observational", SMALL["Observational"] | {"observe_sessions": True}),
        ("FileAgent", {"semantic_search": True}),
        ("FileAgent", {"own_answers": True}),
        ("HybridRAG", {"select": True}),
    ],
    ids=str,
)
def test_check_layer_passes_with_every_prompt_in_use(memtk, server, name, settings):
    flags = [f"--set={key}={str(value).lower()}" for key, value in settings.items()]
    status, output = memtk("check-layer", name, *MODELS, *flags)
    assert status == 0 and server.chats, output


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("FileAgent", {}),
        ("Compaction", {"trigger_tokens": 900, "summary_tokens": 200}),
        ("Observational", {"observe_tokens": 500, "reflect_tokens": 300}),
        ("HybridRAG", {"select": True}),
    ],
    ids=str,
)
def test_the_ledger_is_the_servers_and_the_forecast_is_near(memtk, server, name, settings):
    forecast, row = forecast_and_run(name, settings, chat(80, a_day=10, words=30))
    served = server.totals()
    assert (row["status"], row["doubts"]) == ("complete", [])
    assert {n: sum(used[n] for used in row["usage"].values() if used) for n in served} == served
    assert sum(usage.calls for usage in forecast) == pytest.approx(served["calls"], rel=0.3)
    if name in ("FileAgent", "HybridRAG"):
        assert row["usage"]["search"]["calls"] == served["calls"]


@pytest.mark.parametrize("name", ["Compaction", "Observational"])
@pytest.mark.parametrize("seed", range(3))
def test_each_word_is_read_once_or_still_shown_in_bounded_prompts(build, server, name, seed):
    chance = random.Random(seed)
    turns = [replace(t, text="so on " * chance.choice([1, 9, 200]) + t.text) for t in chat(12)]
    server.reply = lambda body: "Notes."
    layer = build(name, turns)
    texts = [request.body["messages"][-1]["content"] for request in server.chats]
    assert max(map(layer.services.count_tokens, texts)) < 300
    seen = " ".join([*texts, *(memory.shown for memory in layer.retrieve(QUERY, 1))])
    assert [seen.count(f"topic{n}x") for n in range(1, 13)] == [1] * 12


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("Compaction", FILTERED),
        ("Compaction", "long " * 70),
        ("Observational", FILTERED),
        ("Observational", "- again\n" * 20),
    ],
    ids=range(4),
)
def test_turns_that_the_model_fails_on_stay_and_are_counted(build, server, name, reply):
    server.reply = lambda body: reply
    layer = build(name, chat(20))
    assert ids(layer.retrieve(QUERY, 1)) == [f"t{n}" for n in range(1, 21)]
    assert 0 < len(layer.services.fallbacks) < 8


def test_compaction_shows_the_summary_and_the_latest_turns(build, server):
    server.reply = lambda body: f"Summary {len(server.chats)}."
    summary, *recent = build("Compaction", chat(20)).retrieve(QUERY, 1)
    assert summary.content == f"Summary {len(server.chats)}." and ids(recent)[-2:] == ["t19", "t20"]
    assert "Summary 1." in server.chats[1].prompt and not any(m.ranked for m in [summary, *recent])


def test_a_summary_that_is_too_long_is_asked_for_in_fewer_words(build, server):
    server.reply = lambda body: "Short." if len(server.chats) > 1 else "long " * 70
    assert not build("Compaction", chat(20)).services.fallbacks
    asked, again = map(int, re.findall(r"at most (\d+) words", server.chats[1].prompt))
    assert 0 < again < asked


def test_a_reflection_grows_more_severe_until_it_fits(build, server):
    replies = iter(["seen " * 90, "less " * 80, "short"])
    server.reply = lambda body: next(replies)
    layer = build("Observational", chat(4))
    assert [step_of(request.body) for request in server.chats] == ["observe", "reflect", "reflect"]
    assert "15 words" in server.chats[1].prompt and "9 words" in server.chats[2].prompt
    assert (layer.retrieve(QUERY, 1)[0].content, layer.services.fallbacks) == ("short", [])


def test_a_history_that_is_never_observed_raises_a_doubt():
    layer = find_layer("Observational")[1]
    assert list(layer.doubts(make_config(layer, {}), [chat(9)])) == ["nothing_observed"]
    assert not layer.doubts(make_config(layer, {"observe_sessions": True}), [chat(9)])


@pytest.mark.parametrize(
    ("tool", "arguments", "shown"),
    [
        ("list_files", {}, "session-002.txt (Tue 2 March 2021, 09:00): #5 to #8"),
        ("grep", {"pattern": "TOPIC5x"}, "09:00)\n#5 Ines: topic5x"),
        ("grep", {"pattern": "topic"}, "Matching lines: 29. Cut to the first 20"),
        ("grep", {"pattern": "needle"}, "aaa needle"),
        ("grep", {"pattern": "("}, "Error: bad pattern"),
        ("grep", {"pattern": "(a|aa)+$"}, "takes too long"),
        ("grep", {"pattern": "(a{999}){999}"}, "too large"),
        ("grep", {"pattern": ".", "file": "../notes.txt"}, "no such file"),
        ("read", {"first": -3, "last": 999}, "[Cut: this is page 1 of"),
        ("read", {"first": 40, "last": 50}, "from 1 to 30"),
        ("search", {"query": "topic5x"}, "#5 Ines"),
        ("shell", {}, "the tools are"),
    ],
)
def test_what_the_agents_tools_show(build, server, monkeypatch, tool, arguments, shown):
    monkeypatch.setattr(tools, "_GREP_SECONDS", 0.2)
    turns = chat(30)
    turns[-1] = replace(turns[-1], text="so " * 3000 + "a" * 60 + " needle")
    replies = iter([calls((tool, arguments)), calls(("finish", {"lines": ["#5", 5, 2, 3]}))])
    server.reply = lambda body: next(replies)
    found = build("FileAgent", turns, semantic_search=tool == "search").retrieve(QUERY, 2)
    assert shown in server.chats[1].prompt and ids(found) == ["t5", "t2"]


def test_an_agent_that_never_finishes_is_stopped_and_counted(build, server):
    server.reply = lambda body: calls(("grep", {"pattern": "topic5x"}))
    layer = build("FileAgent", chat(9), max_steps=2)
    assert ids(layer.retrieve(QUERY, 3)) == ["t5"]
    assert [len(request.body["tools"]) for request in server.chats] == [4, 4, 1]
    assert {"step_limit", "browse_failed"} <= layer.services.fallback_counts().keys()


@pytest.mark.parametrize("reply", ["", "No idea.", {"messages": [99]}, {"turns": [1]}, FILTERED])
def test_an_unusable_choice_leaves_the_ranking_and_is_counted(build, server, reply):
    server.reply = lambda body: reply
    layer = build("HybridRAG", chat(12), select=True)
    assert layer.retrieve(QUERY, 3) == build("HybridRAG", chat(12)).retrieve(QUERY, 3)
    assert (len(server.chats), layer.services.fallback_counts()) == (1, {"select_failed": 1})


@pytest.mark.parametrize("name", ["HybridRAG", "AtomMemPlus"])
def test_the_chosen_turns_come_first_and_the_memory_is_shared(build, name):
    plain, choosing = build(name, chat(12)), build(name, chat(12), select=True, select_depth=6)
    ranking = ids(plain.retrieve(QUERY, 6))
    first, *_, last = sorted(ranking, key=lambda turn_id: int(turn_id[1:]))
    assert ids(choosing.retrieve(QUERY, 4)) == list(dict.fromkeys([last, first, *ranking]))[:4]
    built = [each.config.settings_for(Affects.CONSTRUCTION) for each in (plain, choosing)]
    assert built[0] == built[1] and "select" not in plain.config.settings_for(Affects.SEARCH)
    assert choosing.config.settings_for(Affects.SEARCH)["llm_model"] == "gpt-4o-mini"

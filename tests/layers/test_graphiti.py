"""Graphiti on its real library and Kuzu."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
import time_machine

from memory_toolkits.core.errors import TransientError
from memory_toolkits.core.types import Query
from memory_toolkits.layers.graphiti import Graphiti
from memory_toolkits.layers.interface.config import Affects
from memory_toolkits.layers.interface.forecast import Workload
from memory_toolkits.layers.registry import make_config, read_config_file
from tests.support import graphiti_replies
from tests.support.harness import REPOSITORY
from tests.support.mock_server import error_reply, schema_of
from tests.support.third_party import TURNS, turn, used

pytestmark = pytest.mark.slow

pytest.importorskip("graphiti_core")

RED, GREEN = "Ines says My bicycle is painted red", "Ines says My bicycle is painted green now"


@pytest.fixture(autouse=True)
def _scripted(server):
    server.reply = graphiti_replies.reply


def script(server, **replies):
    """Replies by the name of their schema, in place of the usual ones."""
    server.reply = lambda body: replies.get(schema_of(body)[0]) or graphiti_replies.reply(body)


def fact(source, target, text, **dates):
    ends = {"source_entity_name": source, "target_entity_name": target}
    return {**ends, "relation_type": "KNOWS", "fact": text, **dates}


def entities(*names):
    return {"extracted_entities": [{"name": name, "entity_type_id": 0} for name in names]}


def losses(layer):
    return [(fallback.kind, fallback.item) for fallback in layer.services.fallbacks]


def test_a_new_fact_ends_an_old_one_and_both_cite_their_turns(make_layer, server):
    layer = make_layer(Graphiti)
    layer.add_messages([*TURNS[:4], turn(5, "Ines", TURNS[3].text)])
    found = {m.shown: m.source_ids for m in layer.retrieve(Query("Ines bicycle"), 2) if m.ranked}
    assert found == {
        f"[Mon 1 March 2021, 09:30, from Ines] {RED} "
        "(valid from 1 March 2021 until 4 March 2021)": ("t1",),
        f"[Fri 5 March 2021, 09:30, from Ines] {GREEN} (valid from 4 March 2021)": ("t4", "t5"),
    }
    everything = layer.retrieve(Query("Ines bicycle"), -1)
    assert {m.shown for m in everything} == {m.shown for m in layer.stored_memories()}
    summaries = {m.shown: m.source_ids for m in everything if not m.ranked}
    assert summaries[f"About Ines: {RED}; {GREEN}"] == ("t1", "t4")
    assert layer.stored_source_ids() == {"t1", "t2", "t3", "t4", "t5"}
    assert layer.services.fallbacks == []
    assert used(layer) == server.totals()

    # A score of 2 is first place by keywords and by vectors. To Kuzu, `?` is a wildcard.
    assert layer.retrieve(Query("cello?"), 1)[0].score == 2


def test_undated_turns_end_facts_by_their_order_and_show_no_date(make_layer):
    layer = make_layer(Graphiti, entity_summaries=False)
    texts = [TURNS[0].text, "", TURNS[3].text]
    layer.add_messages([turn(n, "Ines", text, time=None) for n, text in enumerate(texts, 1)])
    assert {memory.shown for memory in layer.retrieve(Query("bicycle"), 5)} == {
        f"[from Ines] {RED} (no longer valid)",
        f"[from Ines] {GREEN}",
    }


def test_a_loosely_similar_fact_is_a_candidate_as_on_the_other_databases(make_layer, server):
    """The two share only stop words, which the keyword search drops. Their cosine is under 0.6."""
    layer = make_layer(Graphiti)
    for number, (name, text) in enumerate([("Ana", "it is in Faro"), ("Bo", "it is by Oslo now")]):
        edges = {"edges": [fact(name, f"{name}_home", text, valid_at="2020-01-01")]}
        edges["edges"][0]["relation_type"] = name
        script(server, ExtractedEntities=entities(name, f"{name}_home"), ExtractedEdges=edges)
        layer.add_message(turn(number + 1, name, "Hello"))
    assert "[{'idx': 0, 'fact': 'it is in Faro'}]" in server.chats[-1].prompt


def test_parallel_histories_replay_despite_ties_twin_requests_and_the_clock(
    make_layer, server, tmp_path
):
    chance = random.Random(0)
    things = ["oak", "elm", "ash"]

    def sampled(body):
        time.sleep(chance.random() / 100)
        day = f"2020-01-{chance.randint(10, 28)}"
        twins = [fact("Ana", thing, f"Ana saw trees {len(str(body)) % 7}") for thing in things]
        return {
            "ExtractedEntities": entities("Ana", *things),
            "ExtractedEdges": {"edges": twins},
            "EdgeTimestamps": {"valid_at": day, "invalid_at": None},
        }.get(schema_of(body)[0]) or graphiti_replies.reply(body)

    def build(name):
        layer = make_layer(Graphiti, journal=tmp_path / name, trajectory_id=name)
        layer.add_messages([turn(n, name, "Hi" * n, time=TURNS[0].time) for n in (1, 2, 3)])
        return layer.stored_memories(), used(layer)

    server.reply = sampled
    with ThreadPoolExecutor(2) as pool:
        first = list(pool.map(build, ["Bea", "Caio"]))
    assert "Caio" not in str(first[0]) and first[0][1]["calls"] > 6
    server.requests.clear()
    with time_machine.travel(datetime(2031, 1, 1), tick=False):
        assert build("Caio") == first[1]
    assert server.chats == []


def test_of_two_equally_similar_entities_the_older_is_taken(make_layer, server):
    layer = make_layer(Graphiti)
    namesakes = [f"The evening course {sign}" for sign in "#+%&=@"]
    script(server, ExtractedEntities=entities(*namesakes))
    layer.add_message(turn(1, "Ana", "Hi"))
    taught = {"edges": [fact("Ana", "The evening course", "Ana teaches.", valid_at="2020-01-01")]}
    script(server, ExtractedEntities=entities("The evening course"), ExtractedEdges=taught)
    layer.add_message(turn(2, "Ana", "Hi"))
    shown = [memory.shown for memory in layer.stored_memories() if "teaches" in memory.content]
    assert f"About {namesakes[0]}: {namesakes[0]} came up. Ana teaches." in shown


def test_unusable_replies_are_counted_and_lose_only_their_step(make_layer, server):
    layer = make_layer(Graphiti)
    layer.add_message(TURNS[0])
    script(server, EdgeDuplicate="No idea.")
    layer.add_message(TURNS[3])
    script(server, ExtractedEdges="No idea.")
    layer.add_messages([TURNS[1]])
    odd = [
        fact("", "Ines", "Nobody knows Ines."),
        fact("Ines", "Faro", "Ines knows Faro.", valid_at="one day"),
        fact(
            "Ines", "Rome", "Ines \x00 knows Rome.", valid_at="0001-01-01", invalid_at="9999-12-31"
        ),
    ]
    wrong = {"duplicate_facts": [70], "contradicted_facts": []}
    script(server, ExtractedEdges={"edges": odd}, EdgeDuplicate=wrong)
    layer.add_message(turn(7, "Ines", "Hello"))
    assert losses(layer) == [
        ("skipped_resolve_fact", "t4"),
        ("lost_turn", "t2"),
        ("dropped_fact", "t7"),
        ("skipped_date_fact", "t7"),
        ("skipped_resolve_fact", "t7"),
    ]
    facts = [memory for memory in layer.stored_memories() if memory.ranked]
    assert [memory.source_ids for memory in facts] == [("t1",), ("t4",), ("t7",), ("t7",)]
    assert facts[-1].shown.endswith("(valid from 1 January 1 until 31 December 9999)")


def test_a_lasting_fault_is_raised_where_the_library_swallows_it(make_layer, server):
    script(server, ExtractedEdges={"edges": [fact("Ines", "bicycle", "Ines has a bicycle.")]})
    server.intercept = lambda request: (
        error_reply(500, "Broken") if schema_of(request.body)[0] == "EdgeTimestamps" else None
    )
    layer = make_layer(Graphiti)
    with pytest.raises(TransientError):
        layer.add_messages(TURNS[:2])
    assert layer.services.fallbacks == []


def test_a_reranker_orders_the_facts_and_drops_none(make_layer, monkeypatch):
    def shortest_first(name, question, passages, device):
        return [-float(len(passage)) for passage in passages]

    monkeypatch.setattr("memory_toolkits.layers.graphiti.layer.load_reranker", lambda *_: None)
    monkeypatch.setattr("memory_toolkits.layers.graphiti.clients.relevance", shortest_first)
    layer = make_layer(Graphiti, reranker="any")
    layer.add_messages(TURNS[:2])
    found = layer.retrieve(Query("Tomas cello"), 2)
    assert [(m.source_ids, m.score) for m in found if m.ranked] == [(("t1",), -35), (("t2",), -38)]
    assert all(m.score > 0 for m in found if not m.ranked)  # Entities keep their fused rank.
    everything = make_layer(Graphiti, reranker="any", rerank_entities=True)
    everything.add_messages(TURNS[:2])
    assert max(m.score for m in everything.retrieve(Query("Tomas cello"), 2)) < 0
    assert "rerank_entities" in layer.config.settings_for(Affects.SEARCH)
    assert "rerank_entities" not in everything.config.settings_for(Affects.SEARCH)


def test_the_example_config_is_valid_and_has_a_forecast():
    config = make_config(Graphiti, read_config_file(REPOSITORY / "configs" / "Graphiti.json"))
    forecast = Graphiti.forecast(config, Workload(TURNS, 210, 2, 20, 10, len))
    calls = {usage.operation: usage.calls for usage in forecast.construction}
    assert (calls["extract_entities"], calls["extract_facts"], calls["resolve_fact"]) == (6, 6, 6)
    assert Graphiti.identity(config).keys() == {"graphiti-core", "kuzu"}

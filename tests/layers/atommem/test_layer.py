"""A whole conversation: equal results however it is fed, saving, forgetting and export."""

import json
import random
import time
from datetime import datetime, timedelta
from pathlib import Path

import networkx
import pytest

from memory_toolkits.core.errors import FatalError, InputError, WorkspaceError
from memory_toolkits.core.types import Query, Turn
from memory_toolkits.layers.atommem import AtomMem, AtomMemConfig
from memory_toolkits.layers.atommem.writing.forgetting import forget_fact
from memory_toolkits.layers.interface.config import Affects
from memory_toolkits.layers.interface.forecast import Workload
from memory_toolkits.layers.registry import make_config, read_config_file
from tests.support import atommem_replies
from tests.support.mock_server import count_tokens, error_reply

REPOSITORY = Path(__file__).parents[3]
TOPICS = ["garden", "violin", "pottery", "sailing", "chess", "baking", "poetry", "cycling"]
QUERIES = [Query("Does Ada love pottery?"), Query("What did Ben do about sailing in 2023?")]


def conversation(count=30):
    chance = random.Random(1)
    return [
        Turn(
            f"T{n}",
            ("Ada", "Ben")[n % 2],
            "I {} {} with {}.".format(chance.choice(["love", "tried"]), *chance.sample(TOPICS, 2)),
            datetime(2023, 1, 1) + timedelta(days=40 * (n // 6)),
            session=n // 6 + 1,
            position=n % 6 + 1,
        )
        for n in range(count)
    ]


@pytest.fixture
def new_layer(make_layer, server):
    server.reply = atommem_replies.reply
    return lambda **settings: make_layer(AtomMem, profile_batch_size=3, **settings)


def built(layer, turns=None):
    layer.add_messages(turns or conversation())
    layer.finish()
    return layer


def saved(layer, folder):
    layer.save_memory(folder)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_memory_is_the_same_however_the_turns_are_fed(new_layer, server, tmp_path):
    one_by_one = new_layer(max_concurrency=1)
    for number, turn in enumerate(conversation()):
        one_by_one.add_message(turn)
        if number % 11 == 0:
            one_by_one.save_memory(tmp_path / "paused")
            one_by_one = new_layer(max_concurrency=1)
            one_by_one.load_memory(tmp_path / "paused")
    one_by_one.finish()
    prompts = sorted(request.prompt for request in server.chats)
    assert len({atommem_replies.step_of(request.body) for request in server.chats}) == 7

    server.requests.clear()
    chance = random.Random(0)
    server.intercept = lambda request: time.sleep(chance.random() / 200)
    assert saved(built(new_layer()), tmp_path / "a") == saved(one_by_one, tmp_path / "b")
    assert sorted(request.prompt for request in server.chats) == prompts
    assert server.most_in_flight > 2


def test_a_build_that_stops_in_a_profile_batch_resumes_from_its_journal(
    new_layer, server, tmp_path
):
    expected = saved(built(new_layer()), tmp_path / "a")
    calls = len(server.chats)
    server.requests.clear()
    server.intercept = lambda request: (
        error_reply(401, "Bad key", "invalid_api_key")
        if atommem_replies.step_of(request.body) == "merge_profile"
        else None
    )
    with pytest.raises(FatalError):
        built(new_layer(journal=tmp_path / "journal"))
    server.intercept = lambda request: None
    assert saved(built(new_layer(journal=tmp_path / "journal")), tmp_path / "b") == expected
    assert server.totals()["calls"] == calls


def test_a_loaded_memory_answers_alike_without_embedding_again(new_layer, server, tmp_path):
    original, loaded = built(new_layer()), new_layer()
    original.save_memory(tmp_path / "memory")
    server.requests.clear()
    loaded.load_memory(tmp_path / "memory")
    assert not server.requests
    for query in QUERIES:
        assert loaded.retrieve(query, 7) == original.retrieve(query, 7)
        assert sum(memory.ranked for memory in loaded.retrieve(query, 7)) == 7
    assert loaded.stored_source_ids() <= {turn.id for turn in conversation()}


def test_an_empty_memory_can_be_saved_loaded_and_filled(new_layer, tmp_path):
    new_layer().save_memory(tmp_path / "memory")
    layer = new_layer()
    layer.load_memory(tmp_path / "memory")
    assert built(layer, conversation(2)).stored_source_ids() == {"T0", "T1"}


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("memory.json", '{"format_version": 2}', "has format 2"),
        ("memory.json", '{"format_version": 1', "damaged"),
        ("*.npz", "", "damaged"),
        ("*.npz", "PK\x03\x04", "damaged"),
    ],
)
def test_a_damaged_or_newer_memory_is_refused(new_layer, tmp_path, pattern, content, message):
    new_layer().save_memory(tmp_path)
    next(tmp_path.glob(pattern)).write_text(content)
    with pytest.raises(WorkspaceError, match=message):
        new_layer().load_memory(tmp_path)


def test_the_graph_is_exported_whatever_the_text_holds(new_layer, tmp_path):
    odd = Turn("T99", "Ada", "plays <b>&\x00 bassoon\x1b nightly downstairs", session=9)
    layer = built(new_layer(), [*conversation(), odd])
    layer.save_memory(tmp_path)
    graph, store = networkx.read_graphml(tmp_path / "graph.graphml"), layer.store
    assert "<b>&\ufffd bassoon" in graph.nodes[store.facts.rows[-1].id]["label"]
    assert set(graph.predecessors("E1")) == set(store.events["E1"].members)
    assert set(store.profiles["P1"].current.evidence) <= set(graph.predecessors("P1"))
    kinds = {kind for _, kind in graph.nodes(data="kind")}
    assert kinds == {"fact", "event", "profile", "profile_version"}


def test_a_forgotten_fact_leaves_nothing_behind(new_layer, tmp_path):
    secret = Turn("T99", "Ada", "I love pottery with xylophonists.", datetime(2024, 1, 1))
    layer = built(new_layer(), [*conversation(), secret])
    store, fact_id = layer.store, layer.store.facts.rows[-1].id
    assert any("xylophonists" in event.summary for event in store.events)
    assert any(fact_id in profile.derived_from for profile in store.profiles)
    layer.save_memory(tmp_path / "memory")

    assert forget_fact(store, fact_id, layer.config) == {"T99"}
    layer.finish()
    files = b"".join(saved(layer, tmp_path / "memory").values())
    assert b"xylophonists" not in files and f'"{fact_id}"'.encode() not in files
    assert len(list((tmp_path / "memory").glob("*.npz"))) == 1
    with pytest.raises(InputError, match="no fact"):
        forget_fact(store, fact_id, layer.config)


def test_the_memory_stays_whole_while_every_fact_is_forgotten(new_layer):
    layer = built(new_layer())
    store = layer.store
    for fact in list(store.facts):
        forget_fact(store, fact.id, layer.config)
        cited = {member for event in store.events for member in event.members}
        cited |= {each for profile in store.profiles for each in profile.derived_from}
        assert cited | set(store.progress.pending) <= set(store.facts.row_of)
        assert bool(layer.retrieve(QUERIES[0], 3)) == bool(store.facts)
    assert not store.events and not store.profiles


def test_only_no_graph_and_search_settings_share_the_full_memory():
    def construction(**settings):
        return json.dumps(AtomMemConfig(**settings).settings_for(Affects.CONSTRUCTION))

    assert construction() == construction(variant="no_graph", hops=1, restart_probability=0.5)
    others = [{}, {"variant": "flat"}, {"variant": "no_profile"}, {"conflict_threshold": 0.7}]
    assert len({construction(**settings) for settings in others}) == 4


def test_the_forecast_names_every_operation(new_layer):
    layer = built(new_layer())
    layer.retrieve(QUERIES[0], 5)
    forecast = AtomMem.forecast(layer.config, Workload(conversation(), 600, 1, 8, 5, count_tokens))
    assert {
        (usage.model, usage.operation) for usage in forecast.construction + forecast.search
    } == {(usage.model, usage.operation) for usage in layer.services.scope.usage()}


def test_the_example_config_loads():
    assert make_config(AtomMem, read_config_file(REPOSITORY / "configs/AtomMem.json")).has_profiles

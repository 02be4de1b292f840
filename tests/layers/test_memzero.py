import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Query, Turn
from memory_toolkits.layers.memzero import MemZero, MemZeroGraph, library
from memory_toolkits.layers.registry import make_config
from tests.support.memzero_replies import reply
from tests.support.mock_server import MockServer, Reply, error_reply, prompt_of
from tests.support.third_party import TURNS

pytestmark = pytest.mark.slow

pytest.importorskip("mem0")

only_1x = pytest.mark.skipif(library.is_additive(), reason="Needs mem0ai 1.x.")
only_2x = pytest.mark.skipif(
    not library.is_additive(), reason="Needs mem0ai 2.x: test_third_party_runs.py runs it there."
)
TOOLKIT_KEYS = {
    "user_id": "dummy",
    "save_dir": "unused",
    "llm_backend": "openai",
    "embedder": "",
    "embedder_provider": "openai",
    "retriever_name_or_path": "text-embedding-3-small",
    "embedding_model_dims": 1536,
    "use_gpu": "cuda",
    "vector_store_provider": "qdrant",
    "collection_name": "dummy",
    "qdrant_on_disk": True,
    "enable_graph": False,
    "graph_store_provider": None,
    "graph_store_config": {},
}


@pytest.fixture
def make_layer(make_layer):
    """One turn a call. Batches are in test_batches.py."""
    return partial(make_layer, batch="turn")


@pytest.fixture(autouse=True)
def _scripted(server):
    server.reply = reply


def losses(layer):
    return [(fallback.kind, fallback.item) for fallback in layer.services.fallbacks]


def test_the_toolkits_keys_work_whatever_the_vectors_size(make_layer):
    layer = make_layer(MemZero, **TOOLKIT_KEYS)
    layer.add_messages(TURNS[:2])
    assert layer.retrieve(Query("cello"), 1)[0].source_ids == ("t2",)


def test_an_openrouter_key_redirects_nothing(make_layer, server, monkeypatch):
    make_layer(MemZero).add_message(TURNS[0])
    plain = [request.body for request in server.chats]
    with MockServer() as openrouter:
        monkeypatch.setenv("OPENROUTER_API_KEY", "sk-or-other")
        monkeypatch.setenv("OPENROUTER_API_BASE", openrouter.url)
        environment = dict(os.environ)
        make_layer(MemZero).add_message(TURNS[0])
    assert openrouter.requests == []
    assert [request.body for request in server.chats] == plain * 2
    assert os.environ == environment


@pytest.mark.parametrize(
    "broken", ['{"facts": ["Has a bi', "", "Noted!", '{"notes": []}', '{"facts": 1, "memory": 1}']
)
def test_a_broken_extraction_is_counted(broken, make_layer, server):
    layer = make_layer(MemZero)
    server.reply = lambda body: broken
    layer.add_messages(TURNS[:1])
    server.reply = reply
    layer.add_messages(TURNS[1:2])
    assert [item for _, item in losses(layer)] == ["t1"]
    assert layer.stored_source_ids() == {"t2"}


def test_a_turn_without_facts_is_no_loss(make_layer, server):
    server.reply = lambda body: {"facts": [], "memory": []}
    layer = make_layer(MemZero)
    layer.add_message(TURNS[0])
    assert (losses(layer), layer.retrieve(Query("bicycle"), 3)) == ([], [])


def test_a_memory_that_cannot_be_embedded_is_counted(make_layer, server):
    server.intercept = lambda request: (
        error_reply(400, "Filtered", "content_filter")
        if request.route == "embeddings" and "Tomas says" in request.prompt
        else None
    )
    layer = make_layer(MemZero)
    layer.add_messages(TURNS[:2])
    assert [item for _, item in losses(layer)] == ["t2"]


@only_1x
@pytest.mark.parametrize(
    "broken",
    [
        '{"memory": [{"te',
        {"memory": []},
        {"memory": [{"text": "Has a bicycle", "event": "KEEP"}]},
        {"memory": [{"id": "7", "text": "Has a bicycle", "event": "UPDATE"}]},
        error_reply(400, "Filtered", "content_filter"),
    ],
)
def test_a_broken_update_is_counted_against_its_own_trajectory(broken, make_layer, server):
    def break_ines(body):
        return broken if "['Ines says" in prompt_of(body) else reply(body)

    server.reply = break_ines
    layers = [make_layer(MemZero), make_layer(MemZero)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(MemZero.add_message, layers, TURNS))
    assert [losses(layer) for layer in layers] == [[("dropped_memory", "t1")], []]


@only_1x
def test_the_prompt_admits_an_assistants_facts(make_layer, server):
    make_layer(MemZero).add_messages([TURNS[5], TURNS[0]])
    for_assistant, _, for_user, _ = (request.prompt for request in server.chats)
    assert "Today's date is 2021-03-06." in for_assistant
    assert "Today's date is 2021-03-01." in for_user
    assert "SOLELY BASED ON THE USER" in for_user
    assert "SOLELY BASED ON THE USER" not in for_assistant


@only_1x
def test_relations_come_on_top_once_each_and_cite_their_turns(make_layer, server):
    layer = make_layer(MemZero, enable_graph=True, graph_store_config={"db": "unused.kuzu"})
    layer.add_messages(TURNS)
    assert "use Tomas as the source entity" in "".join(r.prompt for r in server.chats)
    assert library.USER_ID not in "".join(r.prompt for r in server.chats)
    queries = [Query("Ines bicycle"), Query("Tomas Fridays")] * 4
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda query: layer.retrieve(query, 10), queries))
    assert [[m.content for m in each] for each in found] == [
        [m.content for m in each] for each in found[:2]
    ] * 4
    ines, tomas = ([m for m in each if not m.ranked] for each in found[:2])
    assert sorted((m.content.split(" -- ")[::2], m.source_ids) for m in ines) == [
        (["ines", "bicycle"], ("t1", "t4")),
        (["ines", "painted"], ("t1", "t4")),
    ]
    assert {m.source_ids for m in tomas if "fridays" in m.content} == {("t5",)}


@only_1x
@pytest.mark.parametrize(
    "broken", [Reply(tool_calls=[("establish_relationships", {"entities": 1})]), "No relations."]
)
def test_a_broken_graph_reply_keeps_the_facts(broken, make_layer, server):
    server.reply = lambda body: broken if "List of entities" in prompt_of(body) else reply(body)
    layer = make_layer(MemZeroGraph)
    layer.add_message(TURNS[0])
    assert losses(layer) == [("dropped_relations", "t1")]
    assert [memory.source_ids for memory in layer.retrieve(Query("Ines"), 3)] == [("t1",)]


@only_1x
def test_many_graphs_are_open_at_once(make_layer):
    layers = [make_layer(MemZeroGraph) for _ in range(17)]  # Unlimited, the 15th fails.
    for layer in layers:
        layer._open(4)
    assert all(layer.retrieve(Query(" "), 1) == [] for layer in layers)


@only_1x
@pytest.mark.parametrize(
    ("layer_class", "settings", "ending"),
    [
        (MemZero, {}, ""),
        (MemZero, {"enable_graph": True}, ", with graph"),
        (MemZeroGraph, {}, ""),
        (MemZeroGraph, {"enable_graph": False}, ", without graph"),
    ],
)
def test_the_label_tells_version_and_graph(layer_class, settings, ending):
    label = layer_class.label_suffix(make_config(layer_class, settings))
    assert label == f"mem0ai {library.mem0_version()}, by pair{ending}"


@pytest.mark.parametrize(
    "settings", [{"graph_store_provider": "neo4j"}, {"graph_store_config": {"url": "bolt://"}}]
)
def test_other_graph_stores_are_refused(settings):
    with pytest.raises(InputError, match="kuzu"):
        make_config(MemZeroGraph, settings)


@only_2x
def test_2x_has_no_graph():
    for layer_class, settings in [(MemZeroGraph, {}), (MemZero, {"enable_graph": True})]:
        with pytest.raises(InputError, match="has no graph"):
            layer_class.identity(make_config(layer_class, settings))


@only_2x
def test_2x_is_dated_by_the_conversation_and_remembers_recent_turns(make_layer, server, tmp_path):
    built, loaded = make_layer(MemZero), make_layer(MemZero)
    built.add_messages(TURNS[:3])
    (folder := tmp_path / "saved").mkdir()
    built.save_memory(folder)
    loaded.load_memory(folder)
    for layer in (built, loaded):
        layer.add_message(TURNS[5])
    assert server.chats[-1].prompt == server.chats[-2].prompt
    assert f"## Last k Messages\nuser: {TURNS[0].dated}" in server.chats[-1].prompt
    assert "Observation Date\n2021-03-06\n\n## Current Date\n2021-03-06" in server.chats[-1].prompt
    assert loaded.retrieve(Query("ferry Belem"), 1)[0].source_ids == ("t6",)
    assert losses(built) == losses(loaded) == []


def test_instructions_reach_the_extraction_beside_the_date(make_layer, server):
    make_layer(MemZero, custom_instructions="Keep {colours}.").add_message(TURNS[0])
    assert "Keep {colours}." in server.chats[0].prompt and "2021-03-01" in server.chats[0].prompt


def related(*triples):
    keys = ("source", "relationship", "destination")
    return "establish_relationships", {
        "entities": [dict(zip(keys, t, strict=True)) for t in triples]
    }


def graph_of(layer):
    return sorted(layer._graph._origins)


@only_1x
def test_speakers_with_alike_names_are_one_node_each(make_layer, server):
    def obey(body):
        if "List of entities" not in prompt_of(body):
            return reply(body)
        me = re.search(r'Use "(.*?)" as the source', prompt_of(body))[1]
        return Reply(tool_calls=[related((me, "owns", prompt_of(body).split()[-1]))])

    server.reply = obey
    layer = make_layer(MemZeroGraph)
    # The mock embedder gives both names the same vector.
    for number, (speaker, pet) in enumerate([("Jo", "parrot"), ("Jo.", "ferret"), ("Jo", "newt")]):
        layer.add_message(Turn(f"t{number}", speaker, f"I have a {pet}"))
    owned = [("jo", "owns", "newt"), ("jo", "owns", "parrot"), ("jo.", "owns", "ferret")]
    assert graph_of(layer) == owned


@only_1x
def test_relations_in_several_calls_are_all_stored(make_layer, server):
    calls = [related(("Ada", "lives_in", "Oslo")), related(("Ada", "plays", "oboe"))]
    server.reply = lambda body: (
        Reply(tool_calls=calls) if "List of entities" in prompt_of(body) else reply(body)
    )
    layer = make_layer(MemZeroGraph)
    layer.add_message(Turn("t1", "Ada", "I play the oboe in Oslo."))
    assert graph_of(layer) == [("ada", "lives_in", "oslo"), ("ada", "plays", "oboe")]
    assert not losses(layer)

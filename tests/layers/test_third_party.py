"""What the layers on third-party libraries must do, on their real libraries."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime

import pytest

from memory_toolkits.core.errors import FatalError, InputError, TransientError
from memory_toolkits.core.types import Query
from memory_toolkits.layers.adapters import third_party
from memory_toolkits.layers.graphiti import Graphiti
from memory_toolkits.layers.interface.forecast import Workload
from memory_toolkits.layers.langmem import LangMem
from memory_toolkits.layers.memzero import MemZero, MemZeroGraph
from memory_toolkits.layers.registry import make_config, read_config_file
from tests.support.harness import REPOSITORY
from tests.support.mock_server import error_reply
from tests.support.third_party import TURNS, library_replies, turn, used

pytestmark = pytest.mark.slow

pytest.importorskip("graphiti_core")
pytest.importorskip("kuzu")
pytest.importorskip("trustcall")

every_layer = pytest.mark.parametrize("layer_class", [MemZero, MemZeroGraph, LangMem])
with_graphiti = pytest.mark.parametrize("layer_class", [MemZero, MemZeroGraph, LangMem, Graphiti])
tool_layers = pytest.mark.parametrize("layer_class", [MemZeroGraph, LangMem])


@pytest.fixture
def make_layer(make_layer):
    """One turn a call. Batches are in test_batches.py."""
    own = {Graphiti: {}, LangMem: {"batch": "turn", "enable_deletes": True}}
    return lambda layer, **given: make_layer(layer, **own.get(layer, {"batch": "turn"}) | given)


@pytest.fixture(autouse=True)
def _scripted(server):
    server.reply = library_replies


def ranked(layer, text="Ines bicycle", k=20):
    return [memory for memory in layer.retrieve(Query(text), k) if memory.ranked]


@every_layer
def test_memories_are_added_updated_and_deleted_with_their_sources(layer_class, make_layer, server):
    layer = make_layer(layer_class, **({"query_limit": 40} if layer_class is LangMem else {}))
    layer.add_messages(TURNS)
    found = {memory.content: memory for memory in ranked(layer)}
    assert {text: memory.source_ids for text, memory in found.items()} == {
        "Ines says My bicycle is painted green now": ("t1", "t4"),
        "Tomas says Look at this [image: a lighthouse at dusk]": ("t3",),
        "assistant says Try the ferry from Belem": ("t6",),
    }
    assert found["Ines says My bicycle is painted green now"].shown.startswith(
        "[Thu 4 March 2021, 09:30, from Ines] "
    )
    assert layer.stored_source_ids() >= {"t1", "t3", "t4", "t6"}
    assert len(ranked(layer, k=2)) == 2
    assert len(ranked(layer, k=-1)) == 3
    assert layer.services.fallbacks == []
    assert used(layer) == server.totals()


@every_layer
def test_prompts_carry_the_conversations_date_and_not_todays(layer_class, make_layer, server):
    make_layer(layer_class).add_message(TURNS[0])
    prompts = "\n".join(request.prompt for request in server.chats)
    assert "[Mon 1 March 2021, 09:30] Ines: My bicycle is painted red." in prompts
    assert date.today().isoformat() not in prompts


@every_layer
def test_parallel_trajectories_replay_without_a_request(layer_class, make_layer, server, tmp_path):
    def build(name):
        layer = make_layer(layer_class, journal=tmp_path / name, trajectory_id=name)
        layer.add_messages([*TURNS, turn(7, name, f"My own name is {name}.")])
        return [memory.shown for memory in ranked(layer)], used(layer)

    names = ["Ana", "Bea", "Caio"]
    with ThreadPoolExecutor(3) as pool:
        first = list(pool.map(build, names))
    for name, (shown, _) in zip(names, first, strict=True):
        assert {other for other in names if other in str(shown)} == {name}
    assert sum(usage["calls"] for _, usage in first) == len(server.chats)
    server.requests.clear()
    assert [build(name) for name in names] == first
    assert server.chats == []


@with_graphiti
def test_a_loaded_memory_goes_on_like_the_built_one(layer_class, make_layer, server, tmp_path):
    built, loaded = make_layer(layer_class), make_layer(layer_class)
    built.add_messages(TURNS[:3])
    (folder := tmp_path / "saved").mkdir()
    built.save_memory(folder)
    assert {path.suffix for path in folder.iterdir()} == {".json", ".npy"}
    server.requests.clear()
    loaded.load_memory(folder)
    assert server.requests == []
    prompts = []
    for layer in (built, loaded):
        server.requests.clear()
        layer.add_messages(TURNS[3:])
        prompts.append(sorted(request.prompt for request in server.chats))
    assert prompts[0] == prompts[1]
    assert [(m.shown, m.source_ids) for m in built.retrieve(Query("Ines bicycle"), 5)] == [
        (m.shown, m.source_ids) for m in loaded.retrieve(Query("Ines bicycle"), 5)
    ]


@with_graphiti
def test_an_empty_memory_saves_and_loads(layer_class, make_layer, tmp_path):
    (folder := tmp_path / "saved").mkdir()
    make_layer(layer_class).save_memory(folder)
    loaded = make_layer(layer_class)
    loaded.load_memory(folder)
    assert loaded.retrieve(Query("anything"), 3) == []


@every_layer
def test_passing_faults_cost_no_memory(layer_class, make_layer, server):
    calm, shaken = make_layer(layer_class), make_layer(layer_class)
    calm.add_messages(TURNS[:3])
    failed, lock = set(), threading.Lock()

    def fail_each_request_once(request):
        with lock:
            if (body := json.dumps(request.body)) not in failed:
                failed.add(body)
                return error_reply(429, "Slow down", **{"retry-after-ms": "1"})

    server.intercept = fail_each_request_once
    shaken.add_messages(TURNS[:3])
    assert ranked(shaken) == ranked(calm)
    assert shaken.services.fallbacks == []


@every_layer
@pytest.mark.parametrize("route", ["chat/completions", "embeddings"])
def test_a_lasting_fault_is_raised_even_if_swallowed(layer_class, route, make_layer, server):
    layer = make_layer(layer_class)
    layer.add_message(TURNS[0])

    def fail_where_it_is_swallowed(request):
        marks = ("smart memory manager", "<existing>") if route != "embeddings" else ("Tomas says",)
        if request.route == route and any(mark in request.prompt for mark in marks):
            return error_reply(500, "Something broke")

    server.intercept = fail_where_it_is_swallowed
    with pytest.raises(TransientError):
        layer.add_messages(TURNS[1:])
    assert len({request.prompt for request in server.requests if not request.completed}) == 1
    assert layer.services.fallbacks == []


@with_graphiti
def test_a_refused_turn_is_counted_and_asked_once(layer_class, make_layer, server):
    layer = make_layer(layer_class)
    server.intercept = lambda request: (
        error_reply(400, "Filtered", "content_filter")
        if request.route != "embeddings" and "I play the cello" in request.prompt
        else None
    )
    layer.add_messages(TURNS[:3])
    assert [(f.kind, f.item) for f in layer.services.fallbacks] == [("lost_turn", "t2")]
    assert "content_filter" in layer.services.fallbacks[0].detail
    assert sum(not r.completed for r in server.chats) == (2 if layer_class is MemZeroGraph else 1)
    assert layer.stored_source_ids() == {"t1", "t3"}


@tool_layers
def test_a_server_that_refuses_tools_stops_the_run(layer_class, make_layer, server):
    refusal = error_reply(400, "registry.ollama.ai/library/tiny does not support tools")
    server.intercept = lambda request: refusal if request.body.get("tools") else None
    with pytest.raises(FatalError, match="tool calling"):
        make_layer(layer_class).add_messages(TURNS)


@tool_layers
def test_a_model_that_ignores_tools_stops_the_run_until_mended(
    layer_class, make_layer, server, tmp_path
):
    server.reply = lambda body: "Sure, noted." if body.get("tools") else library_replies(body)
    with pytest.raises(FatalError, match="needs tool calling"):
        make_layer(layer_class, journal=tmp_path / "journal").add_messages(TURNS)
    assert sum(bool(request.body.get("tools")) for request in server.chats) == 3

    server.reply = library_replies
    mended = make_layer(layer_class, journal=tmp_path / "journal")
    mended.add_messages(TURNS[:3])
    assert [fallback.item for fallback in mended.services.fallbacks] == ["t1"]
    assert "t3" in mended.stored_source_ids()


@every_layer
def test_the_example_config_is_valid_and_has_a_forecast(layer_class):
    path = REPOSITORY / "configs" / f"{layer_class.__name__}.json"
    config = make_config(layer_class, read_config_file(path))
    forecast = layer_class.forecast(config, Workload(TURNS, 120, 2, 20, 10, len))
    calls_a_turn = {MemZero: 2, MemZeroGraph: 5, LangMem: 1}[layer_class]
    assert sum(usage.calls for usage in forecast.construction) == calls_a_turn * len(TURNS)


@every_layer
def test_turns_without_time_or_text_are_taken(layer_class, make_layer):
    layer = make_layer(layer_class)
    odd = [turn(1, "Ines", ""), turn(2, "system", "Answer {briefly} in \\1 words.", "system", None)]
    layer.add_messages([*odd, turn(3, "Ines", "I was born long ago.", time=datetime(987, 1, 1))])
    assert "[from system] system says Answer {briefly} in \\1 words" in [
        memory.shown for memory in ranked(layer)
    ]
    assert layer.services.fallbacks == []


def test_a_missing_library_names_its_extra():
    with pytest.raises(InputError, match=r"pip install \"\.\[mem0\]\""):
        third_party.installed_version("no-such-library", "mem0")

import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from memory_toolkits.core.errors import FatalError, InputError, WorkspaceError
from memory_toolkits.core.types import Query, Turn
from memory_toolkits.layers.amem import AMem
from memory_toolkits.layers.amem.notes import Note, NoteStore
from memory_toolkits.layers.interface.config import Affects
from memory_toolkits.layers.interface.forecast import Workload
from memory_toolkits.layers.registry import make_config
from tests.support import amem_replies
from tests.support.mock_server import MockServer, embed, error_reply, prompt_of

TOPICS = ["sourdough", "greyhound", "telescope", "allotment", "harmonica"]


def turns(*texts):
    time = datetime(2023, 5, 8, 13, 56)
    return [Turn(f"t{n}", "Ada", text, time, position=n) for n, text in enumerate(texts, 1)]


def conversation(length):
    return turns(*(f"On day {n} I saw to my {TOPICS[n * n % 5]}" for n in range(length)))


def script(server, **replies):
    """The scripted replies, except that a named step gets a value or a function of the body."""

    def reply(body):
        given = replies.get(amem_replies.step_of(body), amem_replies.reply)
        return given(body) if callable(given) else given

    server.reply = reply


def evolution(*actions, **fields):
    return {"should_evolve": True, "actions": list(actions), **fields}


def asked(server, step):
    return [r.prompt for r in server.chats if amem_replies.step_of(r.body) == step]


@pytest.fixture
def build(server, make_layer):
    """A layer with unlinked notes on bread, dogs and stars, and a fourth that evolves as told."""

    def build(decision, **settings):
        *earlier, last = turns("rye bread", "greyhound puppy", "comet dust", "my greyhound puppy")
        layer = make_layer(AMem, **settings)
        script(server, evolve={"should_evolve": False})
        layer.add_messages(earlier)
        script(server, evolve=decision)
        layer.add_message(last)
        return layer

    return build


def test_an_update_reaches_the_true_neighbour_and_leaves_the_oldest_note_alone(build):
    update = evolution(
        "update_neighbor", neighbor_contexts=["Ada's dog."], neighbor_tags=[["pets"]]
    )
    bread, dog, _, new = build(update).store.notes
    assert (dog.context, dog.tags) == ("Ada's dog.", ["pets"])
    assert dog.keywords == ["greyhound", "puppy"]
    assert bread.context == "It is about bread and rye."
    assert new.links == []


def test_a_linked_note_outside_the_top_k_is_returned(build):
    layer = build(evolution("strengthen", connections=["N3", "N1"]))
    hit, linked = layer.retrieve(Query("my greyhound"), 1)  # At most k links for a hit.
    assert (hit.source_ids, hit.ranked) == (("t4",), True)
    assert linked.source_ids in {("t1",), ("t3",)}
    assert (linked.ranked, linked.metadata["linked_from"]) == (False, "note-4")


def test_a_linked_note_that_is_also_a_hit_comes_once_and_keeps_its_rank(build):
    layer = build(evolution("strengthen", connections=["N1", "N2"]))
    memories = layer.retrieve(Query("my greyhound puppy"), 2)
    assert [memory.ranked for memory in memories] == [True, False, True]
    assert [memories[0].source_ids, memories[2].source_ids] == [("t4",), ("t2",)]


def test_two_stores_stay_isolated(server, make_layer):
    script(server)
    first, second = make_layer(AMem), make_layer(AMem, trajectory_id="t2")
    first.add_messages(turns("rye bread"))
    assert second.retrieve(Query("bread"), 5) == []
    second.add_messages(turns("comet dust"))
    assert [memory.content for memory in first.retrieve(Query("comet"), 5)] == ["Ada: rye bread"]


def test_save_and_load_keep_links_vectors_and_the_counter(server, make_layer, tmp_path):
    script(server)
    history = conversation(12)
    saved, loaded = make_layer(AMem), make_layer(AMem)
    saved.add_messages(history[:9])
    saved.save_memory(tmp_path)
    requests = len(server.requests)
    loaded.load_memory(tmp_path)
    assert len(server.requests) == requests
    assert loaded.store.evolutions == saved.store.evolutions > 0
    assert any(note.links for note in loaded.store.notes)
    assert loaded.store.stale_notes() == saved.store.stale_notes()
    for layer in saved, loaded:
        layer.add_messages(history[9:])
    assert loaded.store.notes == saved.store.notes
    assert np.array_equal(loaded.store.index.rows, saved.store.index.rows)


@pytest.mark.parametrize("name", ["notes.json", "vectors.npy"])
def test_a_damaged_memory_is_named(build, tmp_path, name):
    layer = build({"should_evolve": False})
    layer.save_memory(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(WorkspaceError, match="--rerun"):
        layer.load_memory(tmp_path)


def test_an_empty_memory_saves_and_loads(make_layer, tmp_path):
    layer = make_layer(AMem)
    layer.add_messages([])
    layer.finish()
    layer.save_memory(tmp_path)
    layer.load_memory(tmp_path)
    assert layer.stored_source_ids() == set()


def test_a_note_shows_its_time_caption_and_description(server, make_layer):
    script(server, describe={"keywords": "dog, Dog, sofa", "context": "A pet.", "tags": ["pets"]})
    layer = make_layer(AMem)
    layer.add_message(replace(turns("Look!")[0], caption="a dog"))
    assert layer.retrieve(Query("dog"), 1)[0].shown == (
        "Time: Mon 8 May 2023, 13:56\nContent: Ada: Look! [image: a dog]\n"
        "Context: A pet.\nKeywords: dog, sofa\nTags: pets"
    )


def test_unknown_repeated_surplus_and_empty_values_are_ignored(build):
    layer = build(
        evolution(
            "merge",
            "Strengthen",
            "update_neighbor",
            connections=["N9", "n1", 1, "Neighbour N1", -1, "note-3", None],
            tags=[],
            neighbor_contexts=["N1", None, "Context: Third.", "Surplus."],
            neighbor_tags=[["pets"]],
        )
    )
    bread, dog, comet, new = layer.store.notes
    assert (new.links, new.tags[0]) == ([dog.id], "greyhound")
    assert (dog.context, dog.tags) == ("It is about greyhound and puppy.", ["pets"])
    assert [bread.context, comet.context].count("Third.") == 1
    assert layer.services.fallbacks == []


def test_a_refusal_to_evolve_ignores_the_rest(build):
    layer = build(evolution("strengthen", connections=["N1"], tags=7) | {"should_evolve": False})
    assert (layer.store.notes[3].links, layer.store.evolutions) == ([], 0)
    assert layer.services.fallbacks == []


def test_a_note_is_embedded_with_its_final_tags(build):
    layer = build(evolution("strengthen", tags=["kennel"]))
    assert layer.store.notes[3].text.endswith("Tags: kennel")
    assert np.allclose(layer.store.index.rows[3], embed(layer.store.notes[3].text))


@pytest.mark.parametrize("threshold", [1, 2])
def test_a_revised_note_keeps_its_vector_until_consolidation(build, threshold):
    layer = build(evolution("update_neighbor", neighbor_tags=[["pets"]]), evo_threshold=threshold)
    fresh = embed(layer.store.notes[1].text)
    assert np.allclose(layer.store.index.rows[1], fresh) == (threshold == 1)
    layer.finish()
    assert np.allclose(layer.store.index.rows[1], fresh)


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("updates", [True, False])
def test_ablations(server, build, links, updates):
    both = evolution("strengthen", "update_neighbor", connections=["N1"], neighbor_tags=[["pets"]])
    notes = build(both, generate_links=links, update_neighbors=updates).store.notes
    assert (bool(notes[3].links), notes[1].tags == ["pets"]) == (links, updates)
    assert len(asked(server, "evolve")) == (3 if links or updates else 0)
    request = json.dumps(server.chats[-1].body)
    assert ("connections" in request, "neighbor_tags" in request) == (links, updates)


def test_search_switches(server, build):
    decision = evolution("strengthen", connections=["N3"])
    layer = build(decision, rewrite_query=False, expand_links=False)
    queries = [Query("my greyhound"), Query("comet")]
    layer.prepare_queries(queries)
    requests = len(server.requests)
    assert [m.source_ids for q in queries for m in layer.retrieve(q, 1)] == [("t4",), ("t3",)]
    assert len(server.requests) == requests
    built_from = layer.config.settings_for(Affects.CONSTRUCTION)
    assert built_from == build(decision).config.settings_for(Affects.CONSTRUCTION)


def test_the_keywords_replace_the_question(server, build):
    layer = build({"should_evolve": False})
    script(server, rewrite={"keywords": "comet, dust"})
    assert layer.retrieve(Query("rye bread"), 1)[0].source_ids == ("t3",)


def test_unusable_replies_are_asked_again_then_counted(server, make_layer):
    script(server, describe="Sure!", evolve={"actions": []}, rewrite={"keywords": []})
    layer = make_layer(AMem)
    layer.add_messages(turns("rye bread", "comet dust"))
    assert layer.retrieve(Query("comet dust"), 1)[0].shown.endswith("Content: Ada: comet dust")
    assert len(server.chats) == 12
    counts = {"describe_failed": 2, "evolve_failed": 1, "rewrite_failed": 1}
    assert layer.services.fallback_counts() == counts


def test_a_turn_that_cannot_be_embedded_is_the_only_one_lost(server, make_layer):
    script(server)
    refusal = error_reply(400, "Flagged by the content filter", "content_filter")
    server.intercept = lambda r: refusal if "comet" in str(r.body.get("input")) else None
    layer = make_layer(AMem)
    layer.add_messages(turns("rye bread", "comet dust", "greyhound puppy"))
    assert layer.stored_source_ids() == {"t1", "t3"}
    assert layer.services.fallback_counts() == {"lost_turn": 1}


def test_a_fatal_fault_is_not_a_fallback(server, make_layer):
    server.intercept = lambda request: error_reply(401, "Incorrect API key", "invalid_api_key")
    layer = make_layer(AMem)
    with pytest.raises(FatalError):
        layer.add_messages(conversation(3))
    assert layer.services.fallbacks == []


@pytest.mark.parametrize(("settings", "refused"), [({}, 2), ({"max_turn_chars": 500}, 0)])
def test_long_turns_are_shortened_in_prompts_only_and_counted(
    server, make_layer, settings, refused
):
    script(server)
    overflow = error_reply(400, "maximum context length exceeded", "context_length_exceeded")
    server.intercept = lambda r: overflow if "messages" in r.body and len(r.prompt) > 5000 else None
    layer = make_layer(AMem, **settings)
    history = turns("greyhound " * 900, "my greyhound")
    layer.add_messages(history)
    assert layer.services.fallback_counts() == {"prompt_shortened": 2}
    assert sum(not request.completed for request in server.chats) == refused
    assert layer.store.notes[0].content == history[0].spoken
    assert layer.store.notes[1].links == ["note-1"]


def test_running_ahead_builds_the_same_memory_with_the_same_prompts(server, make_layer):
    script(server)
    history = conversation(40)
    stepwise, batched = make_layer(AMem, evo_threshold=7), make_layer(AMem, evo_threshold=7)
    for turn in history:
        stepwise.add_message(turn)
    prompts = sorted(request.prompt for request in server.chats)
    server.requests.clear()
    batched.add_messages(history)
    assert sorted(request.prompt for request in server.chats) == prompts
    assert batched.store.notes == stepwise.store.notes
    assert np.array_equal(batched.store.index.rows, stepwise.store.index.rows)
    calls = {usage.operation: usage.calls for usage in batched.services.scope.usage()}
    assert calls == {"describe": 40, "evolve": 39, "embed": 0}


def test_notes_that_keep_their_tags_are_embedded_in_batches(server, make_layer):
    script(server, evolve={"should_evolve": False})
    make_layer(AMem).add_messages(conversation(40))
    assert len(server.embeddings) == 2


def test_a_replay_gives_equal_turns_their_own_replies(server, make_layer, tmp_path):
    def numbered(body):
        return {"keywords": ["hello"], "context": f"Reply {next(numbers)}.", "tags": []}

    numbers = iter(range(100))
    script(server, describe=numbered)
    first = make_layer(AMem, journal=tmp_path / "journal")
    first.add_messages(turns(*["Hello"] * 8))
    chats = len(server.chats)
    again = make_layer(AMem, journal=tmp_path / "journal", max_concurrency=1)
    again.add_messages(turns(*["Hello"] * 8))
    assert (again.store.notes, len(server.chats)) == (first.store.notes, chats)


def test_the_toolkits_key_and_address_serve_embeddings_only(server, make_layer):
    script(server)
    with MockServer() as other:
        layer = make_layer(AMem, api_key="sk-embed-0123456789", base_url=other.url, query_limit=40)
        layer.add_messages(conversation(2))
    assert {(r.route, r.key) for r in other.requests} == {("embeddings", "sk-embed-0123456789")}
    assert {(r.route, r.key) for r in server.requests} == {
        ("chat/completions", "sk-test-0123456789")
    }
    assert "sk-embed" not in repr(layer.config)


def test_the_example_config_loads_and_bad_settings_are_named():
    example = json.loads((Path(__file__).parents[3] / "configs" / "A-MEM.json").read_text())
    assert make_config(AMem, example | {"api_key": "", "base_url": ""}).embedding_api_key is None
    with pytest.raises(InputError, match="evo_threshold"):
        make_config(AMem, example | {"evo_threshold": 0})


def test_the_forecast_has_the_calls_and_nearly_the_input_of_a_real_build(server, make_layer):
    script(server)
    layer, history = make_layer(AMem), conversation(20)
    layer.add_messages(history)
    count = layer.services.count_tokens
    workload = Workload(history, sum(count(turn.dated) for turn in history), 3, 30, 10, count)
    expected = {
        usage.operation: usage for usage in AMem.forecast(layer.config, workload).construction
    }
    for step in "describe", "evolve":
        bodies = [r.body for r in server.chats if amem_replies.step_of(r.body) == step]
        assert expected[step].calls == len(bodies)
        sent = sum(count(prompt_of(body)) for body in bodies)
        assert expected[step].input_tokens == pytest.approx(sent, rel=0.45)


def test_equally_near_notes_come_oldest_first():
    random = np.random.default_rng(0)
    vector, store = random.normal(size=384).astype(np.float32), NoteStore()
    for number in range(40):
        store.add(Note(f"note-{number}", f"t{number}", "Thanks!"), vector)
        assert store.nearest(random.normal(size=384).astype(np.float32), 40) == store.notes

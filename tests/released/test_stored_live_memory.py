"""A live memory made by a release opens whole, and can grow."""

import json

import pytest

from memory_toolkits import LiveMemory, Turn
from memory_toolkits.layers.atommem.writing.trained import count_seen, read_card
from tests.released.commands import LIVE_SETTINGS
from tests.support.harness import MODELS
from tests.support.live import live_reply


@pytest.fixture
def memory(server, stored):
    server.reply = live_reply
    with LiveMemory(stored / "memories", "ada", **LIVE_SETTINGS) as opened:
        yield opened


def without_additions(new, old):
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_additions(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_additions, new, old))
    return new


def test_it_lists_every_record_without_a_request(memory, server, stored):
    before = json.loads((stored / "live_contents.json").read_text())
    assert [len(before[kind]) for kind in ("facts", "events", "profiles")] == [5, 1, 2]
    assert without_additions(memory.contents().model_dump(mode="json"), before) == before
    assert not server.requests


def test_it_recalls_with_its_stored_embeddings(memory, server, stored):
    before = json.loads((stored / "live_recall.json").read_text())
    found = memory.recall("Who is Biscuit?")
    assert "I adopted a greyhound called Biscuit." in found.context
    assert set(before) <= set(found.model_dump())
    assert not any("greyhound" in request.prompt for request in server.embeddings)


def test_it_knows_its_keys_and_can_grow_and_forget(memory, server, stored):
    assert memory.add("My bicycle is painted red.", speaker="Ada", key="key-4") == "M4"
    assert not server.requests
    assert memory.add("I sing tenor in a choir.", speaker="Ada", time="2024-03-09") == "M6"
    memory.flush_profiles()
    memory.forget("F4")
    with LiveMemory(stored / "memories", "ada", **LIVE_SETTINGS) as reopened:
        contents = reopened.contents()
    assert [fact.id for fact in contents.facts] == ["F1", "F2", "F3", "F5", "F6"]
    assert "choir" in contents.facts[-1].text
    assert contents.pending == 0


@pytest.mark.parametrize("release", ["acc2d9a"])
def test_a_message_that_was_waiting_is_still_there(server, stored):
    server.reply = live_reply
    with LiveMemory(stored / "memories", "bo", **LIVE_SETTINGS) as memory:
        assert memory.contents().waiting == 1
        memory.add("I bake bread on Mondays.", speaker="Bo")
        assert "I row on the river" in memory.contents().facts[0].text


@pytest.mark.parametrize("release", ["acc2d9a"])
def test_a_loaded_log_is_not_loaded_again(memtk, server, stored):
    status, output = memtk("backfill", "log.csv", "--data-dir", "backfilled", *MODELS)
    assert status == 0 and not server.requests, output
    with LiveMemory(stored / "backfilled", "c1", **LIVE_SETTINGS) as memory:
        assert len(memory.contents().facts) == 2


@pytest.mark.parametrize("release", ["acc2d9a"])
def test_an_extractor_keeps_its_card_and_knows_its_training_text(stored):
    assert read_card(stored / "extractor").read_facts("A rows; B bakes") == ["A rows", "B bakes"]
    seen = Turn("t", "Ada", "I adopted a greyhound called Biscuit. Biscuit the greyhound sleeps")
    assert count_seen(stored / "extractor", [[seen]]) == 1


def test_a_stored_fact_can_be_repeated_and_then_forgotten(memory):
    before = memory.contents().facts
    old = next(fact for fact in before if "bicycle" in fact.text)
    memory.add("My bicycle is painted red.", speaker="Ada", time="2025-02-03")
    new = next(fact for fact in memory.contents().facts if fact.id == old.id)
    assert (new.recorded, len(new.source_ids)) == ("2025-02-03", 2)
    assert old in memory.recall("Which bicycle?", as_of="2024-12-31").facts
    memory.forget(old.id)
    assert memory.contents().facts == [fact for fact in before if fact != old]

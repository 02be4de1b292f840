"""Mem0 and LangMem, fed as their authors feed them."""

import json
import random

import pytest

from memory_toolkits.core.types import Turn
from memory_toolkits.layers.interface.forecast import Workload
from memory_toolkits.layers.langmem import LangMem
from memory_toolkits.layers.memzero import MemZero, MemZeroGraph
from memory_toolkits.layers.registry import make_config
from tests.support.harness import leaderboard_rows
from tests.support.mock_server import error_reply
from tests.support.third_party import library_replies

for library in ("mem0", "kuzu", "trustcall"):
    pytest.importorskip(library)

SAID = [
    (1, "Ines", "Which instrument do you play?"),
    (1, "Tomas", "Mostly the old cello."),
    (1, "Ines", "My bicycle is painted red."),
    (2, "Tomas", "We sailed to Madeira."),
    (2, "Ines", "Our parrot is called Quince."),
]
TURNS = [Turn(f"t{n}", who, text, session=s) for n, (s, who, text) in enumerate(SAID, 1)]


@pytest.fixture(autouse=True)
def _scripted(server):
    server.reply = library_replies


@pytest.mark.parametrize("batch", ["turn", "pair", "session"])
def test_batches_are_the_same_however_the_turns_arrive(batch):
    config, chance = make_config(MemZero, {"batch": batch}), random.Random(batch)
    sessions = sorted(chance.choices(range(12), k=150))
    turns = [
        Turn(str(n), "A", "x" * chance.randrange(9000), session=s) for n, s in enumerate(sessions)
    ]
    arrived, waiting = [], []
    for turn in turns:
        count = MemZero.full_batch(config, waiting := [*waiting, turn])
        arrived, waiting = arrived + config.batches(waiting[:count]), waiting[count:]
    assert arrived + config.batches(waiting) == config.batches(turns)
    for each in arrived:
        assert len({turn.session for turn in each}) == 1
        assert sum(len(turn.text) for turn in each) <= 32_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer_class", "batches"),
    [(MemZero, "12 3 45"), (MemZeroGraph, "12 3 45"), (LangMem, "123 45")],
)
def test_a_memory_cites_its_batch(layer_class, batches, make_layer, server):
    layer = make_layer(layer_class)
    layer.add_messages(TURNS)
    layer.finish()
    facts = [memory for memory in layer.stored_memories() if memory.ranked]
    assert {memory.source_ids for memory in facts} == {
        tuple(f"t{n}" for n in each) for each in batches.split()
    }
    assert "[from Ines and Tomas] Tomas says Mostly the old cello" in [m.shown for m in facts]
    forecast = layer_class.forecast(layer.config, Workload(TURNS, 60, 1, 5, 10, len))
    assert sum(usage.calls for usage in forecast.construction) == len(server.chats)
    assert "RemoveDoc" not in str([request.body for request in server.chats])
    assert ("Never write <speaker>" in str([r.prompt for r in server.chats])) == (
        layer_class is MemZeroGraph
    )
    assert not layer.services.fallbacks


@pytest.mark.slow
def test_each_turn_of_a_refused_batch_is_counted(make_layer, server):
    refusal = error_reply(400, "Filtered", "content_filter")
    server.intercept = lambda request: refusal if "cello" in request.prompt else None
    (layer := make_layer(MemZero)).add_messages(TURNS)
    assert [(f.kind, f.item) for f in layer.services.fallbacks] == [
        ("lost_turn", "t1"),
        ("lost_turn", "t2"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cut_batches"), [("MemZero", 2), ("LangMem", 3)])
def test_a_question_in_mid_batch_sees_no_later_turn_and_changes_nothing(
    name, cut_batches, memtk, server, tmp_path
):
    def run(folder, stops):
        asked = [{"question": f"After {n}?", "answer": "A", "after_turn": f"t{n}"} for n in stops]
        turns = [
            {"id": t.id, "session": t.session, "speaker": t.speaker, "text": t.text} for t in TURNS
        ]
        (tmp_path / "a.jsonl").write_text(
            json.dumps({"id": "a", "turns": turns, "questions": asked})
        )
        server.requests.clear()
        status, output = memtk(
            *f"run --memory-type {name} --dataset-type JSONL --dataset-path a.jsonl --output-dir "
            f"{folder} --llm-model gpt-4o-mini --embedder text-embedding-3-small".split()
        )
        assert status == 0, output
        return [r.prompt for r in server.chats if "After " not in r.prompt]

    plain, interrupted = run("plain", [5]), run("asked", range(1, 6))
    assert [prompt for prompt in interrupted if prompt in plain] == plain
    assert len(interrupted) - len(plain) == cut_batches * (2 if name == "MemZero" else 1)
    for stop in range(1, 6):
        [prompt] = [r.prompt for r in server.chats if f"After {stop}?\nShort" in r.prompt]
        assert [turn.text[:-1] in prompt for turn in TURNS] == [n < stop for n in range(5)]
    [row] = leaderboard_rows("asked")
    assert row["usage"]["construction"]["calls"] == len(interrupted)
    assert ", by " in row["label"] and "coarse" in str(row["notes"])
    assert run("asked", [1, 2, 4]) == []

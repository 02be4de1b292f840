import json

import pytest

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Query, Turn
from memory_toolkits.datasets.base import hidden_id
from memory_toolkits.layers.atommem_plus import AtomMemPlus, AtomMemPlusConfig
from memory_toolkits.layers.interface.forecast import Workload
from tests.support.harness import MODELS, leaderboard_rows

TEXTS = ["Guess what I got.", "She is called Pip and sleeps all day.", "It rained.", "Oh dear."]
TURNS = [Turn(f"D1:{n}", "Ana", text, position=n) for n, text in enumerate(TEXTS, 1)]
FACTS = {"D1:2": ["Ana adopted a greyhound.", "Pip is lazy."], "D1:3": ["The weather was wet."]}
QUESTION = Query("adopted greyhound")  # Only a fact has these words.
# The mock's embeddings of unrelated words are noise, which would decide among four turns.
BY_FACTS = {"sentence_weight": 0, "turn_weight": 0}


def write_facts(tmp_path, facts):
    folder = tmp_path / "facts"
    folder.mkdir(exist_ok=True)
    results = [{"dia_id": turn, "facts": listed} for turn, listed in facts.items()]
    (folder / "t1.json").write_text(json.dumps({"results": results}))
    return folder


@pytest.fixture
def build(make_layer):
    def build(**settings):
        layer = make_layer(AtomMemPlus, **BY_FACTS, **settings)
        layer.add_messages(TURNS)
        layer.finish()
        return layer

    return build


def test_a_turn_is_found_by_its_facts_and_shown_with_them(build, server, tmp_path):
    layer = build(facts_dir=write_facts(tmp_path, FACTS))
    best = layer.retrieve(QUESTION, 1)[0]
    assert best.source_ids == ("D1:2",)
    assert best.shown == f"Ana: {TEXTS[1]}\nFacts: Ana adopted a greyhound. Pip is lazy."
    assert best.metadata["signals"]["fact"] > 0 < best.metadata["signals"]["keyword"]
    assert layer.stored_source_ids() == {turn.id for turn in TURNS}
    assert not server.chats


def test_a_saved_memory_needs_no_facts_file_and_can_hide_its_facts(build, make_layer, tmp_path):
    build(facts_dir=write_facts(tmp_path, FACTS)).save_memory(tmp_path)
    layer = make_layer(AtomMemPlus, **BY_FACTS, show_facts=False)
    layer.load_memory(tmp_path)
    assert layer.retrieve(QUESTION, 1)[0].shown == f"Ana: {TEXTS[1]}"


def test_extraction_is_the_only_chat_call(build, server):
    def reply(body):
        about_pip = f"Message from Ana: {TEXTS[1]}" in body["messages"][-1]["content"]
        return {"facts": FACTS["D1:2"] if about_pip else []}

    server.reply = reply
    assert build().retrieve(QUESTION, 1)[0].shown.endswith("Pip is lazy.")
    assert len(server.chats) == len(TURNS)
    assert any(TEXTS[0] in chat.prompt and TEXTS[1] in chat.prompt for chat in server.chats)


def test_failed_extraction_is_counted_and_loses_no_turn(build, server):
    server.reply = lambda body: "No JSON here."
    layer = build()
    assert layer.retrieve(Query("Who sleeps all day?"), 1)[0].source_ids == ("D1:2",)
    assert len(layer.services.fallbacks) == len(layer.stored_source_ids()) == len(TURNS)


def test_facts_of_another_conversation_are_refused(build, tmp_path):
    with pytest.raises(InputError, match="D9:9"):
        build(facts_dir=write_facts(tmp_path, {"D9:9": ["Bo sails."]}))


def test_other_facts_are_another_memory_and_the_row_says_that_they_were_free(tmp_path):
    config = AtomMemPlusConfig(facts_dir=write_facts(tmp_path, FACTS))
    before = AtomMemPlus.identity(config)
    write_facts(tmp_path, {"D1:1": ["Ana got something."]})
    assert AtomMemPlus.identity(config) != before
    assert "not counted" in AtomMemPlus.caveats(config)[0]


def test_the_forecast_counts_a_call_a_turn_unless_facts_are_given(tmp_path):
    def calls(**settings):
        workload = Workload(TURNS, 40, 1, 8, 10, lambda text: len(text) // 4)
        forecast = AtomMemPlus.forecast(AtomMemPlusConfig(**settings), workload)
        return sum(use.calls for use in forecast.construction + forecast.search)

    assert calls(llm_model="gpt-4o-mini") == len(TURNS)
    assert calls(facts_dir=tmp_path) == 0


@pytest.mark.parametrize("layer", [["AtomMemPlus"], ["AtomMem", "--set", "variant=flat"]])
def test_a_facts_file_may_cite_turns_after_a_checkpoint(memtk, server, tmp_path, layer):
    turns = [{"id": turn.id, "speaker": "Ana", "text": turn.text} for turn in TURNS]
    early = {"question": "Who?", "answer": "Pip", "evidence": ["D1:2"], "after_turn": "D1:2"}
    history = {"id": "t1", "turns": turns, "questions": [early, {"question": "So?", "answer": "x"}]}
    (tmp_path / "log.jsonl").write_text(json.dumps(history))
    folder = write_facts(tmp_path, {"S1:2": FACTS["D1:2"], "S1:3": FACTS["D1:3"]})
    (folder / "t1.json").rename(folder / f"{hidden_id('t1')}.json")
    status, output = memtk(
        "run", "--retrieval-only", "--dataset-type", "JSONL", "--dataset-path", "log.jsonl",
        "--set", f"facts_dir={folder}", *MODELS, "--memory-type", *layer,
    )  # fmt: skip
    assert status == 0, output
    assert leaderboard_rows(tmp_path / "runs")[0]["metrics"]["evidence_recall"] == 1

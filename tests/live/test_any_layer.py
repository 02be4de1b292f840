"""Live memories of layers other than AtomMem."""

import importlib.util
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest

from memory_toolkits import (
    InputError,
    ItemError,
    LiveMemory,
    Memory,
    MemoryLayer,
    MemtkError,
    Query,
    Turn,
    backfill,
    list_users,
)
from memory_toolkits.layers.registry import BUILT_IN, find_layer
from tests.support import baseline_replies
from tests.support.harness import scripted_replies
from tests.support.live import SETTINGS, files_holding, hold, wait_for
from tests.support.mock_server import Reply, embed, error_reply

LIBRARIES = {
    "MemZero": "mem0", "MemZeroGraph": "mem0", "LangMem": "langmem", "Graphiti": "graphiti_core",
}  # fmt: skip
BATCHED = ["MemZero", "MemZeroGraph", "LangMem"]
NATIVE = ["FullContext", "NaiveRAG", "HybridRAG", "AtomMemPlus", "A-MEM"]
LIVE = [
    *NATIVE, "MemGPT", "MemoryBank", "ReadAgent", *baseline_replies.SMALL,
    *(pytest.param(name, marks=pytest.mark.slow) for name in LIBRARIES),
]  # fmt: skip
SMALL = {"ReadAgent": {"min_words": 15, "max_words": 40}} | baseline_replies.SMALL
SECRET = "I secretly breed Axolotlsxyz in the greenhouse. Would you like one?"
SAID = [
    ("Ada", "I adopted a greyhound called Biscuit in Ghent."),
    ("Bo", "Lovely! Does Biscuit like the garden?"),
    ("Ada", SECRET),
    ("Bo", "My sister Mira keeps bees near Porto."),
    ("Ada", "The greenhouse behind the orchard needs new glass."),
    ("Bo", "I row on the Douro every Sunday with Mira."),
]
START = datetime(2024, 3, 1, 9)
TURNS = [
    Turn(
        f"M{n + 1}", *said, START + timedelta(days=n // 4, minutes=n), "user", n // 4 + 1, n % 4 + 1
    )
    for n, said in enumerate(SAID)
]
QUESTION = Query("What does Ada keep in the greenhouse?", START + timedelta(days=2))


@pytest.fixture
def open_layer(open_memory, server):
    def open_user(name, user="ada", **settings):
        if isinstance(name, str) and not importlib.util.find_spec(LIBRARIES.get(name, "json")):
            pytest.skip(f"{name}'s extra is not installed")
        return open_memory(user, memory_type=name, **SMALL.get(name, {}) | settings)

    server.reply = scripted_replies
    return open_user


def add(memory, turns):
    for turn in turns:
        memory.add(turn.text, speaker=turn.speaker, time=turn.time)


def recall(memory):
    return memory.recall(QUESTION.text, k=3, time=QUESTION.time)


def as_benchmarked(make_layer, tmp_path, name, turns):
    layer_class, settings = find_layer(name)[1], SMALL.get(name, {})
    built, loaded = (make_layer(layer_class, trajectory_id="live", **settings) for _ in "12")
    built.add_messages(turns)
    built.finish()
    built.save_memory(tmp_path)
    loaded.load_memory(tmp_path)
    return "\n".join(memory.shown for memory in loaded.retrieve(QUESTION, 3))


@pytest.mark.parametrize("name", LIVE)
def test_it_recalls_what_the_benchmark_retrieves(open_layer, make_layer, tmp_path, server, name):
    first = open_layer(name)
    rest = 4 if name in BATCHED else 3  # In mid-batch, a rest would end the batch.
    add(first, TURNS[:rest])
    first.flush()  # As when the conversation rests.
    recall(first)
    add(second := open_layer(name), TURNS[rest:])
    second.flush()
    assert not second.contents().fallbacks
    (saved := tmp_path / "saved").mkdir()
    expected = as_benchmarked(make_layer, saved, name, TURNS)
    assert expected and recall(first).context == recall(second).context == expected
    server.requests.clear()
    assert open_layer(name).contents().memories and not server.requests


@pytest.mark.parametrize("name", ["AtomMem", *LIVE])
def test_no_file_holds_an_erased_message(open_layer, make_layer, folder, tmp_path, server, name):
    memory, other = open_layer(name), open_layer(name)
    add(memory, TURNS)
    memory.flush()
    recall(other)  # It has the layer open, as another process might.
    texts = [text for request in server.embeddings for text in request.body["input"]]
    derived = (text for text in texts if "xolotlsxyz" in text or "like one" in text)
    vectors = [embed(text).tobytes() for text in derived]
    assert files_holding(folder, "xolotlsxyz")
    if vectors and name != "AtomMem":  # Its vectors have a test of their own.
        assert any(files_holding(folder, vector) for vector in vectors)
    server.requests.clear()

    cost = memory.forget("M3", dry_run=True)
    assert not server.requests and files_holding(folder, "xolotlsxyz")
    memory.forget("M3")

    assert bool(cost.rebuild) == bool(server.requests) == bool(cost.rebuild_usd)
    found = recall(other).context
    assert not any("xolotlsxyz" in request.prompt for request in server.requests)
    for trace in ("xolotlsxyz", "secretly", *vectors):
        assert not files_holding(folder, trace)
    if name != "AtomMem":
        (saved := tmp_path / "saved").mkdir()
        rest = [turn for turn in TURNS if turn.id != "M3"]
        assert found == as_benchmarked(make_layer, saved, name, rest)


def test_a_rebuild_pays_only_for_what_changed_and_outlasts_an_outage(open_layer, folder, server):
    add(memory := open_layer("HybridRAG"), TURNS)
    server.intercept = lambda request: Reply(fault="500")
    memory.forget("M3")
    assert not files_holding(folder, "xolotlsxyz") and memory.contents().rebuilding
    server.intercept = lambda request: None
    assert recall(memory).rebuilding and "new glass" in recall(memory).context
    server.requests.clear()
    (reopened := open_layer("HybridRAG")).catch_up()
    [request] = server.requests  # The next turn now follows another question.
    assert request.body["input"] == [f"Does Biscuit like the garden? {TURNS[3].spoken}"]
    assert len(reopened.contents().memories) == 5 and not reopened.contents().rebuilding


def test_an_outage_loses_no_message_and_repeats_no_call(open_layer, server):
    add(memory := open_layer("A-MEM"), TURNS[:1])
    server.requests.clear()
    server.intercept = lambda request: Reply(fault="500") if request.route == "embeddings" else None
    with pytest.raises(MemtkError):
        add(memory, TURNS[1:2])
    paid = [each.prompt for each in server.requests if each.route != "embeddings"]
    server.intercept = lambda request: None
    (reopened := open_layer("A-MEM")).catch_up()
    assert paid and paid == [each.prompt for each in server.requests if each.prompt in paid]
    assert [each.id for each in reopened.contents().memories] == ["M1", "M2"]


def test_turns_that_were_not_saved_are_added_again_without_a_request(open_layer, server):
    memory, reader = open_layer("NaiveRAG"), open_layer("NaiveRAG")
    for number in range(1, 21):
        memory.add(f"Parcel number {number} has arrived.")
        server.requests.clear()
        assert len(reader.contents().memories) == number and not server.requests
    assert len(open_layer("NaiveRAG").contents().memories) == 20 and not server.requests
    assert not open_layer("NaiveRAG", "bob").recall("Which parcel?").memories


@pytest.mark.parametrize("erased", ["M1", "M2"])
def test_readers_and_erasure_do_not_wait_for_a_writer(open_layer, folder, server, erased):
    memory = open_layer("HybridRAG")
    memory.add("I keep quokkas.")
    texts = {"M1": "quokkas", "M2": "wombats"}
    arrived, release = hold(server, lambda request: "wombats" in request.prompt)
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(memory.add, "I keep wombats.")
        assert arrived.wait(60)
        assert "quokkas" in recall(memory).context and recall(memory).waiting == 1
        open_layer("HybridRAG").forget(erased)
        assert not adding.done()
        release.set()
    assert adding.result() == "M2" and not files_holding(folder, texts.pop(erased))
    assert [each.id for each in memory.contents().memories] == list(texts)


def test_a_batch_is_read_when_it_is_full_or_the_conversation_rests(open_layer, folder, server):
    add(memory := open_layer("MemoryBank"), TURNS[:4])
    assert [each.kind for each in recall(memory).memories] == ["message"] * 4
    assert not memory.forget("M3").rebuild and not files_holding(folder, "xolotlsxyz")
    assert not server.requests
    add(memory, TURNS[4:5])  # The next day.
    assert "Summary" in recall(memory).context and memory.contents().pending == 1
    assert recall(memory).context.endswith(TURNS[4].dated)
    add(open_layer("MemoryBank", rest_seconds=0.3), TURNS[5:])
    wait_for(lambda: not memory.contents().pending)


def test_a_message_that_the_layer_loses_is_set_aside(open_layer, server):
    memory = open_layer("HybridRAG")
    refusal = error_reply(400, "flagged", "content_filter")
    server.intercept = lambda request: refusal if "wombats" in request.prompt else None
    with pytest.raises(ItemError, match="M1 was set aside"):
        memory.add("I keep wombats.")
    memory.add("I keep bees.")
    assert [each.id for each in memory.contents().memories] == ["M2"]


class Notebook(MemoryLayer):
    """Keeps a scratch file, cannot list, and works out its pages once."""

    def __init__(self, config, services):
        super().__init__(config, services)
        self.lines, self.pages = [], None

    async def add_message(self, turn):
        self.lines.append(turn.text)
        (self.services.scratch / "draft.txt").write_text(turn.text)

    def retrieve(self, query, k):
        self.pages = self.pages or [Memory(line, line) for line in self.lines]
        return self.pages[:k]

    def save_memory(self, folder):
        (folder / "book").mkdir()
        (folder / "book" / "lines.json").write_text(json.dumps(self.lines))

    def load_memory(self, folder):
        self.lines = json.loads((folder / "book" / "lines.json").read_text())


def test_a_plug_in_goes_live(open_layer, folder):
    memory = open_layer(Notebook)
    for count, text in enumerate(["I keep bees.", SECRET], 1):
        memory.add(text)
        assert len(recall(memory).memories) == count
    memory.forget("M2")
    assert not files_holding(folder, "xolotlsxyz")
    assert [each.content for each in memory.contents().memories] == ["I keep bees."]
    with pytest.raises(InputError, match=r"plug-in\. Give --memory-type .*:Notebook"):
        LiveMemory(folder, "ada")


def test_a_folder_remembers_its_layer_and_lists_its_users(open_layer, open_memory, folder):
    early = open_layer("NaiveRAG", "cy")
    for user in ("bo/b", "ada"):
        open_layer("hybridrag", user).add("I keep bees.")
    assert "bees" in open_memory().recall("What do I keep?").context
    for misuse in (lambda: open_layer("AtomMem"), lambda: early.add("Hello.")):
        with pytest.raises(InputError, match="holds memories of HybridRAG"):
            misuse()
    assert list_users(folder) == ["ada", "bo/b"]
    open_memory().forget_user()
    assert list_users(folder) == ["bo/b"]


@pytest.mark.parametrize("name", sorted({*BUILT_IN} - {"AtomMem", *NATIVE, *LIBRARIES, *LIVE[:11]}))
def test_the_other_layers_are_refused_by_name(open_layer, name):
    has_url = "url" in find_layer(name)[1].config_class.model_fields
    with pytest.raises(InputError, match=f"{name} cannot be a live memory"):
        open_layer(name, **{"url": "http://127.0.0.1:9"} if has_url else {})


def test_a_layer_in_an_environment_is_refused(open_layer, tmp_path):
    with pytest.raises(InputError, match=r"NaiveRAG cannot be .* environment"):
        open_layer("NaiveRAG", environment=tmp_path / "requirements.txt")


def test_a_log_keeps_its_roles_and_its_erasures(open_layer, folder, tmp_path):
    rows = ["user_id,speaker,role,text", "ada,Ada,user,I keep bees.", "ada,Sam,assistant,How many?"]
    (log := tmp_path / "log.csv").write_text("\n".join(rows))
    assert backfill(log, folder, memory_type="HybridRAG", **SETTINGS).remembered == 2
    memory = open_layer("HybridRAG")
    assert memory._user.load().store.last_turn.role == "assistant"
    memory.forget("M1")
    assert not backfill(log, folder, **SETTINGS).remembered and not files_holding(folder, "bees")

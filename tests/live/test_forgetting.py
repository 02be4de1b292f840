from concurrent.futures import ThreadPoolExecutor

import pytest

from memory_toolkits import InputError, ItemError, MemtkError
from memory_toolkits.live.database import transaction
from memory_toolkits.live.layer_store import LayerStore
from tests.support.atommem_replies import step_of
from tests.support.live import files_holding, hold, live_reply
from tests.support.mock_server import Reply, embed

SECRET = "I secretly breed axolotlsxyz inside the greenhouse."
OTHERS = ["The greenhouse needs new glass.", "My greenhouse stands behind the orchard."]


@pytest.fixture
def memory(open_memory, server, folder):
    """The secret is in a fact, events, a profile, and the journal of an unfinished message."""
    memory = open_memory(profile_batch_size=3)
    for text in (SECRET, *OTHERS):
        memory.add(text)
    memory.recall("What about axolotlsxyz?")
    server.intercept = lambda request: (
        Reply(fault="500") if request.route == "embeddings" and "They" in request.prompt else None
    )
    with pytest.raises(MemtkError):
        memory.add("Tomatoes ripen in the greenhouse.")
    server.intercept = lambda request: None
    contents = memory.contents()
    assert "axolotlsxyz" in str(contents.events) and "axolotlsxyz" in str(contents.profiles)
    assert {path.suffix for path in files_holding(folder, "axolotlsxyz")} == {".sqlite", ".log"}
    return memory


def test_a_forgotten_fact_leaves_no_byte_behind(memory, open_memory, folder, server):
    records = memory._user.load().store.records
    vectors = [
        each.tobytes()
        for table in (records.facts, records.profiles)
        for record, each in zip(table, table.vectors, strict=True)
        if "axolotlsxyz" in str(record)
    ]
    assert len(vectors) == 2 and all(files_holding(folder, vector) for vector in vectors)
    server.requests.clear()

    memory.forget("F1")

    assert not server.requests
    for trace in ("axolotlsxyz", "secretly", *vectors):
        assert not files_holding(folder, trace)
    reopened = open_memory()
    reopened.catch_up()
    reopened.flush_profiles()
    assert [fact.id for fact in reopened.contents().facts] == ["F2", "F3", "F4"]
    assert not any("axolotlsxyz" in request.prompt for request in server.requests)
    assert not files_holding(folder, "axolotlsxyz")


def test_the_last_message_is_no_context_once_forgotten(open_memory, folder, server):
    memory, stale = open_memory(), open_memory()
    memory.add(SECRET)
    assert stale.recall("What do I breed?").facts
    memory.forget("F1")
    server.requests.clear()
    stale.add(OTHERS[0])
    assert not any("axolotlsxyz" in request.prompt for request in server.requests)
    assert not files_holding(folder, "axolotlsxyz")


def test_earlier_versions_go_with_a_fact(open_memory, folder, server):
    conflict = {"contradiction": True, "number": 1}
    server.reply = lambda body: conflict if step_of(body) == "conflict" else live_reply(body)
    memory = open_memory()
    memory.add("My flat lies near the river in Ghent.")
    memory.add("My flat lies near the river in Porto.")
    assert memory.contents().facts[0].superseded
    memory.forget("F1")
    assert not files_holding(folder, "river")


def test_a_forgotten_user_leaves_only_empty_locks(memory, open_memory, folder):
    open_memory("bob").add("I collect stamps.")
    memory.forget_user()
    for trace in ("axolotlsxyz", "greenhouse", "Tomatoes", embed(f"user said: {SECRET}").tobytes()):
        assert not files_holding(folder, trace)
    assert len(list(folder.glob("users/*"))) == len(open_memory("bob").contents().facts) == 1
    assert memory.recall("What do I breed?").facts == []
    assert memory.add(OTHERS[0]) == "M1"


def test_a_message_that_was_set_aside_can_be_erased(open_memory, folder, server):
    server.reply = lambda body: "No."
    memory = open_memory()
    with pytest.raises(ItemError):
        memory.add(SECRET)
    memory.forget("M1")
    assert not memory.contents().failed and not files_holding(folder, "axolotlsxyz")


@pytest.mark.parametrize("text", [OTHERS[0], SECRET])
def test_an_update_under_way_elsewhere_cannot_bring_a_fact_back(open_memory, folder, server, text):
    writer, other = open_memory(), open_memory()
    writer.add(SECRET)
    arrived, release = hold(server, lambda request: step_of(request.body) == "annotate")
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(writer.add, text)
        assert arrived.wait(60)
        other.forget("F1")
        assert not other.contents().facts and not adding.done()
        release.set()
    assert adding.result() == "M2" and not files_holding(folder, "axolotlsxyz")
    assert len(other.contents().facts) == (text != SECRET)
    writer.add(SECRET)  # Said again afterwards, it counts.
    assert "axolotlsxyz" in other.contents().facts[-1].text


def quoting_the_context(body):
    """An extractor that makes sense of a message with the one before, as a model does."""
    reply = live_reply(body)
    if step_of(body) == "extract" and "axolotlsxyz" in str(body) and "glass" in str(reply):
        return {"facts": ["The tank of the axolotlsxyz needs new glass."]}
    return reply


@pytest.mark.parametrize("case", ["plain", "no facts", "older memory", "outage"])
def test_the_next_message_is_read_again_without_an_erased_one(open_memory, folder, server, case):
    server.reply = quoting_the_context
    memory = open_memory()
    for text in ("Do you know axolotlsxyz? Yes?" if case == "no facts" else SECRET, *OTHERS):
        memory.add(text)
    if case == "older memory":
        with transaction(memory._user.folder) as database:
            database.execute("DELETE FROM records WHERE kind = 'context'")
    last = memory.contents().facts[-1]
    server.requests.clear()
    cost = memory.forget("M1", dry_run=True)
    assert cost.reread == 1 and cost.rebuild_usd > 0 and not server.requests

    server.intercept = lambda request: Reply(fault="500") if case == "outage" else None
    memory.forget("M1")
    assert not files_holding(folder, "axolotlsxyz")
    server.intercept = lambda request: None
    memory.catch_up()

    facts = memory.contents().facts
    assert facts[0] == last and [fact.text for fact in facts[1:]] == [f"user said: {OTHERS[0]}"]
    assert not any("orchard" in r.prompt for r in server.chats if step_of(r.body) == "extract")
    assert memory._user.load().store.last_turn.id == "M3"
    with pytest.raises(InputError, match="no message 'M1'"):
        memory.forget("M1")
    assert memory.forget("M2", dry_run=True).reread == 1


def test_a_dry_run_holds_up_no_one(open_memory, monkeypatch):
    memory = open_memory(memory_type="HybridRAG")
    for text in (SECRET, *OTHERS):
        memory.add(text)
    rebuild, seen = LayerStore.forget, []

    def rebuild_beside_a_reader(*arguments):
        seen.append(pool.submit(memory.recall, "What do I breed?").result(10))
        return rebuild(*arguments)

    monkeypatch.setattr(LayerStore, "forget", rebuild_beside_a_reader)
    with ThreadPoolExecutor() as pool:
        assert memory.forget("M1", dry_run=True).messages == 1
    assert "axolotlsxyz" in seen[0].context

from concurrent.futures import ThreadPoolExecutor

import pytest

from memory_toolkits import ItemError, MemtkError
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

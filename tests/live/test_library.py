import re
import sqlite3
from contextlib import closing
from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits import FatalError, InputError, LiveMemory
from memory_toolkits.core.storage import to_json
from memory_toolkits.inference_utils.providers.in_process import (
    sentence_embedder,
    transformers_chat,
)
from memory_toolkits.inference_utils.providers.in_process.chat_bodies import completion
from memory_toolkits.layers.atommem import AtomMem
from memory_toolkits.layers.atommem.reading import retriever
from memory_toolkits.live import atommem, opening
from memory_toolkits.live.folder import UserFolder
from memory_toolkits.live.opening import DEFAULT_MODEL
from tests.support import atommem_replies
from tests.support.atommem_replies import step_of
from tests.support.harness import REPOSITORY
from tests.support.live import SETTINGS, live_reply
from tests.support.mock_server import embed

DIARY = [
    "I adopted a greyhound called Biscuit.",
    "The greyhound sleeps under my piano.",
    "I work nights at the harbour bakery.",
    "My sister repairs violins in Porto.",
    "The bakery burned its sourdough yesterday.",
]


def run_sql(folder, statement):
    (path,) = folder.glob("users/*/memory.sqlite")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def test_facts_events_and_profiles_come_back_after_reopening(open_memory):
    memory = open_memory()
    assert [memory.add(text) for text in DIARY[:2]] == ["M1", "M2"]
    memory.flush_profiles()

    found = open_memory().recall("Where does my greyhound sleep?")

    assert {fact.source_ids[0] for fact in found.facts} == {"M1", "M2"}
    assert [event.members for event in found.events] == [["F1", "F2"]]
    assert [profile.person for profile in found.profiles] == ["user"]
    assert [each.kind for each in found.memories] == ["fact", "fact", "profile"]
    assert DIARY[1] in found.context
    assert {edge.channel for edge in found.graph.edges} == {"event", "turn"}


@pytest.mark.slow
def test_the_manuals_example_runs(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    server.reply = live_reply
    page = (REPOSITORY / "docs" / "guides" / "live-memory.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    exec(example.replace('llm_model="gpt-4o-mini"', f"**{SETTINGS}"), {})
    assert "greyhound" in capsys.readouterr().out


def test_reopened_at_every_message_it_builds_what_the_layer_builds(open_memory, make_layer):
    texts = [*DIARY, DIARY[0], "Biscuit the greyhound guards the bakery."]
    for day, text in enumerate(texts, 1):
        open_memory(profile_batch_size=3).add(text, speaker="Ada", time=date(2024, 5, day))
    memory, layer = open_memory(), make_layer(AtomMem, profile_batch_size=3)
    layer.add_messages([message.as_turn() for message in memory._user.latest_messages(99)])

    stored = memory._user.load().store.records
    assert stored.profiles.rows and stored.events.rows
    for kind in ("facts", "events", "profiles"):
        assert getattr(stored, kind).rows == getattr(layer.store, kind).rows
        assert (getattr(stored, kind).vectors == getattr(layer.store, kind).vectors).all()


def test_as_of_shows_what_was_known_then(open_memory, server):
    memory = open_memory()
    memory.add("My flat lies near the river in Ghent.", time="2023-01-10")
    conflict = {"contradiction": True, "number": 1}
    server.reply = lambda body: (
        conflict if atommem_replies.step_of(body) == "conflict" else live_reply(body)
    )
    memory.add("My flat lies near the river in Porto.", time="2024-03-01T09:00+01:00")

    assert "Porto" in memory.recall("Where is my flat?").context
    earlier = memory.recall("Where is my flat?", as_of="2023-12-31").model_dump_json()
    assert "Ghent" in earlier and "Porto" not in earlier
    assert memory.recall("Where is my flat?", as_of=date(2022, 1, 1)).memories == []


def test_as_of_hides_later_keywords_and_profiles_that_pool_later_facts(open_memory, server):
    pooled = {"content": "Has a greyhound and an axolotl.", "keywords": [], "evidence": [1, 2]}

    def reply(body):
        step = atommem_replies.step_of(body)
        if step == "conflict" and "New fact: user said: I keep a whippet" in str(body):
            return {"contradiction": True, "number": 1}
        return {"profiles": [pooled]} if step == "propose_profiles" else live_reply(body)

    server.reply = reply
    memory = open_memory(conflict_threshold=0)
    memory.add("I keep a greyhound.", time="2023-01-01")
    memory.add("An axolotl swims here.", time="2024-01-01")
    memory.flush_profiles()
    memory.add("I keep a whippet.", time="2024-02-01")
    assert memory.contents().facts[0].superseded and memory.recall("What do I keep?").profiles
    earlier = open_memory().recall("What do I keep?", as_of="2023-06-01").model_dump_json()
    assert "greyhound" in earlier and "axolotl" not in earlier and "whippet" not in earlier


def test_the_graph_is_indexed_again_only_after_a_change(open_memory, monkeypatch):
    built, links = [], retriever.Links
    monkeypatch.setattr(retriever, "Links", lambda store: built.append(1) or links(store))
    memory = open_memory()
    for count, text in enumerate(["I keep a greyhound.", "An axolotl swims here."], 1):
        memory.add(text)
        assert memory.recall("What do I keep?").facts and memory.recall("Which pet?").facts
        assert len(built) == count


def test_prompts_hold_the_messages_time_and_not_the_clocks(open_memory, server):
    memory = open_memory()
    memory.add(DIARY[0], time="2021-06-05")
    memory.recall("Who is Biscuit?")
    assert "Asked on: Saturday 5 June 2021" in server.chats[-1].prompt
    assert not any(str(date.today().year) in request.prompt for request in server.chats)


def test_a_live_question_is_asked_today_however_long_ago_the_last_message_was(
    open_memory, server, monkeypatch
):
    class Later(datetime):
        @classmethod
        def now(cls):
            return datetime(2091, 6, 5)

    memory = open_memory()
    memory.add(DIARY[0])
    monkeypatch.setattr("memory_toolkits.live.user.datetime", Later)
    memory.recall("What did I do yesterday?")
    assert "5 June 2091" in server.chats[-1].prompt


def test_an_old_message_that_arrives_late_does_not_undo_a_newer_one(open_memory, server):
    conflict = {"contradiction": True, "number": 1}
    server.reply = lambda body: conflict if step_of(body) == "conflict" else live_reply(body)
    memory = open_memory()
    for year, city in (("2024", "Porto"), ("2020", "Ghent"), ("2022", "Turku")):
        memory.add(f"My flat lies near the river in {city}.", time=f"{year}-03-01")
    (fact,) = memory.contents().facts
    assert "Porto" in fact.text and [old.text[-6:-1] for old in fact.superseded] == [
        "Ghent",
        "Turku",
    ]
    assert "Turku" in memory.recall("Where is my flat?", as_of="2023-01-01").context


def test_a_message_writes_only_the_records_that_it_changed(open_memory, monkeypatch):
    memory, written, write = open_memory(), [], atommem._write_record
    for text in DIARY[:3]:
        memory.add(text)
    monkeypatch.setattr(atommem, "_write_record", lambda *a: written.append(a[1].id) or write(*a))
    memory.add(DIARY[3])
    assert written == ["F4"]


def test_a_key_makes_adding_again_harmless(open_memory, server):
    memory = open_memory()
    first = memory.add(DIARY[0], key="sms-1")
    calls = len(server.requests)
    assert memory.add(DIARY[0], key="sms-1") == first
    assert len(server.requests) == calls
    with pytest.raises(InputError, match="belongs to M1"):
        memory.add(DIARY[1], key="sms-1")


def test_odd_user_ids_stay_apart_and_inside(open_memory, folder):
    ids = [
        "ada",
        "Ada",
        "ada ",
        "a/b",
        "a%2Fb",
        "..",
        "../x",
        "/",
        "é",
        "e\u0301",
        "名",
        "CON",
        "\0",
    ]
    for number, user in enumerate(ids):
        open_memory(user).add(f"My locker number is {number}.")
    for number, user in enumerate(ids):
        texts = [fact.text for fact in open_memory(user).contents().facts]
        assert texts == [f"user said: My locker number is {number}."]
    assert list(folder.parent.iterdir()) == [folder]


@given(st.lists(st.text(min_size=1).filter(str.strip), min_size=2, max_size=2, unique=True))
def test_any_two_ids_get_two_folders(ids):
    first, second = (UserFolder(REPOSITORY, user).path for user in ids)
    assert first.name.casefold() != second.name.casefold()
    assert first.resolve().parent == (REPOSITORY / "users").resolve()


def test_reading_an_unknown_user_makes_no_file_and_no_call(open_memory, folder, server):
    memory = open_memory()
    memory.catch_up()
    memory.flush_profiles()
    memory.forget_user()
    assert memory.recall("Anything?").memories == memory.contents().facts == []
    assert not folder.exists() and not server.requests


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda open_memory: open_memory(""), "user id"),
        (lambda open_memory: open_memory("x" * 257), "user id"),
        (lambda open_memory: open_memory(llm_modle="x"), "Did you mean 'llm_model'"),
        (lambda open_memory: open_memory(max_concurrency=0), "max_concurrency"),
        (lambda open_memory: open_memory(facts_dir="facts"), "extracts its own"),
        (lambda open_memory: open_memory().add("  "), "not blank"),
        (lambda open_memory: open_memory().add("x" * 100_001), "100,000 characters"),
        (lambda open_memory: open_memory().add("Hello", time="yesterday"), "2024-05-08"),
        (lambda open_memory: open_memory().recall("Who?", k=0), "above 0"),
        (lambda open_memory: open_memory().forget("F9"), "no fact 'F9'"),
    ],
)
def test_bad_input_is_named(open_memory, folder, misuse, complaint):
    with pytest.raises(InputError, match=complaint):
        misuse(open_memory)
    assert not folder.exists()


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("UPDATE meta SET value = 2 WHERE name = 'format_version'", "has format 2.*Upgrade"),
        ("UPDATE records SET vector = zeroblob(256)", "damaged.*F1 fails its checksum"),
        ("UPDATE meta SET value = '{' WHERE name = 'progress'", "damaged"),
        ("DROP TABLE records", "damaged"),
    ],
)
def test_newer_or_damaged_state_is_named(open_memory, folder, statement, complaint):
    open_memory().add(DIARY[0])
    run_sql(folder, statement)
    with pytest.raises(InputError, match=complaint):
        open_memory().recall("Who is Biscuit?")


@pytest.mark.parametrize("size", [0, 50, 5000])
def test_a_truncated_file_is_left_alone_and_can_be_forgotten(open_memory, folder, size):
    open_memory().add(DIARY[0])
    (path,) = folder.glob("users/*/memory.sqlite")
    path.write_bytes(remains := path.read_bytes()[:size])
    with pytest.raises(InputError, match=r"memory\.sqlite is damaged"):
        open_memory().add(DIARY[1])
    assert path.read_bytes() == remains
    open_memory().forget_user()
    assert open_memory().add(DIARY[1]) == "M1"


def test_another_embedder_is_refused_before_anything_is_stored(open_memory):
    open_memory().add(DIARY[0])
    other = open_memory(embedder="text-embedding-3-large")
    for use in (other.add, other.recall):
        with pytest.raises(InputError, match="built with the embedder 'text-embedding-3-small'"):
            use(DIARY[1])
    assert other.contents().waiting == 0


def test_users_share_the_in_process_models_also_after_a_fault(folder, monkeypatch):

    made = []

    class Chat:
        def __init__(self, repo, device):
            self.is_broken = f"local:{repo}" not in made
            made.append(f"local:{repo}")

        def send(self, route, body):
            if self.is_broken:
                raise FatalError("The download failed.")
            return completion("stub", to_json(live_reply(body)).decode(), "stop", 5, 5)

    class Embedder:
        def __init__(self, repo, device):
            made.append(repo)

        def load(self):
            pass

        most_tokens = 256

        def encode(self, texts, prefix):
            return [embed(text) for text in texts], [1] * len(texts)

    monkeypatch.setattr(transformers_chat, "TransformersChat", Chat)
    monkeypatch.setattr(sentence_embedder, "SentenceEmbedder", Embedder)
    monkeypatch.setattr(opening, "_residents", opening.InProcessModels())
    with pytest.raises(FatalError, match="download failed"):
        LiveMemory(folder, "ada").add(DIARY[0])
    for user in ("ada", "bob", "cy"):
        with LiveMemory(folder, user) as memory:
            memory.add(DIARY[1])
    assert made == [DEFAULT_MODEL, DEFAULT_MODEL, "sentence-transformers/all-MiniLM-L6-v2"]

from dataclasses import replace

import pytest

from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.journal import JournalWriter, read_journal
from memory_toolkits.inference_utils.calls.lending import Lender, Shelf, Source
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.models import Models


@pytest.fixture
def ask(server, tmp_path):
    """Asks in one journal, which may take from `old`, and says whether that was paid for."""

    def ask(journal, model=None, same_layer=True):
        lender = Lender(Shelf(), lambda: [Source(tmp_path / "old", same_layer)])
        server.requests.clear()
        with Gateway() as way, Scope(way, journal=tmp_path / journal, lender=lender) as scope:
            ChatModel(scope, model or Models().resolve("gpt-4o-mini")).ask("Hi", operation="note")
        return bool(server.requests)

    return ask


def rewrite(folder, change):
    [record], [path] = read_journal(folder), folder.iterdir()
    path.unlink()
    change(record)
    (writer := JournalWriter(folder)).append(record)
    writer.close()


def test_replies_without_reasoning_are_not_lent(ask, tmp_path):
    assert ask("old") and not ask("new")
    effort = {"parameters": {"reasoning_effort": ["none"]}}
    rewrite(tmp_path / "old", lambda record: record["usage"].update(effort))
    assert ask("newer")


def test_another_layers_model_is_known_by_its_address(ask, tmp_path):
    assert ask("old") and not ask("new", same_layer=False)
    rewrite(tmp_path / "old", lambda record: record.update(addresses=["http://127.0.0.1:9/v1"]))
    assert ask("newer", same_layer=False) and not ask("moved")


def test_an_id_that_held_a_secret_finds_its_reply_and_is_not_copied(ask, tmp_path):
    model = replace(Models().resolve("gpt-4o-mini"), parameters={"metadata": {"token": "hush"}})
    vars(as_then := replace(model))["id"] = model.former_id
    assert ask("old", as_then) and "hush" in str(list(read_journal(tmp_path / "old")))
    assert not ask("new", model) and "hush" not in str(list(read_journal(tmp_path / "new")))


@pytest.mark.parametrize("damage", [lambda line: line[:-9], lambda line: b"00000000" + line[8:]])
def test_a_torn_or_damaged_reply_is_asked_for_again(ask, tmp_path, damage):
    ask("old")
    [path] = (tmp_path / "old").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert ask("new")

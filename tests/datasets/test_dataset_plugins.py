import json
import re
import sys
from pathlib import Path

import pytest

from memory_toolkits.core.errors import InputError
from memory_toolkits.datasets import Dataset, find_dataset, open_dataset
from tests.support.harness import leaderboard_rows

MANUAL = (Path(__file__).parents[2] / "docs/guides/custom-benchmarks.md").read_text("utf-8")


def block(language):
    return re.search(f"```{language}(?: title=\\S+)?\n(.*?)```", MANUAL, re.S)[1]


@pytest.fixture
def tickets(tmp_path, monkeypatch):
    """The manual's example, installed with an entry point, and a file for it."""
    (tmp_path / "tickets.py").write_text(block("python"))
    info = tmp_path / "tickets-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: tickets\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[memory_toolkits.datasets]\nTickets = tickets:Tickets")
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "tickets.jsonl"
    path.write_text(block("json"))
    yield path
    sys.modules.pop("tickets", None)


@pytest.mark.parametrize("name", ["tickets:Tickets", "TICKETS"])
def test_a_users_dataset(tickets, name):
    dataset = open_dataset(name, tickets)
    assert (dataset.name, dataset.protocol) == ("Tickets", "tickets")
    assert dataset.load(0).turns[0].spoken == "Ada: It jams and shows E41."
    assert open_dataset(name, tickets) is dataset


def test_the_manuals_metric_ranks_and_is_reported_without_its_module(tickets, memtk, server):
    server.reply = lambda body: "It was E41."
    command, module = block("sh").split()[1:], tickets.with_name("tickets.py")
    assert memtk(*command)[0] == 0
    assert leaderboard_rows("runs")[0]["failure_causes"] == {"unknown": 1}

    module.write_text(block("python").replace("gold.answer in", "gold.answer[0] in"))
    del sys.modules["tickets"]
    assert memtk(*command)[0] == 0
    assert len(server.requests) == 2

    module.unlink()
    del sys.modules["tickets"]
    assert "Code named" in memtk("report", "runs")[1]
    board = json.loads(Path("runs/leaderboard.json").read_bytes())
    assert board["groups"][0]["ranked_by"] == "code_named"
    assert board["rows"][0]["metrics"]["code_named"] == 1
    assert "error code" in board["definitions"]["code_named"]


def test_a_score_outside_its_range_is_named(tickets, memtk, server):
    source = block("python").replace("attempt.question.gold.answer in attempt.answer", "7")
    tickets.with_name("tickets.py").write_text(source)
    status, output = memtk(*block("sh").split()[1:])
    assert status == 1
    assert "The scorer of code_named failed" in output


def test_a_protocol_borrows_a_benchmarks_rules():
    assert type("Mine", (Dataset,), {"protocol": "locomo"}).rules is find_dataset("LoCoMo").rules
    with pytest.raises(InputError, match="Did you mean 'locomo'"):
        type("Mine", (Dataset,), {"protocol": "lokomo"})


def test_a_changed_file_is_read_again_and_its_missing_field_named(tickets):
    open_dataset("tickets:Tickets", tickets)
    tickets.write_text('{"ticket": 7}')
    with pytest.raises(InputError, match="record 1: field 'thread' is missing"):
        open_dataset("tickets:Tickets", tickets)

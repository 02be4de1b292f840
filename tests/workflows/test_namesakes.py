"""Two `[models]` tables that give one name to models at different addresses."""

import shutil
from pathlib import Path

import pytest

from tests.support.harness import MODELS, leaderboard_rows, scripted_replies
from tests.support.mock_server import MockServer, error_reply

RUN = ["run", "--dataset-path", "sample", "--end-idx", 1, "--max-questions", 1, *MODELS]
RUN += ["--models", "models.toml", "--judge-model", "gpt-4o-mini", "--memory-type"]


@pytest.fixture
def two(memtk, server):
    with MockServer() as a, MockServer() as b:
        a.reply = b.reply = scripted_replies
        write(a=a, b=b)
        yield a, b


def write(ending="", **servers):
    tables = (f'[models.{key}]\nname = "m"\nbase_url = "{s.url}"\n' for key, s in servers.items())
    Path("models.toml").write_text("".join(tables) + ending)


@pytest.mark.parametrize("flag", ["--llm-model", "--qa-model"])
def test_in_one_command_they_need_a_label(memtk, two, flag):
    a, b = two
    status, output = memtk(*RUN, "NaiveRAG", flag, "a,b")
    assert status == 2 and "label" in output and not (a.requests or b.requests)
    write('label = "b"', a=a, b=b)
    assert memtk(*RUN, "NaiveRAG", flag, "a,b")[0] == 0
    assert {row["terms"]["qa_model"] for row in leaderboard_rows("runs")} == {"m", 'm (label="b")'}
    assert a.chats[0].body["model"] == b.chats[0].body["model"] == "m"


def test_a_sweep_does_not_merge_them(memtk, two):
    Path("x.toml").write_text(
        '[[layers]]\nmemory_type = "A-MEM"\nsweep = { llm_model = ["a", "b"] }'
    )
    status, output = memtk("run", "x.toml", *RUN[1:-1])
    assert status == 2 and "[models.b]" in output


@pytest.mark.parametrize("is_old_folder", [False, True])
@pytest.mark.parametrize("flag", ["--qa-model", "--judge-model", "--embedder"])
def test_the_second_command_is_refused(memtk, two, flag, is_old_folder):
    a, b = two
    assert memtk(*RUN, "NaiveRAG", flag, "a")[0] == 0
    if is_old_folder:
        shutil.rmtree("runs/.memtk/models")
    else:
        write(b=b)
    status, output = memtk(*RUN, "NaiveRAG", flag, "b")
    assert status == 2 and "[models.a]" in output
    write(a=a, b=b)
    assert memtk(*RUN, "NaiveRAG", flag, "a")[0] == 0


def test_moving_or_renaming_a_table_is_free(memtk, two):
    a, b = two
    for key, mock in (("a", a), ("a", b), ("renamed", b)):
        write(**{key: mock})
        assert memtk(*RUN, "NaiveRAG", "--qa-model", key)[0] == 0
    assert (len(a.requests), len(b.requests), len(leaderboard_rows("runs"))) == (1, 0, 1)


def test_they_may_have_different_roles(memtk, two):
    for _ in range(2):
        assert memtk(*RUN, "NaiveRAG", "--qa-model", "a", "--judge-model", "b")[0] == 0
    assert [len(mock.requests) for mock in two] == [1, 1]


def test_a_table_that_never_answered_is_in_nobodys_way(memtk, two):
    two[0].intercept = lambda request: error_reply(401, "Unauthorized")
    assert memtk(*RUN, "NaiveRAG", "--qa-model", "a")[0] == 1
    assert memtk(*RUN, "NaiveRAG", "--qa-model", "b")[0] == 0

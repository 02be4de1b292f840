import hashlib
import json
from datetime import datetime

import pytest

from memory_toolkits.core.errors import InputError
from memory_toolkits.datasets import open_dataset, sample_path
from memory_toolkits.datasets.official import OFFICIAL_FILES
from memory_toolkits.scoring.judge import read_grade
from memory_toolkits.scoring.rules import Attempt
from tests.support.harness import MODELS, leaderboard_rows
from tests.support.mock_server import schema_of


@pytest.fixture
def chat():
    return json.loads((sample_path("REALTALK") / "Chat_1_Odile_Tariq.json").read_bytes())


def write(path, chat):
    path.write_text(json.dumps(chat), encoding="utf-8")
    return path


def test_turns_have_their_own_times_and_no_annotations():
    history = open_dataset("REALTALK").load(0)
    assert history.questions[1].id == "Chat_1_Odile_Tariq:1"
    assert history.turns[0].time == datetime(2025, 2, 3, 18, 12, 5)
    assert (history.turns[-1].id, history.turns[-1].session) == ("D3:6", 2)
    assert history.turns[6].caption == "a photo of a green sofa under a window"
    assert "takes up a sport" not in repr(history)


@pytest.mark.parametrize(
    ("cited", "evidence", "is_noted"),
    [
        (["D1:2;D1:4.D3:1:D3:2", "D1:2"], ("D1:2", "D1:4", "D3:1", "D3:2"), False),
        (["D1:3-D1:5"], ("D1:3", "D1:4", "D1:5"), False),
        (["D1:6-D3:2"], ("D1:6", "D3:2"), False),
        (["D1:7-D1:9"], ("D1:7",), True),
        (["somewhere"], (), True),
    ],
)
def test_evidence_is_unpacked_and_losses_are_noted(chat, tmp_path, cited, evidence, is_noted):
    chat["qa"][0]["evidence"] = cited
    dataset = open_dataset("REALTALK", write(tmp_path / "chat.json", chat))
    assert dataset.load(0).questions[0].gold.evidence == evidence
    assert [note[:17] for note in dataset.notes()] == ["1 of REALTALK's 3"] * is_noted


def test_chats_and_sessions_are_in_the_order_of_their_numbers(chat, tmp_path):
    chat = {"session_10": chat.pop("session_2"), "session_9": chat.pop("session_1"), **chat}
    for name in ("Chat_10.json", "Chat_9.json", "._Chat_9.json", "Chat_9.json.old"):
        write(tmp_path / name, chat)
    dataset = open_dataset("REALTALK", tmp_path)
    assert [outline.id for outline in dataset.outlines] == ["Chat_9", "Chat_10"]
    assert dataset.load(0).turns == open_dataset("REALTALK").load(0).turns


def test_other_input_is_refused_with_the_cause(tmp_path):
    with pytest.raises(InputError, match="holds no REALTALK chat"):
        open_dataset("REALTALK", tmp_path)
    with pytest.raises(InputError, match="should hold one chat"):
        open_dataset("REALTALK", sample_path("LoCoMo"))


def test_f1_follows_the_category():
    dataset = open_dataset("REALTALK")
    hobbies, _, job = dataset.load(0).questions
    assert dataset.rules.score("answer", Attempt(hobbies, "fencing, chess, golf"))["f1"] == 0.5
    assert dataset.rules.score("answer", Attempt(job, "a nurse"))["f1"] == 1


@pytest.mark.parametrize("reply", ['{"score": 7}', '{"score": true}', "-0.5", "nan", "good"])
def test_a_grade_lies_between_0_and_1(reply):
    with pytest.raises(ValueError, match="not a score"):
        read_grade(reply)


def test_a_run_is_ranked_by_the_judges_grade(memtk, server, tmp_path):
    server.reply = lambda body: {"reason": "Most.", "score": 0.75} if schema_of(body)[1] else None
    data = ("--dataset-type", "REALTALK", "--dataset-path", "sample")
    status, output = memtk("run", "--memory-type", "Oracle", *data, *MODELS)
    assert status == 0, output
    [row] = leaderboard_rows(tmp_path / "runs")
    assert (row["metrics"]["judge_score"], row["metrics"]["evidence_recall"]) == (0.75, 1)


def test_the_real_chats_give_the_known_counts_and_hashes(shared_data):
    dataset = open_dataset("REALTALK", shared_data / "realtalk")
    chats = [dataset.load(index) for index in range(5)]
    gold = [len(question.gold.evidence) for chat in chats for question in chat.questions]
    assert sum(len(chat.turns) for chat in chats) == 3309
    assert (len(gold), sum(map(bool, gold)), sum(gold)) == (360, 358, 838)
    for file in OFFICIAL_FILES["realtalk"].with_needs[:5]:
        data = (shared_data / "realtalk" / file.file_name).read_bytes()
        assert (len(data), hashlib.sha256(data).hexdigest()) == (file.size, file.sha256)

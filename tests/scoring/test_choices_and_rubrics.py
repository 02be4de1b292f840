import json
from pathlib import Path

import pytest

from memory_toolkits import Attempt, Gold, Query, Question
from memory_toolkits.datasets import find_dataset
from memory_toolkits.scoring.answers import align_events, tau_norm
from memory_toolkits.scoring.choices import chosen
from tests.support.harness import MODELS, leaderboard_rows
from tests.support.mock_server import prompt_of

BOATS = ("a red boat", "the Tern", "B", "the Tern II")
QUESTION = Question("q", Query("?"), Gold("the Tern", "c", details={"letter": "b"}), choices=BOATS)


@pytest.mark.parametrize(
    ("answer", "option"),
    [
        ("(B)", 1),
        ("d", 3),
        ("**A.** It was red", 0),
        ("I think the answer is d.", 3),
        ("The Tern.", 1),
        ("B", 2),
        ("It was the Tern, surely", 1),
        ("a guess would not help", None),
        ("I don't know", None),
        ("(a) or (b)", None),
        ("(e)", None),
        ("", None),
    ],
)
def test_the_option_that_an_answer_names(answer, option):
    assert chosen(QUESTION, answer) == (None if option is None else BOATS[option])


@pytest.mark.parametrize(
    ("answer", "score"),
    [
        ("Not (a). <final_answer>(B)</final_answer>", 1),
        ("(b) <final_answer> unsure", 1),
        ("<final_answer> b", 1),
        ("b is a fit", 0),
        ("(a) (b)", 0),
    ],
)
def test_personamems_official_extraction(answer, score):
    scores = find_dataset("PersonaMem").rules.score("answer", Attempt(QUESTION, answer))
    assert scores["choice_accuracy"] == score


def test_event_order_matches_every_golden_row(shared_data):
    lines = (shared_data / "beam_ordering_golden.jsonl").read_bytes().splitlines()
    assert len(lines) == 40
    for row in map(json.loads, lines):
        aligned = align_events(row["rubric"], row["response"], lambda a, b: a.lower() in b.lower())
        assert aligned == row["aligned"]
        assert tau_norm(row["rubric"], aligned) == pytest.approx(row["tau_norm"], abs=1e-9)


def test_beam_keeps_halves_and_hides_the_question_from_the_judge(memtk, server):
    def reply(body):
        prompt = prompt_of(body)
        if "Rubric item" in prompt:
            return {"reason": "Partly.", "score": 0.5}
        if "Second: " in prompt:
            return {"label": "CORRECT" if prompt.count("ribs") == 2 else "WRONG"}
        return "New ribs"

    server.reply = reply
    assert memtk("run", "--dataset-type", "BEAM", "--memory-type", "NoMemory", *MODELS)[0] == 0
    [metrics] = (row["metrics"] for row in leaderboard_rows("runs"))
    assert metrics["rubric_score"] == 0.5
    assert metrics["tau_norm"] == 0.5  # Only the middle one of three events.
    assert metrics["beam_score"] == 0.5
    assert not any("Question:" in r.prompt for r in server.requests if "Rubric item" in r.prompt)


def test_multiple_choice_needs_no_judge_and_has_none_to_audit(memtk, server):
    server.reply = lambda body: "(c)"
    data = ["--dataset-type", "PersonaMem", "--dataset-path", "sample"]
    reader = ["--qa-model", "gpt-4o-mini", "--answer-prompt", "brief"]
    assert memtk("run", *data, "--memory-type", "FullContext", *reader)[0] == 0
    assert leaderboard_rows("runs")[0]["metrics"]["choice_accuracy"] == 0.25
    assert all("\n(d) " in request.prompt for request in server.requests)
    assert "No judge grades" in memtk("audit-judge", *data, "--judge-model", "gpt-4o-mini")[1]


def test_a_mixed_file_is_ranked_by_its_commonest_kind(memtk, server):
    choice = {"question": "Which?", "choices": ["oar", "a long sail"], "answer": "A Long Sail"}
    questions = [{"question": "Tell.", "rubric": ["oar", "sail"]}, *[choice] * 12]
    line = {"turns": [{"role": "user", "text": "Hello"}], "questions": questions}
    Path("a.jsonl").write_text(json.dumps(line))
    marks = {"item: oar": {"score": 1}, "item: sail": {"score": 0.5}}
    server.reply = lambda body: next((m for k, m in marks.items() if k in prompt_of(body)), "(b)")
    data = ["--dataset-type", "JSONL", "--dataset-path", "a.jsonl"]
    status, output = memtk("run", *data, "--memory-type", "FullContext", *MODELS)
    board = json.loads(Path("runs/leaderboard.json").read_bytes())
    metrics = board["rows"][0]["metrics"]
    assert (status, board["groups"][0]["ranked_by"]) == (0, "choice_accuracy")
    assert (metrics["choice_accuracy"], metrics["rubric_score"]) == (1, 0.75)
    assert len(server.requests) == 13 + 2
    assert "at random scores 0.500" in output
    assert "taking the longest scores 1.000" in output


@pytest.mark.parametrize(
    ("answer", "gold", "f1"),
    [
        ("「大阪」。", "大阪", 1),
        ("住在大阪", "大阪", 2 / 3),
        ("«Москва»", "москва", 1),
        ("แมว", "แมว", 1),
    ],
)
def test_other_scripts_are_scored_by_their_own_words(answer, gold, f1):
    attempt = Attempt(Question("q", Query("?"), Gold(gold, "c")), answer)
    scores = find_dataset("JSONL").rules.score("answer", attempt)
    assert [scores[name] for name in ("f1", "f1_set", "rougeL")] == pytest.approx([f1] * 3)

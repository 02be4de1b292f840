import json
from collections import Counter
from pathlib import Path

import pytest

from memory_toolkits import FatalError, backfill, make_questions
from memory_toolkits.core.types import Turn
from memory_toolkits.workflows.questions.drafting import passages
from tests.support.harness import MODELS, leaderboard_rows
from tests.support.logs import CATEGORIES, LOG, as_a_spreadsheet_saves_it, question_reply
from tests.support.mock_server import Reply, prompt_of, schema_of

COMMAND = ("make-questions", LOG, "--output", "own.jsonl", "--llm-model", "gpt-4o-mini")


@pytest.fixture(autouse=True)
def scripted(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.reply = question_reply


def questions():
    records = map(json.loads, Path("own.jsonl").read_text(encoding="utf-8").splitlines())
    return {each["id"]: each for record in records for each in record["questions"]}


def test_only_checked_questions_are_kept_and_a_run_takes_them(memtk, server):
    status, output = memtk(*COMMAND)
    assert status == 0 and "kept: 8" in output and "Dropped: 6" in output
    for reason in ("answered without its", "not answered from its", "cites too few"):
        assert f"2 x {reason}" in output
    assert Counter(each["category"] for each in questions().values()) == dict.fromkeys(
        CATEGORIES, 2
    )
    first = questions()["noor:1"]
    assert (first["evidence"], first["origin"]) == (["1", "2"], "model-written")
    review = Path("own.review.txt").read_text(encoding="utf-8")
    assert "model-written" in review and "1. [Mon 4 March 2024, 09:12] Noor: Hello" in review

    dataset = ("--dataset-type", "JSONL", "--dataset-path", "own.jsonl")
    status, output = memtk("run", "--memory-type", "NaiveRAG", *dataset, *MODELS)
    (row,) = leaderboard_rows("runs")
    assert (status, row["status"]) == (0, "complete"), output


def test_a_spreadsheets_copy_gives_the_same_file_and_costs_nothing(memtk, server):
    memtk(*COMMAND)
    clean = Path("own.jsonl").read_bytes()
    server.requests.clear()
    Path("saved.csv").write_bytes(as_a_spreadsheet_saves_it())
    assert make_questions("saved.csv", "own.jsonl", llm_model="gpt-4o-mini").ok
    assert Path("own.jsonl").read_bytes() == clean
    assert memtk(*COMMAND, "--drop", "noor:1")[0] == 0
    assert len(questions()) == 7 and "noor:1" not in questions() and not server.requests


def test_a_dry_run_sends_and_writes_nothing(memtk, server):
    status, output = memtk(*COMMAND, "--dry-run")
    assert status == 0 and "66" in output.partition("Total")[2].split()[0]
    assert not server.requests and not list(Path().iterdir())


def test_the_cap_stops_it_and_the_same_command_pays_for_the_rest(memtk, server):
    models = {"llm_model": "gpt-4o-mini", "judge_model": "gpt-4o"}
    with pytest.raises(FatalError, match="spend cap"):
        make_questions(LOG, "own.jsonl", **models, max_cost=0.008)
    assert server.requests and not Path("own.jsonl").exists()
    assert memtk(*COMMAND, "--judge-model", "gpt-4o", "--max-cost", "1")[0] == 0
    resumed = len(server.requests)
    make_questions(LOG, "elsewhere/own.jsonl", **models)
    assert len(server.requests) == 2 * resumed


def test_a_failed_call_is_no_verdict_and_is_retried_alone(memtk, server):
    server.intercept = lambda request: (
        Reply("?") if "Gold answer: deliv" in request.prompt else None
    )
    status, output = memtk(*COMMAND)
    assert status == 3 and "1 x its check failed" in output and len(questions()) == 7
    server.intercept = lambda request: None
    server.requests.clear()
    assert memtk(*COMMAND)[0] == 0
    assert (len(questions()), len(server.requests)) == (8, 3)


def test_an_edited_dataset_is_never_replaced(memtk):
    memtk(*COMMAND)
    Path("own.jsonl").write_text("mine")
    status, output = memtk(*COMMAND)
    assert (status, Path("own.jsonl").read_text()) == (2, "mine") and "was edited" in output


@pytest.mark.parametrize(("turns", "count"), [(1, 8), (300, 8), (3000, 3)])
def test_questions_are_spread_over_passages_of_bounded_size(turns, count):
    found = passages([Turn(str(n + 1), "Ada", "word " * 40) for n in range(turns)], count)
    assert sum(each.count for each in found) == count
    assert all(each.turns and len(each.prompt) < 30_000 for each in found)


def test_a_logs_escape_codes_are_spelt_out(memtk):
    codes = "\x1b]0;title\x07\x9b2J\u202e"
    text = LOG.read_text(encoding="utf-8").replace("Hello", codes).replace("noor", f"no{codes}or")
    Path("log.csv").write_text(text, encoding="utf-8")
    command = ("make-questions", "log.csv", *COMMAND[2:])
    shown = memtk(*command)[1] + Path("own.review.txt").read_text(encoding="utf-8")
    shown += memtk(*command, "--drop", "no]0;title2Jor:1")[1]
    assert r"Noor: \x1b]0;title\x07\x9b2J\u202e" in shown and "Did you mean" in shown
    assert shown.replace("\n", "").isprintable()


def test_an_answer_that_a_later_passage_changes_is_dropped(server):
    said = ["My locker is 12.", *["word " * 700] * 8, "My locker is now 31."]
    Path("log.csv").write_text("\n".join(["role,text", *(f"user,{text}" for text in said)]))

    def reply(body):
        prompt = prompt_of(body)
        if schema_of(body)[0] == "Drafts":
            draft = {"category": "single-hop", "question": "Locker?", "answer": "12"}
            return {"questions": [draft | {"evidence": [1]}] if "is 12" in prompt else []}
        if schema_of(body)[0] == "Verdict":
            return question_reply(body)
        return "31" if "now 31" in prompt else "12" if "is 12" in prompt else "none"

    server.reply = reply
    made = make_questions("log.csv", "own.jsonl", llm_model="gpt-4o-mini")
    assert made.dropped == {"a later message changes the answer": 1}


def test_dry_runs_price_a_table_by_its_model_and_tier():
    models = {"cheap": {"name": "gpt-6-luna", "parameters": {"service_tier": "flex"}}}

    def dollars(model):
        shared = {"llm_model": model, "models": models, "dry_run": True}
        made = make_questions(LOG, "own.jsonl", **shared)
        loaded = backfill(LOG, "memories", **shared)  # Its embedder is local, and free.
        return [each.dollars for each in (*made.estimates, *loaded.estimates)]

    assert dollars("cheap") == pytest.approx([each / 2 for each in dollars("gpt-6-luna")])

"""Repeats, grids, explain, compare and remove, as commands."""

import json
import shutil

import pytest

import memory_toolkits
from memory_toolkits.datasets import open_dataset
from memory_toolkits.report.comparison import compare_runs
from memory_toolkits.report.formats.explorer import Texts, layer_data, question_data
from memory_toolkits.workspace.run_index import load_results
from tests.support.harness import MODELS, layer_flags, leaderboard_rows, question_lines
from tests.support.mock_server import error_reply, schema_of
from tests.support.runs import hits, make_run

pytestmark = pytest.mark.slow

RUN = ["run", *layer_flags("NaiveRAG"), *MODELS]


def judge_by(server, label):
    server.reply = lambda body: {"label": label} if schema_of(body)[0] else None


def test_raising_the_repeats_pays_only_for_the_new_ones(memtk, server):
    judge_by(server, "WRONG")
    assert memtk(*RUN)[0] == 0
    once, [first] = len(server.chats), leaderboard_rows("runs")
    judge_by(server, "CORRECT")
    status, output = memtk(*RUN, "--repeats", 3)
    [row] = leaderboard_rows("runs")
    assert status == 0 and "Spread" in output and len(server.chats) == 3 * once
    assert (row["run_id"], row["repeats"]) == (first["run_id"], 3)
    assert row["repeat_scores"]["judge_accuracy"] == [0, 1, 1]
    assert row["spread"]["judge_accuracy"] == pytest.approx(3**-0.5)
    assert {line["repeat"] for line in question_lines("runs")} == {1, 2, 3}


def test_a_stopped_repeat_can_be_given_up_alone(memtk, server):
    command = [*RUN, "--max-questions", 1]
    memtk(*command)
    server.intercept = lambda request: error_reply(401, "no")
    assert memtk(*command, "--repeats", 2)[0] == 1
    [row] = leaderboard_rows("runs")
    assert row["status"] == "incomplete" and "unfinished repeat 2" in row["notes"][-1]
    assert memtk("remove", "runs", row["notes"][-1].split()[-1])[0] == 0
    assert [(r["status"], r["repeats"]) for r in leaderboard_rows("runs")] == [("complete", 1)]


def test_independent_folders_pool_and_a_copy_does_not(memtk, server):
    for folder, label in (("s1", "WRONG"), ("s2", "CORRECT")):
        judge_by(server, label)
        memtk(*RUN, "--output-dir", folder)
    shutil.copytree("s2", "copy")
    [row] = memory_toolkits.leaderboard("copy", "s1", "s2").rows
    assert (row.repeats, row.metrics["judge_accuracy"]) == (2, 0.5)


def test_a_grid_of_backbones_needs_one_judge(memtk, server, tmp_path):
    (tmp_path / "grid.toml").write_text('layers = "NaiveRAG"\nllm_model = ["gpt-4o", "gpt-4.1"]\n')
    command = ["run", "grid.toml", "--embedder", "text-embedding-3-small", "--max-questions", 2]
    status, output = memtk(*command)
    assert status == 2 and "--judge-model" in output
    assert memtk(*command, "--judge-model", "gpt-4o-mini")[0] == 0
    assert [row["terms"]["qa_model"] for row in leaderboard_rows("runs")] == ["gpt-4o", "gpt-4.1"]
    table = (tmp_path / "runs/leaderboard.md").read_text()
    assert "| gpt-4o | NaiveRAG |" in table and "| gpt-4.1 | NaiveRAG |" in table
    assert len(list(tmp_path.rglob("construction.json"))) == len(question_lines("runs")) // 4
    answerers = ["--qa-model", "gpt-4o, gpt-4.1", "--llm-model", "gpt-4o-mini"]
    server.requests.clear()
    assert memtk(*command, *answerers)[0] == 0 and not server.requests


def test_explain_shows_the_exact_prompts_and_calls_no_model(memtk, server):
    memtk(*RUN, "--max-questions", 1, "--end-idx", 1, "--top-k", 3, "--context-budget", 70)
    [line], prompts = question_lines("runs"), [request.prompt for request in server.chats]
    server.requests.clear()
    status, output = memtk("explain", "runs", line["question_id"])
    text = "\n".join(each.removeprefix("    ") for each in output.split("\n"))
    assert status == 0 and not server.requests
    assert all(each in text for each in (*prompts, line["question"], line["answer"], "(cut)"))
    assert "Stored from the evidence:\n[" in text
    status, output = memtk("explain", "runs", line["question_id"] + "x")
    assert status == 2 and f"Did you mean '{line['question_id']}'" in output


def test_compare_gates_a_drop(memtk, server):
    memtk(*RUN, "--retrieval-only", "--output-dir", "base")
    memtk(*RUN, "--retrieval-only", "--output-dir", "new", "--top-k", 1)
    status, output = memtk("compare", "base", "new")
    [change] = memory_toolkits.compare("base", "new").changes
    assert status == 0 and change.new < change.base and not change.gained
    assert change.lost[0].question_id in output and "paired p" in output
    assert memtk("compare", "base", "new", "--max-drop", "evidence_recall=0.02")[0] == 4
    assert memtk("compare", "new", "base", "--max-drop", "Evidence_Recall=0")[0] == 0
    status, output = memtk("compare", "base", "new", "--max-drop", "recall=0.1")
    assert status == 2 and "evidence_recall" in output


def test_a_doubted_row_fails_the_gate_whatever_its_score(memtk, server):
    memtk(*RUN, "--output-dir", "base")
    server.reply = lambda body: {"label": "CORRECT"} if schema_of(body)[0] else "Back soon!"
    memtk(*RUN, "--output-dir", "new")
    status, output = memtk("compare", "base", "new", "--max-drop", "judge_accuracy=0.5")
    assert status == 4 and "identical_answers" in output


def test_remove_drops_an_abandoned_row_and_keeps_paid_work(memtk, server):
    memtk(*RUN)
    server.intercept = lambda request: error_reply(401, "no")
    memtk("run", *layer_flags("FullContext"), *MODELS)
    whole, abandoned = (row["run_id"] for row in leaderboard_rows("runs"))
    status, output = memtk("remove", "runs", "../..")
    assert status == 2 and abandoned in output
    assert memtk("remove", "runs", abandoned)[0] == 0
    assert [row["run_id"] for row in leaderboard_rows("runs")] == [whole]
    assert memtk("remove", "runs", whole)[0] == 0 and leaderboard_rows("runs") == []
    assert memtk(*RUN)[0] == 0


def test_errata_are_kept_for_their_own_dataset(memtk, server, tmp_path):
    entry = {"question_id": "qa0", "question": "?", "golden_answer": "!", "error_type": "ANY"}
    (tmp_path / "errata.json").write_text(json.dumps([entry]))
    memtk(*RUN, "--retrieval-only", "--errata", "errata.json")
    memtk(*RUN, "--retrieval-only", "--dataset-type", "LongMemEval")
    audited = {row["dataset"]: bool(row["without_errata"]) for row in leaderboard_rows("runs")}
    assert audited == {"LoCoMo": True, "LongMemEval": False}


def test_latency_is_that_of_a_whole_request(memtk, server):
    server.latency = 0.1  # A lower bound holds on a busy machine too.
    memtk(*RUN, "--retrieval-only", "--end-idx", 1)
    [row] = leaderboard_rows("runs")
    assert row["search_seconds_p50"] >= 0.1 and row["write_seconds"] >= 0.1


def test_rows_that_cannot_be_paired_are_listed(memtk, server):
    shared = [*RUN, "--retrieval-only", "--max-questions", 1]
    memtk(*shared, "--output-dir", "base")
    memtk(*shared, "--output-dir", "new", "--top-k", 1, "--top-k", 2)
    status, output = memtk("compare", "base", "new")
    assert status == 2 and "NaiveRAG top_k=1 on LoCoMo" in output


def test_a_file_that_mixes_kinds_of_question(memtk, server, tmp_path):
    questions = [
        {"question": "Who?", "answer": "Olu"},
        {"question": "When?", "answer": "May"},
        {"question": "Where?", "choices": ["annex", "cafe"], "answer": "cafe"},
        {"question": "What?", "rubric": ["A cafe", "In May"]},
    ]
    turns = [{"speaker": "Olu", "text": "We meet at the cafe in May."}]
    (tmp_path / "own.jsonl").write_text(
        json.dumps({"id": "c", "turns": turns, "questions": questions})
    )
    server.reply = lambda body: (
        {"label": "WRONG", "reason": "Half.", "score": 0.5} if schema_of(body)[0] else "(b)"
    )
    assert memtk(*RUN, "--dataset-type", "JSONL", "--dataset-path", "own.jsonl")[0] == 0
    assert "Judge accuracy on 2 questions" in (tmp_path / "runs/leaderboard.tex").read_text()
    [run] = load_results("runs")
    layer = layer_data(run, question_data([run], (), Texts()), "judge_accuracy", Texts())
    assert [each["score"] for each in layer["results"]] == [0, 0, 1, 0.5]
    assert "\nchoice_accuracy 1.000\n" in memory_toolkits.explain("runs", "c:2")
    assert "\nJudge prompt 2:\n" in memory_toolkits.explain("runs", "c:3")


def test_a_ranked_row_is_tested_against_each_control(memtk, server, tmp_path):
    layers = layer_flags("NoMemory", "NaiveRAG", "Oracle")
    assert memtk("run", *layers, *MODELS, "--retrieval-only", "--top-k", 1)[0] == 0
    [group] = json.loads((tmp_path / "runs/leaderboard.json").read_text())["groups"]
    rows = {row["run_id"]: row for row in leaderboard_rows("runs")}
    tests = {rows[test["second"]]["layer"]: test for test in group["control_comparisons"]}
    recall = rows[tests["Oracle"]["first"]]["metrics"]["evidence_recall"]
    assert group["comparisons"] == [] and 0 < recall < 1
    assert tests["NoMemory"]["difference"] == pytest.approx(recall)
    assert tests["Oracle"]["difference"] == pytest.approx(recall - 1)
    assert all(test["p_holm"] >= test["p_value"] for test in tests.values())


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--judge-model", "gpt-4o"], "the judge differs"),
        (["--answer-prompt", "brief"], "the answer prompt differs"),
        (["--prompts-dir", "."], "the judge prompt differs"),
        (["--dataset-path", "edited.json"], "the dataset file differs"),
    ],
)
def test_the_gate_fails_when_the_yardstick_changes(memtk, server, tmp_path, flags, named):
    (tmp_path / "locomo_judge.txt").write_text(
        "Say yes: {question} {gold_answer} {generated_answer}"
    )
    sample = open_dataset("LoCoMo", None).path.read_text()
    (tmp_path / "edited.json").write_text(sample.replace("Which", "Just which"))
    server.reply = lambda body: "yes" if "Say yes" in str(body) else None
    memtk(*RUN, "--max-questions", 2, "--output-dir", "base")
    memtk(*RUN, "--max-questions", 2, "--output-dir", "new", *flags)
    status, output = memtk("compare", "base", "new", "--max-drop", "judge_accuracy=0.99")
    assert status == 4 and f"FAIL: NaiveRAG: {named}" in output


def test_the_gate_compares_the_row_that_was_run_last(memtk, server):
    gate = ["compare", "base", "runs", "--max-drop", "evidence_recall=0.02"]
    memtk(*RUN, "--retrieval-only")
    shutil.copytree("runs", "base")
    memtk(*RUN, "--retrieval-only", "--top-k", 1)
    status, output = memtk(*gate)
    assert status == 4 and "fell by" in output
    memtk(*RUN, "--retrieval-only")  # The change is taken back.
    assert memtk(*gate)[0] == 0


def test_the_gate_passes_over_the_rows_of_earlier_code():
    def version(number, correct):
        run = make_run("Mine", hits(correct), run_id=f"v{number}")
        run.provenance = {"last_run": f"2026-01-0{number}", "invocation": str(number)}
        return run

    base, new = [version(1, 2), version(2, 15)], [version(3, 15), version(4, 5)]
    found = compare_runs(base, base + new, {"judge_accuracy": 0.1})
    assert [(round(c.base, 3), round(c.new, 3)) for c in found.changes] == [(0.775, 0.275)]
    assert not found.ok

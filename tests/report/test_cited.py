"""Others' results beside ours: cited figures, and predictions. All figures here are made up."""

import json
from pathlib import Path

import pytest

from memory_toolkits.core.errors import InputError
from memory_toolkits.report.cited import read_cited
from tests.support.harness import question_lines

HEADER = "label,dataset,metric,value,source,category,backbone\n"
DATA = ("--dataset-type", "LoCoMo", "--dataset-path", "sample")
RUN = ("run", *DATA, "--memory-type", "FullContext", "--llm-model", "gpt-4o-mini")


def board():
    return json.loads(Path("runs/leaderboard.json").read_text(encoding="utf-8"))


def test_cited_figures_are_shown_and_kept_but_move_nothing(memtk, server):
    Path("cited.csv").write_text(
        HEADER + "<b>Kite,locomo,Judge accuracy,99.5%,Paper & Co,,big-1\n"
        "<b>Kite,LoCoMo,judge_accuracy,0.25,Paper & Co,Multi-Hop,big-1\n"
        "Wren,BEAM,beam_score,0.4,Blog,,\n"
    )
    memtk(*RUN)
    before = board()
    status, output = memtk("report", "runs", "--cited", "cited.csv")
    assert status == 0 and "Paper & Co" in output and "No row is on BEAM" in output
    Path("cited.csv").unlink()
    memtk("report", "runs", "--percent")
    assert [each["value"] for each in board()["cited"]] == [0.995, 0.25, 0.4]
    assert board() | {"cited": []} == before
    markdown = Path("runs/leaderboard.md").read_text(encoding="utf-8")
    assert "| &lt;b&gt;Kite | big-1 | Paper &amp; Co | Judge accuracy | 0.250 | 0.995 |" in markdown
    line = r"Kite (cited: Paper \& Co, big-1) & 25.0 & - & - & - & 99.5 \\"
    assert line in Path("runs/leaderboard.tex").read_text(encoding="utf-8")
    memtk("report", "runs", "--reset-table")
    memtk("report", "runs")
    assert board()["cited"] == []


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ("A,LoCoMo,f1,66.9,S,,\nB,LoCoMo,f1,0.9,S,,", "row 2 .* Write % after"),
        ("A,LoCoMo,f1,101,S,,", "should be a score"),
        ("A,LoCoMo,f1,nan,S,,", "should be a score"),
        ("A,LoCoMo,latency,1.4,S,,", "no metric 'latency'"),
        ("A,LoCoMo,f1,0.5,,,", "'source' is missing"),
        ("A,LoCoMo,f1,0.5,S,,\nA,LoCoMo,F1,0.6,S,Overall,", "another value"),
        ("", "has no figures"),
    ],
)
def test_a_doubtful_figure_is_refused(tmp_path, rows, complaint):
    (tmp_path / "c.csv").write_text(HEADER + rows)
    with pytest.raises(InputError, match=complaint):
        read_cited(tmp_path / "c.csv")


def test_a_bad_file_stops_a_run_before_any_call(memtk, server):
    Path("cited.csv").write_text("label,value\nA,0.5\n")
    assert memtk(*RUN, "--cited", "cited.csv")[0] == 2 and not server.requests


def test_predictions_pair_with_our_rows_under_the_same_judge(memtk, server):
    memtk(*RUN)
    answers = [
        {"question_id": q["question_id"], "hypothesis": q["answer"]} for q in question_lines("runs")
    ]
    Path("theirs.json").write_text(json.dumps(answers))
    score = ("score", *DATA, "--predictions", "theirs.json", "--output-dir", "runs")
    memtk(*score, "--judge-model", "gpt-4o", "--label", "other judge")
    output = memtk(*score, "--judge-model", "gpt-4o-mini")[1]
    rows = {row["label"].split()[0]: row for row in board()["rows"]}
    [test] = board()["groups"][0]["comparisons"]
    assert {test["first"], test["second"]} == {rows[n]["run_id"] for n in ("FullContext", "theirs")}
    assert rows["other"]["group"] == 2 and "theirs (answered elsewhere)" in output
    assert 'id="data-answers-1-1"' in Path("runs/report.html").read_text(encoding="utf-8")

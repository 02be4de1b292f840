"""The result sentence, the tests against the controls, the overview and the cost of use."""

import csv
import json

import pytest
from rich.console import Console

from memory_toolkits.core.results import Terms
from memory_toolkits.report import Leaderboard
from tests.support.runs import hits, make_run


@pytest.fixture
def written(tmp_path):
    def write(*runs):
        Leaderboard(runs).write(tmp_path)
        return json.loads((tmp_path / "leaderboard.json").read_text())

    return write


@pytest.mark.parametrize(
    ("scores", "said"),
    [
        ([hits(15)], "A is the only row ranked by Judge accuracy (0.775); its run cost $4.50."),
        (
            [hits(15), hits(5)],
            "put it ahead of B (0.275); its run cost $4.50, against $4.50 for B.",
        ),
        (
            [hits(15), hits(15), hits(3)],
            "cannot tell it from B (0.775), and put it ahead of only 1",
        ),
        ([hits(15), hits(15)], "shares the highest Judge accuracy (0.775), but the tests cannot"),
        ([[[1, 1], [1, 0]], [[0, 0], [1, 0]]], "2 histories are too few"),
        ([hits(20, trajectories=1), hits(0, trajectories=1)], "one history is too few to test"),
        ([[[1, 0]], [[1, None]]], "1 other row is not ranked."),
        ([[[1, None]]], "No row is ranked yet."),
    ],
)
def test_the_sentence_claims_what_the_tests_do(written, scores, said):
    [group] = written(*map(make_run, "ABC", scores))["groups"]
    assert said in group["result"]
    assert ("leads" in group["result"]) == said.startswith("put it ahead")


def test_a_row_no_better_than_a_control_is_said_to_be(written, tmp_path):
    controls = [make_run(name, hits(n), control=True) for name, n in (("Same", 9), ("Low", 1))]
    [group] = written(make_run("A", hits(9)), *controls)["groups"]
    assert "do not put it above the control Same;" in group["result"]
    markdown = (tmp_path / "leaderboard.md").read_text()
    assert "| 1 | A | +0.000 (p = 1.000) | +0.400 (p < 0.001) |" in markdown


def test_a_leader_that_scores_below_no_memory_is_said_to(written):
    names = ("NoMemory", "FullContext")
    controls = [make_run(name, hits(18), control=True, layer=name) for name in names]
    [group] = written(make_run("A", hits(9)), make_run("B", hits(1)), *controls)["groups"]
    assert "do not put it above the control NoMemory;" in group["result"]


def test_the_overview_keeps_each_datasets_metric_and_each_rows_settings(written, tmp_path):
    def run(dataset, layer, k, right, **more):
        names = {"dataset": dataset, "label": layer, "layer": layer}
        settings = {"top_k": k, "max_questions": len(dataset)}
        return make_run(f"{dataset}{layer}{k}", hits(right), settings=settings, **names, **more)

    recall = {"metric": "evidence_recall", "terms": Terms()}
    runs = [run("X", "A", 5, 15), run("X", "B", 5, 3), run("YY", "A", 9, 7, **recall)]
    runs.append(run("YY", "B", 5, 9, **recall))
    overview = written(*runs)["overview"]
    assert [d["metric"] for d in overview["datasets"]] == ["judge_accuracy", "evidence_recall"]
    scores = {e["label"]: [s and s["value"] for s in e["scores"]] for e in overview["layers"]}
    assert scores == {"A top_k=5": [0.775, None], "A top_k=9": [None, 0.375], "B": [0.175, 0.475]}
    with (tmp_path / "leaderboard.overview.csv").open() as stream:
        assert [line["X.judge_accuracy"] for line in csv.DictReader(stream)] == [
            "0.775",
            "0.175",
            "",
        ]
    Leaderboard(runs).print(console := Console(record=True))
    texts = [(tmp_path / f"leaderboard.{kind}").read_text() for kind in ("md", "tex")]
    for text in (*texts, console.export_text(), Leaderboard(runs)._repr_html_()):
        assert text.index("Each dataset") < text.index("Group 1")
    assert written(runs[0])["overview"] is None
    assert not (tmp_path / "leaderboard.overview.csv").exists()


def test_the_cost_of_use_is_that_of_one_repeat_and_of_what_has_finished():
    turns = {"t0": 100, "t1": 150, "t2": 900}
    first = make_run("A", hits(5, trajectories=3), history_turns=turns)
    del first.trajectories[2]
    second = first.model_copy(update={"run_id": "A2", "repeat_of": "A"})
    assert Leaderboard([first, second]).rows[0].cost_of_use == {
        "dollars_per_1000_messages": 2.0,
        "tokens_per_1000_messages": 8400.0,
        "dollars_per_1000_questions": 25.0,
        "tokens_per_1000_questions": 52500.0,
    }
    unknown = Leaderboard([make_run("A", hits(5))]).rows[0].cost_of_use
    assert unknown["dollars_per_1000_messages"] is None

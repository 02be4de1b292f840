import json
import sys

import pytest

from tests.support.harness import MODELS, layer_flags, leaderboard_rows, outcome


@pytest.fixture
def run_into(memtk, server):
    def run(folder, *flags):
        layers = layer_flags("NaiveRAG", "NoMemory")
        status, output = memtk("run", *layers, *MODELS, "--output-dir", folder, *flags)
        assert status == 0, output

    return run


@pytest.mark.slow
def test_report_rebuilds_the_files_with_no_model_call(memtk, server, run_into, tmp_path):
    run_into("first")
    before, requests = outcome("first"), len(server.requests)
    (tmp_path / "first" / "leaderboard.json").unlink()

    status, output = memtk("report", "first")

    assert (status, len(server.requests)) == (0, requests), output
    assert outcome("first") == before
    assert "NoMemory (control)" in output
    assert (tmp_path / "first" / "plots" / "scores.svg").exists()


def test_folders_with_parts_of_a_run_give_the_whole_runs_rows(memtk, run_into, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    dataset = ["--dataset-type", "LongMemEval"]
    run_into("whole", *dataset, "--end-idx", 3)
    run_into("head", *dataset, "--end-idx", 2)
    run_into("tail", *dataset, "--start-idx", 1, "--end-idx", 3)

    status, output = memtk("report", "head", "tail", "--output-dir", "joined")

    assert status == 0, output
    assert outcome("joined") == outcome("whole")
    joined, whole = (leaderboard_rows(folder)[0] for folder in ("joined", "whole"))
    assert (joined["questions"]["expected"], joined["notes"]) == (3, whole["notes"])
    assert ".[plots]" in output


def test_prices_and_errata_change_the_report(memtk, run_into, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    run_into("first")
    (tmp_path / "prices.toml").write_text('[models."gpt-4o-mini"]\ninput = 1e6\noutput = 0\n')
    unrelated = {"question_id": "qa0", "question": "?", "golden_answer": "!", "error_type": "ANY"}
    (tmp_path / "errata.json").write_text(json.dumps([unrelated]))

    status, output = memtk("report", "first", "--prices", "prices.toml", "--errata", "errata.json")

    assert status == 0, output
    row = leaderboard_rows("first")[0]
    assert row["usage"]["answer"]["dollars"] == pytest.approx(
        row["usage"]["answer"]["input_tokens"]
    )
    assert row["without_errata"]["metrics"] == row["metrics"] and "errata" in output


@pytest.mark.parametrize("folder", ["absent", "."])
def test_a_folder_without_results_is_refused(memtk, tmp_path, folder):
    status, output = memtk("report", folder)
    assert status == 2 and "--output-dir" in output
    assert not (tmp_path / "leaderboard.json").exists()

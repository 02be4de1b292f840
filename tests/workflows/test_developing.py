"""The loop of someone who develops a method: run a part, change something, look and compare."""

import json
import shlex
from collections import Counter
from pathlib import Path

import pytest

import memory_toolkits as mt
from memory_toolkits.datasets import open_dataset, select
from memory_toolkits.datasets.registry import BUILT_IN
from memory_toolkits.layers.baselines.full_context import FullContext
from tests.support.harness import leaderboard_rows, question_lines

WHOLE = ["run", "--memory-type", "FullContext", "--retrieval-only"]
EMBEDDER = ["--embedder", "text-embedding-3-small"]


def variant(last):
    class Recent(FullContext):
        def retrieve(self, query, k):
            return self.stored_memories()[-last:][:k]

    return Recent


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_splits_share_out_every_dataset(name):
    dataset = open_dataset(name)
    if len(dataset) == 1:
        with pytest.raises(mt.InputError, match="in the dev split"):
            select(dataset, split="dev")
    else:
        parts = select(dataset, split="dev") + select(dataset, split="test")
        assert sorted(parts) == list(range(len(dataset)))


def test_a_sample_of_locomos_dev_split_keeps_its_proportions(memtk, shared_data):
    data = ["--dataset-path", shared_data / "locomo10.json", "--split", "dev"]
    status, output = memtk(*WHOLE, *data, "--sample-questions", 40)
    lines = question_lines("runs")
    assert status == 0 and "single_hop 21 (52%; 55% in the file)" in output
    assert {line["trajectory_id"] for line in lines} == {"conv-26", "conv-30", "conv-41"}
    assert len(lines) == 40


def test_each_part_of_a_dataset_is_a_row_of_its_own(memtk):
    sample = ["--sample-questions", 3]
    parts = [["--split", "dev"], ["--split", "test"], ["--category", "Single-Hop"], sample]
    for flags in [*parts, sample, [*sample, "--seed", 1]]:
        assert memtk(*WHOLE, *flags)[0] == 0
    rows = leaderboard_rows("runs")
    assert len(rows) == len({row["group"] for row in rows}) == 5
    assert list(rows[2]["by_category"]) == ["single_hop"] and rows[3]["questions"]["scored"] == 3
    status, output = memtk(*WHOLE, "--category", "hop")
    assert status == 2 and "It has adversarial, multi_hop" in output
    assert "Questions by category: " in memtk(*WHOLE, "--max-questions", 1)[1]


def test_no_memory_is_built_for_a_history_without_a_sampled_question(memtk):
    assert memtk(*WHOLE, "--dataset-type", "LongMemEval", "--sample-questions", 1)[0] == 0
    assert len(list(Path().rglob("construction.json"))) == 1


def test_flags_sweep(memtk, server):
    flags = ["--top-k", "2,3", "--sweep", "keyword_weight=0,1", "--label", "Mine", "--end-idx", 1]
    status, output = memtk(
        "run", "--memory-type", "HybridRAG", "--retrieval-only", *EMBEDDER, *flags
    )
    assert status == 0, output
    assert Counter(row["label"].split()[0] for row in leaderboard_rows("runs")) == {"Mine": 4}
    assert "--sweep: 'x' is no setting" in memtk(*WHOLE, "--sweep", "x=1,2")[1]
    assert "one layer" in memtk(*WHOLE, "--memory-type", "NoMemory", "--label", "Mine")[1]


def test_edited_classes_get_rows_that_can_be_told_apart_and_compared(memtk):
    for last in (1, 9, 1):
        result = mt.run(memory_type=variant(last), retrieval_only=True, label="<b>$x$")
    better, worse = result.leaderboard.rows
    assert worse.newest and not better.newest and " code=" in worse.label
    html = result.leaderboard._repr_html_()
    assert "&lt;b&gt;$x$" in html and "<b>" not in html and html.count("(newest)") == 1
    recalls = result.leaderboard.questions_frame().groupby("run_id")["evidence_recall"].mean()
    assert recalls[better.run_id] == pytest.approx(better.metrics["evidence_recall"])

    rows = ["--rows", better.label, worse.run_id]
    status, output = memtk("compare", "runs", *rows, "--max-drop", "evidence_recall=0")
    assert status == 4 and "The two rows differ in code (" in output and "  lost  " in output
    assert "Several rows" in memtk("compare", "runs", "--rows", "<b>$x$", worse.run_id)[1]
    assert "--rows A B" in memtk("compare", "runs")[1]


def test_a_built_in_class_shares_the_row_of_its_name(memtk):
    named, given = (
        mt.run(memory_type=e, retrieval_only=True) for e in ("FullContext", FullContext)
    )
    assert named.run_ids == given.run_ids


def test_each_stage_prints_the_next_command(memtk, server):
    data = ["--dataset-type", "LoCoMo", "--dataset-path", "sample", "--split", "dev"]
    flags = [*data, *EMBEDDER, "--output-dir", "my runs", "--set", "embedding_api_key=short"]
    words = ["construct", "--memory-type", "NaiveRAG", *flags]
    for expected in ("search", "evaluate", "report"):
        status, output = memtk(*words)
        [line] = [line for line in output.splitlines() if line.startswith("Next: memtk ")]
        words = shlex.split(line)[2:]
        assert status == 0 and words[0] == expected and "short" not in line
    [row] = json.loads(Path(words[1], "leaderboard.json").read_text())["rows"]
    assert row["status"] == "complete" and row["settings"]["split"] == "dev"

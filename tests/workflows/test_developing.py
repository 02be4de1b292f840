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
from tests.support.harness import REPOSITORY, leaderboard_rows, question_lines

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
    html = result._repr_html_()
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


def test_a_built_memory_is_listed_and_searched_with_the_datasets_turn_ids(memtk, server):
    history = open_dataset("LongMemEval").load(0)
    flags = ["--dataset-type", "LongMemEval", "--end-idx", 1, "--memory-type", "NaiveRAG"]
    assert memtk(*WHOLE, *flags, *EMBEDDER)[0] == 0
    server.requests.clear()
    listed = mt.memories("runs", history.id, memory_type="naiverag")
    own_ids = [history.dataset_turn_id(turn.id) for turn in history.turns]
    assert [m.source_ids for m in listed] == [(id_,) for id_ in own_ids] and not server.requests

    search = ["--memory-type", "NaiveRAG", "--query", history.turns[1].spoken, "--top-k", 1]
    status, output = memtk("memories", "runs", history.id, *search)
    assert status == 0 and own_ids[1] in output and own_ids[0] not in output
    assert "FullContext, NaiveRAG" in memtk("memories", "runs", history.id)[1]
    assert "no finished memory" in memtk("memories", "runs", "nobody")[1]


@pytest.mark.slow
def test_the_notebook_runs_and_pays_for_each_note_once(server, tmp_path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    notebook = nbformat.read(REPOSITORY / "examples" / "develop_a_layer.ipynb", as_version=4)
    NotebookClient(notebook, timeout=200).execute()

    assert "<table>" in notebook.cells[-1].outputs[-1]["data"]["text/html"]
    rows = leaderboard_rows("runs/notebook")
    assert Counter(row["settings"]["split"] for row in rows) == {"dev": 3, "test": 2}
    assert len({row["provenance"].get("code") for row in rows} - {None}) == 2
    notes = Counter(chat.prompt for chat in server.chats if "note who said" in chat.prompt)
    assert set(notes.values()) == {1}

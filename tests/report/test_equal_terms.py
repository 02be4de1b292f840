"""Long memories and wide citations gain and lose nothing by their size."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.planning.context import ContextBuilder
from memory_toolkits.scoring.retrieval import recall_in_k_turns
from memory_toolkits.workspace.outputs import FoundMemory
from tests.support.harness import MODELS, layer_flags, leaderboard_rows, question_lines

WIDE = """
from memory_toolkits import Memory
from memory_toolkits.layers.baselines.naive_rag import NaiveRAG

class Wide(NaiveRAG):
    def retrieve(self, query, k):
        found = super().retrieve(query, 100)
        text = " ".join(each.shown for each in found)
        return [Memory(text, text, 1.0, tuple(each.source_ids[0] for each in found))]
"""


@pytest.fixture
def wide(tmp_path, monkeypatch):
    (tmp_path / "wide_layer.py").write_text(WIDE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield ["run", *layer_flags("NaiveRAG", "wide_layer:Wide"), *MODELS, "--dataset-path", "sample"]
    sys.modules.pop("wide_layer", None)


def test_citing_every_turn_does_not_win(memtk, server, wide):
    status, output = memtk(*wide, "--retrieval-only", "--top-k", 3)
    first, second = leaderboard_rows("runs")
    assert (status, first["layer"], first["rank"], second["rank"]) == (0, "NaiveRAG", 1, 2)
    assert second["metrics"]["evidence_recall"] == 1
    assert second["metrics"]["recall_in_k_turns"] == pytest.approx(3 / 14, abs=0.04)
    assert "Recall in k turns" in output


def test_a_memory_larger_than_the_budget_is_shortened_and_counted(memtk, server, wide):
    status, output = memtk(*wide, "--no-judge", "--context-budget", 60)
    [row] = [row for row in leaderboard_rows("runs") if "Wide" in row["layer"]]
    assert status == 0 and row["cuts"] == {"questions": 14, "shortened": 14, "left_out": 0}
    assert "cut to fit for 14 of 14 questions" in output and not row["doubts"]
    lines = [line for line in question_lines("runs") if line["run_id"] == row["run_id"]]
    assert all(50 <= line["context_tokens"] <= 60 for line in lines)
    explained = memtk("explain", "runs", "sample-1:0", "--memory-type", row["run_id"])[1]
    explained = "\n".join(line.removeprefix("    ") for line in explained.split("\n"))
    assert any(request.prompt in explained for request in server.chats)


@pytest.mark.parametrize(
    ("text", "kept"), [("Take 125 mg a day", "Take"), ("每天服用两次每次一片", "每天服用两次每")]
)
def test_a_cut_falls_between_words(text, kept):
    memory = FoundMemory(content=text, shown=text, score=1, source_ids=None, ranked=True)
    builder = ContextBuilder([memory], len)
    assert builder.text(builder.fit([0], 8)) == kept


turns = st.sampled_from("abcdefgh")


@given(st.sets(turns, min_size=1), st.lists(st.lists(turns, max_size=5)), st.integers(1, 9))
def test_recall_in_k_turns_is_plain_recall_until_more_than_k_are_cited(gold, ranked, k):
    cited = {turn for sources in ranked for turn in sources}
    plain, found = len(gold & cited) / len(gold), recall_in_k_turns(gold, ranked, k)
    assert found == plain if len(cited) <= k else found <= min(plain, k / len(gold)) + 1e-12
    assert found == recall_in_k_turns(gold, [sources[::-1] for sources in ranked], k)

import json
import math

import pytest

from memory_toolkits.core.results import QuestionResult
from memory_toolkits.core.types import Gold, Query, Question
from memory_toolkits.datasets.protocols import built_in_rules
from memory_toolkits.report.scores import score
from memory_toolkits.scoring.retrieval import failure_cause, ranking_scores
from memory_toolkits.scoring.rules import Attempt

GOLD = Gold("x", "multi-session", ("a_1", "b_1"))
USER_TURNS = ["a_1", "a_3", "b_1", "c_1", "c_3", "d_1"]


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def retrieval_metrics(protocol, gold, ranked, shown, user_turn_ids, k):
    question = Question("q", Query("?"), gold)
    attempt = Attempt(question, ranked=ranked, shown=shown, user_turn_ids=user_turn_ids, top_k=k)
    return built_in_rules(protocol).score("search", attempt)


def average_metrics(protocol, questions):
    means = score(built_in_rules(protocol).summary(), list(enumerate(questions))).metrics
    return {name: mean for name, mean in means.items() if mean is not None}


def longmemeval(turns, gold=GOLD, k=5):
    ranked = [[turn] for turn in turns]
    return retrieval_metrics("longmemeval", gold, ranked, ranked, user_turn_ids=USER_TURNS, k=k)


def result(category="c", **fields):
    return QuestionResult(question_id="q", question="?", answer="x", category=category, **fields)


def test_longmemeval_scores_match_every_golden_row(shared_data):
    rows = read_lines(shared_data / "longmemeval_retrieval_golden.jsonl")
    assert len(rows) == 60
    for row in rows:
        scores = ranking_scores(row["ranked_ids"], row["gold_ids"], row["corpus_ids"], row["k"])
        expected = [row["recall_any"], row["recall_all"], row["ndcg"]]
        assert list(scores.values()) == pytest.approx(expected, abs=1e-9), row["case"]


def test_longmemeval_averages_match_the_published_run(shared_data):
    questions = [
        result(
            row["question_type"],
            abstention=row["question_id"].endswith("_abs"),
            metrics={"judge_accuracy": float(row["autoeval_label"]["label"])},
        )
        for row in read_lines(shared_data / "published/longmemeval_oracle_llama31_judged.jsonl")
    ]
    means = {name: round(x, 4) for name, x in average_metrics("longmemeval", questions).items()}
    assert means == {
        "judge_accuracy": 0.6060,
        "task_averaged_accuracy": 0.6540,
        "abstention_accuracy": 0.9333,
    }


@pytest.mark.parametrize(
    ("ranked", "shown", "expected"),
    [
        ([["a_1"], ["c_1"]], [["a_1"], ["c_1"], ["b_1"]], (0.5, 1)),
        ([["a_1", "b_1"], ["a_1"]], [], (1, 0)),
        ([], [], (0, 0)),
        ([None], [["a_1"], ["b_1"]], (None, 1)),
        ([None], [None], (None, None)),
        ([["a_1"]], [["a_1"], None], (0.5, None)),
    ],
)
def test_recall(ranked, shown, expected):
    metrics = retrieval_metrics("locomo", GOLD, ranked, shown, user_turn_ids=None, k=10)
    assert (metrics["evidence_recall"], metrics["context_recall"]) == expected
    assert metrics["recall_in_k_turns"] == expected[0]


def test_a_question_without_evidence_has_no_recall():
    assert set(longmemeval(["a_1"], Gold("x", "multi-session")).values()) == {None}


def test_longmemeval_ranks_user_turns_and_spans_sessions():
    metrics = longmemeval(["a_2", "c_1", "c_3", "a_3", "b_1"])
    assert metrics["turn_recall_any@3"] == 0
    assert metrics["turn_ndcg_any@5"] == pytest.approx(0.5 / 2)
    assert metrics["session_recall_all@1"] == 0
    assert metrics["session_recall_all@3"] == 1
    third = 1 / math.log2(3)
    assert metrics["session_ndcg_any@3"] == pytest.approx((third + 0.5) / (2 + third))


@pytest.mark.parametrize(("k", "deepest"), [(4, 3), (10, 10), (-1, 50), (None, 1)])
def test_cut_offs_stop_at_the_depth_of_the_search(k, deepest):
    metrics = longmemeval(["a_1", "b_1"], k=k)
    assert max(int(name.partition("@")[2] or 0) for name in metrics) == deepest


@pytest.mark.parametrize(
    "gold", [Gold("x", "c", ("a_1",), abstention=True), Gold("x", "c", ("a_2",))]
)
def test_abstentions_and_assistant_evidence_are_outside_the_population(gold):
    assert longmemeval(["a_1", "a_2"], gold) == dict.fromkeys(
        ("evidence_recall", "recall_in_k_turns", "context_recall"), 1
    )


def test_nulls_count_in_no_mean():
    questions = [
        result(metrics={"f1": 1.0, "bleu1": None}),
        result(metrics={"f1": 0.0, "bleu1": 0.5}),
    ]
    assert average_metrics("locomo", questions) == {"f1": 0.5, "bleu1": 0.5}


def test_empty_searches_give_no_recall_to_a_layer_that_cites_nothing():
    empty = result(evidence=["a"], metrics={"evidence_recall": 0.0})
    uncited = result(evidence=["a"], retrieved=[0], metrics={"evidence_recall": None})
    assert average_metrics("locomo", [empty, uncited]) == {}
    assert average_metrics("locomo", [empty]) == {"evidence_recall": 0.0}


BOTH, ONE = {"a_1", "b_1"}, {"a_1"}


@pytest.mark.parametrize(
    ("stored", "retrieved", "shown", "is_correct", "cause"),
    [
        (ONE, ONE, ONE, True, None),
        (ONE, ONE, set(), False, "not_stored"),
        (BOTH, ONE, set(), False, "not_retrieved"),
        (BOTH, BOTH, ONE, False, "cut_by_budget"),
        (None, BOTH, BOTH, False, "wrong_answer"),
        (None, ONE, ONE, False, "unknown"),
        (None, None, None, False, "unknown"),
        (BOTH, ONE, ONE, None, "not_retrieved"),
        (BOTH, BOTH, BOTH, None, None),
    ],
)
def test_failure_cause(stored, retrieved, shown, is_correct, cause):
    found = failure_cause(
        GOLD, stored=stored, retrieved=retrieved, shown=shown, is_correct=is_correct
    )
    assert found == cause

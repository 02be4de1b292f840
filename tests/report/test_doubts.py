import pytest

from memory_toolkits.core.results import Terms
from memory_toolkits.datasets.registry import find_dataset
from memory_toolkits.report import Leaderboard
from tests.support.harness import MODELS, layer_flags, leaderboard_rows
from tests.support.mock_server import schema_of
from tests.support.runs import hits, make_run


def altered(run, **fields):
    for trajectory in run.trajectories:
        for question in trajectory.questions:
            for name, value in fields.items():
                setattr(question, name, value)
    return run


def doubts(*runs):
    return {row.label: (row.doubts, row.rank) for row in Leaderboard(runs).rows}


def no_memory(scores):
    return altered(make_run("NoMemory", scores, control=True), retrieved=[], prediction="No idea")


@pytest.mark.parametrize("fault", [{"retrieved": []}, {"cut": [0, 1, 2]}, "blank"])
def test_a_layer_that_shows_nothing_is_not_ranked(fault):
    empty = altered(make_run("Empty", hits(15)), **({} if fault == "blank" else fault))
    for trajectory in empty.trajectories if fault == "blank" else ():
        for memory in trajectory.memories:
            memory.shown = " "
    found = doubts(empty, make_run("Sound", hits(5)), no_memory(hits(0)))
    assert found == {"Sound": ([], 1), "Empty": (["empty_context"], None), "NoMemory": ([], None)}


def test_a_layer_that_answers_for_itself_need_show_nothing():
    agent = altered(make_run("Agent", hits(5), answers_itself=True), retrieved=[])
    assert doubts(agent) == {"Agent": ([], 1)}


@pytest.mark.slow
def test_a_judge_that_accepts_refusals_taints_every_row_that_it_judged():
    refusing = altered(make_run("Refusing", hits(19)), prediction="That is not mentioned.")
    elsewhere = make_run(
        "Elsewhere", hits(5), terms=Terms(qa_model="answerer", judge_model="other")
    )
    found = doubts(refusing, make_run("Other", hits(5)), elsewhere)
    assert found["Other"][0] == ["lenient_judge"] and found["Elsewhere"][0] == []


def test_right_guesses_and_a_few_answers_are_no_evidence():
    guessed = altered(no_memory(hits(19)), metrics={"judge_accuracy": 1.0, "f1": 1.0})
    assert doubts(guessed)["NoMemory"][0] == []
    assert doubts(no_memory([[1.0] * 9]))["NoMemory"][0] == []


def test_an_outage_and_a_lenient_judge_are_shown_everywhere(memtk, server, tmp_path):
    server.reply = lambda body: {"label": "CORRECT"} if schema_of(body)[0] else "Back soon!"
    status, output = memtk("run", *layer_flags("NaiveRAG", "NoMemory"), *MODELS)
    naive, control = leaderboard_rows("runs")
    assert (status, naive["status"]) == (0, "complete")
    assert set(naive["doubts"]) == {"identical_answers", "lenient_judge"}
    assert control["doubts"] == ["lenient_judge"]
    assert "Back soon!" in output and "--redo answer" in output and "audit-judge" in output
    for name in ("leaderboard.md", "leaderboard.tex", "leaderboard.csv", "report.html"):
        assert "lenient_judge" in (tmp_path / "runs" / name).read_text().replace("\\_", "_")


def test_an_oracle_without_evidence_is_not_blamed_for_storing_nothing():
    oracle = altered(make_run("Oracle", hits(5), control=True), retrieved=[], evidence=[])
    [row] = Leaderboard([oracle]).rows
    assert "name no evidence" in row.doubt_reasons["empty_context"]


@pytest.mark.parametrize(("correct", "expected"), [(5, ["identical_answers"]), (19, [])])
def test_one_answer_to_every_choice_is_doubted_unless_it_is_nearly_always_right(correct, expected):
    run = make_run("Out", hits(correct), metric="choice_accuracy")
    for trajectory in altered(run, prediction="We have a problem.").trajectories:
        for question in trajectory.questions:
            question.answer = f"Option of {question.question_id}"
    run.scoring = find_dataset("PersonaMem").rules.summary()
    assert doubts(run)["Out"][0] == expected

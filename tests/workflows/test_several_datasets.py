"""`[[datasets]]`: one experiment, one cap and one forecast."""

import pytest

import memory_toolkits
from memory_toolkits.workspace.run_index import load_results
from tests.support.harness import MODELS, leaderboard_rows

EXPERIMENT = """
layers = ["NaiveRAG", "NoMemory"]
max_questions = 2

[[datasets]]
dataset_type = "LoCoMo"
dataset_path = "sample"
max_questions = 1

[[datasets]]
dataset_type = "PersonaMem"
dataset_path = "sample"
"""
RUN = ["run", "all.toml", *MODELS]


@pytest.fixture(autouse=True)
def experiment(tmp_path):
    (tmp_path / "all.toml").write_text(EXPERIMENT)


def test_each_dataset_gets_its_rows_and_a_repeat_pays_nothing(memtk, server):
    status, output = memtk(*RUN)
    assert status == 0, output
    limits = [
        (row["dataset"], row["settings"]["max_questions"]) for row in leaderboard_rows("runs")
    ]
    assert limits == [("LoCoMo", 1)] * 2 + [("PersonaMem", 2)] * 2
    server.requests.clear()
    assert memtk(*RUN, "--dataset-type", "locomo")[0] == 0 and not server.requests


def test_the_forecast_is_the_sum_of_the_datasets(memtk):
    def tokens(**options):
        models = {"llm_model": "gpt-4o-mini", "embedder": "text-embedding-3-small"}
        estimates = memory_toolkits.estimate("all.toml", **models, **options)
        return sum(u.embedding_tokens + u.input_tokens for each in estimates for u in each.usage)

    assert tokens() == tokens(dataset_type="LoCoMo") + tokens(dataset_type="PersonaMem")
    assert tokens(max_questions=2) > tokens()  # A flag overrides a dataset's own value.


def test_one_cap_covers_all_datasets(memtk, server, tmp_path):
    (tmp_path / "prices.toml").write_text('[models."gpt-4o-mini"]\ninput = 1000\noutput = 0\n')
    command = [*RUN, "--prices", "prices.toml"]
    assert memtk(*command)[0] == 0
    spent = sum(stage["dollars"] for r in leaderboard_rows("runs") for stage in r["usage"].values())
    status, output = memtk(*command, "--output-dir", "capped", "--max-cost", 0.95 * spent)
    assert status != 0 and "spend cap" in output


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('dataset_type = "BEAM"\n' + EXPERIMENT, "go inside each one"),
        (EXPERIMENT + '[[datasets]]\ndataset_type = "BEAM"', "dataset_path"),
        (EXPERIMENT + "top_k = 3", "unknown setting 'top_k'"),
        (EXPERIMENT + '[[datasets]]\ndataset_type = "BEAM"\ndataset_path = "gone"', "gone"),
    ],
)
def test_a_bad_dataset_is_named_before_any_call(memtk, server, tmp_path, text, problem):
    (tmp_path / "all.toml").write_text(text)
    status, output = memtk(*RUN)
    assert (status, server.requests) == (2, []) and problem in output


def test_the_result_of_a_choice_holds_its_options(memtk, server):
    server.reply = lambda body: "(b)"
    assert memtk(*RUN, "--dataset-type", "PersonaMem")[0] == 0
    question = load_results("runs")[0].trajectories[0].questions[0]
    assert question.chosen == question.choices[1]
    assert leaderboard_rows("runs")[0]["cost_of_use"]["tokens_per_1000_messages"] > 1000

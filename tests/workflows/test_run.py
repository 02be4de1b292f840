"""`memtk run`: rows, reuse, sweeps and budgets."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import memory_toolkits
from memory_toolkits.core.user_files import read_toml
from memory_toolkits.datasets import sample_path
from memory_toolkits.inference_utils.calls.journal import read_journal
from memory_toolkits.planning.commands import TrainExtractor
from memory_toolkits.planning.context import ContextBuilder
from memory_toolkits.workspace.outputs import FoundMemory
from tests.support.harness import (
    MODELS,
    REPOSITORY,
    layer_flags,
    leaderboard_rows,
    outcome,
    question_lines,
    scripted_replies,
)
from tests.support.mock_server import MockServer, Reply, error_reply, prompt_of, schema_of

pytestmark = pytest.mark.slow

RAG = ["run", *layer_flags("NaiveRAG"), *MODELS]
AMEM = ["run", *layer_flags("A-MEM"), *MODELS]


@pytest.fixture(autouse=True)
def scripted(server):
    server.reply = scripted_replies


def rows_by_layer():
    return {row["layer"]: row for row in leaderboard_rows("runs")}


def total(rows, name):
    return sum(used[name] for row in rows for used in row["usage"].values())


def is_verdict(body):
    return "label" in (schema_of(body)[1] or {}).get("properties", {})


def is_answer(body):
    return "response_format" not in body


@pytest.mark.parametrize(
    ("dataset", "file", "questions"),
    [("LoCoMo", "locomo10.json", 2 * 20), ("LongMemEval", "longmemeval_oracle_18.json", 2)],
)
def test_real_data_gives_rows_that_agree_with_the_server(
    memtk, server, shared_data, dataset, file, questions
):
    data = ["--dataset-type", dataset, "--dataset-path", shared_data / file]
    status, output = memtk(
        *RAG, *layer_flags("fullcontext"), *data, "--end-idx=2", "--max-questions=20"
    )

    assert status == 0, output
    rows = rows_by_layer()
    for row in rows.values():
        assert row["status"] == "complete"
        assert row["questions"] == {"expected": questions, "scored": questions, "failed": 0}
    # Two rows that give the same answer share its verdict, and each counts it in its own cost.
    journals = Path("runs").rglob("journal/*")
    shared = [each["usage"] for path in journals for each in read_journal(path) if "lent" in each]
    for name, paid in server.totals().items():
        assert total(rows.values(), name) == paid + sum(used.get(name, 0) for used in shared)
    assert rows["FullContext"]["metrics"]["context_recall"] == 1
    assert rows["FullContext"]["metrics"]["evidence_recall"] is None
    assert "NaiveRAG" in output


def test_no_label_reaches_a_layer_and_the_date_reaches_the_answerer(memtk, server, shared_data):
    path = shared_data / "longmemeval_oracle_18.json"
    data = ["--dataset-type", "LongMemEval", "--dataset-path", path, "--end-idx", 1]
    assert memtk(*AMEM, *data)[0] == 0

    for request in server.requests:
        assert not re.search(r"answer_9af4|has_answer|gpt4_2c50253f", request.prompt)
    [answer] = [request for request in server.chats if is_answer(request.body)]
    assert "Tue 30 May 2023, 10:45" in answer.prompt
    assert question_lines("runs")[0]["source_ids"][0].startswith("answer_9af4e346_")


def test_a_finished_run_repeats_no_request(memtk, server):
    memtk(*AMEM)
    first, requests = outcome("runs"), len(server.requests)
    status, output = memtk(*AMEM, "--max-concurrency", 3, "--num-workers", 1)
    assert (status, len(server.requests), outcome("runs")) == (0, requests, first)
    assert "spent 0 calls" in output


def test_the_sequential_path_gives_the_same_results(memtk):
    command = [*AMEM, *layer_flags("AtomMem", "NaiveRAG")]
    memtk(*command, "--output-dir", "fast")
    memtk(*command, "--output-dir", "slow", "--max-concurrency", 1)
    assert outcome("fast")[1] == outcome("slow")[1]


def test_a_new_judge_only_judges(memtk, server):
    memtk(*AMEM)
    server.requests.clear()
    memtk(*AMEM, "--judge-model", "gpt-4o")
    assert {request.body["model"] for request in server.requests} == {"gpt-4o"}
    assert len(leaderboard_rows("runs")) == 2


def test_a_new_top_k_neither_builds_nor_rewrites_queries(memtk, server):
    memtk(*AMEM)
    server.requests.clear()
    memtk(*AMEM, "--top-k", 2)
    assert server.requests
    assert all(is_answer(r.body) or is_verdict(r.body) for r in server.requests)
    assert not server.embeddings


@pytest.mark.parametrize(("flag", "times_paid"), [("--embedder", 1), ("--llm-model", 2)])
def test_a_new_model_builds_beside_the_old(memtk, server, flag, times_paid):
    memtk(*AMEM, "--retrieval-only")
    calls = len(server.chats)
    memtk(*AMEM, "--retrieval-only", flag, "other")
    assert len(server.chats) == times_paid * calls
    assert len({row["label"] for row in leaderboard_rows("runs")}) == 2


def test_a_new_prompt_answers_again(memtk, server):
    memtk(*RAG)
    server.requests.clear()
    Path("prompts").mkdir()
    Path("prompts/locomo_answer.txt").write_text("Mine. {context}\n{question}")
    memtk(*RAG, "--prompts-dir", "prompts")
    expected = leaderboard_rows("runs")[0]["questions"]["expected"]
    assert sum(request.prompt.startswith("Mine.") for request in server.chats) == expected


def test_an_edited_dataset_rebuilds_only_what_changed(memtk, server):
    samples = json.loads(sample_path("LoCoMo").read_text(encoding="utf-8"))
    Path("data.json").write_text(json.dumps(samples))
    memtk(*RAG, "--dataset-path", "data.json")
    server.requests.clear()
    samples[1]["conversation"]["session_1"][0]["text"] = "A new first line."
    Path("data.json").write_text(json.dumps(samples))
    memtk(*RAG, "--dataset-path", "data.json")

    [embedded] = server.embeddings
    assert embedded.prompt.endswith("A new first line.")
    assert len(list(Path("runs/.memtk/memories/NaiveRAG").iterdir())) == 3


def test_reusing_another_endpoints_work_warns(memtk, server, monkeypatch):
    memtk(*RAG)
    with MockServer() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        assert f"another endpoint, {server.url}" in memtk(*RAG)[1]
        assert other.requests == []


def test_ranges_merge_into_the_row_of_a_whole_run(memtk):
    memtk(*RAG, "--start-idx", 1)
    memtk(*RAG, "--end-idx", 1)
    memtk(*RAG, "--output-dir", "whole")
    assert outcome("runs") == outcome("whole")


def test_a_sweep_builds_once_and_holds_every_row_to_its_budget(memtk, server):
    Path("sweep.toml").write_text(
        """
        Top-K = [2, "5"]
        context_budget = [60, 400]
        retrieval_only = true
        layers = [
            "FullContext",
            { memory_type = "AtomMem", sweep = { variant = ["full", "no_graph"] } },
        ]
        """,
        encoding="utf-16",
    )
    status, output = memtk("run", "sweep.toml", *MODELS)
    assert status == 0, output
    rows = leaderboard_rows("runs")
    assert len({row["label"] for row in rows}) == 10  # FullContext is the same at every k.
    budgets = {row["run_id"]: row["settings"]["context_budget"] for row in rows}
    assert all(line["context_tokens"] <= budgets[line["run_id"]] for line in question_lines("runs"))
    assert len(server.chats) == total([rows_by_layer()["AtomMem"]], "calls")


def test_an_ablation_run_alone_does_not_pass_for_the_whole_layer(memtk):
    ablations = ["--set", "variant=flat", "--set", "update_neighbors=false"]
    memtk("run", *layer_flags("AtomMem", "A-MEM"), *MODELS, "--retrieval-only", *ablations)
    labels = {row["label"] for row in leaderboard_rows("runs")}
    assert labels == {"AtomMem (variant=flat)", "A-MEM (no evolution)"}


def test_the_controls_are_the_floor_and_ceiling_of_recall(memtk):
    memtk("run", *layer_flags("Oracle", "NoMemory"), "--retrieval-only", "--top-k", 1)
    recall = {name: row["metrics"]["evidence_recall"] for name, row in rows_by_layer().items()}
    assert recall == {"Oracle": 1, "NoMemory": 0}


def test_a_cut_to_the_models_window_is_reported(memtk):
    Path("prices.toml").write_text("[models]\ntiny = { input = 0, output = 0, window = 900 }")
    flags = ["--llm-model", "tiny", "--prices", "prices.toml"]
    status, output = memtk("run", *layer_flags("FullContext"), *flags)
    assert (status, leaderboard_rows("runs")[0]["status"]) == (0, "degraded")
    assert "window" in output


@given(
    st.lists(st.tuples(st.integers(0, 9), st.booleans(), st.floats(0, 1)), max_size=12),
    st.integers(1, 60),
)
def test_a_budget_keeps_a_prefix_of_the_ranking(shapes, budget):
    memories = [
        FoundMemory(content="", shown="x" * size, score=score, source_ids=None, ranked=ranked)
        for size, ranked, score in shapes
    ]
    builder = ContextBuilder(memories, len)
    context = builder.fit(range(len(memories)), budget)

    assert len(builder.text(context)) <= context.tokens <= budget
    assert sorted(context.shown + context.cut) == list(range(len(memories)))
    ranked = [index for index, memory in enumerate(memories) if memory.ranked]
    kept = [index for index in context.shown if memories[index].ranked]
    assert kept == ranked[: len(kept)]
    assert kept == ranked or kept == context.shown


@pytest.mark.parametrize(
    ("fails", "reply", "error"),
    [
        (is_answer, Reply(None, message={"refusal": "No"}), "answer: refusal"),
        (is_answer, Reply("It", finish_reason="length"), "answer: cut_off"),
        (
            is_answer,
            error_reply(400, "Long", "context_length_exceeded"),
            "answer: context_overflow",
        ),
        (is_answer, error_reply(500, "Broke"), "answer: endpoint"),
        (is_verdict, "It is not incorrect", "judge: unreadable_reply"),
    ],
)
def test_a_failed_question_is_no_wrong_answer_and_is_retried_alone(
    memtk, server, fails, reply, error
):
    question = json.loads(sample_path("LoCoMo").read_text(encoding="utf-8"))[0]["qa"][0]["question"]

    def fail_one(body):
        if fails(body) and question in prompt_of(body):
            return reply
        return "CORRECT" if is_verdict(body) else None

    server.reply = fail_one
    status, output = memtk(*RAG, "--retry-seconds", 0.5)
    [row] = leaderboard_rows("runs")
    assert (status, row["status"], row["questions"]["failed"]) == (3, "incomplete", 1)
    assert row["metrics"]["judge_accuracy"] == 1
    assert question_lines("runs")[0]["error"].startswith(error)
    assert error in output

    server.requests.clear()
    server.reply = lambda body: None
    assert memtk(*RAG)[0] == 0
    assert all(question in request.prompt for request in server.requests)
    assert leaderboard_rows("runs")[0]["status"] == "complete"


def test_a_construction_fallback_degrades_the_row_and_replays_as_recorded(memtk, server):
    unusable = [Reply("", finish_reason="content_filter")]
    server.reply = lambda body: unusable.pop() if unusable else scripted_replies(body)
    for _ in range(2):
        assert memtk(*AMEM)[0] == 0
        assert leaderboard_rows("runs")[0]["status"] == "degraded"
    memtk(*AMEM, "--rerun")
    assert leaderboard_rows("runs")[0]["status"] == "complete"


def test_a_lasting_fault_in_construction_leaves_the_trajectory_unfinished(memtk, server):
    text = json.loads(sample_path("LoCoMo").read_text(encoding="utf-8"))[0]["conversation"]
    text = text["session_2"][0]["text"]
    server.intercept = lambda request: (
        error_reply(500, "Broke") if text in request.prompt and "messages" in request.body else None
    )
    status, output = memtk(*AMEM, "--retry-seconds", 0.5)
    assert (status, leaderboard_rows("runs")[0]["status"]) == (3, "incomplete")
    assert "Unfinished trajectories: 1" in output

    server.intercept = lambda request: None
    assert memtk(*AMEM)[0] == 0
    assert total(leaderboard_rows("runs"), "calls") == server.totals()["calls"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--memory-type", "NaveRAG"], "Did you mean 'NaiveRAG'"),
        ([*AMEM[1:], "--set", "evo_treshold=5"], "Did you mean 'evo_threshold'"),
        ([*AMEM[1:], "--set", "evo_threshold=many"], "'evo_threshold': Input should be"),
        ([*RAG[1:], "--top-k", "0"], "at least 1"),
        ([*RAG[1:], "--config-path", "missing.json"], "missing.json"),
        ([*RAG[1:], "--trajectory", "nobody"], "No selected trajectory"),
        ([*RAG[1:], "--dataset-path", sample_path("LongMemEval")], "--dataset-type LongMemEval"),
        (["--memory-type", "NaiveRAG", "--dataset-path", sample_path("LoCoMo")], "--llm-model"),
        ([*RAG[1:], "--api-key", "sk-secret-value"], "does not take --api-key. See"),
    ],
)
def test_bad_usage_is_explained_before_anything_is_spent(memtk, server, arguments, message):
    status, output = memtk("run", *arguments)
    assert (status, server.requests) == (2, [])
    assert message in output
    assert "Traceback" not in output
    assert not Path("runs").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_layer_config_as_people_save_it_is_the_same_run(memtk, encoding):
    config = {"Evo_Threshold": "7", "LLM_Backend": "OpenAI", "api_key": ""}
    Path("config.json").write_text(json.dumps([config], indent=2), encoding, newline="\r\n")
    memtk(*AMEM, "--retrieval-only", "--config-path", "config.json")
    memtk(*AMEM, "--retrieval-only", "--set", "evo_threshold=7")
    assert [row["settings"]["evo_threshold"] for row in leaderboard_rows("runs")] == [7]


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("configs/*.toml")), ids=lambda p: p.name)
def test_the_shipped_experiment_files_load(path):
    if path.name.startswith("extractor"):
        assert TrainExtractor(**read_toml(path)).lora_rank == 128
    else:
        assert memory_toolkits.Experiment.from_file(path).layers


def test_the_python_interface(server, tmp_path):
    options = {"memory_type": "NaiveRAG", "llm_model": "gpt-4o-mini", "embedder": "any"}
    estimates = memory_toolkits.estimate(**options)
    result = memory_toolkits.run(**options, output_dir=tmp_path)

    assert result.ok
    assert sum(usage.calls for each in estimates for usage in each.usage) == len(server.chats)
    assert list(memory_toolkits.leaderboard(tmp_path).to_frame()["run_id"]) == result.run_ids
    assert all(getattr(memory_toolkits, name) for name in memory_toolkits.__all__)


def test_a_layers_own_endpoint_also_answers_and_judges(memtk, server):
    with MockServer() as own:
        config = {"llm_model": "house-model", "llm_base_url": own.url, "llm_backend": "ollama"}
        Path("config.json").write_text(json.dumps(config))
        assert memtk("run", *layer_flags("FullContext"), "--config-path", "config.json")[0] == 0
        assert ({request.key for request in own.requests}, server.requests) == ({""}, [])


def test_a_rerun_with_a_failed_question_retries_only_that(memtk, server):
    memtk(*AMEM)
    old, refusals = outcome("runs"), [Reply(None, message={"refusal": "No"})]
    server.reply = lambda body: (
        (refusals.pop() if refusals else "Anew") if is_answer(body) else scripted_replies(body)
    )
    assert (memtk(*AMEM, "--rerun")[0], outcome("runs")) == (3, old)

    server.requests.clear()
    assert (memtk(*AMEM, "--rerun")[0], len(server.requests)) == (0, 2)
    assert {line["prediction"] for line in question_lines("runs")} == {"Anew"}


def test_a_stopped_run_stays_on_the_board_unless_it_spent_nothing(memtk, server):
    server.intercept = lambda r: error_reply(404, "No") if r.body["model"] == "typo" else None
    assert memtk(*AMEM, "--llm-model", "typo")[0] == 1
    assert memtk(*AMEM, "--llm-model", "gpt-4o", "--max-cost", 0.03)[0] == 1
    memtk(*AMEM)
    rows = {row["settings"]["llm_model"]: row["status"] for row in leaderboard_rows("runs")}
    assert rows == {"gpt-4o": "incomplete", "gpt-4o-mini": "complete"}


def test_a_turn_that_the_embedder_refuses_is_counted_and_explained(memtk, server):
    session = json.loads(sample_path("LoCoMo").read_text(encoding="utf-8"))[0]["conversation"]
    text = session["session_2"][0]["text"]
    server.intercept = lambda request: (
        error_reply(400, "Flagged", "content_filter") if text in request.prompt else None
    )
    status, output = memtk(*RAG)
    assert (status, leaderboard_rows("runs")[0]["status"]) == (0, "degraded")
    assert "D2:1: content_filter" in output


def test_vectors_cached_from_another_endpoint_warn(memtk, server, monkeypatch):
    memtk(*RAG, "--retrieval-only")
    with MockServer() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        assert f"another endpoint, {server.url}" in memtk(*RAG, "--retrieval-only", "--rerun")[1]

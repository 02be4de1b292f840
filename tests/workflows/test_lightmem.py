"""The three scripts and run_baseline.sh, as a user of the LightMem toolkit runs them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.workflows.lightmem.search_file import indented
from tests.support.harness import (
    MODELS,
    REPOSITORY,
    layer_flags,
    leaderboard_rows,
    outcome,
    scripted_replies,
)
from tests.support.mock_server import MockServer, error_reply

pytestmark = pytest.mark.slow

TOOLKIT_CONFIG = {
    "user_id": "dummy",
    "llm_model": "gpt-4.1-mini",
    "llm_backend": "openai",
    "embedder_provider": "openai",
    "retriever_name_or_path": "text-embedding-3-small",
    "embedding_model_dims": 1536,
    "use_gpu": "cuda",
}
SAMPLE = ["--dataset-type", "LoCoMo", "--dataset-path", "sample"]
RAG = [*layer_flags("NaiveRAG"), *SAMPLE]
RAG_FILE = "NaiveRAG_gpt-4o-mini_LoCoMo_10_0_2.json"


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def script(name, *arguments, cwd):
    command = [sys.executable, REPOSITORY / f"memory_{name}.py", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def run_baseline(*arguments, cwd, **variables):
    env = {**os.environ, "PYTHON": sys.executable, **variables}
    command = [REPOSITORY / "run_baseline.sh", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


def evaluate(memtk, path, *flags):
    return memtk("evaluate", "--search-results-path", path, "--dataset-type", "LoCoMo", *flags)


@pytest.mark.parametrize(
    ("dataset", "file", "user_id"),
    [
        ("LoCoMo", "locomo10.json", "user_LoCoMo_locomo_0"),
        ("LongMemEval", "longmemeval_oracle_18.json", "user_LongMemEval_longmemeval_gpt4_2c50253f"),
    ],
)
def test_the_scripts_grow_one_leaderboard_on_real_data(
    server, tmp_path, shared_data, dataset, file, user_id
):
    (tmp_path / "config.json").write_text(json.dumps(TOOLKIT_CONFIG))
    data = ["--dataset-type", dataset, "--dataset-path", shared_data / file, "--end-idx", 2]
    for layer in ("NaiveRAG", "FullContext"):
        flags = ["--memory-type", layer, "--config-path", "config.json", *data]
        found = f"{layer}_gpt-4.1-mini_{dataset}_5_0_2"
        script("construction", *flags, "--tokenizer-path", "gpt-4", cwd=tmp_path)
        script("search", *flags, "--top-k", 5, "--max-questions", 8, "--strict", cwd=tmp_path)
        script("evaluation", "--search-results-path", f"{found}.json", *data[:2], cwd=tmp_path)

        searched = read(tmp_path / f"{found}.json")[0]
        evaluated = read(tmp_path / f"{found}_evaluation.json")[0]
        assert searched["user_id"] == user_id
        assert set(searched["qa_pair"]) == {
            "role",
            "question",
            "answer_list",
            "timestamp",
            "metadata",
        }
        assert set(searched["retrieved_memories"][0]) == {"content", "metadata", "used_content"}
        assert searched["retrieved_memories"][0]["metadata"]["source_ids"]
        assert evaluated["qa_pair"] == searched["qa_pair"]
        assert isinstance(evaluated["is_correct"], bool)
        assert set(evaluated["judge_response"]) == {"content", "processed_content"}

    rows = {row["layer"]: row for row in leaderboard_rows(tmp_path)}
    assert [row["status"] for row in rows.values()] == ["complete", "complete"]
    assert rows["NaiveRAG"]["usage"]["construction"]["embedding_tokens"] > 0
    assert rows["FullContext"]["metrics"]["context_recall"] == 1
    assert read(tmp_path / "token_cost.json")["gpt-4.1-mini"]["total_count"] == 0


def test_the_stages_equal_one_run_and_share_its_work(memtk, server):
    server.reply = scripted_replies
    flags = [*layer_flags("A-MEM"), *SAMPLE, *MODELS]
    memtk("construct", *flags)
    memtk("search", *flags)
    then = ["--qa-model", "gpt-4o-mini", "--judge-model", "gpt-4o-mini"]
    evaluate(memtk, "A-MEM_gpt-4o-mini_LoCoMo_10_0_2.json", *then)
    by_stages, requests = outcome("."), len(server.requests)

    memtk("run", *flags, "--output-dir", ".")
    assert (outcome("."), len(server.requests)) == (by_stages, requests)


def test_the_token_file_adds_ranges_and_counts_nothing_twice(memtk, server):
    server.reply = scripted_replies
    for selection in (["--end-idx", 1], ["--start-idx", 1], []):
        memtk("construct", *layer_flags("A-MEM"), *SAMPLE, *MODELS, *selection)

    states = read("token_cost.json")["gpt-4o-mini"]
    assert set(states) == {"generation", "update"}
    assert sum(state["total_count"] for state in states.values()) == server.totals()["calls"]
    assert (
        sum(state["input_tokens"] for state in states.values()) == server.totals()["input_tokens"]
    )
    assert states["update"]["histories"][0]["input"]["metadata"] == {"op_type": "update"}


def test_search_takes_what_it_is_not_told_from_the_build(memtk, server):
    Path("shout.py").write_text(
        "def shout(message, session):\n"
        "    said = f\"{message.metadata['name']}: {message.content.upper()}\"\n"
        "    return {'role': message.role, 'content': said}\n"
    )
    memtk("construct", *RAG, *MODELS, "--message-preprocessor", "shout:shout")
    status, output = memtk("search", *RAG)

    assert status == 0
    assert "embedder=text-embedding-3-small" in output
    hit = read(RAG_FILE)[0]["retrieved_memories"][0]
    assert hit["used_content"].count(hit["metadata"]["speaker"] + ":") == 1
    assert hit["content"][:10].isupper()


def test_a_missing_memory_fails_its_questions_or_stops_a_strict_search(memtk, server):
    memtk("construct", *RAG, *MODELS, "--end-idx", 1)
    assert memtk("search", *RAG, "--strict")[0] == 2
    assert memtk("search", *RAG, "--embedder", "another", "--end-idx", 1, "--strict")[0] == 2
    assert memtk("search", *RAG)[0] == 3
    assert evaluate(memtk, RAG_FILE)[0] == 3

    records = read(RAG_FILE.replace(".json", "_evaluation.json"))
    assert records[0]["is_correct"] is not None
    assert (records[-1]["is_correct"], records[-1]["user_id"]) == (None, "user_LoCoMo_locomo_1")
    assert leaderboard_rows(".")[0]["status"] == "incomplete"


def test_an_edited_search_file_is_evaluated_as_it_stands(memtk, server):
    memtk("construct", *RAG, *MODELS)
    memtk("search", *RAG)
    evaluate(memtk, RAG_FILE)
    records = read(RAG_FILE)
    records[0]["retrieved_memories"][0]["used_content"] = "Edited by hand."
    Path(RAG_FILE).write_text(json.dumps(records))
    server.requests.clear()

    assert evaluate(memtk, RAG_FILE)[0] == 0
    assert "Edited by hand." in server.requests[0].prompt
    assert len(server.requests) <= 2
    assert {row["label"] for row in leaderboard_rows(".")} == {"NaiveRAG", "NaiveRAG (edited)"}


def test_imported_files_merge_by_range_and_never_overwrite_each_other(memtk, server):
    memtk("construct", *RAG, *MODELS)
    memtk("search", *RAG)
    records = [{k: v for k, v in record.items() if k != "memtk"} for record in read(RAG_FILE)]
    first = [record for record in records if record["user_id"].endswith("_0")]
    for name, part in (("0_1", first), ("1_2", records[len(first) :]), ("0_1", first[:2])):
        Path(f"Other_model_LoCoMo_10_{name}.json").write_text(json.dumps(part))
        evaluate(memtk, f"Other_model_LoCoMo_10_{name}.json")
    assert sorted(row["questions"]["scored"] for row in leaderboard_rows(".")) == [2, len(records)]


def test_a_failed_construction_does_not_hide_the_good_one(memtk, server):
    server.intercept = lambda r: error_reply(404, "No") if r.body["model"] == "typo" else None
    memtk("construct", *RAG, *MODELS)
    assert memtk("construct", *RAG, "--embedder", "typo")[0] == 1
    assert memtk("search", *RAG)[0] == 0
    found = read(RAG_FILE)
    assert memtk("search", *RAG, "--embedder", "typo", "--llm-model", "gpt-4o-mini")[0] == 2
    assert read(RAG_FILE) == found


def test_the_toolkits_own_search_file_has_null_cost_and_recall(memtk, server, shared_data):
    path = shutil.copy(shared_data / "toolkit_samples/NaiveRAG_gpt-4.1-mini_LoCoMo_3_0_1.json", ".")
    server.latency = 0.02
    for _ in range(2):
        assert evaluate(memtk, path, "--qa-batch-size", 1, "--judge-batch-size", 1)[0] == 0

    [row] = leaderboard_rows(".")
    assert (row["layer"], row["questions"]["scored"], len(server.requests)) == ("NaiveRAG", 3, 6)
    assert (row["usage"]["construction"], row["metrics"]["evidence_recall"]) == (None, None)
    assert server.most_in_flight == 1


def test_recaptioning_is_refused(memtk):
    status, output = memtk("construct", *RAG, "--use-gpt4o-caption")
    assert status == 2
    assert "not supported" in output


@given(st.recursive(st.text() | st.none(), lambda x: st.lists(x) | st.dictionaries(st.text(), x)))
def test_files_are_indented_as_the_json_module_does(value):
    assert indented(value).decode() == json.dumps(value, indent=4, ensure_ascii=False)


def test_run_baseline_gives_each_range_its_key(server, tmp_path):
    keys = {"API_KEYS": "sk-first-range,sk-second-range", "base_urls": server.url}
    done = run_baseline(*MODELS, cwd=tmp_path, RANGES="0 2,2 4", **keys)

    assert done.returncode == 0, done.stderr
    assert {request.key for request in server.requests} == {"sk-first-range", "sk-second-range"}
    logs = {path.name for path in (tmp_path / "naiverag_logs").iterdir()}
    assert logs == {"process_1_0_2.log", "process_2_2_4.log", "process_1.pid", "process_2.pid"}
    assert (tmp_path / "token_cost_naiverag_2_2_4.json").exists()
    assert len(list(tmp_path.glob(".memtk/memories/*/*/g1/construction.json"))) == 4


def test_run_baseline_keeps_the_environments_key_from_another_address(server, tmp_path):
    with MockServer() as other:
        assert (
            run_baseline(*MODELS, cwd=tmp_path, RANGES="0 1", BASE_URLS=other.url).returncode == 0
        )
    assert {request.key for request in other.requests} == {"EMPTY"}


def test_the_stages_default_to_gpt_6_luna(memtk, server):
    server.reply = scripted_replies
    flags = [*layer_flags("A-MEM"), *SAMPLE, "--end-idx", 1, "--embedder", "any"]
    assert memtk("construct", *flags)[0] == memtk("search", *flags, "--max-questions", 1)[0] == 0
    evaluate(memtk, "A-MEM_gpt-6-luna_LoCoMo_10_0_1.json")
    assert {request.body["model"] for request in server.chats} == {"gpt-6-luna"}
    assert leaderboard_rows(".")[0]["terms"]["judge_model"] == "gpt-6-luna"


def test_run_baseline_fails_if_one_process_does(server, tmp_path):
    server.intercept = lambda request: error_reply(401, "No") if "bad" in request.key else None
    done = run_baseline(*MODELS, cwd=tmp_path, API_KEYS="sk-bad-key,sk-good-key")
    assert done.returncode == 1
    assert "refused the API key" in done.stderr
    assert "Process 2 finished" in done.stdout


def test_run_baseline_does_not_rerun_the_ranges_that_succeeded(server, tmp_path):
    server.reply = scripted_replies
    server.intercept = lambda request: error_reply(401, "No") if "bad" in request.key else None
    variables = {"MEMORY_TYPE": "A-MEM", "RANGES": "0 1,1 2", "cwd": tmp_path}
    assert run_baseline(*MODELS, "--rerun", API_KEYS="sk-one,sk-bad", **variables).returncode == 1
    server.requests.clear()
    assert run_baseline(*MODELS, "--rerun", API_KEYS="sk-one,sk-two", **variables).returncode == 0
    assert {request.key for request in server.requests} == {"sk-two"}


@pytest.mark.skipif(not Path("/proc/self/cmdline").exists(), reason="Needs /proc.")
def test_run_baseline_puts_no_key_on_a_command_line(server, tmp_path):
    seen = []

    def look_at_the_process(request):
        pid = (tmp_path / "naiverag_logs/process_1.pid").read_text().strip()
        seen.append(Path(f"/proc/{pid}/cmdline").read_text())

    server.intercept = look_at_the_process
    run_baseline(*MODELS, cwd=tmp_path, RANGES="0 1", API_KEYS="sk-only-range")
    assert "memory_construction.py" in seen[0]
    assert "sk-only-range" not in seen[0]

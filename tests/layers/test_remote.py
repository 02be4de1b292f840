import csv
import itertools
import json
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import urllib3

from memory_toolkits.layers.baselines.naive_rag import NaiveRAG
from tests.support.harness import (
    MODELS,
    REPOSITORY,
    leaderboard_rows,
    outcome,
    question_lines,
    start_memtk,
)
from tests.support.mock_server import error_reply
from tests.support.served import served

pytestmark = pytest.mark.slow

pytest.importorskip("uvicorn", reason="the server extra is not installed")

LAYERS = "tests.layers.adapters.test_async_and_own_answers"
EXAMPLE = REPOSITORY / "examples" / "remote_layer" / "server.mjs"
TOKEN = "a-token-0123456789"
TEXTS = ["I keep bees.", "Mein Rad ist grün. 🚲", "I sold the bees.", "Now I keep hens."]
HISTORY = {
    "id": "h",
    "turns": [{"speaker": "Ida", "text": text} for text in TEXTS],
    "questions": [
        {"question": "What does Ida keep?", "answer": "hens", "evidence": [4]},
        {"question": "What was sold?", "answer": "bees", "evidence": [3]},
    ],
}


@pytest.fixture
def service(server, tmp_path):
    with served("NaiveRAG", tmp_path / "served") as service:
        yield service


@pytest.fixture
def data(tmp_path):
    (tmp_path / "h.jsonl").write_text(json.dumps(HISTORY))
    return ["--dataset-type", "JSONL", "--dataset-path", "h.jsonl", "--retry-seconds", "0.2"]


@pytest.fixture
def run(memtk, data):
    def run(service, *flags):
        own = [*service.flags, "--set", "batch_turns=1", "--retrieval-only"]
        return memtk("run", *data, *own, *flags)

    return run


def port_of(service):
    return int(service.url.rpartition(":")[2])


def retrieved(folder):
    outputs = [json.loads(path.read_bytes()) for path in Path(folder).rglob("search-*.json")]
    return {
        asked["question"]["id"]: [output["memories"][index] for index in asked["retrieved"]]
        for output in outputs
        for asked in output["questions"]
    }


class RanksNothing(NaiveRAG):
    always_ranks = True

    def retrieve(self, query, k):
        return [replace(memory, ranked=False) for memory in super().retrieve(query, k)]


def test_a_served_layer_that_ranks_nothing_has_missed(run, server, tmp_path):
    with served("tests.layers.test_remote:RanksNothing", tmp_path / "served") as service:
        status, output = run(service)
    assert status == 0, output
    assert leaderboard_rows("runs")[0]["metrics"]["evidence_recall"] == 0


def test_naive_rag_retrieves_and_costs_what_it_does_in_process_despite_503s(memtk, service):
    before, after = itertools.count(), itertools.count()
    service.before = lambda *_: next(before) % 5 == 3 and (503, "busy", {"Retry-After": "0"})
    service.after = lambda *_: next(after) % 4 == 1 and (503, "the reply was lost")
    common = ["run", "--dataset-path", "sample", *MODELS, "--top-k", "3", "--num-workers", "1"]
    for folder, flags in ("here", ["--memory-type", "NaiveRAG"]), ("there", service.flags):
        status, output = memtk(*common, *flags, "--output-dir", folder)
        assert status == 0, output
    assert next(after) > 20
    assert len(retrieved("here")) == 14
    assert retrieved("there") == retrieved("here")
    assert [*outcome("there")[0].values()] == [*outcome("here")[0].values()]
    [here], [there] = leaderboard_rows("here"), leaderboard_rows("there")
    assert there["dollars"] == pytest.approx(here["dollars"])
    assert there["failure_causes"] == here["failure_causes"]
    assert any("NaiveRAG" in each for each in there["provenance"]["endpoints"])


def test_a_question_in_mid_history_sees_no_later_turn(run, server, tmp_path):
    early = {"question": "What was sold?", "answer": "-", "evidence": [1], "after_turn": "2"}
    history = HISTORY | {"questions": [early, *HISTORY["questions"]]}
    (tmp_path / "h.jsonl").write_text(json.dumps(history))
    with served(f"{LAYERS}:AsyncNotes", tmp_path / "served") as service:
        for top_k in (4, 5):
            status, output = run(service, "--top-k", top_k)
            assert status == 0, output
        assert len(service.sent("add")) == 4 + 2
    assert [len(line["source_ids"]) for line in question_lines("runs")] == [2, 4, 4] * 2
    assert leaderboard_rows("runs")[0]["usage"]["construction"]["calls"] == 4


def test_checkpoints_cost_what_they_do_in_process(memtk, data, server, tmp_path):
    early = [{"question": "What?", "answer": "-", "after_turn": turn} for turn in "123"]
    (tmp_path / "h.jsonl").write_text(json.dumps(HISTORY | {"questions": early}))
    layer, totals = f"{LAYERS}:AsyncNotes", []
    with served(layer, tmp_path / "served") as service:
        for folder, flags in ("here", ["--memory-type", layer]), ("there", service.flags):
            server.requests.clear()
            flags = [*flags, *MODELS, "--retrieval-only", "--repeats", "2", "--output-dir", folder]
            status, output = memtk("run", *data, *flags)
            assert status == 0, output
            totals.append((len(server.chats), leaderboard_rows(folder)[0]["dollars"]))
    assert totals[1] == pytest.approx(totals[0])
    assert totals[0][0] == 2 * 4


def test_a_row_counts_what_a_service_spent_on_checkpoints(run, service, tmp_path):
    early = [{"question": "What?", "answer": "-", "after_turn": turn} for turn in "12"]
    (tmp_path / "h.jsonl").write_text(json.dumps(HISTORY | {"questions": early}))
    used = [{"model": "gpt-4o", "input_tokens": 0, "output_tokens": 10, "calls": 1}]
    service.after = lambda route, reply: route == "wait" and (200, reply | {"usage": used})
    assert run(service)[0] == 0
    assert leaderboard_rows("runs")[0]["usage"]["construction"]["calls"] == 3


def test_each_repeat_rerun_and_folder_has_a_namespace_and_redo_has_not(run, service):
    for flags, namespaces, searches in [
        (["--repeats", "2"], 2, 4),
        (["--redo", "search"], 2, 6),
        (["--rerun"], 3, 8),
        (["--output-dir", "other"], 4, 10),
    ]:
        assert run(service, *flags)[0] == 0
        assert (len(service.namespaces()), len(service.sent("search"))) == (namespaces, searches)


def test_the_cap_counts_what_a_service_reports_and_once_only(run, service):
    a_dollar = [{"model": "gpt-4o", "input_tokens": 0, "output_tokens": 100_000, "calls": 1}]
    service.after = lambda route, reply: (200, reply | {"usage": a_dollar})
    for _ in range(2):
        status, output = run(service, "--max-cost", "1.5")
        assert (status, "spend cap of $1.5 is reached: $2.0000" in output) == (1, True), output
        assert len(service.sent("search")) == 1
    status, output = run(service, "--max-cost", "2.5")
    assert (status, "$1.0000" in output, "not report" in output) == (0, True, False), output
    assert len(service.sent("search")) == 2


def test_unreported_cost_is_unknown_in_every_table(run, memtk, data, service):
    service.after = lambda route, reply: (200, {k: v for k, v in reply.items() if k != "usage"})
    status, output = memtk("run", *data, *service.flags, *MODELS, "--max-cost", "1")
    assert status == 0, output
    assert "--max-cost can neither see nor limit" in output
    assert "did not report its use in: construction, search" in " ".join(output.split())
    assert "besides what a service did not report" in output
    [row] = leaderboard_rows("runs")
    assert row["usage"]["answer"]["calls"] == 2
    assert [row["usage"]["construction"], row["usage"]["search"], row["dollars"]] == [None] * 3
    [flat] = csv.DictReader(Path("runs/leaderboard.csv").read_text("utf-8-sig").splitlines())
    assert {flat[n] for n in flat if re.match("dollars|construction_|search_.*(kens|ars)", n)} == {
        ""
    }
    tables = Path("runs/leaderboard.md").read_text().split("### ")
    unknown = {table.partition("\n")[0]: table.count("unknown |") for table in tables}
    assert [unknown[t] for t in ("Tokens by stage", "Cost by stage")] == [2, 2]
    assert tables[0].count("unknown |") == 1  # The ranking.
    requests = len(service.requests)
    assert "Unknown is not free" in run(service, "--dry-run")[1]
    assert len(service.requests) == requests


@pytest.mark.parametrize(
    ("route", "reply"),
    [
        ("add", (422, {"detail": "out of ink"})),
        ("wait", (200, {"status": "failed", "turns": 4, "service": "s", "detail": "out of ink"})),
    ],
)
def test_a_half_built_namespace_is_deleted(run, service, route, reply):
    service.before = lambda name, body: name == route and len(service.sent("add")) > 2 and reply
    status, output = run(service)
    assert (status, "out of ink" in output) == (3, True), output
    assert (len(service.sent("delete")), service.namespaces()) == (1, [])
    service.before = lambda *_: None
    assert run(service)[0] == 0
    assert len(service.namespaces()) == 1


def test_a_deletion_that_failed_is_made_up_for(run, service):
    refusals = {"delete": (500, ""), "add": (422, "no")}
    service.before = lambda route, body: len(service.sent("add")) > 2 and refusals.get(route)
    assert "could not be deleted" in run(service)[1]
    [half_built] = service.namespaces()
    service.before = lambda *_: None
    assert run(service)[0] == 0
    assert (half_built.exists(), len(service.namespaces())) == (False, 1)


def test_a_service_that_lost_turns_is_never_searched_as_if_whole(run, server, tmp_path):
    with served("NaiveRAG", tmp_path / "first") as service:
        service.before = lambda route, body: len(service.sent("add")) > 2 and (503, "")
        assert run(service)[0] == 3
    with served("NaiveRAG", tmp_path / "second", port=port_of(service)) as service:
        status, output = run(service)
        assert (status, "sent again" in output, len(service.namespaces())) == (0, True, 1), output
        assert len(question_lines("runs")[0]["source_ids"]) == 4
    assert run(service)[0] == 0  # Finished work needs no service.
    with served("NaiveRAG", tmp_path / "third", port=port_of(service)) as service:
        status, output = run(service, "--top-k", "2")
        assert (status, "--rerun builds it again" in output) == (3, True), output
    with served("FullContext", tmp_path / "fourth", port=port_of(service)) as service:
        status, output = run(service)
        assert (status, "is now 'FullContext" in output) == (2, True), output
        assert run(service, "--set", "name=Whole")[0] == 0


def test_a_served_build_that_stopped_goes_on_after_a_restart(run, server, tmp_path):
    layer, folder = f"{LAYERS}:AsyncNotes", tmp_path / "served"
    with served(layer, folder, max_cost=0) as service:
        status, output = run(service)
        assert (status, "spend cap" in output) == (1, True), output
    server.reply = lambda body: error_reply(401, "bad key") if "sold" in str(body) else None
    with served(layer, folder, port=port_of(service)) as service:
        assert run(service)[0] == 1
    server.reply = lambda body: None
    with served(layer, folder, port=port_of(service)) as service:
        assert (run(service)[0], service.sent("add")) == (0, [])
    assert sum(chat.completed for chat in server.chats) == 4


def test_a_served_layers_own_answers_are_used(memtk, data, server, tmp_path):
    server.reply = lambda body: "hens" if "Own:" in str(body) else None
    with served(f"{LAYERS}:Agent", tmp_path / "served") as service:
        status, output = memtk("run", *data, *service.flags, *MODELS, "--set", "own_answers=true")
    assert (status, "own answers" in output) == (0, True), output
    assert {line["prediction"] for line in question_lines("runs")} == {"hens"}
    assert leaderboard_rows("runs")[0]["usage"]["answer"]["calls"] == 2


def test_results_are_cut_to_k_and_lost_turns_degrade_the_row(run, service):
    changes = {
        "search": {"memories": [{"text": "a"}, {"text": "b"}, {"text": "c", "ranked": False}]},
        "wait": {"fallbacks": [{"kind": "lost_turn", "item": "2", "detail": ""}]},
    }
    service.after = lambda route, reply: (200, reply | changes.get(route, {}))
    assert run(service, "--top-k", "1")[0] == 0
    assert {memory["shown"] for each in retrieved("runs").values() for memory in each} == {"a", "c"}
    [row] = leaderboard_rows("runs")
    assert (row["status"], row["metrics"].get("evidence_recall")) == ("degraded", None)


@pytest.mark.parametrize(
    ("route", "reply", "status", "said"),
    [
        ("search", (200, "<html>"), 1, "not JSON"),
        ("search", (200, {"memories": [{"score": 1}]}), 1, "'memories.0.text': Field required"),
        ("search", (422, {"detail": "too long"}), 3, "too long"),
        ("search", (429, "", {"Retry-After": "3600"}), 3, "HTTP 429"),
        ("add", (200, {"turns": 0}), 1, "in a new namespace too"),
        ("add", (307, "", {"Location": "/v1/add"}), 1, "HTTP 307"),
        ("wait", (200, {"status": "pending", "turns": 4, "service": "s"}), 3, "still at work"),
    ],
)
def test_a_bad_reply_is_named_and_not_kept(run, service, route, reply, status, said):
    service.before = lambda name, body: (
        name == route and body["namespace"] != "memtk-none" and reply
    )
    ended, output = run(service, *["--set", "wait_seconds=0.2"] * (route == "wait"))
    assert (ended, said in output) == (status, True), output
    service.before = lambda *_: None
    assert run(service)[0] == 0


def test_the_token_is_required_and_never_stored(run, server, tmp_path, monkeypatch):
    with served("NaiveRAG", tmp_path / "served", token=TOKEN) as service:
        status, output = run(service)
        assert (status, "MEMTK_REMOTE_TOKEN" in output) == (1, True), output
        monkeypatch.setenv("MEMTK_REMOTE_TOKEN", TOKEN)
        service.before = lambda route, body: route == "search" and (422, f"bad {TOKEN}")
        status, output = run(service)
        assert (status, TOKEN in output) == (3, False), output
        run(service, "--set", "token_header=X-Api-Key")
        headers = service.requests[-1][2]
        assert (headers["x-api-key"], "authorization" in headers) == (TOKEN, False)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    "url", ["127.0.0.1:9", "http://a:secret@127.0.0.1:9", "http://127.0.0.1:9?secret"]
)
def test_a_url_that_is_none_or_holds_a_secret_is_refused(memtk, url):
    status, output = memtk("check-layer", "Remote", "--set", f"url={url}")
    assert (status, "'url'" in output, "secret" in output) == (2, True, False), output


def test_a_namespace_is_text_and_no_path(service, tmp_path):
    def post(route, **body):
        reply = urllib3.request("POST", f"{service.url}/v1/{route}", body=json.dumps(body))
        return reply.status, reply.json()

    turns = [{"id": "1", "speaker": "Ida", "text": "half a pair: \ud83d"}]
    for name in ("../../outside", str(tmp_path / "outside"), "a\0b"):
        assert post("add", namespace=name, key="k", history=name, turns=turns)[1] == {"turns": 1}
        assert post("search", namespace=name, query={"text": "Ida"}, k=1)[0] == 409
        assert post("wait", namespace=name, timeout=30)[1]["status"] == "ready"
        [hit] = post("search", namespace=name, query={"text": "Ida"}, k=1)[1]["memories"]
        assert hit["content"] == turns[0]["text"]
    assert (len(service.namespaces()), list(tmp_path.iterdir())) == (3, [service.folder])
    assert post("add", namespace="n", key="k", history="h", turns=[{}])[0] == 400


def test_check_layer_takes_a_url_and_leaves_nothing(memtk, service):
    status, output = memtk("check-layer", service.url)
    assert (status, "ok    delete" in output, service.namespaces()) == (0, True, []), output
    service.before = lambda route, body: route == "delete" and (200, {})
    status, output = memtk("check-layer", service.url)
    assert (status, "FAIL  delete" in output) == (3, True), output


@pytest.mark.parametrize(
    ("words", "said"), [(["Oracle"], "gold"), (["NaiveRAG", "--host", "0.0.0.0"], "bearer token")]
)
def test_serve_layer_refuses(memtk, words, said, monkeypatch):
    monkeypatch.delenv("MEMTK_SERVER_TOKEN", raising=False)
    status, output = memtk("serve-layer", *words)
    assert (status, said in output) == (2, True), output


def test_killed_and_rerun_it_repeats_no_finished_add(run, data, service, tmp_path):
    def kill_at_the_third(route, reply):
        if len(service.sent("add")) == 3:
            process.kill()
            process.wait()

    service.after = kill_at_the_third
    flags = [*service.flags, "--set", "batch_turns=1", "--retrieval-only"]
    with start_memtk("run", *data, *flags, cwd=tmp_path) as process:
        process.communicate()
    assert run(service)[0] == 0
    times_sent = Counter(add["turns"][0]["text"] for add in service.sent("add"))
    assert [times_sent[text] for text in TEXTS] == [1, 1, 2, 1]  # The third was in flight.
    assert (len(service.namespaces()), len(question_lines("runs")[0]["source_ids"])) == (1, 4)


@pytest.mark.parametrize("kind", ["serve-layer", "node"])
def test_a_real_service_passes_the_checks_and_is_ranked(memtk, data, server, tmp_path, kind):
    if kind == "serve-layer":
        process = start_memtk(kind, "NaiveRAG", "--port", "0", *MODELS, cwd=tmp_path)
    elif shutil.which("node"):
        assert len(EXAMPLE.read_text().splitlines()) < 60
        process = subprocess.Popen(["node", EXAMPLE, "0"], stdout=subprocess.PIPE, text=True)
    else:
        pytest.skip("Node is not installed")
    with process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            status, output = memtk("check-layer", url)
            assert status == 0, output
            flags = ["--memory-type", "Remote", "--set", f"url={url}", "--retrieval-only"]
            assert memtk("run", *data, *flags, "--top-k", "2")[0] == 0
        finally:
            process.terminate()
    [row] = leaderboard_rows("runs")
    assert (row["rank"], row["metrics"]["evidence_recall"]) == (1, 1)

"""Whole runs of the layers on third-party libraries, in processes of their own."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter

import pytest

from tests.support.harness import (
    MODELS,
    REPOSITORY,
    SEVEN_LAYERS,
    layer_flags,
    leaderboard_rows,
    outcome,
    run_memtk,
    scripted_replies,
)
from tests.support.mock_server import Reply

pytestmark = pytest.mark.slow

pytest.importorskip("graphiti_core")
pytest.importorskip("kuzu")
pytest.importorskip("trustcall")

CHAT_COUNTS = ("calls", "input_tokens", "output_tokens")
SPEAKERS = ("Odalys", "Ferris", "Nkechi")  # Fictional.


@pytest.fixture(autouse=True)
def _scripted(server):
    server.reply = scripted_replies


@pytest.fixture
def isolated(tmp_path):
    """An environment that invites telemetry, and must show no trace afterwards."""
    home, temporary, hosts = tmp_path / "home", tmp_path / "tmp", tmp_path / "hosts.log"
    home.mkdir()
    temporary.mkdir()
    yield {
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "PYTHONPATH": os.pathsep.join([f"{REPOSITORY}/tests/support/isolated", str(REPOSITORY)]),
        "OUTSIDE_HOSTS_LOG": str(hosts),
        "GRAPHITI_TELEMETRY_ENABLED": "true",
        "MEM0_TELEMETRY": "True",
        "LANGSMITH_TRACING": "true",
        "LANGSMITH_API_KEY": "unused",
    }
    assert not hosts.exists(), hosts.read_text()
    assert [*home.iterdir(), *temporary.iterdir()] == []


@pytest.fixture
def mem0_v2():
    if not (python := os.environ.get("MEMTK_MEM0_V2_PYTHON")):
        pytest.skip("MEMTK_MEM0_V2_PYTHON names no interpreter with mem0ai 2.x.")
    return python


def locomo_slice(shared_data):
    samples = json.loads((shared_data / "locomo10.json").read_bytes())[:3]
    for sample in samples:
        whole = sample["conversation"]
        kept = ("speaker_a", "speaker_b", "session_1_date_time", "session_2_date_time")
        sessions = {name: whole[name][:4] for name in ("session_1", "session_2")}
        sample["conversation"] = {name: whole[name] for name in kept} | sessions
        sample["qa"] = sample["qa"][:2]
    return samples


def longmemeval_slice(shared_data):
    instances = json.loads((shared_data / "longmemeval_oracle_18.json").read_bytes())[::6]
    for instance in instances:
        instance["haystack_sessions"] = [turns[:2] for turns in instance["haystack_sessions"]]
    return instances


@pytest.fixture
def conversations(tmp_path):
    """Flags for three conversations, each with a speaker of its own."""
    lines = [
        "My kiln is in the shed. I fire it on Mondays.",
        "My sister teaches geography in Leeds.",
        "My kiln is in the garage now.",
        "I fire it no more on Mondays.",
        "The glaze came out copper red.",
        "We sold nine bowls at the market.",
    ]
    with (path := tmp_path / "conversations.jsonl").open("w") as stream:
        for speaker in SPEAKERS:
            turns = [
                {"id": f"t{n}", "speaker": speaker, "text": text, "time": f"2022-05-0{n}T10:00:00"}
                | {"session": n}
                for n, text in enumerate(lines, 1)
            ]
            asked = {
                "question": f"Where is {speaker}'s kiln?",
                "answer": "garage",
                "evidence": ["t3"],
            }
            print(json.dumps({"id": speaker, "turns": turns, "questions": [asked]}), file=stream)
    return ["--dataset-type", "JSONL", "--dataset-path", path, "--num-workers", 3]


def row_totals(row, names):
    return {name: sum(stage[name] for stage in row["usage"].values()) for name in names}


@pytest.mark.parametrize(
    ("dataset", "make_slice"), [("LoCoMo", locomo_slice), ("LongMemEval", longmemeval_slice)]
)
def test_seven_rows_count_what_the_server_counted(
    dataset, make_slice, shared_data, server, isolated, memtk, tmp_path
):
    (path := tmp_path / "slice.json").write_text(json.dumps(make_slice(shared_data)))
    flags = ["--dataset-type", dataset, "--dataset-path", path, "--num-workers", 3, *MODELS]
    together = tmp_path / "together"
    status, output = run_memtk(
        "run", *layer_flags(*SEVEN_LAYERS), *flags, "--output-dir", together, env=isolated
    )
    assert status == 0, output
    assert "Warning" not in output
    assert server.most_in_flight > 1
    rows = {row["layer"]: row for row in leaderboard_rows(together)}
    assert {layer: row["status"] for layer, row in rows.items()} == dict.fromkeys(
        SEVEN_LAYERS, "complete"
    )
    paid, needed = completed_chats(server), Counter()

    # The server cannot tell the layers apart, so it counts each one's run alone.
    for layer, row in rows.items():
        server.requests.clear()
        assert memtk("run", "--memory-type", layer, *flags, "--output-dir", layer)[0] == 0
        served = server.totals()
        needed |= completed_chats(server)
        alone = row_totals(leaderboard_rows(tmp_path / layer)[0], served)
        assert row_totals(row, CHAT_COUNTS) == {name: served[name] for name in CHAT_COUNTS}, layer
        # A cached vector costs its share of the batch that first brought it.
        assert row_totals(row, served) == pytest.approx(alone, rel=0.03), layer
        if layer == "MemZeroGraph":  # Its entity names recur, and each stage counts its own.
            assert 1 <= alone.pop("embedding_tokens") / served.pop("embedding_tokens") < 1.2
        assert alone == served, layer
    # A request that two rows make counts in both, and is paid for once.
    assert paid == needed


def kill_in_mid_conversation(server, arguments, env, python):
    """Hold each trajectory's fourth turn at the server, and kill the run once all are there."""
    held, all_held, killed = set(), threading.Event(), threading.Event()

    def hold(request):
        if request.route != "embeddings" and "no more on Mondays" in request.prompt:
            held.update(name for name in SPEAKERS if name in request.prompt)
            if len(held) == len(SPEAKERS):
                all_held.set()
            killed.wait(60)
            return Reply(fault="reset")

    server.intercept = hold
    command = [python, "-m", "memory_toolkits", *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | env) as process:
        try:
            assert all_held.wait(60)
        finally:
            process.kill()
    killed.set()
    server.intercept = lambda request: None


def completed_chats(server):
    return Counter(json.dumps(r.body, sort_keys=True) for r in server.chats if r.completed)


@pytest.mark.parametrize("layer", ["MemZero", "MemZeroGraph", "LangMem", "Graphiti", "MemZero2"])
def test_a_killed_run_repeats_no_request(layer, server, conversations, isolated, memtk, tmp_path):
    python = sys.executable
    if layer == "MemZero2":  # Its environment is built now, while the network is allowed.
        assert memtk("run", "--memory-type", layer, *conversations, *MODELS, "--dry-run")[0] == 0

    def run(folder, **env):
        command = [python, "-m", "memory_toolkits", *map(str, arguments), tmp_path / folder]
        subprocess.run(command, env=os.environ | isolated | env, check=True)

    arguments = ["run", "--memory-type", layer, *conversations, *MODELS, "--output-dir"]
    first = isolated | {"PYTHONHASHSEED": "1"}
    kill_in_mid_conversation(server, [*arguments, tmp_path / "resumed"], first, python)
    before = completed_chats(server)
    assert before.total() >= 3 * len(SPEAKERS)
    run("resumed", PYTHONHASHSEED="2", DAYS_LATER="40")
    both = completed_chats(server)
    embedded = Counter(text for r in server.embeddings for text in r.body["input"])
    assert {body: both[body] for body in before} == before

    server.requests.clear()
    memtk(*arguments, "unbroken")
    assert both == completed_chats(server)
    [row] = leaderboard_rows(tmp_path / "resumed")
    assert row_totals(row, CHAT_COUNTS) == {name: server.totals()[name] for name in CHAT_COUNTS}
    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "unbroken")
    assert max(embedded.values()) == 1


def test_2x_passes_the_adapters_tests(mem0_v2):
    tests = [
        mem0_v2,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "tests/layers/test_memzero.py",
    ]
    assert subprocess.run(tests, cwd=REPOSITORY).returncode == 0


def test_choosing_a_layer_imports_no_library():
    script = (
        "import sys\n"
        "from memory_toolkits.layers.registry import find_layer\n"
        "for name in ('MemZero', 'MemZeroGraph', 'LangMem', 'Graphiti'):\n"
        "    layer = find_layer(name)[1]\n"
        "    layer.identity(layer.config_class()), layer.label_suffix(layer.config_class())\n"
        "libraries = {'mem0', 'kuzu', 'langmem', 'langgraph', 'graphiti_core', 'openai'}\n"
        "print(*libraries & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""

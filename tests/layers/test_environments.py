import json
import pickle
import signal
import sys
import threading
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from memory_toolkits.core.processes import stop_children
from memory_toolkits.layers.environments.building import find_interpreter, resolved_versions
from memory_toolkits.layers.environments.stand_in import in_its_environment
from memory_toolkits.layers.memzero import MemZero2
from tests.support.harness import (
    MODELS,
    REPOSITORY,
    layer_flags,
    leaderboard_rows,
    outcome,
    question_lines,
    run_memtk,
    scripted_replies,
    start_memtk,
)
from tests.support.mock_server import Reply
from tests.support.processes import left_in, working_in

pytestmark = pytest.mark.slow

PROBE = ["--memory-type", "tests.support.probe_layer:Probe"]
ASYNC = "tests.layers.adapters.test_async_and_own_answers"
ELSEWHERE = ["--set", f"environment={sys.executable}"]
TEXTS = ["I keep many bees.", "My bike is green.", "I sold the bees.", "Now I keep hens."]


@pytest.fixture(autouse=True)
def _scripted(server):
    server.reply = scripted_replies
    yield
    stop_children()


@pytest.fixture
def data(tmp_path):
    questions = [
        {"question": str(tmp_path / ".env"), "answer": "hens", "evidence": [4]},
        {"question": "What does Ida keep?", "answer": "bees", "evidence": [1], "after_turn": "2"},
    ]
    turns = [{"speaker": "Ida", "text": text} for text in TEXTS]
    (tmp_path / "h.jsonl").write_text(json.dumps({"turns": turns, "questions": questions}))
    return ["run", "--dataset-type", "JSONL", "--dataset-path", tmp_path / "h.jsonl", *MODELS]


@pytest.mark.parametrize("layer", ["AtomMem", f"{ASYNC}:Agent", PROBE[1], "Oracle"])
def test_results_and_ledger_are_those_of_our_own_process(layer, memtk, data, server):
    runs = []
    for folder, flags in ("here", []), ("there", ELSEWHERE):
        server.requests.clear()
        status, output = memtk(*data, "--memory-type", layer, *flags, "--output-dir", folder)
        assert status == 0, output
        runs.append([[*part.values()] for part in outcome(folder)] + [server.totals()])
    if layer == PROBE[1]:  # What it retrieves tells the two apart.
        runs = [[(status, used["construction"])] for [(status, _, used)], *_ in runs]
        assert runs[1][0][0] == "degraded"
    assert runs[1] == runs[0]
    [row] = leaderboard_rows("there")
    assert "pydantic" in row["provenance"]["layer_identity"]["environment"]


def test_the_child_sees_no_key(memtk, data, server, tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("FROM_FILE=secret-in-a-file\n")
    monkeypatch.setenv("FROM_FILE", "")
    for name in "ANY_NAME", "API_KEY_OF_PROXY", "HF_HUB_TOKEN":
        monkeypatch.setenv(name, "secret-in-a-variable")
    monkeypatch.setenv("HF_ENDPOINT", "http://secret-as-a-login@127.0.0.1:9")
    own = [
        "--set",
        "llm_api_key=secret-in-a-setting",
        "--set",
        f"llm_base_url={server.url}?secret-",
    ]
    status, output = memtk(*data, *PROBE, *ELSEWHERE, *own, "--retrieval-only")
    assert status == 0, output
    assert {chat.key for chat in server.chats} == {"secret-in-a-setting"}
    seen = "".join(path.read_text() for path in Path("runs").rglob("search-*.json"))
    assert "MEMTK_PARENT" in seen
    assert ("secret-" in seen, "sk-test" in seen) == (False, False)


@pytest.mark.parametrize(
    ("flags", "expected", "said"),
    [
        (["--set", "ending=die"], 1, "process has ended. out of luck"),
        (["--set", "ending=crash"], 1, "KeyError: 'no such note'"),
        (["--max-cost", "0"], 1, "spend cap"),
        (["--set", "environment=nowhere.txt"], 2, "nowhere.txt does not exist"),
        (["--set", "environment=h.jsonl"], 2, "neither a requirements file"),
        (["--memory-type", "Remote", "--set", "url=http://127.0.0.1:9"], 2, "takes no environment"),
    ],
)
def test_a_fault_is_named_and_nothing_is_paid(flags, expected, said, memtk, data, server):
    status, output = memtk(*data, *PROBE, *ELSEWHERE, *flags)
    assert (status, said in output, server.requests) == (expected, True, []), output


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_repeats_no_call(ending, data, server, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    reached, stopped = threading.Event(), threading.Event()

    def hold(request):
        if "Note: Now" in request.prompt and not reached.is_set():
            reached.set()
            stopped.wait(60)
            return Reply(fault="reset")

    server.intercept = hold
    command = [*data, *PROBE, *ELSEWHERE, "--retrieval-only", "--output-dir", tmp_path / "runs"]
    options = {"cwd": REPOSITORY, "env": {"TMPDIR": str(scratch)}}
    with start_memtk(*command, **options) as process:
        assert reached.wait(60)
        assert len(working_in(scratch)) == 2  # The child and its guardian.
        process.send_signal(ending)
        stopped.set()
        process.communicate()
    assert left_in(scratch, 30 if ending == signal.SIGKILL else 0) == []
    status, output = run_memtk(*command, **options)
    assert (status, left_in(scratch, 0)) == (0, []), output
    assert [*Counter(chat.prompt for chat in server.chats if chat.completed).values()] == [1] * 3


def test_an_environment_is_built_once_and_again_after_an_edit(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMTK_ENVIRONMENTS", str(tmp_path / "built"))
    (wanted := tmp_path / "my needs.txt").write_text("--no-index\n-f .\n-r pins.txt\n")
    monkeypatch.chdir(tmp_path)
    for version in "12":
        with zipfile.ZipFile(f"tiny-{version}-py3-none-any.whl", "w") as wheel:
            info = f"tiny-{version}.dist-info"
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{info}/RECORD", "")
        Path("pins.txt").write_text(f"tiny=={version}\r\n", "utf-8-sig")
        python = find_interpreter(wanted, ())
        (mark := python.with_name("mark")).touch()
        assert (find_interpreter(wanted, ()), mark.exists()) == (python, True)
        assert resolved_versions(python)["tiny"] == version


def test_a_stand_in_can_be_sent_to_a_cluster():
    cloudpickle = pytest.importorskip("cloudpickle")
    layer = in_its_environment(MemZero2, MemZero2.config_class())
    copy = pickle.loads(cloudpickle.dumps(layer))
    assert (copy.layer, copy.supports_checkpoints) == (MemZero2, True)


def test_both_versions_of_mem0_share_a_run(memtk, data, server):
    pytest.importorskip("mem0")
    command = [*data, *layer_flags("MemZero", "MemZero2"), "--retrieval-only"]
    status, output = memtk(*command, "--dry-run")
    assert (status, "unknown" in output, server.requests) == (0, False, []), output
    status, output = memtk(*command)
    assert status == 0, output
    rows = sorted(leaderboard_rows("runs"), key=lambda row: row["label"])
    assert [row["label"][:19] for row in rows] == ["MemZero (mem0ai 1.0", "MemZero2 (mem0ai 2."]
    assert sum(row["usage"]["construction"]["calls"] for row in rows) == server.totals()["calls"]
    assert all(line["source_ids"] for line in question_lines("runs"))

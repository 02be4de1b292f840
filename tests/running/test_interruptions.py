"""Real processes, stopped at bad moments, against a server that counts what they repeat."""

import random
import resource
import signal
import threading
from collections import Counter

import pytest

from memory_toolkits.core.storage import digest
from tests.support.baseline_replies import SMALL
from tests.support.harness import (
    CLASSIC_LAYERS,
    MODELS,
    layer_flags,
    leaderboard_rows,
    outcome,
    run_memtk,
    scripted_replies,
    start_memtk,
)
from tests.support.mock_server import MockServer

pytestmark = pytest.mark.slow

IN_FLIGHT = 4
OWN_LAYERS = ["NaiveRAG", "AtomMem", "A-MEM"]  # test_third_party_runs.py kills the wrapped ones.


def command(layer, *flags):
    limits = ["--max-concurrency", IN_FLIGHT, "--max-questions", 3]
    small = [f"--set={key}={value}" for key, value in SMALL.get(layer, {}).items()]
    return ["run", *layer_flags(layer), *MODELS, *limits, *small, *flags]


@pytest.fixture(autouse=True)
def scripted(server):
    server.reply = scripted_replies


@pytest.fixture
def undisturbed(memtk, monkeypatch):
    """The outcome of a layer's clean run, and its requests."""

    def run(layer):
        with MockServer() as clean, monkeypatch.context() as patch:
            clean.reply = scripted_replies
            patch.setenv("OPENAI_BASE_URL", clean.url)
            status, output = memtk(*command(layer, "--output-dir", "clean"))
        assert status == 0, output
        return outcome("clean"), clean.requests

    return run


def chats(requests):
    return Counter(digest(request.body) for request in requests if "messages" in request.body)


def stop_at_request(server, number, arguments, stop=signal.SIGKILL):
    """Signal a run just as the server gets its `number`th request."""
    arrivals, lock = [], threading.Lock()

    def signal_once(request):
        with lock:
            arrivals.append(request)
            if len(arrivals) == number:
                process.send_signal(stop)

    server.intercept = signal_once
    process = start_memtk(
        *arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    output = process.communicate()[0]
    server.intercept = lambda request: None
    return process.returncode, output


@pytest.mark.parametrize("layer", [*OWN_LAYERS, *CLASSIC_LAYERS, *SMALL])
def test_kills_at_random_points_repeat_only_requests_in_flight(memtk, server, undisturbed, layer):
    expected, requests = undisturbed(layer)
    points = sorted(random.Random(layer).sample(range(1, len(requests) - IN_FLIGHT), 2))
    for number in (points[0], points[1] - points[0]):
        status, output = stop_at_request(server, number, command(layer))
        assert status == -signal.SIGKILL, output

    assert memtk(*command(layer))[0] == 0
    assert outcome("runs") == expected
    assert chats(server.requests).keys() == chats(requests).keys()
    assert len(server.requests) <= len(requests) + 2 * IN_FLIGHT


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_polite_stop_waits_for_replies_and_repeats_nothing(memtk, server, undisturbed, stop):
    expected, requests = undisturbed("A-MEM")
    server.latency = 0.05
    status, output = stop_at_request(server, 25, command("A-MEM"), stop)
    assert status == 130
    assert "Interrupted" in output
    assert "Traceback" not in output
    assert leaderboard_rows("runs")[0]["status"] == "incomplete"

    server.latency = 0
    assert memtk(*command("A-MEM"))[0] == 0
    assert (outcome("runs"), chats(server.requests)) == (expected, chats(requests))


@pytest.mark.parametrize("file_size", [200, 6_000, 30_000])
def test_a_full_disk_stops_the_run_and_loses_nothing(memtk, server, undisturbed, file_size):
    """A limit on file sizes fails and tears writes as a full disk does."""
    expected, requests = undisturbed("A-MEM")
    status, output = run_memtk(
        *command("A-MEM"),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size)),
    )
    assert status == 1
    assert "Free some space" in output
    assert "Traceback" not in output

    assert memtk(*command("A-MEM"))[0] == 0
    assert outcome("runs") == expected
    assert len(server.requests) <= len(requests) + IN_FLIGHT


def test_a_torn_last_write_repeats_that_one_request(memtk, server, undisturbed, tmp_path):
    expected, requests = undisturbed("A-MEM")
    stop_at_request(server, 40, command("A-MEM"), signal.SIGINT)
    journal = next(tmp_path.glob("runs/.memtk/memories/*/*/g1/journal/construction/*.log"))
    journal.write_bytes(journal.read_bytes()[:-20])

    assert memtk(*command("A-MEM"))[0] == 0
    assert outcome("runs") == expected
    assert (chats(server.requests) - chats(requests)).total() == 1


@pytest.mark.parametrize("layer", [*OWN_LAYERS, "MemZero", "LangMem"])
def test_one_fault_in_five_requests_changes_no_result(memtk, server, undisturbed, layer):
    expected, _ = undisturbed(layer)
    server.inject_faults(0.2, seed=5)
    server.stall_seconds = 0.1
    status, output = memtk(*command(layer, "--retry-seconds", 2))
    assert status == 0, output
    assert outcome("runs") == expected
    assert not all(request.completed for request in server.requests)


def test_a_rerun_makes_fresh_calls_and_keeps_the_old_row_until_it_is_whole(memtk, server):
    memtk(*command("A-MEM"))
    old, first_run = outcome("runs"), list(server.requests)
    server.requests.clear()
    server.reply = lambda body: scripted_replies(body) if "response_format" in body else "Anew"
    rerun = command("A-MEM", "--rerun", "--num-workers", 1)

    stop_at_request(server, chats(first_run).total() - 10, rerun)
    memtk(*command("A-MEM"))
    assert outcome("runs") == old

    assert memtk(*rerun)[0] == 0
    assert 0 <= len(server.chats) - chats(first_run).total() <= IN_FLIGHT
    new = outcome("runs")
    assert new[1].keys() == old[1].keys()
    assert {prediction for prediction, *_ in new[1].values()} == {"Anew"}

    server.requests.clear()
    memtk(*command("A-MEM"))
    assert (outcome("runs"), server.requests) == (new, [])


def test_two_processes_on_the_same_trajectories_pay_once(server, undisturbed):
    expected, requests = undisturbed("A-MEM")
    server.latency = 0.02
    processes = [start_memtk(*command("A-MEM")) for _ in range(2)]
    outputs = [process.communicate()[0] for process in processes]

    assert [process.returncode for process in processes] == [0, 0], outputs
    assert (outcome("runs"), chats(server.requests)) == (expected, chats(requests))

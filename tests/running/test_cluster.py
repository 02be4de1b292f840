"""A real Dask scheduler and two worker processes, all bound to loopback."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.harness import MODELS, layer_flags, outcome, run_memtk, scripted_replies
from tests.support.mock_server import error_reply

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")

IN_FLIGHT = 3
RUN = ["run", *layer_flags("A-MEM", "FullContext"), *MODELS, "--max-concurrency", IN_FLIGHT]


@dataclass
class Cluster:
    address: str
    workers: list
    log: Path


@pytest.fixture
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    file, log = folder / "scheduler.json", folder / "log"
    # The workers get no endpoint and no key of their own.
    env = {name: value for name, value in os.environ.items() if name != "OPENAI_API_KEY"}
    env |= {
        "OPENAI_BASE_URL": "http://127.0.0.1:9/v1",
        "DASK_DISTRIBUTED__SCHEDULER__LOCKS__LEASE_TIMEOUT": "8s",
        "DASK_DISTRIBUTED__SCHEDULER__LOCKS__LEASE_VALIDATION_INTERVAL": "1s",
    }

    def start(program, *flags):
        command = [sys.executable, "-m", f"distributed.cli.dask_{program}", "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        with log.open("a") as stream:
            options = {"env": env, "cwd": folder, "stdout": stream, "stderr": stream}
            return subprocess.Popen([*command, "--scheduler-file", file, *flags], **options)

    scheduler = start("scheduler", "--port", "0")
    flags = ["--no-nanny", "--nthreads", "1", "--local-directory", folder]
    workers = [start("worker", *flags) for _ in range(2)]
    try:
        with distributed.Client(scheduler_file=file, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield Cluster(json.loads(file.read_text())["address"], workers, log)
    finally:
        for process in (*workers, scheduler):
            process.kill()
            process.wait()


def test_a_killed_worker_costs_only_its_requests_in_flight(memtk, server, cluster):
    server.reply = scripted_replies
    memtk(*RUN, "--output-dir", "local")
    requests = len(server.requests)
    server.requests.clear()
    server.latency, killed = 0.02, threading.Lock()

    def kill_in_mid_trajectory(request):
        if len(server.requests) >= 30 and killed.acquire(blocking=False):
            cluster.workers[0].kill()

    server.intercept = kill_in_mid_trajectory
    status, output = memtk(*RUN, "--scheduler", cluster.address)

    assert status == 0, output + cluster.log.read_text()
    assert cluster.workers[0].poll() is not None
    assert outcome("runs") == outcome("local")
    assert requests <= len(server.requests) <= requests + IN_FLIGHT
    assert server.most_in_flight <= IN_FLIGHT


def test_the_cap_and_fatal_faults_stop_the_whole_cluster(memtk, server, cluster):
    server.reply = scripted_replies
    status, output = memtk(*RUN, "--scheduler", cluster.address, "--max-cost", 0.003)
    totals = server.totals()
    assert status == 1
    assert "Raise --max-cost" in output
    assert 0 < (totals["input_tokens"] * 0.15 + totals["output_tokens"] * 0.6) / 1e6 <= 0.003

    server.intercept = lambda request: error_reply(401, f"Bad key {request.key}")
    status, output = memtk(*RUN, "--scheduler", cluster.address)
    assert status == 1
    assert "refused the API key" in output
    assert os.environ["OPENAI_API_KEY"] not in output + cluster.log.read_text()


def test_a_worker_refuses_a_layer_that_was_edited_since_it_imported_it(server, cluster, tmp_path):
    def run(code):
        base = "from memory_toolkits.layers.baselines.full_context import FullContext"
        (tmp_path / "mine.py").write_text(f"{base}\nclass Mine(FullContext):\n    {code}\n")
        flags = ["--retrieval-only", "--scheduler", cluster.address]
        return run_memtk("run", *layer_flags("mine:Mine"), *flags, cwd=tmp_path)

    status, output = run("pass")
    assert status == 0, output
    status, output = run("edited = True")
    assert status == 2 and "Restart the workers" in output

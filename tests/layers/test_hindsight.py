"""Those that start the real server run with `make test-hindsight`."""

import json
import os
import tempfile
import threading
from collections import Counter
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.core.processes import stop_children
from memory_toolkits.layers.hindsight.layer import turns_by_chunk
from tests.support.harness import (
    MODELS,
    leaderboard_rows,
    question_lines,
    scripted_replies,
    start_memtk,
)
from tests.support.mock_server import Reply
from tests.support.processes import left_in, working_in

real_server = pytest.mark.skipif(
    not os.environ.get("MEMTK_TEST_HINDSIGHT"), reason="Run `make test-hindsight`."
)
SAID = ["My kiln is in the shed.", "The glaze came out red.", "We sold nine bowls today."]


@pytest.fixture(scope="module", autouse=True)
def _one_server():
    yield
    stop_children()


@pytest.fixture
def command(server, tmp_path):
    server.reply = scripted_replies
    histories = [
        {
            "id": name,
            "turns": [
                {"speaker": name, "text": text, "session": n, "time": f"2024-0{n}-01 10:00"}
                for n, text in enumerate(SAID, 1)
            ],
            "questions": [{"question": f"Where is {name}'s kiln?", "answer": "-", "evidence": [1]}],
        }
        for name in ("Ida", "Olu")
    ]
    for turn in histories[1]["turns"]:
        del turn["time"]
    (tmp_path / "h.jsonl").write_text("\n".join(map(json.dumps, histories)))
    data = ["--dataset-type", "JSONL", "--dataset-path", "h.jsonl"]
    return ["run", "--memory-type", "Hindsight", *data, *MODELS, "--retrieval-only"]


@given(st.lists(st.sampled_from(["A: yes", "B: yes", "A: a longer line"]), min_size=1), st.data())
def test_a_chunk_cites_exactly_its_lines(lines, data):
    cut, ids = data.draw(st.integers(0, len(lines))), [*map(str, range(len(lines)))]
    chunks = ["\n".join(lines[:cut]), "\n".join(lines[cut:])]
    found = turns_by_chunk(dict(zip(ids, lines, strict=True)), chunks)
    assert [*found] == [tuple(ids[:cut]), tuple(ids[cut:])]


def test_a_line_that_is_split_is_cited_by_both_chunks():
    lines = {"1": "A: one. two.", "2": "B: three"}
    assert [*turns_by_chunk(lines, ["A: one.", "two.\nB: three"])] == [("1",), ("1", "2")]


@real_server
def test_a_killed_run_leaves_no_process_and_repeats_no_call(command, memtk, server, tmp_path):
    reached, killed = threading.Barrier(3), threading.Event()

    def hold(request):
        if request.route != "embeddings" and SAID[2] in request.prompt and not killed.is_set():
            reached.wait(200)
            killed.wait(60)
            return Reply(fault="reset")

    server.intercept = hold
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o711)  # Under root, Postgres runs as another user.
        with start_memtk(*command, cwd=tmp_path, env={"TMPDIR": scratch}) as process:
            reached.wait(200)
            assert len(working_in(scratch)) > 5
            process.kill()
        killed.set()
        assert left_in(Path(scratch)) == []
    status, output = memtk(*command)
    assert status == 0, output
    assert {*Counter(chat.prompt for chat in server.chats if chat.completed).values()} == {1}
    assert not any(date.today().isoformat() in chat.prompt for chat in server.chats)
    [row], totals = leaderboard_rows("runs"), server.totals()
    used = [row["usage"][stage] for stage in ("construction", "search")]
    assert {name: sum(each[name] for each in used) for name in totals} == totals
    assert (row["status"], row["metrics"]["evidence_recall"]) == ("complete", 1)
    assert memtk(*command, "--top-k", "1")[0] == 0
    assert server.totals() == totals
    assert min(len(line["source_ids"]) for line in question_lines("runs")) == 1


@real_server
def test_a_long_history_is_found_from_its_start_and_rebuilt_for_free(memtk, server, shared_data):
    server.reply = scripted_replies
    data = ["--dataset-type", "LoCoMo", "--dataset-path", shared_data / "locomo10.json"]
    command = ["run", "--memory-type", "Hindsight", *data, "--end-idx", "1", *MODELS]
    command += ["--max-questions", "8", "--retrieval-only"]
    assert memtk(*command)[0] == 0
    cited = {each for line in question_lines("runs") for each in line["source_ids"]}
    assert {"D1:1", "D2:1"} <= cited
    totals = server.totals()
    next(Path("runs").rglob("construction.json")).unlink()
    assert (memtk(*command)[0], server.totals()) == (0, totals)


@real_server
def test_it_passes_the_checks(memtk, server):
    server.reply = scripted_replies
    status, output = memtk("check-layer", "Hindsight", *MODELS)
    assert status == 0, output


@real_server
def test_the_cap_stops_it_and_broken_replies_degrade_the_row(command, memtk, server):
    status, output = memtk(*command, "--max-cost", "0.0001")
    assert (status, "spend cap" in output, server.chats) == (1, True, []), output
    server.reply = lambda body: "{oops" if SAID[1] in str(body) else scripted_replies(body)
    status, output = memtk(*command)
    assert (status, "lost_turn" in output) == (0, True), output
    assert leaderboard_rows("runs")[0]["status"] == "degraded"

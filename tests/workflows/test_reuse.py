"""Replies are found by their request. Every count here is the server's."""

import itertools
import json
import socket
import sys
from pathlib import Path

import pytest

import memory_toolkits
from memory_toolkits.layers.registry import find_layer
from tests.support.harness import (
    MODELS,
    REPOSITORY,
    leaderboard_rows,
    outcome,
    question_lines,
    scripted_replies,
)
from tests.support.mock_server import prompt_of, schema_of
from tests.support.served import served

pytestmark = pytest.mark.slow

RUN = ["run", *MODELS, "--trajectory", "sample-1", "--max-questions", 3]
NOTES = ["--memory-type", "notes:Notes"]
OPTIONS = {"llm_model": "gpt-4o-mini", "embedder": "text-embedding-3-small", "max_questions": 3}
OPTIONS |= {"trajectory": "sample-1", "memory_type": "notes:Notes"}
ASK = 'prompt + turn.dated, operation="note"'


@pytest.fixture
def edit(memtk, monkeypatch):
    """Writes the example layer into the working directory, and changes it."""
    path = Path("notes.py")
    path.write_text((REPOSITORY / "examples/custom_layer/notes_layer.py").read_text())
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def change(old="import json", new="import json  # A comment."):
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        sys.modules.pop("notes", None)

    yield change
    sys.modules.pop("notes", None)


@pytest.fixture
def paid(memtk, server):
    """Runs, and gives the chat requests that reached the server."""

    def run(*flags, status=0):
        server.requests.clear()
        ended, run.output = memtk(*RUN, *flags)
        assert ended == status, run.output
        return [request.prompt for request in server.chats]

    return run


@pytest.fixture
def sampling(server):
    """A model that never says the same thing twice."""
    numbers = itertools.count()
    server.reply = lambda body: None if schema_of(body)[0] else f"Reply {next(numbers)}"


def notes(prompts):
    return [prompt for prompt in prompts if "note who said what" in prompt]


def answers():
    """Of each row and repeat, oldest first."""
    found = {}
    for line in question_lines("runs"):
        found.setdefault((line["run_id"], line.get("repeat", 1)), set()).add(line["prediction"])
    return found


def added_by(run):
    before = answers()
    prompts = run()
    return prompts, [each for key, each in answers().items() if key not in before]


def files(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


def calls(estimates, field):
    return sum(used.calls for each in estimates for used in getattr(each, field))


def test_an_edit_pays_only_for_new_requests(edit, paid, server, sampling):
    first = paid(*NOTES)
    edit()
    assert paid(*NOTES) == [] and not server.embeddings
    assert "spent 0 calls" in paid.output and f"reused {len(first)} calls" in paid.output
    old, new = outcome("runs")[0].values()
    assert old == new
    edit("[:k]]", "[: k - next(CUT)]]")
    edit("class Notes(", "CUT = iter([1, 0, 0])\n\n\nclass Notes(")
    assert len(paid(*NOTES)) == 2  # One context changed: its answer, and the verdict on that.


@pytest.mark.parametrize("layer", ["AtomMem", "MemZero"])
def test_built_in_layers_reuse_across_settings_and_folders(edit, paid, server, layer):
    if layer == "MemZero":
        pytest.importorskip("mem0")
    server.reply, flags = scripted_replies, ["--memory-type", layer]
    first = paid(*flags)
    before = files("runs")
    assert paid(*flags, "--output-dir", "new", "--reuse", "runs") == [] and not server.embeddings
    assert files("runs") == before and outcome("new") == outcome("runs")
    base = find_layer(layer)[1]
    Path(f"my_{layer}.py").write_text(
        f"from {base.__module__} import {layer}\n\nclass Mine({layer}):\n    pass\n"
    )
    assert paid("--memory-type", f"my_{layer}:Mine") == []
    asked = question_lines("runs")[0]["question"]
    Path(f"cut_{layer}.py").write_text(
        f"from {base.__module__} import {layer}\n\nclass Cut({layer}):\n"
        "    def retrieve(self, query, k):\n"
        f"        return super().retrieve(query, k)[query.text == {asked!r}:]\n"
    )
    assert len(paid("--memory-type", f"cut_{layer}:Cut")) in (1, 2)  # An answer, and any verdict.
    if layer == "AtomMem":
        again = paid(*flags, "--set", "variant=no_profile", "--output-dir", "new")
        assert len(again) <= 6 and not {*again} & {*first}


def test_a_sweep_pays_once_for_what_its_builds_share(edit, paid):
    edit("note_words: int = 25", "note_words: int = 25\n    unused: int = 0")
    Path("sweep.toml").write_text(
        '[[layers]]\nmemory_type = "notes:Notes"\nsweep = { unused = [1, 2, 3] }\n'
    )
    prompts = paid("sweep.toml")
    assert len(leaderboard_rows("runs")) == 3 and len(prompts) == len({*prompts})


def test_equal_requests_keep_their_own_replies_in_order(edit, paid, sampling):
    edit(ASK, 'prompt, operation="note"')
    assert len(notes(paid(*NOTES))) > 1
    edit()
    assert paid(*NOTES) == []
    old, new = (json.loads(path.read_text()) for path in Path("runs").rglob("notes.json"))
    assert old == new and len({text for _, text in new}) == len(new)


def test_repeats_stay_apart_after_an_edit(edit, paid, sampling):
    first = paid(*NOTES)
    assert len(paid(*NOTES, "--repeats", 2)) == len(first)
    before = list(answers().values())
    for origin in Path("runs").rglob("origin.json"):  # As an earlier release left it.
        origin.unlink()
    edit()
    prompts, added = added_by(lambda: paid(*NOTES, "--repeats", 2))
    assert prompts == [] and added == before and not added[0] & added[1]


@pytest.mark.parametrize("afresh", [["--rerun"], ["--redo", "answer"]])
def test_fresh_replies_replace_the_old_ones_in_later_edits(edit, paid, sampling, afresh):
    first = paid(*NOTES)
    [old] = answers().values()
    edit()
    prompts, [fresh] = added_by(lambda: paid(*NOTES, *afresh))
    assert len(prompts) == (len(first) if "--rerun" in afresh else 6) and not old & fresh
    edit()
    assert added_by(lambda: paid(*NOTES)) == ([], [fresh])


def test_another_rows_rerun_does_not_change_this_one(edit, paid, sampling):
    edit("note_words: int = 25", "note_words: int = 25\n    unused: int = 0")
    paid(*NOTES)
    [own] = answers().values()
    paid(*NOTES, "--set", "unused=1", "--rerun")
    edit()
    assert added_by(lambda: paid(*NOTES)) == ([], [own])


def test_rejected_replies_are_not_inherited(edit, paid, server):
    server.reply = lambda body: "No verdict" if schema_of(body)[0] else None
    paid(*NOTES, status=3)
    server.reply = lambda body: None
    edit()
    assert len(paid(*NOTES)) == 3
    edit()
    assert paid(*NOTES) == []
    whole = [row for row in leaderboard_rows("runs") if row["status"] == "complete"]
    assert [row["usage"]["judge"]["calls"] for row in whole] == [3, 3]


@pytest.mark.parametrize(
    ("layer", "library", "words", "bad"),
    [
        ("MemZero", "mem0", "Personal Information Organizer", "No JSON"),
        (
            "MemZero",
            "mem0",
            "smart memory",
            {"memory": [{"id": "77", "text": "x", "event": "UPDATE"}]},
        ),
        ("LangMem", "trustcall", "", "{a call written out as text}"),
        ("MemGPT", "json", "", "No call"),
    ],
)
def test_replies_that_a_library_rejects_are_not_inherited(paid, server, layer, library, words, bad):
    pytest.importorskip(library)
    flags, matches = ["--memory-type", layer, "--retrieval-only"], itertools.count(1)
    server.reply = lambda body: (
        bad if words in prompt_of(body) and next(matches) == 2 else scripted_replies(body)
    )
    paid(*flags)
    assert leaderboard_rows("runs")[0]["status"] == "degraded"
    assert paid(*flags, "--output-dir", "new", "--reuse", "runs")
    assert leaderboard_rows("new")[0]["status"] == "complete"
    assert paid(*flags, "--output-dir", "newer", "--reuse", "runs", "--reuse", "new") == []


def test_a_rerun_escapes_a_lent_reply_that_breaks_the_layer(edit, paid, server):
    server.reply = lambda body: None if schema_of(body)[0] else "bad"
    paid(*NOTES)
    edit("self.notes.append(", "assert note != 'bad'\n        self.notes.append(")
    server.reply = lambda body: None
    assert paid(*NOTES, status=1) == []
    assert notes(paid(*NOTES, "--rerun"))


def test_labels_keep_two_models_apart(edit, paid):
    Path("models.toml").write_text('[models.b]\nname = "gpt-4o-mini"\nlabel = "b"\n')
    first = paid(*NOTES)
    assert len(paid(*NOTES, "--models", "models.toml", "--llm-model", "b")) == len(first)


def test_reuse_names_a_folder_without_work(edit, paid):
    assert paid(*NOTES, "--reuse", "nowhere", status=2) == []
    assert "has no .memtk folder" in paid.output


def test_a_dry_run_tells_what_remains(edit, paid, server, monkeypatch):
    probed = memory_toolkits.estimate(**OPTIONS)
    assert not server.requests and not Path("runs").exists()
    total = len(paid(*NOTES))
    assert (calls(probed, "usage"), calls(probed, "reused")) == (total, 0)
    for change in (lambda: None, edit):
        change()
        before, _ = files("runs"), server.requests.clear()
        with monkeypatch.context() as keyless:
            keyless.delenv("OPENAI_API_KEY")
            keyless.delenv("OPENAI_BASE_URL")
            known = memory_toolkits.estimate(**OPTIONS)
        assert [each.usage for each in known] == [[]] * 4 and calls(known, "reused") == total
        assert files("runs") == before and not server.requests
    assert calls(memory_toolkits.estimate(**OPTIONS, rerun=True), "usage") == total
    assert paid(*NOTES, "--top-k", 2, "--dry-run") == [] and "would reuse" in paid.output
    assert calls(memory_toolkits.estimate(**OPTIONS, top_k=2), "usage") == 6


def test_the_single_stages_forecast_what_remains(memtk, server):
    stage = ["--memory-type", "NaiveRAG", "--dataset-type", "LoCoMo", "--dataset-path", "sample"]
    assert memtk("construct", *stage, *MODELS)[0] == 0
    assert "would reuse" in memtk("construct", *stage, *MODELS, "--dry-run")[1]
    assert memtk("search", *stage, "--max-questions", 2)[0] == 0
    [file] = Path().glob("NaiveRAG_*.json")
    before = memory_toolkits.evaluate(file, dry_run=True).estimates
    memory_toolkits.evaluate(file)
    after = memory_toolkits.evaluate(file, dry_run=True).estimates
    assert calls(before, "usage") == calls(after, "reused") == len(server.chats) == 8
    assert calls(after, "usage") == 0


def test_a_probe_stops_a_layers_own_client(edit, paid):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"__import__('socket').create_connection({listener.getsockname()})"
        edit("        note = ", f"        {connect}\n        note = ")
        paid(*NOTES, "--dry-run")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "unknown" in paid.output


def test_a_purge_frees_only_what_no_other_row_uses(edit, paid, memtk):
    def purge(row):
        assert memtk("remove", "runs", row["run_id"], "--purge")[0] == 0
        return len(list(Path("runs/.memtk/memories").glob("*/*")))

    first = paid(*NOTES)
    [original] = leaderboard_rows("runs")
    edit()
    paid(*NOTES)
    paid(*NOTES, "--top-k", 2)
    spend = files("runs/.memtk/spend")
    assert purge(original) == 1
    assert purge(leaderboard_rows("runs")[0]) == 1
    assert purge(leaderboard_rows("runs")[0]) == 0 and files("runs/.memtk/spend") == spend
    assert len(paid(*NOTES)) == len(first)


def test_a_purge_deletes_a_services_namespace(paid, memtk, tmp_path):
    with served("NaiveRAG", tmp_path / "served") as service:
        paid("--memory-type", "Remote", "--set", f"url={service.url}")
        [row] = leaderboard_rows("runs")
        assert memtk("remove", "runs", row["run_id"], "--purge")[0] == 0
    assert len(service.sent("delete")) == 1 and not list(Path("runs").rglob("namespaces"))

"""A workspace made by a release opens whole, and its commands cost nothing again."""

import json
import sys
from importlib.util import find_spec

import pytest

from memory_toolkits.inference_utils.calls.journal import read_journal
from memory_toolkits.workspace.documents import Workspace
from memory_toolkits.workspace.upgrade import nameless_accounts
from tests.released.commands import CASES, SERVICE_PORT, output_folder
from tests.support.harness import leaderboard_rows, question_lines, scripted_replies
from tests.support.served import served

pytestmark = pytest.mark.slow

STAGES = ["construction", "search", "answer", "judge"]

# Deliberate changes of method since each release: the case, and the first stage that is paid again.
# For example `"HybridRAG": "construction"` or `"JSONL": "judge"`. The old rows must still open.
CHANGED = {
    "acc2d9a": {
        "AtomMem": "construction",  # Changed and repeated facts are kept.
        "AtomMemPlus": "construction",  # A full list of facts is followed up.
        "HybridRAG": "search",  # Turns are ranked by other signals.
        "MemZero": "construction",  # It reads pairs of turns.
        "MemZeroGraph": "construction",
        "LangMem": "construction",  # It reads sessions, and deletes nothing.
        "DialSim": "search",  # A nearby character asks.
        "BEAM": "answer",  # The answer prompt names no ability.
        "settings": "answer",  # A memory that does not fit the budget is shortened.
    }
}
CHANGED["5352408"] = CHANGED["acc2d9a"] | {
    "JSONL": "judge",
    "HybridRAG": "construction",  # Only the opening of an assistant's reply is embedded.
}
# With the build that they replace. For Mem0, a session's odd last turn.
SHARE_REQUESTS = {"AtomMem", "AtomMemPlus", "MemZero", "MemZeroGraph"}
TESTED_APART = {"Remote", "unfinished"}

LIBRARIES = {"MemZero": "mem0", "MemZeroGraph": "kuzu", "LangMem": "langmem"}
LIBRARIES |= {"Graphiti": "graphiti_core", "DialSim": "pyarrow"}
FIGURES = ["status", "questions", "metrics", "intervals", "samples", "by_category", "usage"]
FIGURES += ["context_tokens", "turns_cited", "turns_shown", "dollars", "errors", "fallbacks"]


def cases(*, changed):
    for release, commands in CASES.items():
        for case in commands:
            if (case in CHANGED[release]) == changed and case not in TESTED_APART:
                is_missing = not find_spec(LIBRARIES.get(case, "json"))
                mark = pytest.mark.skipif(is_missing, reason="needs its library")
                yield pytest.param(release, case, marks=mark)


def leaves(value, path=""):
    """Each plain value of a document under its path, so that added keys can be ignored."""
    if not isinstance(value, dict):
        return {path: value}
    return {p: v for key, part in value.items() for p, v in leaves(part, f"{path}/{key}").items()}


def figures(folder, *, timed=True):
    rows = {row["run_id"]: {n: row[n] for n in FIGURES} for row in leaderboard_rows(folder)}
    lines = {
        f"{q['run_id']}/{q.get('repeat', 1)}/{q['question_id']}": q for q in question_lines(folder)
    }
    for line in lines.values():
        del line["label"]  # It names only what tells the rows of a table apart.
    found = leaves({"rows": rows, "questions": lines})
    return {path: value for path, value in found.items() if timed or not path.endswith("/seconds")}


def assert_kept(before, after):
    changed = {
        path: (value, after.get(path, "gone"))
        for path, value in before.items()
        if path not in after or (value is not None and after[path] != pytest.approx(value))
    }
    assert changed == {}


def keys(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    parts = value.items() if isinstance(value, dict) else ()
    return {key for name, part in parts for key in keys(part, f"{path}/{name}")} | {path}


def output_keys(folder):
    board = json.loads((folder / "leaderboard.json").read_text(encoding="utf-8"))
    return keys({"leaderboard.json": board, "questions.jsonl": question_lines(folder)})


def run_ids(folder):
    return {row["run_id"] for row in leaderboard_rows(folder)}


def journals(folder, stages):
    paths = (path for stage in stages for path in folder.rglob(f"journal/{stage}/*"))
    return {path: path.stat().st_size for path in paths}


def recorded_requests(folder):
    """Construction's journals keep them."""
    records = (each for path in folder.rglob("journal/construction") for each in read_journal(path))
    return {each["id"]: each for each in records if "request" in each}


def remove(folder, pattern):
    paths = list(folder.rglob(pattern))
    assert paths
    for path in paths:
        path.unlink()


def run_case(memtk, case):
    for command in CASES["acc2d9a"][case]:
        status, output = memtk(*command.split())
        assert status == (3 if case == "predictions" else 0), output  # They answer only some.


@pytest.fixture(autouse=True)
def _as_then(server, monkeypatch, tmp_path):
    server.reply = scripted_replies
    monkeypatch.syspath_prepend(tmp_path)  # Ahead of the folders that earlier tests left there.
    monkeypatch.delitem(sys.modules, "notes_layer", raising=False)
    yield
    sys.modules.pop("notes_layer", None)


@pytest.mark.parametrize("folder", ["runs", "."])
def test_the_report_has_the_stored_figures_and_keys(memtk, server, stored, folder):
    before, old_keys = figures(stored / folder), output_keys(stored / folder)
    status, output = memtk("report", folder, "--output-dir", "again")
    assert status == (3 if folder == "runs" else 0), output
    assert run_ids(stored / "again") == run_ids(stored / folder) != set()
    assert_kept(before, figures(stored / "again"))
    assert old_keys - output_keys(stored / "again") == set()
    assert not server.requests


@pytest.mark.parametrize(("release", "case"), [*cases(changed=False)])
def test_the_same_command_sends_no_request(memtk, server, stored, case):
    folder = stored / output_folder(case)
    before, rows = figures(folder, timed=False), run_ids(folder)
    memories = set(stored.rglob("construction.json"))
    for replayed in (False, True):
        if replayed:  # From the journals. The other cases' rows lose their results.
            remove(stored, "evaluation-*.json")
        run_case(memtk, case)
        assert [request.prompt for request in server.requests] == []
        assert set(stored.rglob("construction.json")) == memories
        assert run_ids(folder) <= rows
        scored = {row["run_id"] for row in leaderboard_rows(folder) if row["questions"]["scored"]}
        kept = {
            p: value for p, value in before.items() if not replayed or p.split("/")[2] in scored
        }
        assert kept
        assert_kept(kept, figures(folder, timed=False))
    # The mock's vectors tie exactly. Another CPU may order them otherwise and so ask anew,
    # which is why the answers above were replayed from the stored searches.
    paid = journals(stored, ["construction", "search"])
    remove(stored, "search-*.json")
    run_case(memtk, case)
    assert journals(stored, ["construction", "search"]) == paid and not server.embeddings


@pytest.mark.parametrize("release", ["acc2d9a"])
def test_a_service_still_has_its_namespace_and_the_run_finds_it(memtk, server, stored):
    before = figures(stored / "runs", timed=False)
    with served("NaiveRAG", stored / "served", port=SERVICE_PORT) as service:
        run_case(memtk, "Remote")
        assert_kept(before, figures(stored / "runs", timed=False))
        assert not server.requests
        status, output = memtk(*CASES["acc2d9a"]["Remote"][0].split(), "--top-k", 2)
    assert status == 0, output
    assert len(service.sent("search")) >= 3 and not service.sent("add")


@pytest.mark.parametrize("release", ["acc2d9a"])
def test_an_unfinished_run_goes_on_where_it_stopped(memtk, server, stored):
    def row():
        [found] = [r for r in leaderboard_rows("runs") if r["settings"].get("evo_threshold") == 9]
        return found

    assert row()["status"] == "incomplete" and row()["questions"]["scored"]
    run_case(memtk, "unfinished")
    assert row()["status"] == "complete"
    asked = [request.prompt for request in server.chats]
    assert asked and not any("Ines" in prompt for prompt in asked)  # She is in the first history.


@pytest.mark.parametrize(("release", "case"), [*cases(changed=True)])
def test_a_changed_method_pays_once_and_only_from_its_stage_on(
    memtk, server, stored, release, case
):
    earlier = STAGES[: STAGES.index(CHANGED[release][case])]
    before, recorded = journals(stored, earlier), recorded_requests(stored)
    old_logs = set(stored.rglob("*.log"))
    run_case(memtk, case)
    assert journals(stored, earlier) == before
    for path in old_logs:
        path.rename(path.with_suffix(".old"))
    rebuilt = recorded_requests(stored)
    assert all(each.get("lent") for name, each in rebuilt.items() if name in recorded)
    assert bool(rebuilt.keys() & recorded.keys()) == (case in SHARE_REQUESTS)
    server.requests.clear()
    run_case(memtk, case)
    assert not server.requests


@pytest.mark.parametrize("release", ["acc2d9a"])
@pytest.mark.parametrize("case", ["MemZero", "MemZeroGraph", "LangMem"])
def test_the_former_recipe_keeps_its_row_and_sends_no_request(memtk, server, stored, case):
    pytest.importorskip(LIBRARIES[case])
    before, rows = figures(stored / "runs", timed=False), run_ids(stored / "runs")
    command = f"{CASES['acc2d9a'][case][0]} --set batch=turn"
    status, output = memtk(*(command + " --set enable_deletes=true" * (case == "LangMem")).split())
    assert status == 0 and not server.requests, output
    assert run_ids(stored / "runs") == rows
    assert_kept(before, figures(stored / "runs", timed=False))


def test_an_edited_plug_in_takes_all_from_the_stored_journals(memtk, server, stored):
    with (stored / "notes_layer.py").open("a") as file:
        file.write("\nEDITED = True\n")
    memories = set(stored.rglob("construction.json"))
    run_case(memtk, "plug-in")
    assert len(set(stored.rglob("construction.json")) - memories) == 1
    assert not any("note who said what" in request.prompt for request in server.chats)
    assert not server.embeddings


def test_a_purge_does_not_lower_what_a_cap_has_counted(memtk, stored):
    def counted():
        return nameless_accounts(Workspace(stored / "runs"), ["AtomMem"])

    before = counted()
    [row] = [each for each in leaderboard_rows("runs") if each["layer"] == "AtomMem"]
    assert memtk("remove", "runs", row["run_id"], "--purge")[0] == 0
    assert not list(stored.glob("runs/.memtk/memories/AtomMem/*"))
    assert counted() >= before != set()

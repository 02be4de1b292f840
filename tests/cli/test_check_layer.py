import re
import sys
import tomllib

import pytest

from memory_toolkits.layers.registry import BUILT_IN
from tests.support.harness import (
    MODELS,
    NEED_A_SERVICE,
    REPOSITORY,
    leaderboard_rows,
    scripted_replies,
)

EXAMPLE = REPOSITORY / "examples" / "custom_layer"
LIBRARIES = {
    "MemZero": "mem0",
    "MemZeroGraph": "kuzu",
    "LangMem": "trustcall",
    "Graphiti": "graphiti_core",
}


@pytest.fixture(autouse=True)
def _scripted(server, monkeypatch):
    server.reply = scripted_replies
    monkeypatch.setattr(sys, "path", [*sys.path, str(EXAMPLE)])


@pytest.mark.parametrize("layer", [name for name in BUILT_IN if name not in NEED_A_SERVICE])
@pytest.mark.slow
def test_every_built_in_layer_passes(layer, memtk):
    if layer in LIBRARIES:
        pytest.importorskip(LIBRARIES[layer])
    status, output = memtk("check-layer", layer, *MODELS)
    assert status == 0, output
    assert len(re.findall("^ok ", output, re.MULTILINE)) == 7 + len(
        re.findall("checkpoints|after loading", output)
    )


def test_a_broken_layer_fails_with_the_reason(memtk, tmp_path):
    source = (EXAMPLE / "notes_layer.py").read_text().replace("[:k]", "")
    (tmp_path / "greedy_layer.py").write_text(source)
    status, output = memtk("check-layer", "greedy_layer:Notes", *MODELS)
    assert status == 3
    assert "FAIL  at most k: With k=1 it returned 7 ranked memories." in output


def test_no_model_is_assumed(memtk, server):
    status, output = memtk("check-layer", "notes_layer:Notes")
    assert (status, "--llm-model" in output, server.requests) == (2, True, [])


def test_the_spend_cap_holds(memtk, server):
    status, _ = memtk("check-layer", "notes_layer:Notes", *MODELS, "--max-cost", "0")
    assert (status, server.requests) == (1, [])


def test_the_manual_shows_the_example_as_it_is():
    code = (EXAMPLE / "notes_layer.py").read_text().partition("\n\n")[2]
    assert code in (REPOSITORY / "docs" / "guides" / "custom-layers.md").read_text()


def test_the_example_passes_by_module_and_class(memtk, server):
    status, output = memtk("check-layer", "notes_layer:Notes", *MODELS, "--set", "note_words=9")
    assert status == 0, output
    assert "Chat calls made: 9." in output
    assert all("at most 9 words" in request.prompt for request in server.chats)


def test_the_example_runs_by_its_entry_point(memtk, tmp_path):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    [(group, entries)] = project["entry-points"].items()
    (installed := tmp_path / "site" / "notes_layer-0.1.0.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: notes-layer\nVersion: 0.1.0\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\nNotes = {entries['Notes']}\n")
    sys.path.append(str(installed.parent))
    status, output = memtk("run", "--memory-type", "notes", *MODELS, "--output-dir", "out")
    assert status == 0, output
    [row] = leaderboard_rows(tmp_path / "out")
    assert (row["layer"], row["status"]) == ("Notes", "complete")
    assert row["metrics"]["evidence_recall"] > 0

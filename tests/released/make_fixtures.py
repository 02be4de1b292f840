"""Stores what a release's own code writes, as COMMIT.tar.xz. An archive never changes.

git worktree add /tmp/release COMMIT
cp -r tests/released /tmp/release/tests/
cd /tmp/release && python -m tests.released.make_fixtures COMMIT
"""

import contextlib
import io
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from memory_toolkits import LiveMemory, MemtkError
from memory_toolkits.cli.main import main
from memory_toolkits.layers.atommem.writing import trained
from tests.released.commands import CASES, FOLDER, LIVE_SETTINGS, SERVICE_PORT, archive
from tests.support.harness import scripted_replies
from tests.support.live import live_reply
from tests.support.mock_server import MockServer, error_reply
from tests.support.served import served

PREDICTIONS = {"sample-1:0": "In the spring.", "sample-1:1": "A dog.", "sample-2:0": "Twice."}
MESSAGES = [
    "I adopted a greyhound called Biscuit.",
    "Biscuit the greyhound sleeps on my sofa.",
    "I walk Biscuit the greyhound by the canal.",
    "My bicycle is painted red.",
    "I teach chemistry at a college.",
]
MODEL_TABLE = '[models.seeded]\nname = "gpt-4o-mini"\nparameters = { seed = 7 }\n'
LOG = """conversation_id,role,content,time
c1,user,I keep bees on the roof.,2024-05-01 10:00
c1,user,My hives are painted blue.,2024-05-01 10:05
c2,user,I restore old radios.,2024-05-02 11:00
"""
ONCE_MORE_WITH = {"redone": "--redo search", "rerun": "--rerun"}
BAD_KEY = error_reply(401, "Incorrect API key provided.", "invalid_api_key")


def memtk(command, statuses=(0, 3)):  # 3: the predictions cover only some questions.
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(command.split()) in statuses, command


def make_workspace(server, cases):
    server.reply = scripted_replies
    shutil.copy(FOLDER.parents[1] / "examples/custom_layer/notes_layer.py", ".")
    lines = [json.dumps({"question_id": q, "hypothesis": a}) for q, a in PREDICTIONS.items()]
    Path("outside.jsonl").write_text("\n".join(lines))
    Path("models.toml").write_text(MODEL_TABLE)
    with served("NaiveRAG", Path("served").absolute(), port=SERVICE_PORT):
        for case, commands in cases.items():
            for command in commands if case != "unfinished" else ():
                memtk(command)
                if case in ONCE_MORE_WITH:
                    memtk(f"{command} {ONCE_MORE_WITH[case]}")
    # The key stops working in the middle of the second history.
    server.intercept = lambda request: BAD_KEY if "allotment" in request.prompt else None
    memtk(f"{cases['unfinished'][0]} --num-workers 1", [1])
    memtk("report runs")
    server.intercept = lambda request: None


def make_live_memories(server):
    server.reply = live_reply
    with LiveMemory("memories", "ada", **LIVE_SETTINGS) as memory:
        for day, text in enumerate(MESSAGES, 1):
            memory.add(text, speaker="Ada", time=f"2024-03-0{day}T09:30", key=f"key-{day}")
            if day == 4:
                memory.flush_profiles()
        Path("live_contents.json").write_text(memory.contents().model_dump_json())
        Path("live_recall.json").write_text(memory.recall("Who is Biscuit?").model_dump_json())
    Path("log.csv").write_text(LOG)
    models = "--llm-model {llm_model} --embedder {embedder}".format_map(LIVE_SETTINGS)
    memtk(f"backfill log.csv --data-dir backfilled {models}")
    server.intercept = lambda request: BAD_KEY
    with LiveMemory("memories", "bo", **LIVE_SETTINGS) as memory, contextlib.suppress(MemtkError):
        memory.add("I row on the river every Sunday.", speaker="Bo")  # It stays waiting.


def make_extractor_card():
    """Without weights, which are in their library's format."""
    (folder := Path("extractor")).mkdir()
    card = trained.Card(prompt="List the facts.", separator=";", training={"id": "abc"})
    (folder / trained.CARD_FILE).write_text(card.model_dump_json(indent=2))
    trained.record_seen(folder, [" ".join(MESSAGES)], inherited=None)


def without_owner(entry):
    if {"__pycache__", "plots", "report.html"} & set(Path(entry.name).parts):
        return None
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


if __name__ == "__main__":
    release = sys.argv[1]
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work), MockServer() as mock:
        os.environ |= {"OPENAI_BASE_URL": mock.url, "OPENAI_API_KEY": "sk-test-0123456789"}
        make_workspace(mock, CASES[release])
        make_live_memories(mock)
        make_extractor_card()
        with tarfile.open(archive(release), "w:xz") as stored:
            stored.add(".", filter=without_owner)

"""Runs the product as a user does, against the mock server."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import memory_toolkits

REPOSITORY = Path(__file__).parents[2]
MODELS = ["--llm-model", "gpt-4o-mini", "--embedder", "text-embedding-3-small"]
SEVEN_LAYERS = ["FullContext", "NaiveRAG", "AtomMem", "A-MEM", "MemZero", "MemZeroGraph", "LangMem"]
NEED_A_SERVICE = ["Remote", "Hindsight", "Mem0Cloud", "ZepCloud", "Supermemory"]
CLASSIC_LAYERS = ["MemGPT", "MemoryBank", "ReadAgent"]


def scripted_replies(body):
    """Plausible replies to every built-in layer's prompts."""
    native = ("baseline", "atommem", "amem", "classic")
    for layer in (*native, "graphiti", "memzero", "hindsight", "langmem"):
        reply = importlib.import_module(f"tests.support.{layer}_replies").reply(body)
        if reply is not None:
            return reply
    return None


def write_history(path, turns, asked):
    """A dataset of `classic_replies.chat`'s turns, with a question on each of those `asked`."""
    said = [
        {
            "speaker": turn.speaker,
            "text": turn.text,
            "session": turn.session,
            "time": str(turn.time),
        }
        for turn in turns
    ]
    questions = [
        {"question": f"What of topic{n}x?", "answer": "So on", "evidence": [n]} for n in asked
    ]
    Path(path).write_text(json.dumps({"id": "a", "turns": said, "questions": questions}))


def forecast_and_run(name, settings, turns):
    """One layer's forecast usage, and its row after a retrieval-only run on `turns`."""
    write_history("a.jsonl", turns, [5, 50])
    experiment = {
        "layers": [{"memory_type": name, "settings": settings}],
        "dataset_type": "JSONL",
        "dataset_path": "a.jsonl",
        "llm_model": "gpt-4o-mini",
        "embedder": "text-embedding-3-small",
        "retrieval_only": True,
    }
    forecast = [usage for each in memory_toolkits.estimate(**experiment) for usage in each.usage]
    memory_toolkits.run(**experiment)
    [row] = leaderboard_rows("runs")
    return forecast, row


def layer_flags(*layers):
    return [word for layer in layers for word in ("--memory-type", layer)]


def start_memtk(*arguments, cwd=None, env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "memory_toolkits", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def run_memtk(*arguments, **options):
    """The exit status and the output of `memtk` in a process of its own."""
    process = start_memtk(*arguments, **options)
    output = process.communicate()[0]
    return process.returncode, output


def leaderboard_rows(folder):
    return json.loads((Path(folder) / "leaderboard.json").read_text(encoding="utf-8"))["rows"]


def question_lines(folder):
    with (Path(folder) / "questions.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def outcome(folder):
    """All that two equal runs must agree on."""
    counts = ("calls", "input_tokens", "output_tokens", "embedding_tokens")
    rows = {
        row["label"]: (
            row["status"],
            row["metrics"],
            {stage: used and [used[n] for n in counts] for stage, used in row["usage"].items()},
        )
        for row in leaderboard_rows(folder)
    }
    fields = ("prediction", "context_tokens", "source_ids", "metrics", "error")
    questions = {
        (line["run_id"], line["question_id"]): [line[name] for name in fields]
        for line in question_lines(folder)
    }
    return rows, questions

"""HybridRAG on one BEAM chat with a real local embedder."""

import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import Bench, Row
from benchmarks.measure import BenchmarkError, in_own_process, memtk
from memory_toolkits.core.types import Turn
from memory_toolkits.datasets import open_dataset
from memory_toolkits.inference_utils.providers.in_process.devices import chat_dtype

_QUICK_TURNS = 12
_TARGET, _TARGET_BFLOAT16 = 0.3, 0.15  # Seconds of CPU for a turn.


def hybrid_build(bench: Bench) -> list[Row]:
    if bench.beam_chat is None:
        raise BenchmarkError("It needs BEAM's first 100K chat in data/beam/100K/1.")
    turns = open_dataset("BEAM", bench.beam_chat).load(0).turns
    turns = turns[:_QUICK_TURNS] if bench.quick else turns
    seconds, precision = _build_seconds(turns, bench.scratch), in_own_process(_precision)
    each, target = seconds / len(turns), _TARGET_BFLOAT16 if precision == "bfloat16" else _TARGET
    return [
        Row(
            f"HybridRAG's build of a BEAM chat of {len(turns)} turns, in {precision}",
            f"{seconds:.1f} s of CPU = {each:.2f} s a turn",
            "",
            f"{target} s a turn",
            each <= target,
        )
    ]


def _precision() -> str:
    return str(chat_dtype("cpu")).removeprefix("torch.")


def _build_seconds(turns: Sequence[Turn], folder: Path) -> float:
    """Less a run on one turn, which is the cost of starting and of loading the model."""
    start_up = _run_seconds(turns[:1], folder / "start-up")
    return _run_seconds(turns, folder / "chat") - start_up


def _run_seconds(turns: Sequence[Turn], folder: Path) -> float:
    history = {  # As JSONL, which can hold a part of a chat.
        "id": "chat",
        "turns": [{"role": t.role, "text": t.text, "session": t.session} for t in turns],
        "questions": [{"question": "What am I building?", "answer": "An app"}],
    }
    folder.mkdir(parents=True)
    (folder / "chat.jsonl").write_text(json.dumps(history))
    data = ("--dataset-type", "JSONL", "--dataset-path", "chat.jsonl")
    command = ("run", "--memory-type", "HybridRAG", "--retrieval-only", *data)
    return memtk(folder, *command).cpu_seconds

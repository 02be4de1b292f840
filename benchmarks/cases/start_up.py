"""Commands that have nothing to wait for: the help, and an experiment that is already finished."""

import shutil
from statistics import median

from benchmarks.bench import Bench, Row
from benchmarks.measure import MODELS, memtk
from tests.support.harness import layer_flags, outcome, question_lines

_THINNED = [f"benchmarks.thinned_layers:{name}" for name in ("MemZero", "MemZeroGraph", "LangMem")]
_LAYERS = ["FullContext", "NaiveRAG", "AtomMem", "A-MEM", *_THINNED]


def help_text(bench: Bench) -> list[Row]:
    seconds = median(memtk(bench.scratch, "--help").seconds for _ in range(1 if bench.quick else 5))
    return [Row("`memtk --help`", f"{seconds:.2f} s", "", "0.5 s", seconds <= 0.5)]


def rerun(bench: Bench) -> list[Row]:
    """The first command builds whatever the kept workspace lacks."""
    folder = bench.scratch if bench.quick else bench.cache / "rerun"
    command = ("run", *layer_flags(*_LAYERS), *MODELS, *bench.locomo_flags())
    runs = folder / "runs"
    # Rows of older code would otherwise stay on the leaderboard.
    shutil.rmtree(runs / ".memtk" / "runs", ignore_errors=True)
    memtk(folder, *command)
    first = outcome(runs)
    reruns = [memtk(folder, *command) for _ in range(1 if bench.quick else 3)]
    seconds, requests = median(run.seconds for run in reruns), sum(len(run.log) for run in reruns)
    questions, same = len(question_lines(runs)) // len(_LAYERS), outcome(runs) == first
    name = f"Rerunning a finished experiment: seven layers, {questions:,} questions each"
    return [
        Row(name, f"{seconds:.1f} s", "", "5 s", seconds <= 5),
        Row(
            "The same rerun",
            f"{requests} requests; results {'equal' if same else 'DIFFER'}",
            "the first run",
            "no request; equal",
            same and not requests,
            is_check=True,
        ),
    ]

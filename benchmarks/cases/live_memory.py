"""A live HybridRAG memory of two sizes, with a real local embedder."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, Row
from memory_toolkits import LiveMemory
from memory_toolkits.core.types import Trajectory, Turn
from memory_toolkits.datasets import open_dataset
from memory_toolkits.live import messages, queue
from memory_toolkits.live.database import transaction
from memory_toolkits.live.layer_store import LayerStore

_SIZES, _QUICK_SIZES, _PAIRS = (2_000, 20_000), (200, 400), 40
_MESSAGES_A_DAY = 20
_TARGET = 3


@dataclass(frozen=True)
class _Seconds:
    opening: float
    add: float
    recall: float
    slowest_add: float
    erasure: float


def live_memory(bench: Bench) -> list[Row]:
    history = open_dataset("LoCoMo", bench.locomo()).load(0)
    sizes = _QUICK_SIZES if bench.quick else _SIZES
    small, large = (_measure(bench.scratch / str(size), history, size) for size in sizes)
    ratio = (large.add + large.recall) / (small.add + small.recall)

    def figure(at: _Seconds) -> str:
        return (
            f"{at.add * 1000:.0f} + {at.recall * 1000:.0f} ms; opening {at.opening:.1f} s, "
            f"the add that saves {at.slowest_add:.1f} s, an erasure {at.erasure:.1f} s"
        )

    return [
        Row(
            f"A live HybridRAG's CPU for an add and a recall at {sizes[1]:,} messages",
            f"{ratio:.1f}x: {figure(large)}",
            f"at {sizes[0]:,}: {figure(small)}",
            f"{_TARGET}x",
            ratio <= _TARGET,
        )
    ]


def _measure(folder: Path, history: Trajectory, size: int) -> _Seconds:
    """The user is opened with nearly the most unsaved turns, so one of the adds has to save."""
    said = [
        messages.NewMessage(turn.text, turn.speaker, _time_of(number), None)
        for number, turn in enumerate(islice(cycle(history.turns), size + _PAIRS))
    ]
    saved = size - size // 8 + _PAIRS // 2
    with LiveMemory(folder, "user", memory_type="HybridRAG") as memory:
        _fill(memory, said[:saved])
        _fill(memory, said[saved:size])
    with LiveMemory(folder, "user") as memory:
        opening = _seconds(partial(memory.recall, "What happened?"))
        adds, recalls = [], []
        for number, (new, question) in enumerate(zip(said[size:], cycle(history.questions))):
            text = f"{new.text} ({number})"  # So that the embedder has to read it.
            adds.append(_seconds(partial(memory.add, text, speaker=new.speaker, time=new.time)))
            recalls.append(_seconds(partial(memory.recall, question.query.text, time=new.time)))
        erasure = _seconds(partial(memory.forget, "M5"))
    return _Seconds(opening, median(adds), median(recalls), max(adds), erasure)


def _fill(memory: LiveMemory, said: Sequence[messages.NewMessage]) -> None:
    """In one step, which gives the same memory as adding them one by one."""
    turns = []
    with transaction(memory._user.folder, create=True) as database:
        for new in said:
            messages.set_state(database, id_ := messages.append(database, new), "remembered")
            turns.append(Turn(id_, new.speaker, new.text, new.time))
    with queue._changing(memory._user, "fill") as (store, config, services):
        assert isinstance(store, LayerStore)
        store.remember_all(turns, config, services)


def _time_of(number: int) -> datetime:
    days, minutes = divmod(number, _MESSAGES_A_DAY)
    return datetime(2020, 1, 1, 9) + timedelta(days=days, minutes=minutes)


def _seconds(work: Callable[[], object]) -> float:
    """Of CPU. The wait for the disk is the same at any size, and would hide a growth."""
    started = time.process_time()
    work()
    return time.process_time() - started

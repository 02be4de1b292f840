"""The live view of a run: bars on a terminal, and plain lines anywhere else."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from memory_toolkits.cli.process import say
from memory_toolkits.core.reply_text import printable
from memory_toolkits.core.results import Usage
from memory_toolkits.inference_utils.accounting.prices import PriceTable
from memory_toolkits.stages.progress import Progress

_SECONDS_BETWEEN_LINES = 10.0
_RATE_WINDOW_SECONDS = 60.0
_SECONDS_BEFORE_AN_ESTIMATE = 30.0
_MOST_CHANGE_OF_PACE = 3.0


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{seconds:02}s"


def spending(progress: Progress) -> str:
    unreported = ", besides what a service did not report" if progress.has_unreported else ""
    return amount(progress.spent.totals(), progress.prices) + unreported


def amount(usage: Sequence[Usage], prices: PriceTable) -> str:
    calls = sum(item.calls for item in usage)
    tokens = sum(item.input_tokens + item.output_tokens for item in usage)
    embedded = sum(item.embedding_tokens for item in usage)
    dollars = prices.total(usage)
    cost = "price unknown" if dollars is None else f"${dollars:.4f}" if dollars else "$0"
    return f"{calls:,} calls, {tokens:,} tokens, {embedded:,} embedded, {cost}"


@dataclass(frozen=True)
class _LayerState:
    name: str
    done: int
    total: int
    activity: str


@dataclass(frozen=True)
class _Sample:
    time: float
    calls: int
    remaining: Counter[str]  # By stage.

    def pace_until(self, later: "_Sample", stage: str) -> float:
        return (self.remaining[stage] - later.remaining[stage]) / max(later.time - self.time, 1e-9)


def _time_left(first: _Sample, middle: _Sample, last: _Sample) -> str:
    """Only stages that have kept a steady pace are estimated: a turn says nothing of an answer."""
    seconds = {}
    for stage, units in (+last.remaining).items():
        slower, faster = sorted([first.pace_until(middle, stage), middle.pace_until(last, stage)])
        if 0 < faster <= slower * _MOST_CHANGE_OF_PACE:
            seconds[stage] = units / first.pace_until(last, stage)
    if not seconds or last.time - first.time < _SECONDS_BEFORE_AN_ESTIMATE:
        return ""
    longest = max(seconds, key=seconds.__getitem__)
    part = "" if len(seconds) == len(+last.remaining) else f" in the {longest} stage"
    return f", about {_duration(seconds[longest])} left{part}"


class _View:
    """Rates are over the last minute, so that replayed work soon stops flattering them."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._samples: deque[_Sample] = deque()

    def layers(self) -> list[_LayerState]:
        states = []
        for name, stages in self._progress.snapshot().items():
            open_stages = [(s, done, total) for s, (done, total) in stages.items() if done < total]
            active = [each for each in open_stages if each[1]] or open_stages[:1]
            activity = ", ".join(f"{stage} {done:,}/{total:,}" for stage, done, total in active)
            done, total = (sum(counts) for counts in zip(*stages.values(), strict=True))
            states.append(_LayerState(name, done, total, activity or "done"))
        return states

    def summary(self) -> str:
        remaining: Counter[str] = Counter()
        for stages in self._progress.snapshot().values():
            remaining.update({stage: total - done for stage, (done, total) in stages.items()})
        calls = sum(item.calls for item in self._progress.spent.totals())
        samples = self._samples
        samples.append(last := _Sample(time.monotonic(), calls, remaining))
        while len(samples) > 2 and last.time - samples[1].time > _RATE_WINDOW_SECONDS:
            samples.popleft()
        rate = (calls - samples[0].calls) / max(last.time - samples[0].time, 1e-9)
        text = f"{rate:.{2 if 0 < rate < 1 else 1}f} requests/s, {spending(self._progress)}"
        return text + _time_left(samples[0], samples[len(samples) // 2], last)

    def line(self) -> str:
        layers = self.layers()
        states = "; ".join(f"{layer.name}: {layer.activity}" for layer in layers)
        return f"{states or 'reading the input'} | {self.summary()}"

    def __rich__(self) -> RenderableType:
        layers = self.layers()
        table = Table.grid(padding=(0, 2))
        for layer in layers:
            bar = ProgressBar(total=layer.total or 1, completed=layer.done, width=20)
            table.add_row(Text(printable(layer.name), style="bold"), bar, Text(layer.activity))
        return Group(table, Text(self.summary(), style="dim"))


@contextmanager
def live_display(progress: Progress) -> Iterator[None]:
    console, view = Console(stderr=True), _View(progress)
    if console.is_terminal and not console.is_dumb_terminal:
        with Live(view, console=console, refresh_per_second=4, transient=True):
            yield
        return
    finished = threading.Event()

    def write_lines() -> None:
        view.line()  # The first sample of the rates.
        while not finished.wait(_SECONDS_BETWEEN_LINES):
            say(view.line(), file=console.file)

    threading.Thread(target=write_lines, daemon=True).start()
    try:
        yield
    finally:
        finished.set()

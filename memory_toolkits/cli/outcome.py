"""Carries out a plan under the live display, and tells the user how it ended."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from memory_toolkits.cli.display import amount, live_display, spending
from memory_toolkits.cli.process import say
from memory_toolkits.core.errors import MemtkError
from memory_toolkits.core.reply_text import printable
from memory_toolkits.core.results import Usage
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.planning.experiment import WorkOptions
from memory_toolkits.planning.forecast import Estimate
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workflows.plans import CommandPlan, Result, ResultT

FINISHED_WITH_FAILURES = 3
_MOST_EXAMPLES = 5
_NO_FORECAST = (
    "Unknown is not free: there is no forecast for a remote service, or for a layer that offers "
    "none and could not be probed."
)

OptionsT = TypeVar("OptionsT", bound=WorkOptions)


def carry_out(
    make_plan: Callable[[OptionsT], CommandPlan[ResultT]],
    options: OptionsT,
    show: Callable[[ResultT, Progress], int],
) -> int:
    """`show` gives the exit status. If the work is stopped, the user still learns what it spent."""
    if options.dry_run:
        return _show_forecast(make_plan(options))
    progress = Progress()
    try:
        with live_display(progress):
            result = make_plan(options).run(progress)
    except (MemtkError, KeyboardInterrupt):
        if progress.spent.totals():
            say(f"This invocation spent {spending(progress)}.", file=sys.stderr)
        raise
    return show(result, progress)


def say_spending(progress: Progress, reused: Sequence[Usage] = ()) -> None:
    say(f"This invocation spent {spending(progress)}.")
    if reused:
        say(f"It reused {amount(reused, progress.prices)}, which a row's cost includes.")
    if standing := progress.ledger and progress.ledger.standing():
        say(standing)


def show_result(result: Result, progress: Progress, reading_aid: str = "") -> int:
    if result.leaderboard:
        result.leaderboard.print(details=False)
        say(*reading_aid.splitlines(), "")
    say_spending(progress, result.reused)
    _name_files(result.files)
    _explain_failures(result)
    return 0 if result.ok else FINISHED_WITH_FAILURES


def _name_files(files: list[Path]) -> None:
    """Of the leaderboard's many files, only the one to open."""
    names = [path.name for path in files]
    own = files[: names.index("leaderboard.json")] if "leaderboard.json" in names else files
    if own:
        say(f"Wrote {', '.join(map(str, own))}.")
    if "report.html" in names:
        say(f"The full report is {files[names.index('report.html')]}")


def _explain_failures(result: Result) -> None:
    if result.unfinished:
        say(f"Unfinished trajectories: {len(result.unfinished):,}.")
        for reason in result.unfinished[:_MOST_EXAMPLES]:
            say(f"  {reason}")
    if result.failed_questions:
        say(f"Failed questions, which count in no score: {len(result.failed_questions):,}.")
        for error, count in Counter(result.failed_questions).most_common(_MOST_EXAMPLES):
            say(f"  {count:,} x {error}")
    if not result.ok:
        say("Once the cause is mended, the same command retries these and nothing else.")
    elif result.leaderboard and any(
        row.status == "incomplete"
        for row in result.leaderboard.rows
        if row.run_id in result.run_ids
    ):
        say("This range is done. Its row stays incomplete until the other ranges begun here are.")


def _show_forecast(plan: CommandPlan[ResultT]) -> int:
    every = plan.forecast()
    estimates = [each for each in every if each.usage != []]
    with Gateway(plan.options) as gateway:
        model = plan.options.model(plan.options.llm_model or "")
        rough = bool(estimates) and gateway.token_counter(model).is_rough
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=0)
    table.add_column("Layer", overflow="fold")
    table.add_column("Stage", no_wrap=True)
    for heading in ("Calls", "Input", "Output", "Embedded", "Dollars"):
        table.add_column(heading, justify="right", no_wrap=True)
    for each in estimates:
        table.add_row(Text(printable(each.label)), each.stage, *_figures([each]))
    table.add_section()
    table.add_row("Total", "", *_figures(estimates))
    Console().print(table)
    if any(each.usage is None for each in estimates):
        say(_NO_FORECAST)
    _say_what_is_guessed(estimates)
    if reused := [item for each in every for item in each.reused]:
        say(f"That is what remains to pay. It would reuse {amount(reused, gateway.prices)}.")
    if disk_bytes := sum(each.disk_bytes for each in every):
        say(f"The output folder will need roughly {decimal(disk_bytes)} of disk.")
    say(
        plan.basis,
        f"Prices are from {gateway.prices.as_of}; --prices adds others."
        + (" Token counts are rough: no vocabulary could be loaded." if rough else ""),
        "No request was sent.",
    )
    return 0


def _say_what_is_guessed(estimates: Sequence[Estimate]) -> None:
    cached = sum(item.cached_input_tokens for each in estimates for item in each.usage or ())
    reasoning = sum(each.reasoning_tokens for each in estimates)
    guesses = [f"that {cached:,} input tokens are read from a prompt cache"] if cached else []
    guesses += [f"that reasoning adds {reasoning:,} tokens to the output"] if reasoning else []
    spans = [each.dollars_range for each in estimates if each.dollars_range]
    low, high = (sum(span[end] for span in spans) for end in (0, 1))
    if guesses and len(spans) == len(estimates) and low < high:
        say(f"The dollars assume {', and '.join(guesses)}. Expect ${low:,.4f} to ${high:,.4f}.")


def _figures(estimates: Sequence[Estimate]) -> list[str]:
    if any(each.usage is None for each in estimates):
        return ["unknown"] * 5
    usage = [item for each in estimates for item in each.usage or ()]
    names = ("calls", "input_tokens", "output_tokens", "embedding_tokens")
    counts = [f"{sum(getattr(item, name) for item in usage):,}" for name in names]
    if any(each.dollars is None for each in estimates):
        return [*counts, "unknown"]
    return [*counts, f"{sum(each.dollars or 0.0 for each in estimates):,.4f}"]

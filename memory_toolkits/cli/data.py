"""The commands that fetch or make datasets, facts and extractors."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from rich import progress as bars
from rich.console import Console

from memory_toolkits import api
from memory_toolkits.cli.outcome import FINISHED_WITH_FAILURES, carry_out, say_spending, show_result
from memory_toolkits.cli.process import say
from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.datasets.fetch import fetch
from memory_toolkits.datasets.official import OFFICIAL_FILES, OfficialFile
from memory_toolkits.planning import commands
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workflows.extractor.extract import ExtractionPlan
from memory_toolkits.workflows.extractor.quality import LEAST_F1_OF_A_MATCH, Quality
from memory_toolkits.workflows.plans import Result
from memory_toolkits.workflows.questions.make import MadeQuestions, QuestionPlan


def download(**given: Any) -> int:
    options = commands.Download.of(**given)
    files = list(dict.fromkeys(_official_file(name) for name in options.names))
    for credit in dict.fromkeys(file.credit for file in files):
        say(*credit.split("\n"))
    for file in files:
        folder = options.output_dir / file.folder
        for each in file.with_needs:
            _download(each, folder, options.base_url)
        path = folder if file.folder else folder / file.file_name
        say(f"  Use --dataset-type {file.dataset_type} --dataset-path {shlex.quote(str(path))}")
    return 0


def _official_file(name: str) -> OfficialFile:
    file = OFFICIAL_FILES.get(name.casefold().replace("_", "-"))
    if file is None:
        raise InputError(
            f"Unknown dataset '{name}'.{did_you_mean(name, OFFICIAL_FILES)} "
            f"Choose from {', '.join(OFFICIAL_FILES)}."
        )
    return file


def _download(file: OfficialFile, folder: Path, base_url: str | None) -> None:
    console = Console(stderr=True)
    say(f"{file.file_name} ({file.size / 1e6:,.1f} MB)")
    with bars.Progress(
        bars.BarColumn(),
        bars.DownloadColumn(),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(file.file_name, total=file.size)
        fetched = fetch(file, folder, base_url, lambda done: bar.update(task, completed=done))
    if fetched.displaced:
        say(f"  The file that was there is not the official one. It is now {fetched.displaced}.")
    say(f"  {'Downloaded' if fetched.downloaded else 'Already there'}; hashes verified.")


def make_questions(**given: Any) -> int:
    return carry_out(QuestionPlan, commands.MakeQuestions.of(**given), _show_questions)


def _show_questions(made: MadeQuestions, progress: Progress) -> int:
    headings = ("Model-written questions kept", "Dropped", "Failed calls")
    tallies = (made.kept, made.dropped, Counter(made.errors))
    for heading, counts in zip(headings, tallies, strict=True):
        say(f"{heading}: {sum(counts.values()):,}.")
        for name, count in Counter(counts).most_common(8):
            say(f"  {count:,} x {name}")
    if made.errors:
        say("Once the cause is mended, the same command retries these and nothing else.")
    say_spending(progress)
    say(f"Wrote {made.files[0]}." if made.kept else "No question was kept, so there is no dataset.")
    say(f"Review the questions in {made.files[-1]}")
    return 0 if made.ok else FINISHED_WITH_FAILURES


def train_extractor(**given: Any) -> int:
    folder = api.train_extractor(**given)
    say(f"Trained. Use it with --set {shlex.quote(f'extractor_model=local:{folder}')}")
    return 0


def extract(**given: Any) -> int:
    def show(result: Result, progress: Progress) -> int:
        _describe(plan.quality)
        return show_result(result, progress)

    plan = ExtractionPlan(options := commands.Extract.of(**given))
    return carry_out(lambda _: plan, options, show)


def _describe(quality: Quality) -> None:
    def share(part: int, whole: int) -> str:
        return f"{part / whole:.3f} ({part:,} of {whole:,})" if whole else "undefined"

    say(
        f"Unsupported facts: {share(quality.unsupported, quality.facts)}. Such a fact has a name "
        "or a number, dates apart, that is neither in its turn nor in the turn before."
    )
    if quality.reference_facts is not None:
        say(
            f"Precision {share(quality.matched, quality.facts)}, recall "
            f"{share(quality.matched, quality.reference_facts)}. A fact matches at most one "
            f"reference fact of its turn, if their word F1 is {LEAST_F1_OF_A_MATCH} or more."
        )

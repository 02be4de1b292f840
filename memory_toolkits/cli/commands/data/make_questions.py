"""`memtk make-questions`."""

import argparse
from collections import Counter
from pathlib import Path

from memory_toolkits.cli import live_options, options
from memory_toolkits.cli.printing import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    live_options.add_log_options(parser)
    add = parser.add_argument_group("questions").add_argument
    add("--output", type=Path, metavar="FILE", required=True, help="the JSONL dataset to write")
    add("--llm-model", metavar="MODEL", help="writes the questions")
    add("--qa-model", metavar="MODEL", help="answers them, as a check (default: --llm-model)")
    add("--judge-model", metavar="MODEL", help="judges those answers (default: --llm-model)")
    add("--per-conversation", type=int, default=8, metavar="N", help="at most N (default 8)")
    add("--sample-size", type=int, metavar="N", help="a random sample of N conversations")
    add("--seed", type=int, metavar="N", help="for the sample (default 42)")
    add("--drop", action="append", metavar="ID", help="leave this question out; repeatable")
    options.add_gateway_options(parser)
    options.add_work_options(parser, folder="beside --output", workers=None)


def run(args: argparse.Namespace) -> int:
    from memory_toolkits.cli.experiment import experiment_from
    from memory_toolkits.cli.outcome import (
        FINISHED_WITH_FAILURES,
        dry_run,
        say_spending,
        watched,
    )
    from memory_toolkits.workflows.questions.make import make_questions

    experiment = experiment_from(args)
    settings = {name: getattr(experiment, name) for name in experiment.model_fields_set}
    settings |= live_options.log_settings(args)
    settings |= {"per_conversation": args.per_conversation, "drop": args.drop or ()}
    if args.dry_run:
        estimates = make_questions(args.log, args.output, dry_run=True, **settings).estimates
        return dry_run(experiment, lambda gateway: estimates)
    with watched() as progress:
        made = make_questions(args.log, args.output, progress=progress, **settings)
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

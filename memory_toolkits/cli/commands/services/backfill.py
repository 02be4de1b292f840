"""`memtk backfill`."""

import argparse

from memory_toolkits.cli import live_options
from memory_toolkits.cli.options import add_switch
from memory_toolkits.cli.printing import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    live_options.add_log_options(parser)
    live_options.add_memory_options(parser)
    group = parser.add_argument_group("work")
    add_switch(group, "--dry-run", "estimate calls, tokens and dollars, and send nothing")
    add_switch(group, "--trust-ids", "load even if the folder's users seem to be other people")
    add_switch(group, "--restore-deleted", "load the users who were deleted from the folder, too")
    group.add_argument("--num-workers", type=int, metavar="N", help="users at once (default 16)")


def run(args: argparse.Namespace) -> int:
    from memory_toolkits.cli.outcome import (
        FINISHED_WITH_FAILURES,
        dry_run,
        say_spending,
        watched,
    )
    from memory_toolkits.live.backfill import backfill
    from memory_toolkits.planning.experiment import Experiment

    settings = live_options.log_settings(args) | live_options.memory_settings(args)
    settings |= {
        name: getattr(args, name) for name in ("num_workers", "trust_ids", "restore_deleted")
    }
    if args.dry_run:
        estimates = backfill(args.log, args.data_dir, dry_run=True, **settings).estimates
        basis = "Estimates for the messages that are not remembered yet."
        experiment = Experiment(prices=args.prices, llm_model=args.llm_model)
        return dry_run(experiment, lambda gateway: estimates, basis)
    with watched() as progress:
        result = backfill(args.log, args.data_dir, progress=progress, **settings)
    say(f"Users: {result.users:,}. Messages in the log: {result.messages:,}.")
    say(f"Newly remembered in {args.data_dir}: {result.remembered:,}.")
    if result.deleted:
        say(f"Deleted users, who were left out: {result.deleted:,}. --restore-deleted loads them.")
    for kind, count in result.fallbacks.items():
        say(f"AtomMem fell back {count:,} times with {kind}.")
    if result.failed:
        say(f"Messages set aside: {len(result.failed):,}. The same command retries only these.")
        for failure in result.failed[:5]:
            say(f"  {failure}")
    say_spending(progress)
    return 0 if result.ok else FINISHED_WITH_FAILURES

"""Write the leaderboard of finished or partial runs. Makes no model call."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from memory_toolkits.cli.printing import say
from memory_toolkits.core.errors import missing_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="an --output-dir of earlier runs"
    )
    parser.add_argument(
        "--output-dir", type=Path, metavar="DIR", help="where to write (default: the first DIR)"
    )
    parser.add_argument(
        "--errata",
        type=Path,
        metavar="FILE",
        help="an audit of the gold answers; adds scores without the questions that it rejects",
    )
    parser.add_argument(
        "--prices", type=Path, metavar="FILE", help="prices that override the built-in table"
    )


def run(args: argparse.Namespace) -> int:
    from memory_toolkits.workflows.folders import write_leaderboard

    output_dir = args.output_dir or args.folders[0]
    can_plot = find_spec("matplotlib") is not None
    leaderboard, _ = write_leaderboard(
        output_dir, args.folders, errata=args.errata, prices=args.prices, plots=can_plot
    )
    leaderboard.print()
    say(f"Wrote the leaderboard to {output_dir}; open {output_dir / 'report.html'}.")
    if not can_plot:
        say(f"No SVG or PNG plots: {missing_extra('matplotlib', 'plots')}")
    return 3 if any(row.status == "incomplete" for row in leaderboard.rows) else 0

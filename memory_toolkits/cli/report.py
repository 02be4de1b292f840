"""Write the leaderboard of finished or partial runs. Makes no model call."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from memory_toolkits.errors import InputError, missing_extra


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
    from memory_toolkits.report import Leaderboard
    from memory_toolkits.stages.results import load_results

    runs = []
    for folder in args.folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give the --output-dir of an earlier run.")
        found = load_results(folder, prices=args.prices)
        if not found:
            raise InputError(
                f"{folder} holds no results. Give the --output-dir of an earlier "
                "memtk run, evaluate or score."
            )
        runs += found
    output_dir = args.output_dir or args.folders[0]
    leaderboard = Leaderboard(runs, errata=args.errata)
    can_plot = find_spec("matplotlib") is not None
    leaderboard.write(output_dir, plots=can_plot)
    leaderboard.print()
    print(f"\nReport: {output_dir / 'report.html'}")
    if not can_plot:
        print(f"No SVG or PNG plots: {missing_extra('matplotlib', 'plots')}")
    return 3 if any(row.status == "incomplete" for row in leaderboard.rows) else 0

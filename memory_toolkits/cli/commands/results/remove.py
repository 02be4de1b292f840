"""`memtk remove`"""

import argparse
from pathlib import Path

from memory_toolkits.cli.printing import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the --output-dir that holds it")
    parser.add_argument("run_id", metavar="RUN_ID", help="the row's id, as in leaderboard.json")


def run(args: argparse.Namespace) -> int:
    from memory_toolkits import api

    api.remove(args.folder, args.run_id).print(details=False)
    say("", "Removed. Its paid work is kept, so its command would bring the row back at no cost.")
    return 0

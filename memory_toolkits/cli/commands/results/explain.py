"""`memtk explain`"""

import argparse
from pathlib import Path

from memory_toolkits.cli.printing import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the --output-dir of an earlier run")
    add("question_id", metavar="QUESTION_ID", help="as in questions.jsonl and the report")
    add("--memory-type", action="append", metavar="NAME", help="only this layer, label or run id")


def run(args: argparse.Namespace) -> int:
    from memory_toolkits import api

    say(*api.explain(args.folder, args.question_id, layers=args.memory_type or ()).split("\n"))
    return 0

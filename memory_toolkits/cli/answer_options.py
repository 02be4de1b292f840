"""Flags of the commands that judge answers made elsewhere: `score` and `audit-judge`."""

import argparse

from memory_toolkits.cli import options


def add_shared_options(parser: argparse.ArgumentParser, *, needs_judge: bool) -> None:
    options.add_dataset_options(parser, required=True)
    group = parser.add_argument_group("questions and judge")
    add = group.add_argument
    add("--max-questions", type=int, metavar="N", help="the first N of each trajectory")
    options.add_switch(group, "--include-adversarial", "also take LoCoMo's category 5")
    add("--judge-model", required=needs_judge, metavar="MODEL", help="judges the answers")
    add("--prompts-dir", metavar="DIR", help="prompt files that replace the built-in ones")
    options.add_gateway_options(parser)
    options.add_work_options(parser, folder=".", workers=None)

"""`memtk check-model`"""

import argparse

from memory_toolkits.cli import options
from memory_toolkits.cli.printing import say
from memory_toolkits.core.errors import InputError

_MARKS = {True: "ok  ", False: "FAIL", None: "note"}
_UNUSABLE, _PARTLY_USABLE = 1, 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It makes about three tiny requests, which cost a fraction of a cent."
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="a chat model: NAME, KEY or local:REPO")
    add("--llm-model", metavar="MODEL", help="the same, spelt as in the other commands")
    add("--embedder", metavar="MODEL", help="an embedder to try, too or instead")
    options.add_gateway_options(parser)


def run(args: argparse.Namespace) -> int:
    from memory_toolkits import api
    from memory_toolkits.cli.experiment import experiment_from

    named = [(name, False) for name in (args.model, args.llm_model) if name]
    named += [(args.embedder, True)] if args.embedder else []
    if not named:
        raise InputError("Name a chat model, or an embedder with --embedder.")
    statuses = []
    for name, embeds in named:
        report = api.check_model(name, experiment_from(args), embeds=embeds)
        say(report.model)
        for finding in report.findings:
            say(f"{_MARKS[finding.ok]}  {finding.name}: {finding.detail}")
        for title, wanted in (("can run", True), ("cannot run", False)):
            if layers := [layer for layer, can in report.layers.items() if can is wanted]:
                say(f"Layers that {title} on it: {', '.join(layers)}.")
        if report.dollars:
            say(f"This check cost ${report.dollars:.6f}.")
        if not report.ok:
            statuses.append(_PARTLY_USABLE if report.findings[0].ok else _UNUSABLE)
    return min(statuses, default=0)

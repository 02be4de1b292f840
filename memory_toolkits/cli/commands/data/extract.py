"""`memtk extract`"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from memory_toolkits.cli import options
from memory_toolkits.cli.printing import say

if TYPE_CHECKING:
    from memory_toolkits.workflows.extractor.quality import Quality


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--extractor-model", required=True, metavar="MODEL", help="NAME, or local:DIR")
    add("--reference-facts", type=Path, metavar="DIR", help="a facts_dir to measure against")
    add("--prompts-dir", metavar="DIR", help="its atommem/extract.txt replaces the prompt")
    add("--set", action="append", metavar="KEY=VALUE", help="a setting of extraction; repeatable")
    options.add_dataset_options(parser, required=True)
    options.add_gateway_options(parser)
    options.add_work_options(parser, folder="none: name one", workers="default: all")


def run(args: argparse.Namespace) -> int:
    from memory_toolkits import api
    from memory_toolkits.cli.experiment import experiment_from
    from memory_toolkits.cli.outcome import dry_run, run_and_report
    from memory_toolkits.planning.forecast import forecast_work
    from memory_toolkits.stages.progress import Progress
    from memory_toolkits.workflows.extractor.extract import plan_extraction

    experiment, model = experiment_from(args), args.extractor_model
    if args.dry_run:
        plans = [plan_extraction(experiment, model)]
        return dry_run(experiment, lambda gateway: forecast_work(plans, gateway))

    def extract(progress: Progress) -> api.Result:
        result, quality = api.extract(
            model, experiment, reference_facts=args.reference_facts, progress=progress
        )
        _describe(quality)
        return result

    return run_and_report(extract)


def _describe(quality: "Quality") -> None:
    from memory_toolkits.workflows.extractor.quality import LEAST_F1_OF_A_MATCH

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

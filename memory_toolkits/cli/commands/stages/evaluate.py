"""`memtk evaluate`, which is also memory_evaluation.py."""

import argparse
from pathlib import Path

from memory_toolkits.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "--qa-model and --judge-model default to gpt-6-luna."
    add = parser.add_argument
    add("--search-results-path", type=Path, required=True, metavar="FILE", help="from search")
    add("--dataset-type", required=True, metavar="NAME", help=options.DATASET_TYPES)
    options.add_evaluation_options(parser)
    options.add_gateway_options(parser)
    options.add_work_options(parser, folder=".", workers=None)


def run(args: argparse.Namespace) -> int:
    from memory_toolkits import api
    from memory_toolkits.cli.experiment import experiment_from
    from memory_toolkits.cli.outcome import dry_run, run_and_report
    from memory_toolkits.workflows.lightmem.evaluate import forecast_file, plan_evaluation

    experiment, path = experiment_from(args), args.search_results_path
    if args.dry_run:
        plan = plan_evaluation(path, experiment)
        return dry_run(experiment, lambda gateway: forecast_file(plan, gateway))
    return run_and_report(lambda progress: api.evaluate(path, experiment, progress=progress))

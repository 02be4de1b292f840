"""`memtk construct`, which is also memory_construction.py."""

import argparse

from memory_toolkits.cli import options
from memory_toolkits.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A layer that needs a chat model and is given none uses gpt-6-luna."
    add = parser.add_argument
    add("--memory-type", action="append", required=True, metavar="NAME", help="the layer")
    add("--token-cost-save-filename", metavar="NAME", help="without .json (default token_cost)")
    add("--use-gpt4o-caption", action="store_true", help=argparse.SUPPRESS)
    add("--prompts-dir", metavar="DIR", help="prompt files that replace the layer's own")
    options.add_layer_options(parser)
    options.add_dataset_options(parser, required=True)
    options.add_construction_options(parser)
    options.add_gateway_options(parser)
    options.add_work_options(parser, folder=".", workers="default 4")


def run(args: argparse.Namespace) -> int:
    from memory_toolkits import api
    from memory_toolkits.cli.experiment import experiment_from
    from memory_toolkits.cli.outcome import dry_run, run_and_report
    from memory_toolkits.planning.forecast import forecast_work
    from memory_toolkits.workflows.lightmem.construct import plan_construction

    if args.use_gpt4o_caption:
        raise InputError(
            "--use-gpt4o-caption is not supported: it fetches images from third parties' sites, "
            "so no two runs see the same input. Leave it out; every layer gets the dataset's "
            "own captions."
        )
    experiment = experiment_from(args)
    if args.dry_run:
        work = plan_construction(experiment)
        return dry_run(experiment, lambda gateway: forecast_work([work], gateway))
    return run_and_report(lambda progress: api.construct(experiment, progress=progress))

"""`memtk run`"""

import argparse
import shlex
from pathlib import Path

from memory_toolkits.cli import options
from memory_toolkits.cli.printing import say

_DEMO_OPENING = """Ranking four memory layers on a small model-written sample, with no key.
The first run downloads two models (1.1 GB)."""
_DEMO_READING = """
How to read it: F1 is the overlap of a small reader's answers with the right ones. The same reader
answers for every layer, so a higher score means that the layer retrieved better. NoMemory shows it
nothing, and Oracle shows it exactly the turns that hold the answer."""
_DEMO_NEXT = """Next, see every table with: memtk report {folder}
Then compare layers on a real benchmark: docs/tutorial.md shows how."""
_SMALL_JUDGE = (
    "SmolLM2-360M answers and judges here (0.8 GB on first use). So small a model only shows the "
    "pipeline: it accepts nearly any answer as a judge. `memtk run` alone gives a real ranking."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With no arguments: a ranking of four layers on a bundled sample, with no key. "
        "For a grid, give --llm-model or --qa-model several models, with commas between them."
    )
    parser.add_argument("experiment", nargs="?", type=Path, metavar="EXPERIMENT.toml")
    parser.add_argument(
        "--memory-type", action="append", metavar="NAME", help="a layer; repeatable"
    )
    parser.add_argument("--repeats", type=int, metavar="N", help="independent runs, as one row")
    options.add_layer_options(parser, models=options.model_list)
    options.add_dataset_options(parser, required=False)
    options.add_construction_options(parser)
    options.add_search_options(parser)
    options.add_evaluation_options(parser, models=options.model_list)
    options.add_gateway_options(parser)
    options.add_work_options(parser, folder="runs", workers="default: --max-concurrency")


def run(args: argparse.Namespace) -> int:
    from memory_toolkits import api
    from memory_toolkits.cli.experiment import experiment_from
    from memory_toolkits.cli.outcome import dry_run, run_and_report
    from memory_toolkits.planning.experiment import Experiment
    from memory_toolkits.planning.forecast import forecast_work
    from memory_toolkits.planning.planner import plan_runs
    from memory_toolkits.workflows.run import (
        READER,
        SAMPLE_MODEL,
        demo_experiment,
        with_run_defaults,
    )

    base = Experiment.from_file(args.experiment) if args.experiment else None
    experiment = experiment_from(args, base)
    is_demo = not (args.experiment or args.memory_type or args.dataset_path)
    experiment = with_run_defaults(demo_experiment(experiment) if is_demo else experiment)
    if args.dry_run:
        return dry_run(experiment, lambda gateway: forecast_work(plan_runs(experiment), gateway))
    explains = (
        is_demo
        and experiment.qa_model == READER
        and not (args.dataset_type or args.judge_model or args.retrieval_only)
    )
    if explains:
        say(*_DEMO_OPENING.splitlines())
    elif experiment.llm_model == SAMPLE_MODEL and not (
        experiment.retrieval_only
        or experiment.no_judge
        or experiment.qa_model
        or experiment.judge_model
    ):
        say(_SMALL_JUDGE)
    status = run_and_report(
        lambda progress: api.run(experiment, progress=progress), _DEMO_READING if explains else ""
    )
    if explains:
        say(*_DEMO_NEXT.format(folder=shlex.quote(str(experiment.output_dir))).split("\n"))
    return status

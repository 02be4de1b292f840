"""`memtk train-extractor`"""

import argparse
import shlex
from pathlib import Path

from memory_toolkits.cli import options
from memory_toolkits.cli.printing import say
from memory_toolkits.workflows.extractor.recipe import Recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", nargs="?", type=Path, metavar="RECIPE.toml", help="holds flags")
    for name, field in Recipe.model_fields.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar="X", help=field.description)
    options.add_dataset_options(parser, required=False)


def run(args: argparse.Namespace) -> int:
    from memory_toolkits import api
    from memory_toolkits.planning.experiment import Experiment

    names = Recipe.model_fields | Experiment.model_fields
    given = {
        name: value for name, value in vars(args).items() if name in names and value is not None
    }
    folder = api.train_extractor(args.recipe, **given)
    say(f"Trained. Use it with --set {shlex.quote(f'extractor_model=local:{folder}')}")
    return 0

"""`memtk check-layer`: the conformance checks, with the models that the user names."""

import argparse

from memory_toolkits.cli.options import add_gateway_options, add_layer_options, gateway_settings
from memory_toolkits.cli.printing import say

_FAILED_ITEMS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "memory_type", nargs=1, metavar="NAME", help="a layer's name, module:Class, or a URL"
    )
    add_layer_options(parser)
    add_gateway_options(parser)


def run(args: argparse.Namespace) -> int:
    from memory_toolkits.cli.experiment import experiment_from
    from memory_toolkits.inference_utils.calls.gateway import Gateway
    from memory_toolkits.planning.planner import layer_choices, require_llm
    from memory_toolkits.workflows.conformance import check_layer

    [name] = args.memory_type
    if "://" in name:
        args.memory_type, args.set = ["Remote"], [*(args.set or ()), f"url={name}"]
    [choice] = layer_choices(experiment_from(args))
    build = choice.build(None)
    require_llm(build, searching=True)
    failures = 0
    with Gateway(gateway_settings(args)) as gateway:
        for model in build.models(searching=True):
            gateway.require(model)
        for check in check_layer(build.layer, build.config, gateway):
            failures += check.problem is not None
            verdict = (
                f"FAIL  {check.name}: {check.problem}" if check.problem else f"ok    {check.name}"
            )
            say(*verdict.split("\n"))
        calls = sum(usage.calls for usage in gateway.spent.totals())
    outcome = f"fails {failures} of the checks" if failures else "passes"
    made = "" if build.outside_system else f" Chat calls made: {calls}."
    say(f"{name if '://' in name else build.name} {outcome}.{made}")
    return _FAILED_ITEMS if failures else 0

"""`memtk serve-layer`: any layer at a URL, for the Remote layer of another process."""

import argparse
import logging
import shlex
from pathlib import Path

from memory_toolkits.cli.listening import access_from, add_server_options, listen, serve, url_of
from memory_toolkits.cli.options import add_gateway_options, add_layer_options, gateway_settings
from memory_toolkits.core.errors import InputError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "memory_type", nargs=1, metavar="NAME", help="a layer's name, or module:Class"
    )
    add_server_options(parser, port=8100).add_argument(
        "--data-dir",
        type=Path,
        default=Path("served"),
        metavar="DIR",
        help="for the memories and their recorded calls (default served)",
    )
    add_layer_options(parser)
    add_gateway_options(parser)


def run(args: argparse.Namespace) -> int:
    access = access_from(args)
    from memory_toolkits.cli.experiment import experiment_from
    from memory_toolkits.core.storage import safe_name
    from memory_toolkits.inference_utils.calls.gateway import Gateway
    from memory_toolkits.inference_utils.calls.resources import Resources
    from memory_toolkits.planning.planner import layer_choices, require_llm
    from memory_toolkits.server.layer_app import ServedLayer, make_layer_app
    from memory_toolkits.workspace.documents import locked

    [choice] = layer_choices(experiment_from(args))
    build, resources = choice.build(None), Resources(gateway_settings(args))
    if build.is_shown_evidence:
        raise InputError(f"{build.name} needs the gold evidence, which never leaves the run.")
    require_llm(build, searching=True)
    with Gateway(shared=resources) as gateway:
        for model in build.models(searching=True):
            gateway.require(model)
    if args.data_dir.is_file():
        raise InputError(f"{args.data_dir} is a file, not a folder.")
    folder = args.data_dir.absolute() / f"{safe_name(build.name)}-{build.id}"

    def refuse() -> None:
        raise InputError(f"Another server is using {folder}. Choose another --data-dir.")

    with listen(args.host, args.port) as listener, locked(folder, refuse):
        app = make_layer_app(ServedLayer(build, folder, resources), access)
        url = url_of(listener)
        settings = [f"url={url}", f"name={build.name}"] + [
            "own_answers=true"
        ] * build.answers_itself
        flags = shlex.join(word for setting in settings for word in ("--set", setting))
        logger.info("Serving %s at %s from %s", build.name, url, folder)
        logger.info("Use it with: memtk run --memory-type Remote %s", flags)
        serve(app, listener)
    return 0

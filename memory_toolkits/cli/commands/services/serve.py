"""`memtk serve`: AtomMem over HTTP, with a chat page."""

import argparse
import logging
from typing import TYPE_CHECKING

from memory_toolkits.cli.listening import access_from, add_server_options, listen, serve, url_of
from memory_toolkits.cli.live_options import add_memory_options, layer_settings
from memory_toolkits.cli.options import gateway_settings
from memory_toolkits.core.errors import import_extra

if TYPE_CHECKING:
    from memory_toolkits.layers.atommem import AtomMemConfig

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = add_server_options(parser, port=8000).add_argument
    add("--fixed-endpoints", action="store_true", help="users may not choose their own endpoints")
    add_memory_options(parser)


def run(args: argparse.Namespace) -> int:
    access = access_from(args)
    import_extra("fastapi_offline", "server")
    from memory_toolkits.live.opening import checked_folder, live_config, require_models
    from memory_toolkits.server.app import make_app
    from memory_toolkits.server.service import Service

    config, limits = live_config(layer_settings(args), "AtomMem"), gateway_settings(args)
    require_models(config, limits)
    data_dir = checked_folder(args.data_dir)
    with listen(args.host, args.port) as listener:
        data_dir.mkdir(parents=True, exist_ok=True)
        service = Service(data_dir, config, limits, may_choose_endpoints=not args.fixed_endpoints)
        _announce(url_of(listener), config)
        serve(make_app(service, access), listener)
    return 0


def _announce(address: str, config: "AtomMemConfig") -> None:
    from memory_toolkits.live.opening import DEFAULT_MODEL

    logger.info("Chat at %s/ and read about the API at %s/docs", address, address)
    logger.info("Model: %s. Embedder: %s.", config.llm_model, config.embedder_name())
    if config.llm_model == DEFAULT_MODEL:
        logger.info("So small a model only demonstrates the memory. Name another with --llm-model.")

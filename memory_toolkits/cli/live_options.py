"""Flags of the commands that open live memories or read chat logs."""

import argparse
from pathlib import Path
from typing import Any

from memory_toolkits.cli.options import (
    add_gateway_options,
    add_layer_options,
    gateway_settings,
    parse_settings,
)
from memory_toolkits.core.errors import InputError


def add_memory_options(parser: argparse.ArgumentParser) -> None:
    folder = "holds the users' memories"
    parser.add_argument("--data-dir", type=Path, metavar="DIR", required=True, help=folder)
    add_layer_options(parser)
    add = parser.add_argument_group(
        "fact extractor", "Its key is read from ATOMMEM_FACT_EXTRACTOR_API_KEY."
    ).add_argument
    add("--extractor-model", metavar="MODEL", help="by default the layer's model")
    add("--extractor-base-url", metavar="URL", help="by default the layer's endpoint")
    add_gateway_options(parser)


def layer_settings(args: argparse.Namespace) -> dict[str, Any]:
    """AtomMem's, from config files, then flags, then --set."""
    from memory_toolkits.core.validation import respell_keys
    from memory_toolkits.layers.atommem import AtomMemConfig
    from memory_toolkits.layers.interface.settings import read_config_file

    assigned = {
        key.partition(".")[2] if key.casefold().startswith("atommem.") else key: value
        for key, value in parse_settings(args.set).items()
    }
    names = ("llm_model", "embedder", "extractor_model", "extractor_base_url")
    flags = {name: getattr(args, name) for name in names if getattr(args, name)}
    settings: dict[str, Any] = {}
    for given in (*map(read_config_file, args.config_path or ()), flags, assigned):
        settings |= respell_keys(given, AtomMemConfig.model_fields, "AtomMem")
    return settings | {"models": args.models, "api_config_path": args.api_config_path}


def memory_settings(args: argparse.Namespace) -> dict[str, Any]:
    """All that `LiveMemory` takes."""
    from memory_toolkits.live.opening import Limits

    limits = gateway_settings(args)
    return layer_settings(args) | {name: getattr(limits, name) for name in Limits.model_fields}


def add_log_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", type=Path, metavar="LOG", help="CSV or JSON Lines of messages")
    add = parser.add_argument_group("reading the log").add_argument
    fields = "the column for conversation, time, role, speaker or text; repeatable"
    add("--column", action="append", metavar="FIELD=NAME", help=fields)
    add("--date-order", metavar="ORDER", help="dmy, mdy or ymd, for dates such as 01/02/24")


def log_settings(args: argparse.Namespace) -> dict[str, Any]:
    pairs = [assignment.partition("=") for assignment in args.column or ()]
    if not all(field and name for field, _, name in pairs):
        raise InputError("--column takes FIELD=NAME, such as text=Body.")
    return {"columns": {field: name for field, _, name in pairs}, "date_order": args.date_order}

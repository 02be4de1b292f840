"""Flags that several commands share. One that is not given is None, and its default applies."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import InputError
from memory_toolkits.inference_utils.settings import GatewaySettings

DATASET_TYPES = "LoCoMo, LongMemEval, BEAM, PersonaMem, DialSim, JSONL or a plug-in"


def _positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError("should be above 0")
    return float(text)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("should be a whole number above 0")
    return int(text)


def _dollars(text: str) -> float:
    try:
        if 0 <= (amount := float(text.removeprefix("$"))) < float("inf"):
            return amount
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("should be an amount of dollars, such as 2.50")


def model_list(text: str) -> list[str]:
    """Commas make a grid. A repeated flag does not: scripts rely on the last one winning."""
    return [name.strip() for name in text.split(",") if name.strip()] or [""]


def add_switch(group: Any, flag: str, description: str) -> None:
    group.add_argument(flag, action="store_true", default=None, help=description)


def add_gateway_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("endpoints and money").add_argument
    add("--models", type=Path, metavar="FILE", help="TOML with a [models.KEY] table for each model")
    add("--api-config-path", type=Path, metavar="FILE", help="JSON with api_keys and base_urls")
    add("--max-concurrency", type=_count, metavar="N", help="requests in flight (default 16)")
    add("--request-timeout", type=_positive, metavar="S", help="seconds for a reply (default 120)")
    add("--retry-seconds", type=_positive, metavar="S", help="patience with a fault (default 40)")
    add("--device", metavar="NAME", help="for local: models: cpu (default), cuda, cuda:N or mps")
    add("--max-cost", type=_dollars, metavar="DOLLARS", help="stop before spending more in all")
    add("--prices", type=Path, metavar="FILE", help="prices that add to the built-in table")


def gateway_settings(args: argparse.Namespace) -> GatewaySettings:
    names = ("max_concurrency", "request_timeout", "retry_seconds", "max_cost")
    given = {name: getattr(args, name) for name in names} | {
        "prices_path": args.prices,
        "device": args.device,
    }
    return GatewaySettings(**{name: value for name, value in given.items() if value is not None})


def add_layer_options(parser: argparse.ArgumentParser, *, models: Any = str) -> None:
    add = parser.add_argument_group("layer settings").add_argument
    add("--config-path", type=Path, action="append", metavar="FILE", help="a layer's JSON config")
    add(
        "--llm-model",
        type=models,
        metavar="MODEL",
        help="the layer's model: NAME, local:REPO or vllm:REPO",
    )
    add("--embedder", metavar="MODEL", help="NAME or local:REPO (default: local all-MiniLM-L6-v2)")
    add("--set", action="append", metavar="[LAYER.]KEY=VALUE", help="a layer setting; repeatable")


def parse_settings(assignments: Sequence[str] | None) -> dict[str, Any]:
    """The values stay text for the layer's config to convert, unless they are JSON structures."""
    settings: dict[str, Any] = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not (key and equals):
            raise InputError("--set takes KEY=VALUE.")
        try:
            settings[key] = json.loads(value) if value[:1] in "[{" or value == "null" else value
        except (ValueError, RecursionError):
            settings[key] = value
    return settings


def add_dataset_options(parser: argparse.ArgumentParser, *, required: bool) -> None:
    group = parser.add_argument_group("dataset")
    add = group.add_argument
    add("--dataset-type", required=required, metavar="NAME", help=DATASET_TYPES)
    add("--dataset-path", required=required, metavar="FILE", help="a file, or the word sample")
    add("--sample-size", type=_count, metavar="N", help="a random sample of N trajectories")
    add_switch(group, "--stratified", "keep the question types' shares in that sample")
    add("--seed", type=int, metavar="N", help="for the sample (default 42)")
    add("--start-idx", type=int, metavar="N", help="the first trajectory, from 0, after sampling")
    add("--end-idx", type=int, metavar="N", help="the one after the last")
    add("--trajectory", dest="trajectories", action="append", metavar="ID", help="only this one")


def add_construction_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("construction")
    add_switch(group, "--rerun", "build again with fresh calls; the old result stays meanwhile")
    group.add_argument(
        "--message-preprocessor", metavar="MODULE:FUNCTION", help="rewrites each message first"
    )
    group.add_argument(
        "--tokenizer-path", metavar="NAME", help="counts tokens where a server reports none"
    )


def add_search_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("search")
    add = group.add_argument
    add("--top-k", type=int, action="append", metavar="K", help="ranked memories (default 10)")
    add("--max-questions", type=_count, metavar="N", help="the first N of each trajectory")
    add_switch(group, "--include-adversarial", "also ask LoCoMo's category 5")


def add_evaluation_options(parser: argparse.ArgumentParser, *, models: Any = str) -> None:
    group = parser.add_argument_group("evaluation")
    add = group.add_argument
    add("--qa-model", type=models, metavar="MODEL", help="answers the questions")
    add("--judge-model", metavar="MODEL", help="judges the answers")
    add_switch(group, "--retrieval-only", "score the retrieval, with no answering or judging")
    add_switch(group, "--no-judge", "answer and score, and rank by a metric that needs no judge")
    add("--answer-prompt", metavar="NAME", help="standard, or brief for small readers")
    add("--redo", metavar="STAGE", help="search, answer or judge: from there on, call afresh")
    add("--context-budget", type=_count, action="append", metavar="N", help="most context tokens")
    add("--max-answer-tokens", type=_count, metavar="N", help="an answer's limit (default 512)")
    add("--prompts-dir", metavar="DIR", help="prompt files that replace the built-in ones")
    add("--extra-metric", dest="extra_metrics", action="append", help="meteor or sbert")
    add("--errata", metavar="FILE", help="an audit of the gold: also score without faulty answers")
    add("--qa-batch-size", type=_count, metavar="N", help="most answers in flight")
    add("--judge-batch-size", type=_count, metavar="N", help="most verdicts in flight")


def add_work_options(parser: argparse.ArgumentParser, *, folder: str, workers: str | None) -> None:
    group = parser.add_argument_group("work")
    add = group.add_argument
    add("--output-dir", metavar="DIR", help=f"for results and the workspace (default {folder})")
    add_switch(group, "--dry-run", "estimate calls, tokens and dollars, and send nothing")
    if workers:
        add("--num-workers", type=_count, metavar="N", help=f"trajectories at once ({workers})")
        add("--scheduler", metavar="ADDRESS", help="run trajectories on this Dask cluster")

"""Chooses the command, and turns errors into messages and exit statuses."""

import argparse
import gc
import importlib
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from memory_toolkits.cli.printing import say
from memory_toolkits.cli.process import hide_deprecations, tune_memory
from memory_toolkits.core.errors import FatalError, MemtkError, disk_error
from memory_toolkits.core.plugins import describe_crash
from memory_toolkits.inference_utils.environment import load_env_file

INTERRUPTED = 130
PIPE_CLOSED = 141

_COMMANDS_BY_FOLDER = {
    "stages": {
        "run": "run all three stages for one or more layers, and print the leaderboard",
        "construct": "stage 1: build one layer's memories",
        "search": "stage 2: retrieve memories for each question",
        "evaluate": "stage 3: answer, judge and score a search file",
        "score": "score predictions made elsewhere",
    },
    "results": {
        "report": "write the leaderboard of finished or partial runs; calls no model",
        "explain": "show everything about one question; calls no model",
        "compare": "show what changed between two output folders, or gate a change in CI",
        "remove": "take a row off the leaderboard",
    },
    "checks": {
        "audit-judge": "measure how often a judge accepts wrong answers and rejects right ones",
        "check-layer": "test that a layer keeps the harness's contract",
        "check-model": "try a model's key, replies and price, and list the layers that it can run",
    },
    "data": {
        "download": "fetch a benchmark's official files",
        "make-questions": "have a model write a dataset of questions about your own chat log",
        "train-extractor": "fine-tune a fact extractor for AtomMem",
        "extract": "write a facts_dir with any extractor, and measure its facts",
    },
    "services": {
        "serve": "serve AtomMem over HTTP, with a chat page",
        "serve-layer": "offer any layer over HTTP, for the Remote layer of another process",
        "mcp": "offer one user's live memory as MCP tools, over stdio",
        "backfill": "load a chat log into live memories, one user for each customer",
    },
}
COMMANDS = {name: text for each in _COMMANDS_BY_FOLDER.values() for name, text in each.items()}
_RESUMABLE = (
    "extract", "train-extractor",
    "run", "construct", "search", "evaluate", "score", "audit-judge", "make-questions", "backfill",
)  # fmt: skip


class _Messages(logging.Handler):
    """Looks up stderr each time, since a live display replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        _say(prefix + record.getMessage())


class _ShowVersion(argparse.Action):
    """Reads the package's metadata only when asked, which keeps `--help` quick."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from memory_toolkits.core.plugins import own_version

        say(f"memtk {own_version()}")
        parser.exit()


def _say(message: str) -> None:
    with suppress(BrokenPipeError):  # Paid work goes on, whoever has stopped listening.
        say(*message.split("\n"), file=sys.stderr)


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    """Only the chosen command's module is imported, which keeps `--help` quick."""
    parser = argparse.ArgumentParser(
        prog="memtk", description="Benchmark long-term memory layers for LLM agents."
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        # An abbreviation that works today would break when a flag is added.
        command = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        if arguments and arguments[0] == name:
            folder = next(key for key, each in _COMMANDS_BY_FOLDER.items() if name in each)
            module = importlib.import_module(
                f"memory_toolkits.cli.commands.{folder}.{name.replace('-', '_')}"
            )
            module.add_arguments(command)
            command.set_defaults(handler=module.run)
    return parser


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser(arguments)
    args, unknown = parser.parse_known_args(arguments or ["--help"])
    if unknown:  # Only flags are quoted: a value may be a key.
        flags = " ".join(word.partition("=")[0] for word in unknown if word.startswith("--"))
        problem = f"does not take {flags or 'these extra arguments'}"
        parser.exit(2, f"Error: memtk {args.command} {problem}. See its --help.\n")
    return args


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        args = _parse(sys.argv[1:] if arguments is None else arguments)
    except SystemExit as stop:
        return int(stop.code or 0)
    logger, messages = logging.getLogger("memory_toolkits"), _Messages()
    logger.addHandler(messages)
    logger.setLevel(logging.INFO)
    resume = " Finished calls are saved: the same command goes on from here."
    resume = resume if args.command in _RESUMABLE else ""
    try:
        load_env_file()
        status: int = args.handler(args)
        sys.stdout.flush()
    except BrokenPipeError:
        return PIPE_CLOSED
    except KeyboardInterrupt:
        _say(f"Interrupted.{resume}")
        return INTERRUPTED
    except (Exception, SystemExit) as caught:
        if isinstance(caught.__context__, BrokenPipeError):  # Rich exits by itself.
            return PIPE_CLOSED
        error = disk_error(caught) if isinstance(caught, OSError) else caught
        if isinstance(caught, SystemExit):
            error = FatalError(
                f"Code that this command ran has ended it: {describe_crash(caught)}."
            )
        if os.environ.get("MEMTK_DEBUG") or not isinstance(error, MemtkError):
            _say(traceback.format_exc())
        _say(f"Error: {error}{resume if isinstance(error, FatalError) else ''}")
        return error.exit_status if isinstance(error, MemtkError) else 1
    finally:
        logger.removeHandler(messages)
    return status


def console(*command: str) -> NoReturn:
    """The entry point of `memtk` and of the three scripts, which pass their command."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's stop is a Ctrl-C.
    logging.getLogger("memory_toolkits").propagate = False  # Libraries configure the root logger.
    tune_memory()
    hide_deprecations()
    status = main([*command, *sys.argv[1:]])
    if status in (1, INTERRUPTED, PIPE_CLOSED):
        # Abandoned threads may be inside torch or a library, and would abort a normal exit.
        with suppress(BrokenPipeError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)
    gc.freeze()  # Spares the interpreter a last scan of everything on its way out.
    sys.exit(status)

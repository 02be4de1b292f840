"""The list of commands, their parser, and their reference. All come from the declarations."""

import argparse
import inspect
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import memory_toolkits
from memory_toolkits.cli.process import say
from memory_toolkits.core.options import Option, Options
from memory_toolkits.planning import commands as c

# A command is done by the function of its name, in the module that it is listed under.
BY_MODULE: dict[str, tuple[type[Options], ...]] = {
    "stages": (c.Run, c.Construct, c.Search, c.Evaluate, c.Score),
    "results": (c.Report, c.Explain, c.Memories, c.Compare, c.Export, c.Verify, c.Remove),
    "checks": (c.AuditJudge, c.CheckLayer, c.CheckModel),
    "data": (c.Download, c.MakeQuestions, c.TrainExtractor, c.Extract),
    "services": (c.Serve, c.ServeLayer, c.Mcp, c.Backfill),
}
COMMANDS = {
    re.sub(r"\B([A-Z])", r"-\1", command.__name__).lower(): command
    for listed in BY_MODULE.values()
    for command in listed
}


class _ShowVersion(argparse.Action):
    """Reads the package's metadata only when asked, which keeps `--help` quick."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from memory_toolkits.core.plugins import own_version

        say(f"memtk {own_version()}")
        parser.exit()


def make_parser(chosen: str) -> argparse.ArgumentParser:
    """It gives the flags' text under their Python keywords, and leaves out what is not given."""
    parser = argparse.ArgumentParser(
        prog="memtk", description="Benchmark long-term memory layers for LLM agents."
    )
    parser.add_argument(
        "--version",
        action=_ShowVersion,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version and exit",
    )
    parsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        summary, _, notes = (inspect.getdoc(command) or "").partition("\n\n")
        # An abbreviation that works today would break when a flag is added.
        own = parsers.add_parser(
            name, help=summary, description=summary, epilog=notes, allow_abbrev=False
        )
        groups: dict[str, argparse._ActionsContainer] = {"": own}
        for option in command.offered() if name == chosen else ():
            if option.heading not in groups:
                groups[option.heading] = own.add_argument_group(option.heading)
            # A recipe may hold what is required.
            _add(groups[option.heading], option, option.required and command != c.TrainExtractor)
    return parser


def _add(group: argparse._ActionsContainer, option: Option, required: bool) -> None:
    shown: dict[str, Any] = {"help": option.help or argparse.SUPPRESS, "default": argparse.SUPPRESS}
    if not option.flag:
        nargs = ("+" if required else "*") if option.repeats else (None if required else "?")
        group.add_argument(option.keyword, nargs=nargs, metavar=option.metavar, **shown)
    elif len(words := option.metavar.split()) > 1:
        group.add_argument(option.flag, nargs=len(words), metavar=tuple(words), **shown)
    elif option.metavar:
        shown |= {"action": "append" if option.repeats else "store", "metavar": option.metavar}
        group.add_argument(option.flag, required=required, **shown)
    else:
        group.add_argument(option.flag, action="store_true", **shown)


def with_flags(message: str, command: str) -> str:
    """A complaint about options, which names them as the command line does."""
    if not message.startswith("options: "):
        return message
    for each in COMMANDS[command].offered():
        message = re.sub(rf"'{each.field}[.\d]*':", f"{each.flag or each.metavar}:", message)
    return message.removeprefix("options: ")


def command_reference() -> Iterator[str]:
    """Lines of Markdown: a section for each command, with a table of its arguments and flags."""
    for name, command in COMMANDS.items():
        yield from (f"## memtk {name}", "", inspect.getdoc(command) or "", "")
        yield from ("| Option | Meaning |", "|---|---|")
        for each in filter(lambda option: option.help, command.offered()):
            spelt = " ".join(filter(None, (each.flag, each.metavar)))
            yield f"| `{spelt}` | {each.help}{' (required)' * each.required} |"
        yield ""


def python_reference() -> Iterator[str]:
    """Lines of Markdown: a section for each public function, and for `LiveMemory`."""
    for name in dir(memory_toolkits):
        public = getattr(memory_toolkits, name)
        if inspect.isfunction(public) or name == "LiveMemory":
            parameters = inspect.signature(public).parameters.values()
            plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
            text = inspect.getdoc(public.__init__ if inspect.isclass(public) else public) or ""
            text = re.sub(r"\n    (\w+):", r"\n- `\1`:", text.replace("Keywords:", "Keywords:\n"))
            yield from (f"## {name}", "", "```text", f"{name}{plain}", "```", "", text, "")

"""Download the benchmarks' official files and check their hashes."""

import argparse
import shlex
from pathlib import Path

from memory_toolkits.cli.printing import say
from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.datasets.official import OFFICIAL_FILES, OfficialFile

_DEFAULT_NAMES = ("locomo", "longmemeval-oracle", "longmemeval-s")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choices = ", ".join(f"{name} ({_megabytes(file)})" for name, file in OFFICIAL_FILES.items())
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{choices}; by default the first three"
    )
    parser.add_argument(
        "--output-dir", type=Path, default=Path("data"), help="where to put them (default: data)"
    )
    parser.add_argument(
        "--base-url", metavar="URL", help="a mirror that holds the files under their official names"
    )


def run(args: argparse.Namespace) -> int:
    files = list(dict.fromkeys(_official_file(name) for name in args.names or _DEFAULT_NAMES))
    for credit in dict.fromkeys(file.credit for file in files):
        say(*credit.split("\n"))
    for file in files:
        for each in filter(None, (file.needs, file)):
            path = _download(each, args.output_dir.expanduser(), args.base_url)
        say(f"  Use --dataset-type {file.dataset_type} --dataset-path {shlex.quote(str(path))}")
    return 0


def _official_file(name: str) -> OfficialFile:
    file = OFFICIAL_FILES.get(name.casefold().replace("_", "-"))
    if file is None:
        raise InputError(
            f"Unknown dataset '{name}'.{did_you_mean(name, OFFICIAL_FILES)} "
            f"Choose from {', '.join(OFFICIAL_FILES)}."
        )
    return file


def _download(file: OfficialFile, folder: Path, base_url: str | None) -> Path:
    from rich import progress as bars
    from rich.console import Console

    from memory_toolkits.datasets.fetch import fetch

    console = Console(stderr=True)
    say(f"{file.file_name} ({_megabytes(file)})")
    with bars.Progress(
        bars.BarColumn(),
        bars.DownloadColumn(),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(file.file_name, total=file.size)
        fetched = fetch(file, folder, base_url, lambda done: bar.update(task, completed=done))
    if fetched.displaced:
        say(f"  The file that was there is not the official one. It is now {fetched.displaced}.")
    say(f"  {'Downloaded' if fetched.downloaded else 'Already there'}; SHA-256 verified.")
    return fetched.path


def _megabytes(file: OfficialFile) -> str:
    return f"{file.size / 1e6:,.0f} MB"

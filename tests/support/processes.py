"""Finds the processes that a command under test has started, on Linux."""

import time
from contextlib import suppress
from pathlib import Path


def working_in(folder):
    """Children work in temporary folders, so give the command a TMPDIR of its own."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append(process.name)
    return found


def left_in(folder, seconds=30):
    deadline = time.monotonic() + seconds
    while (found := [*working_in(folder), *folder.glob("*/.env")]) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found

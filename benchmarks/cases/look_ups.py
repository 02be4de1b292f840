"""Finding recorded replies in a workspace that holds a million."""

import time
from contextlib import closing

from benchmarks.bench import Bench, Row
from memory_toolkits.inference_utils.calls.journal import JournalWriter
from memory_toolkits.workspace.documents import Workspace
from memory_toolkits.workspace.reuse import Origin, Recorded, note_origin

_HISTORIES, _BUILDS, _CALLS = 10, 50, 2000
_TARGET_FIRST_SECONDS, _TARGET_MILLISECONDS = 2.0, 1.0


def look_ups(bench: Bench) -> list[Row]:
    workspace, calls = Workspace(bench.scratch / "runs"), 4 if bench.quick else _CALLS
    for history in range(_HISTORIES):
        for build in range(_BUILDS):
            memory = workspace.memories / "Layer" / f"history{history}-{build:020x}"
            note_origin(memory, Origin())
            with closing(JournalWriter(memory / "g1" / "journal" / "construction")) as journal:
                for number in range(build * calls, (build + 1) * calls):
                    journal.append({"id": f"{number:020x}.1.0.0", "reply": "word " * 200})
    home = workspace.memories / "Layer" / "history0-new" / "g1"
    lender = Recorded(workspace).lender(home, "history0", "construction", None)
    assert lender is not None
    started = time.perf_counter()
    list(lender.rounds("absent.1", []))
    opened = time.perf_counter()
    wanted = range(0, _BUILDS * calls, _BUILDS)
    found = sum(any(lender.rounds(f"{number:020x}.1", [])) for number in wanted)
    first, each = opened - started, (time.perf_counter() - opened) / len(wanted) * 1000
    return [
        Row(
            f"Look-ups among {_HISTORIES * _BUILDS * calls:,} replies to {_HISTORIES} histories",
            f"{first:.2f} s for a history's first, then {each:.2f} ms each",
            "",
            f"{_TARGET_FIRST_SECONDS} s, then {_TARGET_MILLISECONDS} ms",
            found == len(wanted)
            and first <= _TARGET_FIRST_SECONDS
            and each <= _TARGET_MILLISECONDS,
        )
    ]

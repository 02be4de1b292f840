"""NaiveRAG on ranges of a generated file that has LongMemEval-M's shape."""

import random
import shutil
import string
from datetime import datetime, timedelta
from pathlib import Path

import orjson

from benchmarks.bench import Bench, Row
from benchmarks.measure import CHAT_MODEL, Measurement, memtk
from benchmarks.replies import DIMENSIONS, Json

# 500 histories of 500 sessions, each of 11 turns that average 950 characters, make 2.7 GB.
_TURNS_A_SESSION = 11
_CHARACTERS = {"user": (60, 400), "assistant": (800, 2750)}
_GIGABYTE = 10**9


def large_file(bench: Bench) -> list[Row]:
    histories, sessions = (40, 5) if bench.quick else (500, 500)
    path, tenth = bench.scratch / "longmemeval_m.json", histories // 10
    _generate(path, histories, sessions)
    runs = {size: _last(bench, path, histories, size) for size in (1, tenth // 2, tenth)}
    rows = [
        Row(
            f"NaiveRAG on the last {size} of {histories} histories in a "
            f"{path.stat().st_size / _GIGABYTE:.2f} GB file",
            f"{run.peak_bytes / _GIGABYTE:.2f} GB at the peak; "
            f"{run.seconds:.1f} s ({run.cpu_seconds:.1f} s of CPU)",
            f"{sum(entry.texts for entry in run.log):,} texts embedded",
            "1 GB",
            run.peak_bytes < _GIGABYTE,
        )
        for size, run in runs.items()
    ]
    half, whole = ((runs[n].seconds - runs[1].seconds) / (n - 1) for n in (tenth // 2, tenth))
    linear = Row(
        f"Time for each further history, up to {tenth}",
        f"{whole:.2f} s",
        f"{half:.2f} s up to {tenth // 2}",
        "linear: 1.2 × that",
        whole <= 1.2 * half,
    )
    return [*rows, linear]


def _last(bench: Bench, path: Path, histories: int, size: int) -> Measurement:
    folder = bench.scratch / f"last-{size}"
    run = memtk(
        folder,
        *("run", "--memory-type", "NaiveRAG", "--llm-model", CHAT_MODEL),
        *("--embedder", f"benchmark-{DIMENSIONS}", "--dataset-type", "LongMemEval"),
        *("--dataset-path", path, "--start-idx", histories - size, "--end-idx", histories),
        latency=bench.latency(0.05),
    )
    shutil.rmtree(folder)
    return run


def _generate(path: Path, histories: int, sessions: int) -> None:
    chance = random.Random(0)
    letters = string.ascii_lowercase
    words = ["".join(chance.choices(letters, k=chance.randint(2, 9))) for _ in range(5000)]
    prose = " ".join(chance.choices(words, k=200_000))
    with path.open("wb") as stream:
        for number in range(histories):
            stream.write(b",\n" if number else b"[")
            stream.write(orjson.dumps(_history(number, sessions, prose, chance)))
        stream.write(b"]")


def _history(number: int, sessions: int, prose: str, chance: random.Random) -> Json:
    """Each text begins with its place, so no two are equal and the cache saves nothing."""

    def turn(session: int, position: int) -> Json:
        role = "assistant" if position % 2 else "user"
        start, length = chance.randrange(len(prose) - 3000), chance.randint(*_CHARACTERS[role])
        text = f"{number}.{session}.{position} {prose[start : start + length]}"
        return {"role": role, "content": text}

    haystack = [[turn(s, p) for p in range(_TURNS_A_SESSION)] for s in range(sessions)]
    # As in real chat, some text lies outside Latin-1, which makes Python's strings wider.
    for session in haystack:
        session[1]["content"] += " — that’s all."
    evidence = chance.randrange(sessions)
    haystack[evidence][0]["has_answer"] = True
    times = [datetime(2022, 1, 1) + timedelta(hours=9 * n) for n in range(sessions + 1)]
    *dates, asked = (f"{time:%Y/%m/%d (%a) %H:%M}" for time in times)
    return {
        "question_id": f"generated{number}",
        "question_type": "single-session-user",
        "question": haystack[evidence][0]["content"][:60] + "?",
        "question_date": asked,
        "answer": "Nothing: the text is random.",
        "answer_session_ids": [f"s{number}x{evidence}"],
        "haystack_dates": dates,
        "haystack_session_ids": [f"s{number}x{session}" for session in range(sessions)],
        "haystack_sessions": haystack,
    }

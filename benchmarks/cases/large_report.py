"""`memtk report` on a sweep of 100 rows, whose results are made up from LoCoMo's text."""

import random
import resource
import shutil
import sys
import time
from pathlib import Path

import orjson

from benchmarks.bench import Bench, Row
from benchmarks.measure import CHAT_MODEL, RSS_UNIT, in_own_process, memtk
from memory_toolkits.core.results import (
    QuestionResult,
    RetrievedText,
    RunResult,
    StageCost,
    Terms,
    TrajectoryResult,
)
from memory_toolkits.core.types import Question, Trajectory
from memory_toolkits.datasets import open_dataset
from memory_toolkits.scoring.prompts import Prompts
from memory_toolkits.workspace.run_index import store_result

_HISTORIES, _LAYERS, _KS = 3, 10, range(2, 22, 2)
_TARGET_MEGABYTES, _TARGET_SECONDS = 236, 2.0


def large_report(bench: Bench) -> list[Row]:
    folder = bench.scratch / "runs"
    rows, questions = in_own_process(store_sweep, bench.locomo(), folder, bench.quick)
    plain = in_own_process(_plain_load, folder) / 1e6
    run = memtk(bench.scratch, "report", folder)
    peak, page = run.peak_bytes / 1e6, folder / "report.html"
    report = Row(
        f"`memtk report` on {rows} rows of {questions} questions",
        f"{peak:.0f} MB at the peak; {run.seconds:.1f} s ({run.cpu_seconds:.1f} s of CPU)",
        f"{plain:.0f} MB to hold the stored results as plain JSON",
        f"{_TARGET_MEGABYTES} MB",
        peak <= _TARGET_MEGABYTES,
    )
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        print("There is no chromium on PATH, so the page is not timed.", file=sys.stderr)
        return [report]
    (empty := bench.scratch / "empty.html").write_text("<!doctype html>")
    (least, _), (seconds, busy) = opening_seconds(chromium, [empty, page])
    opening = Row(
        f"Opening its page of {page.stat().st_size / 1e6:.0f} MB in Chromium",
        f"{seconds:.2f} s ({busy:.2f} s of CPU in its main thread)",
        f"{least:.2f} s for an empty page",
        f"{_TARGET_SECONDS:g} s",
        seconds <= _TARGET_SECONDS,
    )
    return [report, opening]


def opening_seconds(chromium: str, pages: list[Path]) -> list[tuple[float, float]]:
    """Wall and CPU time until each page's first frame after loading."""
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    times = []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=flags)
        for path in pages:
            tab = browser.new_page()
            tools = tab.context.new_cdp_session(tab)
            tools.send("Performance.enable", {"timeDomain": "threadTicks"})
            started = time.perf_counter()
            tab.goto(path.as_uri())
            tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
            seconds = time.perf_counter() - started
            metrics = {
                m["name"]: m["value"] for m in tools.send("Performance.getMetrics")["metrics"]
            }
            times.append((seconds, metrics["TaskDuration"]))
            tab.close()
    return times


def _plain_load(folder: Path) -> int:
    held = [orjson.loads(path.read_bytes()) for path in folder.glob(".memtk/runs/*/scores-*")]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT if held else 0


def store_sweep(locomo: Path, folder: Path, quick: bool) -> tuple[int, int]:
    """Returns the number of rows, and of each one's questions."""
    dataset, chance = open_dataset("LoCoMo", locomo), random.Random(0)
    histories = [dataset.load(index) for index in range(min(_HISTORIES, len(dataset)))]
    prompts = dataset.rules.load_prompts()
    expected = {t.id: [q.id for q in t.questions if not q.adversarial] for t in histories}
    sweep = [(f"Layer{n}", k) for n in range(1 if quick else _LAYERS) for k in _KS]
    for layer, k in sweep:
        run = RunResult(
            run_id=f"{layer}-{k}",
            label=layer,
            layer=layer,
            dataset=dataset.name,
            protocol=dataset.protocol,
            scoring=dataset.rules.summary(),
            terms=Terms(qa_model=CHAT_MODEL, judge_model=CHAT_MODEL),
            settings={"top_k": k},
            expected=expected,
            trajectories=[_history(each, layer, k, prompts, chance) for each in histories],
        )
        store_result(folder, run)
    return len(sweep), sum(map(len, expected.values()))


def _history(
    history: Trajectory, layer: str, k: int, prompts: Prompts, chance: random.Random
) -> TrajectoryResult:
    """Each layer words its memories in its own way, and each answer is new."""
    turns = {turn.id: turn.dated for turn in history.turns}
    memories = [RetrievedText(f"{layer}: {text}", [id_], True) for id_, text in turns.items()]
    asked = [question for question in history.questions if not question.adversarial]
    return TrajectoryResult(
        trajectory_id=history.id,
        questions=[_answer(each, memories, k, prompts, chance) for each in asked],
        memories=memories,
        evidence_turns={id_: turns[id_] for each in asked for id_ in each.gold.evidence},
        stages={stage: StageCost(seconds=1) for stage in ("construction", "search", "answer")},
    )


def _answer(
    question: Question,
    memories: list[RetrievedText],
    k: int,
    prompts: Prompts,
    chance: random.Random,
) -> QuestionResult:
    found = chance.sample(range(len(memories)), min(k, len(memories)))
    answer, is_right = memories[found[0]].shown[-40:], chance.random() < 0.3 + k / 50
    shares = ("f1", "bleu1", "evidence_recall", "recall_in_k_turns", "context_recall")
    gold = question.gold
    asked = {"question": question.query.text, "gold_answer": gold.answer}
    return QuestionResult(
        question_id=question.id,
        question=question.query.text,
        answer=gold.answer,
        category=gold.category,
        evidence=list(gold.evidence),
        retrieved=found,
        source_ids=[id_ for index in found for id_ in memories[index].source_ids or ()],
        turns_cited=k,
        turns_shown=k,
        context_tokens=40 * k + chance.randrange(40),
        search_seconds=chance.random() / 100,
        prediction=answer,
        answer_frame=prompts.answer_prompt("\0", question).split("\0"),
        judge_prompts=[prompts.templates["judge"].fill(asked | {"generated_answer": answer})],
        judge_reply=f'{{"label": "{"CORRECT" if is_right else "WRONG"}"}}',
        metrics={"judge_accuracy": is_right} | {name: chance.random() for name in shares},
        failure_cause=None if is_right else "wrong_answer",
    )

"""Everything that is stored about one question, as text."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.reply_text import printable
from memory_toolkits.core.results import QuestionResult, RetrievedText, RunResult, TrajectoryResult
from memory_toolkits.report.formatting import CAUSE_TITLES, fraction
from memory_toolkits.report.leaderboard import Leaderboard
from memory_toolkits.report.pooling import pool_runs
from memory_toolkits.workspace.upgrade import NOT_RECORDED


def explain_question(runs: Sequence[RunResult], question_id: str, layers: Sequence[str]) -> str:
    """`layers` are names, labels or run ids of the rows to show. None: all."""
    pools = {pool.mean.run_id: pool for pool in pool_runs(runs)}
    wanted = {name.casefold() for name in layers}
    every_row = Leaderboard(runs).rows
    rows = [
        row
        for row in every_row
        if not wanted or wanted & {row.layer.casefold(), row.label.casefold(), row.run_id}
    ]
    if not rows:
        raise InputError(f"No row has that name. They are {', '.join(r.label for r in every_row)}.")
    lines: list[str] = []
    last_gold: list[str] = []
    for row in rows:
        for number, run in enumerate(pools[row.run_id].repeats, start=1):
            title = (
                f"== {row.marked_label}{f', repeat {number}' * (row.repeats > 1)} [{run.run_id}]"
            )
            found = [
                (t, q)
                for t in run.trajectories
                for q in t.questions
                if q.question_id == question_id
            ]
            for trajectory, question in found:
                if (gold := list(_gold(run, trajectory, question)))[:3] != last_gold[:3]:
                    lines += (last_gold := gold)
                lines += ["", title, *_attempt(run, trajectory, question)]
            if not found and any(question_id in names for names in run.expected.values()):
                lines += ["", title, "This row has not reached the question."]
    if not lines:
        ids = [name for run in runs for names in run.expected.values() for name in names]
        raise InputError(
            f"No row has the question '{question_id}'.{did_you_mean(question_id, set(ids))} "
            "questions.jsonl and the report list the ids."
        )
    return "\n".join(map(printable, lines))


def _block(title: str, texts: Iterable[str], otherwise: str = "nothing") -> Iterator[str]:
    yield f"{title}:"
    for text in list(texts) or [otherwise]:
        yield from textwrap.indent(text.expandtabs(), "    ").split("\n")


def _gold(run: RunResult, trajectory: TrajectoryResult, question: QuestionResult) -> Iterator[str]:
    yield f"{question.question_id} ({run.dataset}, {trajectory.trajectory_id}, {question.category})"
    yield f"Question: {question.question}"
    yield f"Gold answer: {question.answer}"
    turns = (f"{turn}  {trajectory.evidence_turns.get(turn, '')}" for turn in question.evidence)
    yield from _block("Evidence", turns, "none is named")


def _attempt(
    run: RunResult, trajectory: TrajectoryResult, question: QuestionResult
) -> Iterator[str]:
    def cites_evidence(memory: RetrievedText) -> bool:
        return not set(question.evidence).isdisjoint(memory.source_ids or ())

    baselines = {name for name, each in run.scoring.metrics.items() if each.measures == "baseline"}
    scores = {n: v for n, v in question.metrics.items() if v is not None and n not in baselines}
    yield question.error or ", ".join(
        f"{n} {fraction(v)}" for n, v in scores.items() if "@" not in n
    )
    if question.failure_cause:
        yield f"Missed: {CAUSE_TITLES[question.failure_cause].lower()}"
    if "search" in trajectory.stages or trajectory.memories:
        if question.evidence:
            stored, title = trajectory.stored_evidence, "Stored from the evidence"
            if stored is None:
                stored, title = trajectory.memories, f"{title}, as far as any search showed it"
            texts = (memory.shown for memory in stored if cites_evidence(memory))
            yield from _block(title, dict.fromkeys(texts))
        retrieved = (
            f"{'*' if cites_evidence(trajectory.memories[index]) else ' '}{place:>2}. "
            f"{'(cut) ' * (index in question.cut)}{trajectory.memories[index].shown}"
            for place, index in enumerate(question.retrieved, start=1)
        )
        yield from _block("Retrieved (* cites evidence)", retrieved)
    if run.terms.qa_model and not run.answers_itself:
        context = question.context(trajectory.memories)
        prompts = [context.join(question.answer_frame)] if question.answer_frame else []
        yield from _block("Answer prompt", prompts, "none" if question.error else NOT_RECORDED)
    if question.prediction is not None:
        yield from _block("Answer", [question.prediction])
    if question.judge_reply:
        asked = question.judge_prompts or [NOT_RECORDED]
        for number, prompt in enumerate(asked, start=1):
            yield from _block("Judge prompt" + f" {number}" * (len(asked) > 1), [prompt])
        yield from _block("Judge's reply", [question.judge_reply])

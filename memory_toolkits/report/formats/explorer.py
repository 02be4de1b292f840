"""The question explorer's data, packed so that whole histories fit in one page."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from memory_toolkits.core.results import QuestionResult, RunResult, TrajectoryResult
from memory_toolkits.report.formatting import category
from memory_toolkits.report.scores import QuestionKey, expected_questions, results_of

# Past this much memory text, a row keeps only each question's evidence and first memories.
ROW_TEXT_LIMIT = 8_000_000
_FIRST_MEMORIES = 10
_EXCERPT_LENGTH = 1000


class Texts:
    """Each distinct text once, however many layers and questions show it."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def number(self, text: str) -> int:
        return self._numbers.setdefault(text, len(self._numbers))

    def as_list(self) -> list[str]:
        return list(self._numbers)


def question_data(
    runs: Sequence[RunResult], faulty: Collection[str], texts: Texts
) -> dict[QuestionKey, dict[str, Any]]:
    questions: dict[QuestionKey, dict[str, Any]] = {}
    for run in runs:
        for trajectory in run.trajectories:
            for question in trajectory.questions:
                key = (trajectory.trajectory_id, question.question_id)
                # Results from earlier releases hold neither options nor a rubric.
                if key not in questions or question.choices or question.rubric:
                    questions[key] = _question(question, trajectory, faulty, texts)
    for history, name in expected_questions(runs[0]):
        unreached = QuestionResult(question_id=name, question="", answer="", category="unfinished")
        if (history, name) not in questions:
            nothing = TrajectoryResult(trajectory_id=history, questions=[])
            questions[history, name] = _question(unreached, nothing, faulty, texts)
    return questions


def to_ranges(numbers: list[int]) -> list[int | tuple[int, int]]:
    """`numbers` in their order, with each rising stretch as (first, one past the last)."""
    if len(numbers) > 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers))):
        return [(numbers[0], numbers[-1] + 1)]
    packed: list[int | tuple[int, int]] = []
    start = 0
    for end, number in enumerate(numbers, start=1):
        if end == len(numbers) or numbers[end] != number + 1:
            packed.append(number if end - start == 1 else (numbers[start], number + 1))
            start = end
    return packed


def _question(
    question: QuestionResult, trajectory: TrajectoryResult, faulty: Collection[str], texts: Texts
) -> dict[str, Any]:
    turns = trajectory.evidence_turns
    return {
        "id": question.question_id,
        "history": trajectory.trajectory_id,
        "text": question.question,
        "answer": question.answer,
        "category": category(question.category),
        "choices": question.choices,
        "rubric": question.rubric,
        "evidence": [(turn, texts.number(turns.get(turn, ""))) for turn in question.evidence],
        "faulty": question.question_id in faulty,
    }


def layer_data(
    run: RunResult, keys: Iterable[QuestionKey], metric: str, texts: Texts
) -> dict[str, Any]:
    size = sum(len(memory.shown) for t in run.trajectories for memory in t.memories)
    abridged = size > ROW_TEXT_LIMIT
    results = {(trajectory, q.question_id): q for trajectory, q in results_of(run)}
    return {
        "abridged": abridged,
        "memories": [(t.trajectory_id, _memories(t, abridged, texts)) for t in run.trajectories],
        "results": [_result(results[key], run, metric) if key in results else None for key in keys],
    }


def _memories(trajectory: TrajectoryResult, abridged: bool, texts: Texts) -> list[Any]:
    """(Index, text number, source ids, ranked) for each memory that the page holds."""
    memories = trajectory.memories
    kept = _essential_memories(trajectory) if abridged else range(len(memories))
    packed = []
    for index in kept:
        memory = memories[index]
        too_long = abridged and len(memory.shown) > _EXCERPT_LENGTH
        text = f"{memory.shown[:_EXCERPT_LENGTH]} […]" if too_long else memory.shown
        packed.append((index, texts.number(text), memory.source_ids, memory.ranked))
    return packed


def _essential_memories(trajectory: TrajectoryResult) -> list[int]:
    gold = {turn for question in trajectory.questions for turn in question.evidence}
    kept = {index for q in trajectory.questions for index in q.retrieved[:_FIRST_MEMORIES]}
    for index, memory in enumerate(trajectory.memories):
        if not gold.isdisjoint(memory.source_ids or ()):
            kept.add(index)
    return sorted(kept)


def _result(question: QuestionResult, run: RunResult, metric: str) -> dict[str, Any]:
    score = None if question.error else question.metrics.get(metric)
    described = run.scoring.metrics.get(metric)
    if score is None and described and described.measures == "correctness":
        score = run.scoring.correctness(question.metrics)  # A file may mix kinds of question.
    fields = {
        "score": None if score is None else round(score, 4),
        "prediction": question.prediction,
        "judge": question.judge_reply,
        "chosen": question.chosen,
        "marks": question.rubric_marks or None,
        "cause": question.failure_cause,
        "error": question.error,
        "tokens": question.context_tokens,
        "retrieved": to_ranges(question.retrieved),
        "cut": to_ranges(question.cut) or None,
        "shortened": question.shortened,
    }
    return {name: value for name, value in fields.items() if value is not None}

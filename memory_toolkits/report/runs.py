"""Ways to read a run."""

from collections.abc import Iterator

from memory_toolkits.core.results import QuestionResult, RunResult
from memory_toolkits.core.storage import digest
from memory_toolkits.report.scores import STANDARD_METRICS

QuestionKey = tuple[str, str]  # Trajectory id, question id.


def results_of(run: RunResult) -> Iterator[tuple[str, QuestionResult]]:
    """Each question's result, after its trajectory's id."""
    for trajectory in run.trajectories:
        for question in trajectory.questions:
            yield trajectory.trajectory_id, question


def expected_questions(run: RunResult) -> list[QuestionKey]:
    """Every question that the run set out to answer, with or without a result."""
    planned = [(trajectory, name) for trajectory, names in run.expected.items() for name in names]
    finished = [(trajectory, question.question_id) for trajectory, question in results_of(run)]
    return list(dict.fromkeys(planned + finished))


def empty_contexts(run: RunResult) -> list[bool]:
    """For each question whose context is known, whether it holds no text."""
    return [
        not question.context(trajectory.memories).strip()
        for trajectory in run.trajectories
        for question in trajectory.questions
        if question.error is None and question.context_tokens is not None
    ]


def with_standard_metrics(run: RunResult) -> RunResult:
    """Every row has them, if only as nulls, so that exports keep their keys."""
    scoring = run.scoring.model_copy(update={"metrics": STANDARD_METRICS | run.scoring.metrics})
    return run.model_copy(update={"scoring": scoring})


def besides_k(run: RunResult) -> str:
    """Equal for the points of one sweep over k."""
    settings = {name: value for name, value in run.settings.items() if name != "top_k"}
    origin = [run.provenance.get(name) for name in ("layer_version", "layer_identity")]
    return digest(run.label, run.dataset, run.terms.model_dump(), settings, origin, run.expected)

"""Ways to read a run."""

from collections.abc import Iterator

from memory_toolkits.core.results import QuestionResult, RunResult
from memory_toolkits.core.storage import digest
from memory_toolkits.datasets.protocols import built_in_rules
from memory_toolkits.report.scores import STANDARD_METRICS
from memory_toolkits.scoring.retrieval import EVIDENCE_RECALL, RECALL_IN_K_TURNS, recall_in_k_turns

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


def described(run: RunResult) -> RunResult:
    """Every row has the standard metrics, if only as nulls, so that exports keep their keys."""
    own = run.scoring if run.scoring.metrics else built_in_rules(run.protocol).summary()
    scoring = own.model_copy(update={"metrics": STANDARD_METRICS | own.metrics})
    if RECALL_IN_K_TURNS.name not in own.metrics:
        _add_recall_in_k_turns(run)
    return run.model_copy(update={"scoring": scoring})


def _add_recall_in_k_turns(run: RunResult) -> None:
    """Rows of 0.1.0 were stored without it."""
    for trajectory in run.trajectories:
        for question in trajectory.questions:
            if question.metrics.get(EVIDENCE_RECALL.name) is not None:
                found = (trajectory.memories[index] for index in question.retrieved)
                ranked = [memory.source_ids for memory in found if memory.ranked]
                recall = recall_in_k_turns(question.evidence, ranked, run.settings.get("top_k"))
                question.metrics.setdefault(RECALL_IN_K_TURNS.name, recall)


def besides_k(run: RunResult) -> str:
    """Equal for the points of one sweep over k."""
    settings = {name: value for name, value in run.settings.items() if name != "top_k"}
    origin = [run.provenance.get(name) for name in ("layer_version", "layer_identity")]
    return digest(run.label, run.dataset, run.terms.model_dump(), settings, origin, run.expected)

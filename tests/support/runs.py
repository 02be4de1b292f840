"""Made-up results, for testing the report without running the stages."""

from memory_toolkits.core.results import (
    QuestionResult,
    RetrievedText,
    RunResult,
    StageCost,
    Terms,
    TrajectoryResult,
    Usage,
)
from memory_toolkits.workspace.upgrade import complete_scoring

JUDGED = Terms(dataset_digest="d", qa_model="answerer", judge_model="judge")


def make_run(name, scores, *, metric="judge_accuracy", terms=JUDGED, **fields):
    """`scores` has a list for each trajectory, in which None stands for a failed question."""
    trajectories = [
        _trajectory(f"t{number}", values, metric) for number, values in enumerate(scores)
    ]
    defaults = {
        "run_id": name,
        "label": name,
        "layer": name,
        "dataset": "Made-up",
        "protocol": "generic",
        "expected": {t.trajectory_id: [q.question_id for q in t.questions] for t in trajectories},
    }
    run = RunResult(terms=terms, trajectories=trajectories, **defaults | fields)
    complete_scoring(run)
    return run


def hits(correct, *, size=20, trajectories=6):
    """Scores with about `correct` right answers in each trajectory."""
    counts = [correct + number % 2 for number in range(trajectories)]
    return [[1.0] * count + [0.0] * (size - count) for count in counts]


def _trajectory(name, scores, metric):
    def spent(dollars):
        usage = Usage(
            model="m", operation="o", calls=2, input_tokens=1000, output_tokens=50, dollars=dollars
        )
        return StageCost(usage=[usage], seconds=1.5)

    return TrajectoryResult(
        trajectory_id=name,
        questions=[_question(name, number, score, metric) for number, score in enumerate(scores)],
        memories=[
            RetrievedText(
                shown=f"Memory {number} of {name}", source_ids=[f"D{number}"], ranked=True
            )
            for number in range(3)
        ],
        evidence_turns={"D1": f"The gold turn of {name}"},
        stages={
            "construction": spent(0.25),
            "search": StageCost(seconds=0.5),
            "answer": spent(0.5),
            "judge": spent(4.0),
        },
    )


def _question(trajectory, number, score, metric):
    return QuestionResult(
        question_id=f"{trajectory}:{number}",
        question=f"Question {number} about {trajectory}?",
        answer="Gold",
        category=("even", "odd")[number % 2],
        evidence=["D1"],
        retrieved=[1, 2] if score else [0, 2],
        source_ids=["D1", "D2"] if score else ["D0", "D2"],
        turns_cited=2,
        turns_shown=2,
        context_tokens=100 + number,
        search_seconds=(number + 1) / 1000,
        prediction=None if score is None or metric == "evidence_recall" else f"Reply {number}",
        metrics={} if score is None else {metric: score},
        failure_cause="not_retrieved" if score == 0 else None,
        error="answer: refusal: the model declined" if score is None else None,
    )

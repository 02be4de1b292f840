"""What the stages hand to the report. The workspace stores these as JSON."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic import BaseModel, Field

STAGES = ("construction", "search", "answer", "judge")

FailureCause = Literal["not_stored", "not_retrieved", "cut_by_budget", "wrong_answer", "unknown"]


@dataclass(frozen=True)
class Metric:
    """A figure from 0 to 1, where higher is better.

    `correctness` is a score that says whether an answer was right, and so explains misses. A
    `baseline` is what some rule of thumb would score, whatever the layer answered.
    """

    name: str
    title: str
    definition: str
    measures: Literal["answer", "correctness", "retrieval", "baseline"] = "answer"
    aggregate: Literal["mean", "mean_of_categories", "mean_of_abstentions"] = "mean"
    of: str | None = None  # The metric whose scores it sums up, if it has none of its own.


class Scoring(BaseModel):
    """What a report needs of a dataset's rules. Stored, since a plug-in may be gone by then."""

    metrics: dict[str, Metric] = Field(default_factory=dict)
    ranking: list[list[str]] = Field(default_factory=list)  # The first tier with scores decides.
    hypothesis_files: bool = False

    def correctness(self, scores: Mapping[str, float | None]) -> float | None:
        """How right one answer was, if any of its scores says so."""
        found = (
            scores.get(n) for n, each in self.metrics.items() if each.measures == "correctness"
        )
        return next((score for score in found if score is not None), None)

    def is_right(self, scores: Mapping[str, float | None]) -> bool | None:
        """Half marks are a miss."""
        correctness = self.correctness(scores)
        return None if correctness is None else correctness > 0.5


class Usage(BaseModel):
    """One model's use for one operation. `calls`, input and output tokens count chat calls."""

    model: str
    operation: str
    calls: int = 0
    input_tokens: int = 0
    cached_input_tokens: int = 0  # Part of `input_tokens`.
    output_tokens: int = 0
    embedding_tokens: int = 0
    seconds: float = 0.0  # Summed over calls, as first measured.
    estimated: bool = False  # The provider reported no usage for some of these.
    dollars: float | None = None  # None: the price is unknown.
    # These are not written while they are empty, since stored usage is part of fingerprints.
    cache_write_tokens: int = Field(default=0, exclude_if=operator.not_)  # Part of `input_tokens`.
    dollars_without_cache: float | None = Field(default=None, exclude_if=operator.not_)
    model_name: str | None = Field(default=None, exclude_if=operator.not_)  # If the id says more.
    provider: str | None = Field(default=None, exclude_if=operator.not_)
    service_tier: str | None = Field(default=None, exclude_if=operator.not_)
    # The values that each parameter had in the requests as they were sent. None: it was left out.
    parameters: dict[str, list[Any]] = Field(default_factory=dict, exclude_if=operator.not_)

    @property
    def name(self) -> str:
        """What its price is listed under. Older records, and services' reports, have only an id."""
        return self.model_name or re.sub(r" \([\w.-]+=.*\)$", "", self.model)


class StageCost(BaseModel):
    usage: list[Usage] = Field(default_factory=list)
    seconds: float = 0.0  # Wall time of this stage on this trajectory.
    ended: float | None = None  # In seconds since the epoch.
    fallbacks: dict[str, int] = Field(default_factory=dict)  # Any makes the row `degraded`.
    write_seconds: float | None = None  # Of construction: what one live turn would wait.
    unreported: bool = Field(default=False, exclude_if=operator.not_)  # `usage` is not all of it.


@dataclass(slots=True)
class RetrievedText:
    shown: str
    source_ids: list[str] | None  # The dataset's own ids.
    ranked: bool


class _Shown(Protocol):
    shown: str


def context_text(
    memories: Sequence[_Shown],
    retrieved: Sequence[int],
    cut: Sequence[int],
    shortened: tuple[int, int] | None,
) -> str:
    """What the answerer reads."""
    left_out, parts = set(cut), dict([shortened] if shortened else [])
    return "\n".join(
        memories[index].shown[: parts.pop(index, None)]
        for index in retrieved
        if index in parts or index not in left_out
    )


@dataclass(slots=True, kw_only=True)
class QuestionResult:
    """No pydantic model, which would take ten times the memory in a report of many rows."""

    question_id: str
    question: str
    answer: str
    category: str
    abstention: bool = False
    choices: tuple[str, ...] = ()
    chosen: str | None = None  # The one of `choices` that the answer names.
    details: dict[str, Any] | None = None  # The gold's, from which a score can be checked.
    rubric: tuple[str, ...] = ()
    rubric_marks: tuple[float | None, ...] = ()  # One for each item, if it was judged.
    evidence: list[str] = field(default_factory=list)
    retrieved: list[int] = field(default_factory=list)  # Indexes into the trajectory's `memories`.
    cut: list[int] = field(default_factory=list)  # Those of `retrieved` that were not shown whole.
    shortened: tuple[int, int] | None = None  # One of those, and how many characters were shown.
    source_ids: list[str] | None = None  # Of the ranked memories, in order.
    turns_cited: int | None = None  # Distinct turns behind the ranked memories.
    turns_shown: int | None = None  # Distinct turns behind all that the answerer was shown.
    context_tokens: int | None = None
    search_seconds: float | None = None
    prediction: str | None = None
    answer_frame: list[str] | None = None  # The answer prompt is these, joined by the context.
    judge_prompts: list[str] = field(default_factory=list)
    judge_reply: str | None = None
    judge_replies: tuple[str, ...] = ()  # The same one by one, if there are several.
    metrics: dict[str, float | None] = field(default_factory=dict)
    failure_cause: FailureCause | None = None  # None unless the question was missed.
    error: str | None = None  # "STAGE: KIND: detail". A failed question counts in no mean.

    def context(self, memories: Sequence[RetrievedText]) -> str:
        return context_text(memories, self.retrieved, self.cut, self.shortened)


class TrajectoryResult(BaseModel):
    trajectory_id: str
    questions: list[QuestionResult]
    memories: list[RetrievedText] = Field(default_factory=list)
    evidence_turns: dict[str, str] = Field(default_factory=dict)  # Turn id -> its text.
    stored_evidence: list[RetrievedText] | None = None  # What the layer made of those turns.
    stages: dict[str, StageCost] = Field(default_factory=dict)  # A stage left out is unknown.
    user_turn_ids: list[str] | None = None  # As `Attempt` has these.
    top_k: int | None = None


class Terms(BaseModel):
    """Rows are comparable when these and their questions are equal."""

    dataset_digest: str | None = None  # None for a search file from elsewhere.
    qa_model: str | None = None  # None in a retrieval-only run.
    judge_model: str | None = None
    answer_prompt: str | None = None  # A digest, as is `judge_prompt`.
    judge_prompt: str | None = None
    official_protocol: str | None = None  # NAME@COMMIT

    def identity(self) -> dict[str, Any]:
        """For stored ids. A later field counts only when it is not at its default."""
        always = {"dataset_digest", "qa_model", "judge_model", "answer_prompt", "judge_prompt"}
        return self.model_dump(include=always) | self.model_dump(exclude_defaults=True)


class RunResult(BaseModel):
    """One leaderboard row before it is summed up."""

    run_id: str
    label: str  # Two runs may share one; the report tells them apart by their settings.
    layer: str
    dataset: str
    protocol: str  # The name of the dataset's rules.
    scoring: Scoring = Field(default_factory=Scoring)
    control: bool = False
    answers_itself: bool = False  # It does not share the answer prompt.
    repeat_of: str | None = None  # The first repeat's id, in the later ones.
    doubts: dict[str, str] = Field(default_factory=dict)  # Known before the run: code -> reason.
    terms: Terms = Field(default_factory=Terms)
    settings: dict[str, Any] = Field(default_factory=dict)  # Flat: top_k, layer settings...
    provenance: dict[str, Any] = Field(default_factory=dict)  # Versions, dates, token counter.
    notes: list[str] = Field(default_factory=list)  # Caveats to show with the row.
    expected: dict[str, list[str]] = Field(default_factory=dict)  # Trajectory -> question ids.
    history_turns: dict[str, int] = Field(default_factory=dict)  # Of the whole file, in its order.
    trajectories: list[TrajectoryResult] = Field(default_factory=list)  # The finished ones.

"""What each stage leaves in a memory's generation."""

import operator
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from memory_toolkits.core.results import RetrievedText, StageCost, TrajectoryResult
from memory_toolkits.core.types import Question
from memory_toolkits.inference_utils.model_spec import Prefixes
from memory_toolkits.layers.interface.services import Fallback
from memory_toolkits.workspace.documents import Document

Addresses = dict[str, list[str]]  # By model.
Takes = dict[str, int]  # How often `--redo` has repeated a stage's calls. See `redo.py`.


class ConstructionOutput(Document):
    """Written last: a memory without it is unfinished."""

    layer: str
    trajectory_id: str
    settings: dict[str, Any]
    created: datetime
    addresses: Addresses
    cost: StageCost
    fallbacks: list[Fallback]
    files: dict[str, str]  # The SHA-256 of each file of the memory.
    prefixes: Prefixes | None = Prefixes()  # The embedder's. None: nothing was embedded.
    # As the trajectory has them, so that the memory can be read without its dataset.
    label_free_id: str | None = None
    dataset_turn_ids: dict[str, str] = Field(default_factory=dict)


class FoundMemory(BaseModel):
    content: str
    shown: str
    score: float | None
    source_ids: list[str] | None  # The dataset's own ids.
    ranked: bool
    metadata: dict[str, Any] = Field(default_factory=dict)


class SearchedQuestion(BaseModel):
    question: Question
    retrieved: list[int] = Field(default_factory=list)  # Indexes into `SearchOutput.memories`.
    seconds: float | None = None
    error: str | None = None
    # Of a layer that answers for itself. Not written otherwise, since this is in fingerprints.
    own_answer: str | None = Field(default=None, exclude_if=operator.not_)


class SearchOutput(Document):
    """All that evaluation needs, so that it never opens the dataset or the memory."""

    trajectory_id: str
    user_id: str
    top_k: int | None
    questions: list[SearchedQuestion]
    memories: list[FoundMemory] = Field(default_factory=list)
    cites_sources: bool = True  # Tells "nothing was found" from "it is not known what was".
    # The layer's. It is left out at its default, since this document's text is in an id.
    always_ranks: bool = Field(default=False, exclude_if=lambda is_set: not is_set)
    stored_ids: list[str] | None = None
    user_turn_ids: list[str] | None = None
    evidence_turns: dict[str, str] = Field(default_factory=dict)
    stored_evidence: list[RetrievedText] | None = None
    stages: dict[str, StageCost] = Field(default_factory=dict)
    fallbacks: list[Fallback] = Field(default_factory=list)
    addresses: Addresses = Field(default_factory=dict)
    retry_round: int = 0
    takes: Takes = Field(default_factory=dict)

    @property
    def has_own_answers(self) -> bool:
        return "answer" in self.stages or any(asked.own_answer for asked in self.questions)


class EvaluationOutput(Document):
    result: TrajectoryResult
    token_counter: str | None = None
    addresses: Addresses = Field(default_factory=dict)
    retry_round: int = 0
    takes: Takes = Field(default_factory=dict)

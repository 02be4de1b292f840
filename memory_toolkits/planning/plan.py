"""What each stage is asked to do, and the ids that say when two such requests are the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from memory_toolkits.core.plugins import blamed
from memory_toolkits.core.results import Terms
from memory_toolkits.core.storage import digest, safe_name
from memory_toolkits.core.types import Question, Trajectory, as_stored
from memory_toolkits.datasets import Dataset
from memory_toolkits.datasets.official_protocols import Protocol
from memory_toolkits.datasets.selection import QuestionChoice
from memory_toolkits.inference_utils.accounting.ledger import account_of
from memory_toolkits.inference_utils.model_spec import ModelSpec, id_of
from memory_toolkits.inference_utils.providers.presets import needs_responses
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import Affects, LayerConfig
from memory_toolkits.layers.interface.hooks import OutsideSystem
from memory_toolkits.planning.plugin_code import source_digest
from memory_toolkits.scoring.prompts import Prompts
from memory_toolkits.scoring.rules import Rules

# Raise it when a change to context assembly or scoring moves a figure. Replies are replayed.
SCORING_VERSION = 3


@dataclass(frozen=True)
class Preprocessing:
    reference: str  # module:function
    source: str | None


@dataclass(frozen=True)
class Build:
    """One layer with the settings that shape its memory."""

    name: str
    layer: type[MemoryLayer[Any]]
    config: LayerConfig
    preprocessing: Preprocessing | None = None
    source: str | None = None  # A digest of a plug-in's code.
    repeat: int = 1

    @cached_property
    def id(self) -> str:
        with blamed(f"{self.name} failed before it was run"):
            identity = self.layer.identity(self.config)
        first = digest(
            self.name,
            self.layer.version,
            self.source,
            identity,
            self.config.settings_for(Affects.CONSTRUCTION),
            self.preprocessing,
        )
        if self._reasons_with_tools():  # Earlier releases built these with reasoning switched off.
            first = digest(first, "default effort")
        return first if self.repeat == 1 else digest(first, self.repeat)

    @property
    def account(self) -> str:
        return account_of(self.name, self.id)

    def _reasons_with_tools(self) -> bool:
        config = self.config
        names = [config.llm_model, *config.other_chat_models()] if config.uses_tools() else []
        return any(
            needs_responses(model.name, model.provider) == "tools"
            and "reasoning_effort" not in model.parameters
            for model in map(config.chat_spec, filter(None, names))
        )

    @property
    def answers_itself(self) -> bool:
        return self.layer.answers_itself(self.config)

    @property
    def outside_system(self) -> OutsideSystem | None:
        return self.layer.outside_system(self.config)

    @property
    def is_shown_evidence(self) -> bool:
        """Only a control may be, by defining `reveal(turn_ids)`."""
        return self.layer.control and hasattr(self.layer, "reveal")

    @property
    def answerer(self) -> str | None:
        """The model with which the layer gives its own answers."""
        return self.config.llm_model if self.answers_itself and not self.outside_system else None

    def memory_name(self, trajectory: Trajectory) -> str:
        """Differs whenever the memory would. Questions, ranges and file names play no part."""
        fingerprint = digest(self.id, trajectory.id, [*map(as_stored, trajectory.turns)])
        return f"{safe_name(self.name)}/{safe_name(trajectory.id)[:40]}-{fingerprint}"

    def models(self, *, searching: bool) -> list[ModelSpec]:
        config = self.config
        models = []
        if config.llm_model and (
            config.uses_llm("construction")
            or (searching and (config.uses_llm("search") or self.answerer))
        ):
            models.append(self._own(config.llm_model))
        if config.uses_embedder():
            models.append(config.embedder_spec())
        others = map(self._own, config.other_chat_models())  # Only a table's address is certain.
        return models + [each for each in others if each.table and each.endpoints]

    def _own(self, model: str) -> ModelSpec:
        return replace(self.config.chat_spec(model), role=self.name)


@dataclass(frozen=True)
class Search:
    """`build.config` also holds this search's own settings."""

    build: Build
    top_k: int
    asked: QuestionChoice = field(default_factory=QuestionChoice)
    label: str | None = None
    own_answers: bool = False  # Whether the layer is also asked to answer.

    @cached_property
    def settings(self) -> dict[str, Any]:
        config, preprocessing = self.build.config, self.build.preprocessing
        answerer = self.build.answerer
        return {
            **({"llm_model": config.chat_spec(answerer).id} if answerer else {}),
            **config.settings_for(Affects.CONSTRUCTION),
            **config.settings_for(Affects.SEARCH),
            **({"message_preprocessor": preprocessing.reference} if preprocessing else {}),
            "top_k": self.top_k,
            **self.asked.settings,
        }

    @cached_property
    def id(self) -> str:
        return digest(self.build.id, self.settings)

    @property
    def title(self) -> str:
        suffix = self.build.layer.label_suffix(self.build.config).strip()
        if suffix and not suffix.startswith("("):
            suffix = f"({suffix})"
        return f"{self.label or self.build.name.removeprefix('__main__:')} {suffix}".strip()

    def repeated(self, repeat: int) -> "Search":
        return (
            self
            if repeat == self.build.repeat
            else replace(self, build=replace(self.build, repeat=repeat))
        )

    def questions(self, trajectory: Trajectory) -> list[Question]:
        return self.asked.of(trajectory)


@dataclass(frozen=True)
class Evaluation:
    rules: Rules
    prompts: Prompts
    qa_model: ModelSpec | None = None  # None: retrieval only.
    judge_model: ModelSpec | None = None
    context_budget: int | None = None
    max_answer_tokens: int | None = 512  # None: an official script sets no limit.
    extra_metrics: tuple[str, ...] = ()
    counting_model: ModelSpec | None = None  # Whose tokenizer measures the context.
    protocol: Protocol | None = None

    @property
    def typical_answer_tokens(self) -> int:
        return min(self.rules.answer_tokens, self.max_answer_tokens or self.rules.answer_tokens)

    @property
    def notes(self) -> list[str]:
        """The protocol, and what still differs from its authors' run."""
        if not (protocol := self.protocol):
            return []
        differences, judge = [], self.judge_model
        if protocol.judges and not judge:
            differences.append("no judge was asked")
        elif judge and (judge.name.rpartition("/")[2] not in protocol.judges or judge.parameters):
            differences.append(f"the judge is {judge.id}, not {protocol.judges[0]}")
        if self.qa_model:
            if self.max_answer_tokens != protocol.max_answer_tokens:
                differences.append(f"answers have at most {self.max_answer_tokens:,} tokens")
            differences.append("the memories, and their layout in the prompt, are each layer's own")
            differences += protocol.differences
        source = f"Protocol {protocol.name}, from {protocol.repository} at {protocol.commit[:7]}."
        return [
            f"{source} What still differs: {'; '.join(differences)}." if differences else source
        ]

    @property
    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"context_budget": self.context_budget}
        if self.qa_model:
            settings["qa_model"], settings["judge_model"] = (
                self.qa_model.id,
                id_of(self.judge_model),
            )
            settings["max_answer_tokens"] = self.max_answer_tokens
        return settings

    def terms(self, dataset_digest: str | None) -> Terms:
        return Terms(
            dataset_digest=dataset_digest,
            qa_model=id_of(self.qa_model),
            judge_model=id_of(self.judge_model),
            answer_prompt=self.prompts.answer_digest if self.qa_model else None,
            judge_prompt=self.prompts.judge_digest if self.judge_model else None,
            official_protocol=self.protocol.id if self.protocol else None,
        )

    @cached_property
    def id(self) -> str:
        """Extra metrics are left out: they add columns to the same row."""
        return digest(self.rules.name, self.settings, self.terms(None).identity())

    @cached_property
    def scorer_sources(self) -> list[str]:
        """Of a plug-in's scorers, so that an edit to one gives new scores."""
        return sorted({*filter(None, (source_digest(each.score) for each in self.rules.scorers))})

    @property
    def stage_models(self) -> dict[str, ModelSpec]:
        """The model of each stage that calls one."""
        models = {"answer": self.qa_model, "judge": self.judge_model}
        return {stage: replace(model, role=stage) for stage, model in models.items() if model}

    def models(self) -> list[ModelSpec]:
        return list(self.stage_models.values())


@dataclass(frozen=True)
class Selection:
    dataset_type: str  # As the user named it, so that another process can find it too.
    dataset: Dataset
    indices: list[int]
    start: int
    end: int  # Clamped, as the toolkit's file names have it.
    asked: QuestionChoice


@dataclass(frozen=True)
class Plan:
    """All that determines the results: builds with their searches, on selected trajectories."""

    selection: Selection
    builds: Sequence[tuple[Build, Sequence[Search]]]
    evaluations: Sequence[Evaluation] = ()
    constructs: bool = True
    merged: Sequence[ModelSpec] = ()  # Of builds and evaluations that had the id of another.

    def models(self) -> list[ModelSpec]:
        models = [each for evaluation in self.evaluations for each in evaluation.models()]
        for build, searches in self.builds:
            models += build.models(searching=False)
            models += [each for search in searches for each in search.build.models(searching=True)]
        return [*models, *self.merged]

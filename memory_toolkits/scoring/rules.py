"""A benchmark's rules: the prompts that ask and judge, and the scorers that give its metrics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from memory_toolkits.core.errors import FatalError, InputError, MemtkError, did_you_mean
from memory_toolkits.core.results import Metric, Scoring
from memory_toolkits.core.types import Question
from memory_toolkits.scoring.judge import Judge
from memory_toolkits.scoring.prompts import Prompts, PromptSources

Scores = dict[str, float | None]  # By metric. None: it does not apply to this question.
Sources = Sequence[Sequence[str] | None]  # For each memory, the turns it cites, if it knows them.
Need = Literal["answer", "judge", "search"]


@dataclass(frozen=True)
class Attempt:
    """What a layer made of one question."""

    question: Question
    answer: str = ""
    extra_metrics: Sequence[str] = ()
    ranked: Sources = ()
    shown: Sources = ()  # Ranked or not, after any budget.
    user_turn_ids: Sequence[str] | None = None
    top_k: int | None = None  # Negative: all. None: not known.
    _judge: Judge | None = None

    @property
    def judge(self) -> Judge:
        if self._judge is None:
            raise TypeError('only a Scorer with needs="judge" can ask the judge')
        return self._judge


@dataclass(frozen=True)
class Scorer:
    """Gives an attempt a score from 0 to 1 for some metrics, in the runs that have its `needs`."""

    score: Callable[[Attempt], Mapping[str, float | None]]
    metrics: Sequence[Metric]
    needs: Need = "answer"

    def __call__(self, attempt: Attempt) -> Scores:
        names = [metric.name for metric in self.metrics]
        try:
            scores = {n: v if v is None else float(v) for n, v in self.score(attempt).items()}
            for name, value in scores.items():
                if name not in names or not 0 <= (value or 0) <= 1:
                    raise ValueError(f"{name}={value} is not one of its metrics, from 0 to 1")
        except (MemtkError, OSError):
            raise
        except Exception as error:
            raise FatalError(
                f"The scorer of {', '.join(names)} failed on '{attempt.question.id}': "
                f"{type(error).__name__}: {error}"
            ) from error
        return scores


@dataclass(frozen=True)
class Rules:
    """Where several main metrics are named, the one that most questions have ranks the rows."""

    name: str
    prompts: PromptSources
    scorers: Sequence[Scorer]
    main_metric: str | Sequence[str] = "judge_accuracy"
    main_metric_without_judge: str | Sequence[str] = ()  # Where the main one needs a judge.
    answer_tokens: int = 20  # A typical answer's length, for the forecast.
    hypothesis_files: bool = False  # Export the answers for LongMemEval's own scripts.

    def __post_init__(self) -> None:
        summary = self.summary()
        for name in (name for tier in summary.ranking for name in tier):
            if name not in summary.metrics:
                raise InputError(
                    f"The rules '{self.name}' rank by '{name}', which none of their scorers "
                    f"gives.{did_you_mean(name, summary.metrics)}"
                )

    @property
    def needs_judge(self) -> bool:
        return any(scorer.needs == "judge" for scorer in self.scorers)

    def load_prompts(self, folder: Path | None = None, *, brief: bool = False) -> Prompts:
        return Prompts.load(self.name, self.prompts, folder, brief=brief)

    def score(self, have: Need, attempt: Attempt) -> Scores:
        scorers = (scorer for scorer in self.scorers if scorer.needs == have)
        return {name: value for scorer in scorers for name, value in scorer(attempt).items()}

    def judged(self, judge: Judge) -> Scores:
        return self.score("judge", Attempt(judge.question, judge.answer, _judge=judge))

    def judge_prompts(self, prompts: Prompts, question: Question, answer: str) -> list[str]:
        """All that a judge who rejects everything would be asked, for the forecast."""
        asked: list[str] = []

        def note(prompt: str, **_: object) -> float:
            asked.append(prompt)
            return 0.0

        self.judged(Judge(note, prompts, question, answer))
        return asked

    def summary(self) -> Scoring:
        tiers = (self.main_metric, self.main_metric_without_judge)
        return Scoring(
            metrics={metric.name: metric for scorer in self.scorers for metric in scorer.metrics},
            ranking=[[tier] if isinstance(tier, str) else list(tier) for tier in tiers if tier],
            hypothesis_files=self.hypothesis_files,
        )

"""Stage three: answers, verdicts and scores for one trajectory's search results."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pydantic import Field

from memory_toolkits.errors import ItemError, TransientError
from memory_toolkits.inference_utils.chat import ChatModel
from memory_toolkits.inference_utils.threads import parallel_map
from memory_toolkits.results import QuestionResult, RetrievedText, StageCost, TrajectoryResult
from memory_toolkits.scoring.answers import answer_metrics
from memory_toolkits.scoring.failures import failure_cause
from memory_toolkits.scoring.judge import Verdict, judge
from memory_toolkits.scoring.retrieval import retrieval_metrics
from memory_toolkits.stages.context import Context, ContextBuilder
from memory_toolkits.stages.plan import SCORING_VERSION, Evaluation
from memory_toolkits.stages.runtime import Addresses, Runtime
from memory_toolkits.stages.search import SearchedQuestion, SearchOutput, describe_failure
from memory_toolkits.stages.workspace import Document, read_document, write_document
from memory_toolkits.storage import digest

# Room for the chat template, and for error in counting memories one by one.
_WINDOW_MARGIN = 64


class EvaluationOutput(Document):
    result: TrajectoryResult
    token_counter: str | None = None
    addresses: Addresses = Field(default_factory=dict)
    retry_round: int = 0


@dataclass(frozen=True)
class Subject:
    """Whose search results are evaluated, and where the work is kept."""

    layer: str
    account: str
    generation: Path


@dataclass
class _Item:
    asked: SearchedQuestion
    context: Context
    error: str | None
    cut_to_window: bool = False
    prediction: str | None = None
    verdict: Verdict | None = None


def evaluate_search(
    runtime: Runtime, evaluation: Evaluation, searched: SearchOutput, subject: Subject
) -> tuple[Path, EvaluationOutput]:
    """Reused if it has no failed question. Otherwise those alone get new attempts."""
    gateway, qa_model = runtime.gateway, evaluation.qa_model
    fingerprint = digest(
        SCORING_VERSION,
        evaluation.id,
        evaluation.extra_metrics,
        evaluation.counting_model,
        gateway.context_window(qa_model) if qa_model else None,
        searched.model_dump_json(),
    )
    path = subject.generation / f"evaluation-{fingerprint}.json"
    earlier = read_document(path, EvaluationOutput)
    if earlier and not any(question.error for question in earlier.result.questions):
        runtime.warn_of_other_endpoints(evaluation.models(), earlier.addresses)
        for stage in ("answer", "judge"):
            runtime.progress.advance(subject.layer, stage, len(searched.questions))
        return path, earlier
    # A search that was retried has a new fingerprint, so its rounds count here too.
    retry_round = max(earlier.retry_round + 1 if earlier else 0, searched.retry_round)
    output = _Evaluator(runtime, evaluation, searched, subject, retry_round).evaluate()
    write_document(path, output)
    return path, output


class _Evaluator:
    def __init__(
        self,
        runtime: Runtime,
        evaluation: Evaluation,
        searched: SearchOutput,
        subject: Subject,
        retry_round: int,
    ) -> None:
        self._runtime = runtime
        self._evaluation = evaluation
        self._searched = searched
        self._subject = subject
        self._retry_round = retry_round
        self._counter = runtime.gateway.token_counter(evaluation.counting_model)
        self._contexts = ContextBuilder(searched.memories, self._counter.count)
        self._addresses = dict(searched.addresses)
        qa_model = evaluation.qa_model
        self._window = runtime.gateway.context_window(qa_model) if qa_model else None
        # Memories that differ only in their score are one text to the report.
        places: dict[tuple[object, ...], int] = {}
        self._texts: list[RetrievedText] = []
        self._text_of: list[int] = []
        for memory in searched.memories:
            shown, sources, ranked = memory.shown, memory.source_ids, memory.ranked
            place = places.setdefault((shown, str(sources), ranked), len(places))
            if place == len(self._texts):
                self._texts.append(RetrievedText(shown=shown, source_ids=sources, ranked=ranked))
            self._text_of.append(place)
        self._stored = None if searched.stored_ids is None else set(searched.stored_ids)

    def evaluate(self) -> EvaluationOutput:
        evaluation = self._evaluation
        items = [self._prepare(asked) for asked in self._searched.questions]
        stages = dict(self._searched.stages)
        stages["answer"] = self._ask_all("answer", evaluation.qa_model, self._answer, items)
        stages["judge"] = self._ask_all("judge", evaluation.judge_model, self._judge, items)
        if cut := sum(item.cut_to_window for item in items):
            stages["answer"].fallbacks["context_cut_to_window"] = cut
        result = TrajectoryResult(
            trajectory_id=self._searched.trajectory_id,
            questions=[self._score(item) for item in items],
            memories=self._texts,
            evidence_turns=self._searched.evidence_turns,
            stages=stages,
        )
        return EvaluationOutput(
            result=result,
            token_counter=self._counter.name,
            addresses=self._addresses,
            retry_round=self._retry_round,
        )

    def _prepare(self, asked: SearchedQuestion) -> _Item:
        evaluation = self._evaluation
        context = self._contexts.fit(asked.retrieved, evaluation.context_budget)
        if self._window:
            frame = self._counter.count(evaluation.prompts.answer_prompt("", asked.question.query))
            room = self._window - frame - evaluation.max_answer_tokens - _WINDOW_MARGIN
            if context.tokens > max(room, 0):
                return _Item(asked, self._contexts.fit(asked.retrieved, room), asked.error, True)
        return _Item(asked, context, asked.error)

    def _ask_all(
        self,
        stage: str,
        model: str | None,
        ask: Callable[[ChatModel, _Item], None],
        items: list[_Item],
    ) -> StageCost:
        if model is None:
            return StageCost()
        runtime, subject = self._runtime, self._subject

        def ask_one(item: _Item) -> None:
            try:
                if item.error is None:
                    with runtime.stage_limit(stage):
                        ask(chat, item)
            except (ItemError, TransientError) as error:
                item.error = describe_failure(stage, error)
            runtime.progress.advance(subject.layer, stage)

        with runtime.scope(subject.generation, stage, subject.account, self._retry_round) as scope:
            chat = ChatModel(scope, model, self._evaluation.connection(model))
            parallel_map(ask_one, items, runtime.gateway.fan_out)
            scope.check()
            used = [each for each in self._evaluation.models() if each[0] == model]
            self._addresses |= runtime.addresses(used, scope)
            return scope.cost()

    def _answer(self, chat: ChatModel, item: _Item) -> None:
        question, evaluation = item.asked.question, self._evaluation
        prompt = evaluation.prompts.answer_prompt(self._contexts.text(item.context), question.query)
        item.prediction = chat.ask(
            prompt, operation="answer", key=question.id, max_tokens=evaluation.max_answer_tokens
        )

    def _judge(self, chat: ChatModel, item: _Item) -> None:
        prompts = self._evaluation.prompts
        item.verdict = judge(chat, prompts, item.asked.question, item.prediction or "")

    def _sources(self, indexes: Iterable[int]) -> list[list[str] | None]:
        return [self._searched.memories[index].source_ids for index in indexes]

    def _cited(self, indexes: Iterable[int]) -> list[str] | None:
        """The distinct source turns in order, or None if any are unknown."""
        sources = self._sources(indexes)
        if None in sources or not self._searched.cites_sources:
            return None
        return list(dict.fromkeys(chain.from_iterable(filter(None, sources))))

    def _score(self, item: _Item) -> QuestionResult:
        question, retrieved = item.asked.question, item.asked.retrieved
        gold = question.gold
        ranked = [index for index in retrieved if self._searched.memories[index].ranked]
        cited, shown = self._cited(ranked), self._cited(item.context.shown)
        result = QuestionResult(
            question_id=question.id,
            question=question.query.text,
            answer=gold.answer,
            category=gold.category,
            abstention=gold.abstention,
            evidence=list(gold.evidence),
            retrieved=[self._text_of[index] for index in retrieved],
            cut=[self._text_of[index] for index in item.context.cut],
            source_ids=cited,
            turns_cited=None if cited is None or (retrieved and not ranked) else len(cited),
            turns_shown=None if shown is None else len(shown),
            context_tokens=None if item.asked.error else item.context.tokens,
            search_seconds=item.asked.seconds,
            prediction=item.prediction,
            judge_reply=item.verdict.reply if item.verdict else None,
            error=item.error,
        )
        if item.error is None:
            result.metrics = self._metrics(item, ranked)
            result.failure_cause = failure_cause(
                gold,
                stored=self._stored,
                retrieved=self._cited(retrieved) if item.context.cut else shown,
                shown=shown,
                is_correct=item.verdict.is_correct if item.verdict else None,
            )
        return result

    def _metrics(self, item: _Item, ranked: list[int]) -> dict[str, float | None]:
        evaluation, searched, gold = self._evaluation, self._searched, item.asked.question.gold
        metrics: dict[str, float | None] = {}
        if item.verdict:
            metrics["judge_accuracy"] = float(item.verdict.is_correct)
        if item.prediction is not None:
            extra = evaluation.extra_metrics
            metrics |= answer_metrics(evaluation.protocol, gold, item.prediction, extra)
        if not searched.cites_sources:
            return metrics | {"evidence_recall": None, "context_recall": None}
        metrics |= retrieval_metrics(
            evaluation.protocol,
            gold,
            self._sources(ranked),
            self._sources(item.context.shown),
            user_turn_ids=searched.user_turn_ids,
            k=searched.top_k,
        )
        if item.asked.retrieved and not ranked:  # Even where a budget has left nothing to show.
            metrics["evidence_recall"] = None
        return metrics

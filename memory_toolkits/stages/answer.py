"""Stage three: each question is answered from what its search found."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from memory_toolkits.core.results import StageCost
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.prompt_cache import shared_start
from memory_toolkits.planning.context import Context, ContextBuilder
from memory_toolkits.planning.plan import Evaluation
from memory_toolkits.scoring.rules import Scores
from memory_toolkits.stages.runtime import Runtime, Subject
from memory_toolkits.workspace.outputs import SearchedQuestion, SearchOutput

# Room for the chat template, and for error in counting memories one by one.
_WINDOW_MARGIN = 64
_ANSWER_ROOM = 1024  # For an answer that has no limit.
_CONTEXT = "\0context\0"  # Holds its place, so that results can keep the prompt without it.


@dataclass
class Item:
    """One question on its way through answering and scoring."""

    asked: SearchedQuestion
    context: Context
    error: str | None
    cut_to_window: bool = False
    is_context_known: bool = True  # Whether `context` is what the answerer read.
    prediction: str | None = None
    judged: Scores = field(default_factory=dict)
    answer_frame: list[str] | None = None
    judge_prompts: list[str] = field(default_factory=list)
    judge_replies: list[str] = field(default_factory=list)
    rubric_marks: dict[str, float] = field(default_factory=dict)


class Sheet:
    """One trajectory's questions under one evaluation, with what their calls have cost."""

    def __init__(
        self, runtime: Runtime, evaluation: Evaluation, searched: SearchOutput, subject: Subject
    ) -> None:
        self.runtime, self.evaluation, self.searched = runtime, evaluation, searched
        self.costs = searched.stages | {"judge": StageCost()}
        self.addresses = dict(searched.addresses)
        self.counter = runtime.gateway.token_counter(evaluation.counting_model)
        self.contexts = ContextBuilder(searched.memories, self.counter.count)
        self._subject = subject

    def ask_each(
        self, stage: str, items: Sequence[Item], ask: Callable[[ChatModel, Item], None]
    ) -> None:
        """Put each question that has not failed to the stage's model, if it has one."""
        model = self.evaluation.stage_models.get(stage)
        if model is None:
            return
        runtime, subject = self.runtime, self._subject
        with runtime.scope(subject, self.searched.trajectory_id, stage, model.id) as scope:
            runtime.ask_each(subject.layer, stage, items, partial(ask, ChatModel(scope, model)))
            scope.check()
            self.addresses |= runtime.addresses([model], scope)
            self.costs[stage] = scope.cost()


# Turns each question, and what the memory gave for it, into an answer.
Answerer = Callable[[Sheet], list[Item]]


def answerer_for(searched: SearchOutput) -> Answerer:
    return _own_answers if searched.has_own_answers else _prompted_answers


def _own_answers(sheet: Sheet) -> list[Item]:
    """The layer gave them while its memory was open. No limit of ours applied to what it read."""
    return [
        Item(
            asked,
            sheet.contexts.fit(asked.retrieved, None),
            asked.error,
            is_context_known=not asked.own_answer,
            prediction=asked.own_answer if sheet.evaluation.qa_model else None,
        )
        for asked in sheet.searched.questions
    ]


def _prompted_answers(sheet: Sheet) -> list[Item]:
    """From the model and the prompt that all layers share."""
    model = sheet.evaluation.qa_model
    window = sheet.runtime.gateway.context_window(model) if model else None
    items = [_fitted(sheet, asked, window) for asked in sheet.searched.questions]
    sheet.costs["answer"] = StageCost()
    readers = Counter(_shown(item) for item in items)
    sheet.ask_each("answer", items, partial(_ask, sheet, readers))
    if cut := sum(item.cut_to_window for item in items):
        sheet.costs["answer"].fallbacks["context_cut_to_window"] = cut
    return items


def _fitted(sheet: Sheet, asked: SearchedQuestion, window: int | None) -> Item:
    evaluation = sheet.evaluation
    context = sheet.contexts.fit(asked.retrieved, evaluation.context_budget)
    if window:
        frame = sheet.counter.count(_frame(sheet, asked).replace(_CONTEXT, ""))
        room = window - frame - (evaluation.max_answer_tokens or _ANSWER_ROOM) - _WINDOW_MARGIN
        if context.tokens > max(room, 0):
            return Item(asked, sheet.contexts.fit(asked.retrieved, room), asked.error, True)
    return Item(asked, context, asked.error)


def _frame(sheet: Sheet, asked: SearchedQuestion) -> str:
    memories = (sheet.searched.memories[index] for index in asked.retrieved)
    is_history = bool(asked.retrieved) and all(
        not memory.ranked and len(memory.source_ids or ()) == 1 for memory in memories
    )
    return sheet.evaluation.prompts.answer_prompt(_CONTEXT, asked.question, is_history=is_history)


def _shown(item: Item) -> int:
    """Equal for questions with the same context."""
    return hash((tuple(item.context.shown), item.context.shortened))


def _ask(sheet: Sheet, readers: Counter[int], chat: ChatModel, item: Item) -> None:
    question, prompts = item.asked.question, sheet.evaluation.prompts
    item.answer_frame = _frame(sheet, item.asked).split(_CONTEXT)
    context = sheet.contexts.text(item.context)
    prompt, opening = context.join(item.answer_frame), item.answer_frame[0]
    is_shared = readers[_shown(item)] > 1 and question.query.text not in opening
    options = {
        "max_tokens": sheet.evaluation.max_answer_tokens,
        **prompts.templates["answer"].request,
    }
    token = shared_start.set(len(opening + context) if is_shared else 0)
    try:
        reply = chat.ask(prompt, operation="answer", key=question.id, **options)
    finally:
        shared_start.reset(token)
    item.prediction = prompts.read_answer(question, reply)

"""Stage four: verdicts and metrics for one trajectory's answers."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

from memory_toolkits.core.results import QuestionResult, RetrievedText, TrajectoryResult
from memory_toolkits.core.types import Question
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.planning.plan import Evaluation
from memory_toolkits.scoring.choices import CHOICE_ACCURACY, chosen
from memory_toolkits.scoring.judge import Judge
from memory_toolkits.scoring.retrieval import failure_cause
from memory_toolkits.scoring.rules import Attempt, Scores
from memory_toolkits.stages.answer import Item, Sheet
from memory_toolkits.workspace.outputs import SearchOutput


def judge_answer(evaluation: Evaluation, chat: ChatModel, item: Item) -> None:
    judge = Judge(chat.ask, evaluation.prompts, item.asked.question, item.prediction or "")
    item.judged = evaluation.rules.judged(judge)
    item.judge_prompts, item.rubric_marks = judge.asked, judge.rubric_marks
    item.judge_replies = judge.replies


def answer_result(evaluation: Evaluation, item: Item) -> QuestionResult:
    """All that can be said of an answer without its search."""
    question, gold = item.asked.question, item.asked.question.gold
    result = QuestionResult(
        question_id=question.id,
        question=question.query.text,
        answer=gold.answer,
        category=gold.category,
        abstention=gold.abstention,
        choices=question.choices,
        details=dict(gold.details) or None,
        rubric=gold.rubric,
        rubric_marks=tuple(map(item.rubric_marks.get, gold.rubric)),
        prediction=item.prediction,
        answer_frame=item.answer_frame,
        judge_prompts=item.judge_prompts,
        judge_reply="\n".join(item.judge_replies) or None,
        judge_replies=tuple(item.judge_replies) if len(item.judge_replies) > 1 else (),
        error=item.error,
    )
    if item.error is None and item.prediction is not None:
        attempt = Attempt(question, item.prediction, evaluation.extra_metrics)
        result.metrics = item.judged | evaluation.rules.score("answer", attempt)
        result.chosen = _counted_choice(question, item.prediction, result.metrics)
    return result


def _counted_choice(question: Question, answer: str, scores: Scores) -> str | None:
    """`chosen`, unless a benchmark's own reading of the answer has scored it otherwise."""
    if scores.get(CHOICE_ACCURACY.name):
        return question.gold.answer
    option = chosen(question, answer) if question.choices else None
    return None if option == question.gold.answer else option


def score_answers(sheet: Sheet, items: Sequence[Item]) -> TrajectoryResult:
    sheet.ask_each("judge", items, partial(judge_answer, sheet.evaluation))
    results = _Results(sheet.evaluation, sheet.searched)
    return TrajectoryResult(
        trajectory_id=sheet.searched.trajectory_id,
        questions=[results.score(item) for item in items],
        memories=results.texts,
        evidence_turns=sheet.searched.evidence_turns,
        stored_evidence=sheet.searched.stored_evidence,
        stages=sheet.costs,
        user_turn_ids=sheet.searched.user_turn_ids,
        top_k=sheet.searched.top_k,
    )


class _Results:
    def __init__(self, evaluation: Evaluation, searched: SearchOutput) -> None:
        self._evaluation = evaluation
        self._searched = searched
        self._scoring = evaluation.rules.summary()
        # Memories that differ only in their score are one text to the report.
        places: dict[tuple[object, ...], int] = {}
        self.texts: list[RetrievedText] = []
        self._text_of: list[int] = []
        for memory in searched.memories:
            shown, sources, ranked = memory.shown, memory.source_ids, memory.ranked
            place = places.setdefault((shown, str(sources), ranked), len(places))
            if place == len(self.texts):
                self.texts.append(RetrievedText(shown=shown, source_ids=sources, ranked=ranked))
            self._text_of.append(place)
        self._stored = None if searched.stored_ids is None else set(searched.stored_ids)

    def _sources(self, indexes: Iterable[int]) -> list[list[str] | None]:
        return [self._searched.memories[index].source_ids for index in indexes]

    def _cited(self, indexes: Iterable[int]) -> list[str] | None:
        """The distinct source turns in order, or None if any are unknown."""
        sources = self._sources(indexes)
        if None in sources or not self._searched.cites_sources:
            return None
        return list(dict.fromkeys(chain.from_iterable(filter(None, sources))))

    def score(self, item: Item) -> QuestionResult:
        gold, retrieved = item.asked.question.gold, item.asked.retrieved
        ranked = [index for index in retrieved if self._searched.memories[index].ranked]
        cited = self._cited(ranked)
        shown = self._cited(item.context.shown) if item.is_context_known else None
        result = answer_result(self._evaluation, item)
        result.evidence = list(gold.evidence)
        result.retrieved = [self._text_of[index] for index in retrieved]
        result.cut = [self._text_of[index] for index in item.context.cut]
        if part := item.context.shortened:
            result.shortened = self._text_of[part[0]], part[1]
        result.source_ids = cited
        # Memories without an order, such as a whole history, are no ranking to score.
        has_ranking = bool(ranked or not retrieved or self._searched.always_ranks)
        result.turns_cited = len(cited) if cited is not None and has_ranking else None
        result.turns_shown = None if shown is None else len(shown)
        is_unknown = item.asked.error or not item.is_context_known
        result.context_tokens = None if is_unknown else item.context.tokens
        result.search_seconds = item.asked.seconds
        if item.error is None:
            result.metrics |= self._search_scores(item, ranked if has_ranking else None)
            result.failure_cause = failure_cause(
                gold,
                stored=self._stored,
                retrieved=self._cited(retrieved) if item.context.cut else shown,
                shown=shown,
                is_correct=self._scoring.is_right(result.metrics),
            )
        return result

    def _search_scores(self, item: Item, ranked: list[int] | None) -> Scores:
        searched, unknown = self._searched, [None]
        is_shown_known = searched.cites_sources and item.is_context_known
        attempt = Attempt(
            item.asked.question,
            item.prediction or "",
            ranked=self._sources(ranked)
            if searched.cites_sources and ranked is not None
            else unknown,
            shown=self._sources(item.context.shown) if is_shown_known else unknown,
            user_turn_ids=searched.user_turn_ids,
            top_k=searched.top_k,
        )
        return self._evaluation.rules.score("search", attempt)

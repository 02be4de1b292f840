"""Calls that no stage makes, such as the judging of outside predictions and of probes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from memory_toolkits.core.results import StageCost
from memory_toolkits.core.storage import digest
from memory_toolkits.core.types import Question
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.planning.context import Context
from memory_toolkits.planning.forecast import Estimate, Estimates
from memory_toolkits.planning.plan import Evaluation
from memory_toolkits.stages.answer import Item
from memory_toolkits.stages.runtime import Runtime
from memory_toolkits.stages.score import judge_answer
from memory_toolkits.workspace.documents import Document, locked, read_document, write_document
from memory_toolkits.workspace.outputs import SearchedQuestion
from memory_toolkits.workspace.reuse import Recorded

Case = tuple[Question, str | None]  # With its answer, if there is one.


def judge_cases(
    runtime: Runtime, evaluation: Evaluation, cases: Sequence[Case], journal: str, label: str
) -> tuple[list[Item], dict[str, StageCost]]:
    """The cases as judged items, and the cost by stage. Doing it again retries the errors alone."""
    items = [_item(*case) for case in cases]
    if not (model := evaluation.judge_model):
        return items, {}
    folder, gateway = runtime.workspace.journal_folder("judge", model.id, journal), runtime.gateway
    asked = [(question.id, answer) for question, answer in cases if answer is not None]
    work = digest(evaluation.prompts.judge_digest, asked)

    def has_failures() -> bool:
        return any(item.error and item.prediction is not None for item in items)

    with retrying_scope(gateway, folder, work, has_failures, runtime.recorded) as scope:
        chat = ChatModel(scope, model)
        runtime.ask_each(label, "judge", items, partial(judge_answer, evaluation, chat))
        cost = StageCost(usage=scope.usage(), seconds=scope.seconds())
    return items, {"judge": cost}


def forecast_judging(
    gateway: Gateway, judges: Iterable[tuple[str, Evaluation]], cases: Sequence[Case]
) -> list[Estimate]:
    """`judges` has each one's label in the forecast."""
    estimates = Estimates(gateway)
    for label, evaluation in judges:
        for question, answer in cases:
            if answer is not None:
                estimates.add_judging(label, evaluation, question, answer)
    return estimates.totals()


def _item(question: Question, answer: str | None) -> Item:
    error = "answer: no_prediction" if answer is None else None
    return Item(SearchedQuestion(question=question), Context([], [], 0), error, prediction=answer)


class _Attempts(Document):
    ended_with_failures: int = 0


@contextmanager
def retrying_scope(
    gateway: Gateway,
    folder: Path,
    work: str,
    has_failures: Callable[[], bool],
    recorded: Recorded | None = None,
) -> Iterator[Scope]:
    """Each time that `work` ends with failures, its failed calls earn new attempts."""
    path = folder / f"attempts-{work}.json"
    with locked(folder, gateway.check):
        retry_round = (read_document(path, _Attempts) or _Attempts()).ended_with_failures
        with Scope(
            gateway,
            journal=folder / "journal",
            retry_round=retry_round,
            stop_at_transient=False,
            lender=recorded.elsewhere(folder / "journal") if recorded else None,
        ) as scope:
            yield scope
            scope.check()
        if has_failures():
            write_document(path, _Attempts(ended_with_failures=retry_round + 1))

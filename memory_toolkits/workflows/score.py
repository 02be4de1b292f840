"""A leaderboard row for predictions that were made elsewhere."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from memory_toolkits.core.reply_text import without_reasoning
from memory_toolkits.core.results import RunResult, TrajectoryResult
from memory_toolkits.core.storage import digest
from memory_toolkits.inference_utils.accounting.ledger import account_of
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.planning import commands
from memory_toolkits.planning.catalog import new_invocation
from memory_toolkits.planning.forecast import Estimate
from memory_toolkits.planning.planner import plan_scoring, plan_selection
from memory_toolkits.running.execution import Outcome
from memory_toolkits.running.opening import on_workers, open_runtime
from memory_toolkits.scoring.answers import check_extra_metrics
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.runtime import Runtime
from memory_toolkits.stages.score import answer_result
from memory_toolkits.workflows.answer_files import (
    check_ids,
    examples,
    selected_questions,
)
from memory_toolkits.workflows.judging import forecast_judging, judge_cases
from memory_toolkits.workflows.plans import StagePlan
from memory_toolkits.workflows.predictions import read_predictions
from memory_toolkits.workspace.run_index import store_result

logger = logging.getLogger(__name__)


class ScoringPlan(StagePlan):
    makes_rows = True

    def __init__(self, options: commands.Score) -> None:
        super().__init__(options)
        path = options.predictions
        selection = plan_selection(options)
        predictions = read_predictions(path, selection.dataset, options.label)
        dataset, questions = selection.dataset, selected_questions(selection)
        expected = {id_: [question.id for question in asked] for id_, asked in questions.items()}
        selected = dict.fromkeys(id_ for ids in expected.values() for id_ in ids)
        unknown = check_ids(path, predictions, dataset, selected)
        answers = {
            id_: without_reasoning(text)
            for id_ in selected
            if (text := predictions.get(id_)) is not None
        }
        if missing := [id_ for id_ in selected if id_ not in answers]:
            logger.warning("%s has no prediction for %s.", path, examples(missing))
        extra = tuple(sorted({name.lower() for name in options.extra_metrics}))
        check_extra_metrics(extra)
        scoring = plan_scoring(options, dataset.rules)
        judge_name = scoring.rules.needs_judge and options.judge_model
        judge = options.model(judge_name) if judge_name else None
        evaluation = replace(scoring, judge_model=judge, extra_metrics=extra)
        terms = evaluation.terms(dataset.digest)
        label = options.label or path.stem
        settings = {
            "predictions": digest(predictions)[:8],
            **selection.asked.settings,
        }
        self._row = RunResult(
            run_id=digest("outside", label, dataset.name, settings, terms.identity())[:12],
            label=label,
            layer=label,
            dataset=dataset.name,
            protocol=dataset.protocol,
            scoring=scoring.rules.summary(),
            terms=terms,
            settings=settings,
            provenance={
                "predictions_file": path.name,
                **selection.asked.provenance(dataset),
                "invocation": new_invocation(),
            },
            notes=_notes(unknown, [id_ for id_, text in answers.items() if not text])
            + evaluation.notes,
            expected=expected,
        )
        self._cases = {
            id_: [(q, answers.get(q.id)) for q in asked] for id_, asked in questions.items()
        }
        self._evaluation, self.models = evaluation, evaluation.models()

    def _forecast(self, gateway: Gateway) -> list[Estimate]:
        cases = [case for some in self._cases.values() for case in some]
        return forecast_judging(gateway, [(self._row.label, self._evaluation)], cases)

    def _work(self, progress: Progress) -> Outcome:
        row, models = self._row, self.models
        if models:
            progress.expect(row.label, "judge", sum(map(len, self._cases.values())))
        account = account_of(row.layer, row.run_id)
        with open_runtime(self.options, models, [account], progress) as runtime:
            prices = runtime.gateway.prices.overrides
            self._announce(runtime, [row])
            results = on_workers(
                runtime,
                lambda trajectory_id: self._score(runtime, trajectory_id),
                list(self._cases),
                self.options.max_concurrency if models else 1,
            )
            scored = row.model_copy(update={"trajectories": results})
            store_result(runtime.workspace.output_dir, scored, prices)
            return Outcome(
                run_ids=[row.run_id],
                failed_questions=[q.error for each in results for q in each.questions if q.error],
                spent=runtime.gateway.spent.totals(),
            )

    def _score(self, runtime: Runtime, trajectory_id: str) -> TrajectoryResult:
        cases, journal = self._cases[trajectory_id], f"predictions/{trajectory_id}"
        items, costs = judge_cases(runtime, self._evaluation, cases, journal, self._row.label)
        results = [answer_result(self._evaluation, item) for item in items]
        for result in results:
            if self._row.scoring.is_right(result.metrics) is False:
                result.failure_cause = "unknown"
        return TrajectoryResult(trajectory_id=trajectory_id, questions=results, stages=costs)


def _notes(unknown: Sequence[str], empty: Sequence[str]) -> list[str]:
    notes = ["Answered elsewhere, so the answerer, its context and its cost are unknown."]
    if unknown:
        notes.append(f"Predictions for unknown questions were left out: {examples(unknown)}.")
    if empty:
        notes.append(f"Empty predictions are scored as answers: {examples(empty)}.")
    return notes

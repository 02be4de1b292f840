"""Measures judges on answers whose verdict is known."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.storage import digest, write_atomically
from memory_toolkits.inference_utils.accounting.ledger import account_of
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.planning import commands
from memory_toolkits.planning.forecast import Estimate
from memory_toolkits.planning.planner import plan_scoring, plan_selection
from memory_toolkits.running.opening import on_workers, open_runtime
from memory_toolkits.scoring.probes import (
    Agreement,
    ErrorRate,
    Probe,
    agreement,
    error_rate,
    make_probes,
)
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workflows.answer_files import check_ids, read_labels, selected_questions
from memory_toolkits.workflows.judging import forecast_judging, judge_cases
from memory_toolkits.workflows.plans import CommandPlan
from memory_toolkits.workspace.documents import Document

AUDIT_FILE = "judge_audit.json"
LABELS = "labels"  # The kind of the answers that come from a file.


class JudgedAnswer(BaseModel):
    kind: str
    question_id: str
    question: str
    gold_answer: str
    answer: str
    is_right: bool
    verdicts: dict[str, bool | None]  # By judge. None: see `errors`.
    errors: dict[str, str]


class JudgeReport(BaseModel):
    false_accept: ErrorRate
    false_reject: ErrorRate
    by_kind: dict[str, ErrorRate]
    agreement_with_labels: Agreement | None
    usage: list[Usage]


class JudgeAudit(Document):
    settings: dict[str, Any]
    judges: dict[str, JudgeReport] = Field(default={})
    agreement_between_judges: Agreement | None = None
    answers: list[JudgedAnswer] = Field(default=[])
    estimates: list[Estimate] = Field(default=[], exclude=True)  # Of a dry run.

    @property
    def errors(self) -> list[str]:
        return [error for answer in self.answers for error in answer.errors.values()]


class AuditPlan(CommandPlan[JudgeAudit]):
    options: commands.AuditJudge

    def __init__(self, options: commands.AuditJudge) -> None:
        self.options = options
        probes, second_judge, labels = options.probes, options.second_judge, options.labels
        if not options.judge_model:
            raise InputError("Name the judge to audit with --judge-model.")
        models = [options.model(name) for name in (options.judge_model, second_judge) if name]
        if len({model.id for model in models}) < len(models):
            raise InputError("--second-judge should be another model than --judge-model.")
        if probes < (0 if labels else 1):
            raise InputError("--probes should be at least 1, or 0 to judge --labels alone.")
        selection = plan_selection(options)
        dataset = selection.dataset
        scoring = plan_scoring(options, dataset.rules)
        prompts = scoring.prompts
        by_trajectory = selected_questions(selection)
        selected = (question for asked in by_trajectory.values() for question in asked)
        questions = {q.id: q for q in selected if scoring.rules.judge_prompts(prompts, q, "")}
        if not questions:
            raise InputError(f"No judge grades the selected questions of {dataset.path}.")
        answers = make_probes(list(questions.values()), probes, options.seed)
        if labels:
            labelled = read_labels(labels)
            check_ids(labels, dict.fromkeys(id_ for id_, _, _ in labelled), dataset, questions)
            answers += [
                Probe(LABELS, questions[id_], text, is_right)
                for id_, text, is_right in dict.fromkeys(labelled)
                if id_ in questions
            ]
        self._settings: dict[str, Any] = {
            "dataset": dataset.name,
            "dataset_digest": dataset.digest,
            "questions": len(questions),
            "judge_prompt": prompts.judge_digest,
            **({"protocol": scoring.protocol.id} if scoring.protocol else {}),
            "probes_per_kind": probes,
            "seed": options.seed,
            "labels_file": labels.name if labels else None,
        }
        self._judges = {model.id: replace(scoring, judge_model=model) for model in models}
        self._probes, self._cases = answers, [(each.question, each.answer) for each in answers]
        self.models = [model for each in self._judges.values() for model in each.models()]

    def _forecast(self, gateway: Gateway) -> list[Estimate]:
        return forecast_judging(gateway, self._judges.items(), self._cases)

    def _dry_result(self, estimates: list[Estimate]) -> JudgeAudit:
        return JudgeAudit(settings=self._settings, estimates=estimates)

    def run(self, progress: Progress) -> JudgeAudit:
        answers = [_unjudged(probe) for probe in self._probes]
        for judge in self._judges:
            progress.expect(judge, "judge", len(answers))
        work = digest("audit", self._settings["dataset_digest"], list(self._judges))
        account = account_of("audit-judge", work)
        reports = {}
        with open_runtime(self.options, self.models, [account], progress) as runtime:
            judged = on_workers(
                runtime,
                lambda name: judge_cases(runtime, self._judges[name], self._cases, "audit", name),
                list(self._judges),
                1,
            )
            for (judge, evaluation), (items, costs) in zip(
                self._judges.items(), judged, strict=True
            ):
                scoring = evaluation.rules.summary()
                for answer, item in zip(answers, items, strict=True):
                    answer.verdicts[judge] = scoring.is_right(item.judged)
                    answer.errors |= {judge: item.error} if item.error else {}
                for usage in costs["judge"].usage:
                    usage.dollars = runtime.gateway.prices.dollars(usage)
                reports[judge] = _report(answers, judge, costs["judge"].usage)
            between = None
            if len(reports) == 2:
                first, second = reports
                between = agreement(
                    (each.verdicts[first], each.verdicts[second]) for each in answers
                )
            audit = JudgeAudit(
                settings=self._settings,
                judges=reports,
                agreement_between_judges=between,
                answers=answers,
            )
            write_atomically(
                runtime.workspace.output_dir / AUDIT_FILE, audit.model_dump_json(indent=2)
            )
        return audit


def _unjudged(probe: Probe) -> JudgedAnswer:
    return JudgedAnswer(
        kind=probe.kind,
        question_id=probe.question.id,
        question=probe.question.query.text,
        gold_answer=probe.question.gold.answer,
        answer=probe.answer,
        is_right=probe.is_right,
        verdicts={},
        errors={},
    )


def _report(answers: Sequence[JudgedAnswer], judge: str, usage: list[Usage]) -> JudgeReport:
    def rate(part: Sequence[JudgedAnswer]) -> ErrorRate:
        erred = [None if judge in a.errors else a.verdicts[judge] != a.is_right for a in part]
        return error_rate(erred, [answer.question_id for answer in part])

    probes = [answer for answer in answers if answer.kind != LABELS]
    labelled = [(a.verdicts[judge], a.is_right) for a in answers if a.kind == LABELS]
    kinds = dict.fromkeys(probe.kind for probe in probes)
    return JudgeReport(
        false_accept=rate([probe for probe in probes if not probe.is_right]),
        false_reject=rate([probe for probe in probes if probe.is_right]),
        by_kind={kind: rate([probe for probe in probes if probe.kind == kind]) for kind in kinds},
        agreement_with_labels=agreement(labelled) if labelled else None,
        usage=usage,
    )

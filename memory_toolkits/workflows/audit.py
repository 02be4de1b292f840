"""Measures judges on answers whose verdict is known."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.storage import digest, write_atomically
from memory_toolkits.inference_utils.accounting.ledger import account_of
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.plan import Evaluation
from memory_toolkits.planning.planner import plan_selection
from memory_toolkits.running.opening import open_runtime
from memory_toolkits.running.threads import on_workers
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
from memory_toolkits.workflows.judging import Case, judge_cases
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
    judges: dict[str, JudgeReport]
    agreement_between_judges: Agreement | None
    answers: list[JudgedAnswer]

    @property
    def errors(self) -> list[str]:
        return [error for answer in self.answers for error in answer.errors.values()]


@dataclass(frozen=True)
class AuditPlan:
    judges: dict[str, Evaluation]  # By model.
    probes: list[Probe]
    settings: dict[str, Any]

    @property
    def cases(self) -> list[Case]:
        return [(probe.question, probe.answer) for probe in self.probes]


def plan_audit(
    experiment: Experiment, probes: int, second_judge: str | None, labels: Path | None
) -> AuditPlan:
    if not experiment.judge_model:
        raise InputError("Name the judge to audit with --judge-model.")
    models = [experiment.model(name) for name in (experiment.judge_model, second_judge) if name]
    if len({model.id for model in models}) < len(models):
        raise InputError("--second-judge should be another model than --judge-model.")
    if probes < (0 if labels else 1):
        raise InputError("--probes should be at least 1, or 0 to judge --labels alone.")
    selection = plan_selection(experiment)
    dataset = selection.dataset
    prompts = dataset.rules.load_prompts(experiment.prompts_dir)
    by_trajectory = selected_questions(selection, experiment)
    selected = (question for asked in by_trajectory.values() for question in asked)
    questions = {q.id: q for q in selected if dataset.rules.judge_prompts(prompts, q, "")}
    if not questions:
        raise InputError(f"No judge grades the selected questions of {dataset.path}.")
    answers = make_probes(list(questions.values()), probes, experiment.seed)
    if labels:
        labelled = read_labels(labels)
        check_ids(labels, dict.fromkeys(id_ for id_, _, _ in labelled), dataset, questions)
        answers += [
            Probe(LABELS, questions[id_], text, is_right)
            for id_, text, is_right in dict.fromkeys(labelled)
            if id_ in questions
        ]
    settings = {
        "dataset": dataset.name,
        "dataset_digest": dataset.digest,
        "questions": len(questions),
        "judge_prompt": prompts.judge_digest,
        "probes_per_kind": probes,
        "seed": experiment.seed,
        "labels_file": labels.name if labels else None,
    }
    judges = {model.id: Evaluation(dataset.rules, prompts, None, model) for model in models}
    return AuditPlan(judges, answers, settings)


def run_audit(plan: AuditPlan, experiment: Experiment, progress: Progress) -> JudgeAudit:
    answers = [_unjudged(probe) for probe in plan.probes]
    models = [model for evaluation in plan.judges.values() for model in evaluation.models()]
    for judge in plan.judges:
        progress.expect(judge, "judge", len(answers))
    work = digest("audit", plan.settings["dataset_digest"], list(plan.judges))
    account = account_of("audit-judge", work)
    reports = {}
    with open_runtime(experiment.run_settings(), models, [account], progress) as runtime:
        judged = on_workers(
            runtime,
            lambda name: judge_cases(runtime, plan.judges[name], plan.cases, "audit", name),
            list(plan.judges),
            1,
        )
        for (judge, evaluation), (items, costs) in zip(plan.judges.items(), judged, strict=True):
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
            between = agreement((each.verdicts[first], each.verdicts[second]) for each in answers)
        audit = JudgeAudit(
            settings=plan.settings,
            judges=reports,
            agreement_between_judges=between,
            answers=answers,
        )
        write_atomically(runtime.workspace.output_dir / AUDIT_FILE, audit.model_dump_json(indent=2))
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

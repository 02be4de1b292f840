"""Evaluation alone, of a search file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import QuestionResult, RunResult
from memory_toolkits.core.storage import digest
from memory_toolkits.core.user_files import iter_records
from memory_toolkits.datasets import find_dataset
from memory_toolkits.inference_utils.accounting.ledger import account_of
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.planning.catalog import describe_row, new_invocation
from memory_toolkits.planning.context import ContextBuilder
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.forecast import Estimate, Estimates
from memory_toolkits.planning.plan import Evaluation
from memory_toolkits.planning.planner import plan_evaluations
from memory_toolkits.running.evaluation import evaluate_search, take_keys
from memory_toolkits.running.execution import Outcome
from memory_toolkits.running.opening import open_runtime
from memory_toolkits.running.threads import on_workers
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.runtime import Subject
from memory_toolkits.workflows.lightmem.construct import DEFAULT_MODEL
from memory_toolkits.workflows.lightmem.origins import claim_row, find_origin
from memory_toolkits.workflows.lightmem.search_file import (
    FileSearch,
    read_search_file,
    write_json_list,
)
from memory_toolkits.workspace.documents import locked
from memory_toolkits.workspace.redo import current_takes
from memory_toolkits.workspace.run_index import announce_run, publish


@dataclass(frozen=True)
class FileEvaluation:
    search: RunResult
    searches: list[FileSearch]
    evaluation: Evaluation


def plan_evaluation(path: Path, experiment: Experiment) -> FileEvaluation:
    experiment = experiment.with_defaults(qa_model=DEFAULT_MODEL, judge_model=DEFAULT_MODEL)
    dataset = find_dataset(experiment.dataset_type)
    evaluations = plan_evaluations(experiment, dataset.rules)
    if len(evaluations) > 1:
        raise InputError("Evaluation alone takes one context budget. `memtk run` takes several.")
    file = read_search_file(path, dataset)
    search = find_origin(path, file, dataset, experiment.output_dir or Path())
    search.answers_itself = any(each.output.has_own_answers for each in file.searches)
    return FileEvaluation(search, file.searches, evaluations[0])


def evaluate(path: Path, experiment: Experiment, progress: Progress) -> Outcome:
    plan, settings = plan_evaluation(path, experiment), experiment.run_settings()
    if "search" in settings.redo:
        raise InputError("Evaluation alone cannot redo the search. `memtk run` can.")
    if "answer" in settings.redo and any(each.output.has_own_answers for each in plan.searches):
        raise InputError("Evaluation alone cannot redo a layer's own answers. `memtk run` can.")
    expected = {
        each.output.trajectory_id: [asked.question.id for asked in each.output.questions]
        for each in plan.searches
    }
    for stage in plan.evaluation.stage_models:
        progress.expect(plan.search.layer, stage, sum(map(len, expected.values())))
    account = str(plan.search.provenance.get("build_id", plan.search.run_id))
    accounts = [account_of(plan.search.layer, account)]
    with open_runtime(settings, plan.evaluation.models(), accounts, progress) as runtime:
        workspace = runtime.workspace
        with locked(workspace.searches):
            search = claim_row(workspace, plan.search, plan.searches)
        row = describe_row(search, plan.evaluation, expected, new_invocation())
        announce_run(workspace, row, prices=runtime.gateway.prices.overrides)

        def generation_of(each: FileSearch) -> Path:
            if each.reference:
                return workspace.resolve(each.reference).parent
            name = digest(plan.search.run_id, each.output.trajectory_id)
            return workspace.root / "imported" / name / "g1"

        def evaluate_one(each: FileSearch) -> list[QuestionResult]:
            generation = generation_of(each)
            with locked(generation.parent, runtime.gateway.check):
                takes = current_takes(generation, take_keys(plan.evaluation, settings.redo))
                subject = Subject(row.layer, account, generation, takes, settings.redo)
                stored, output = evaluate_search(runtime, plan.evaluation, each.output, subject)
            publish(workspace, row.run_id, each.output.trajectory_id, workspace.reference(stored))
            return output.result.questions

        evaluated = on_workers(runtime, evaluate_one, plan.searches, experiment.max_concurrency)
        results = {
            number: result
            for each, questions in zip(plan.searches, evaluated, strict=True)
            for number, result in zip(each.record_numbers, questions, strict=True)
        }
        target = (experiment.output_dir or path.parent) / f"{path.stem}_evaluation.json"
        write_json_list(target, _records(path, results, row))
        return Outcome(
            run_ids=[row.run_id],
            files=[target],
            failed_questions=[result.error for result in results.values() if result.error],
            redone=[generation_of(each) for each in plan.searches] if settings.redo else [],
            spent=runtime.gateway.spent.totals(),
        )


def _records(path: Path, results: dict[int, QuestionResult], row: RunResult) -> Iterator[Json]:
    for number, record in enumerate(iter_records(path), 1):
        result = results[number]
        reply = result.judge_reply
        yield {
            "qa_pair": record.get("qa_pair"),
            "prediction": result.prediction,
            "judge_response": reply and {"content": reply, "processed_content": reply},
            "is_correct": row.scoring.is_right(result.metrics),
            "retrieved_memories": record.get("retrieved_memories"),
            "user_id": record.get("user_id"),
            "run_id": row.run_id,
            "question_id": result.question_id,
            "metrics": result.metrics,
            "error": result.error,
        }


def forecast_file(plan: FileEvaluation, gateway: Gateway) -> list[Estimate]:
    estimates = Estimates(gateway)
    count = gateway.token_counter(plan.evaluation.counting_model).count
    for each in plan.searches:
        contexts = ContextBuilder(each.output.memories, count)
        for asked in each.output.questions:
            if answer := asked.own_answer:
                estimates.add_judging(plan.search.label, plan.evaluation, asked.question, answer)
            elif not asked.error:
                tokens = contexts.fit(asked.retrieved, plan.evaluation.context_budget).tokens
                estimates.add_question(plan.search.label, plan.evaluation, asked.question, tokens)
    return estimates.totals()

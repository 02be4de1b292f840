"""Evaluation alone, of a search file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from memory_toolkits.datasets import find_dataset
from memory_toolkits.errors import InputError
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.results import QuestionResult, RunResult
from memory_toolkits.stages.catalog import describe_row, new_invocation
from memory_toolkits.stages.evaluation import Subject, evaluate_search
from memory_toolkits.stages.execution import Outcome, on_workers, open_runtime
from memory_toolkits.stages.experiment import Experiment
from memory_toolkits.stages.plan import Evaluation
from memory_toolkits.stages.planning import plan_evaluations
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.results import announce_run, publish
from memory_toolkits.stages.toolkit.construct import DEFAULT_MODEL
from memory_toolkits.stages.toolkit.json_list import write_json_list
from memory_toolkits.stages.toolkit.origins import claim_row, find_origin
from memory_toolkits.stages.toolkit.search_file import FileSearch, read_search_file
from memory_toolkits.stages.workspace import locked
from memory_toolkits.storage import digest
from memory_toolkits.user_files import iter_records


@dataclass(frozen=True)
class FileEvaluation:
    search: RunResult
    searches: list[FileSearch]
    evaluation: Evaluation


def plan_evaluation(path: Path, experiment: Experiment) -> FileEvaluation:
    experiment = experiment.with_defaults(qa_model=DEFAULT_MODEL, judge_model=DEFAULT_MODEL)
    dataset = find_dataset(experiment.dataset_type)
    evaluations = plan_evaluations(experiment, dataset.protocol)
    if len(evaluations) > 1:
        raise InputError("Evaluation alone takes one context budget. `memtk run` takes several.")
    file = read_search_file(path, dataset)
    search = find_origin(path, file, dataset, experiment.output_dir or Path())
    return FileEvaluation(search, file.searches, evaluations[0])


def evaluate(path: Path, experiment: Experiment, progress: Progress) -> Outcome:
    plan = plan_evaluation(path, experiment)
    expected = {
        each.output.trajectory_id: [asked.question.id for asked in each.output.questions]
        for each in plan.searches
    }
    for stage in ("answer", "judge") if plan.evaluation.qa_model else ():
        progress.expect(plan.search.layer, stage, sum(map(len, expected.values())))
    account = str(plan.search.provenance.get("build_id", plan.search.run_id))
    with open_runtime(experiment, plan.evaluation.models(), [account], progress) as runtime:
        workspace = runtime.workspace
        with locked(workspace.searches):
            search = claim_row(workspace, plan.search, plan.searches)
        row = describe_row(search, plan.evaluation, expected, new_invocation())
        announce_run(workspace, row, prices=runtime.gateway.prices.overrides)

        def evaluate_one(each: FileSearch) -> list[QuestionResult]:
            name = digest(plan.search.run_id, each.output.trajectory_id)
            generation = workspace.root / "imported" / name / "g1"
            if each.reference:
                generation = workspace.resolve(each.reference).parent
            with locked(generation.parent, runtime.gateway.check):
                subject = Subject(row.layer, account, generation)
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
        write_json_list(target, _records(path, results, row.run_id))
        return Outcome(
            run_ids=[row.run_id],
            files=[target],
            failed_questions=[result.error for result in results.values() if result.error],
            spent=runtime.gateway.spent.totals(),
        )


def _records(path: Path, results: dict[int, QuestionResult], run_id: str) -> Iterator[Json]:
    for number, record in enumerate(iter_records(path), 1):
        result = results[number]
        verdict, reply = result.metrics.get("judge_accuracy"), result.judge_reply
        yield {
            "qa_pair": record.get("qa_pair"),
            "prediction": result.prediction,
            "judge_response": reply and {"content": reply, "processed_content": reply},
            "is_correct": None if verdict is None else bool(verdict),
            "retrieved_memories": record.get("retrieved_memories"),
            "user_id": record.get("user_id"),
            "run_id": run_id,
            "question_id": result.question_id,
            "metrics": result.metrics,
            "error": result.error,
        }

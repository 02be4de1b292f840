"""Evaluation alone, of a search file."""

from collections.abc import Iterator
from pathlib import Path

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import QuestionResult, RunResult, Usage
from memory_toolkits.core.storage import digest
from memory_toolkits.core.user_files import iter_records
from memory_toolkits.datasets import find_dataset
from memory_toolkits.inference_utils.accounting.ledger import account_of
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.planning import commands
from memory_toolkits.planning.catalog import describe_row, new_invocation
from memory_toolkits.planning.forecast import Estimate
from memory_toolkits.planning.planner import plan_evaluations
from memory_toolkits.running.evaluation import evaluate_search, take_keys
from memory_toolkits.running.execution import Outcome
from memory_toolkits.running.opening import on_workers, open_runtime
from memory_toolkits.running.rehearsal import remaining_evaluation
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.runtime import Subject
from memory_toolkits.workflows.lightmem.construct import DEFAULT_MODEL
from memory_toolkits.workflows.lightmem.origins import claim_row, find_origin
from memory_toolkits.workflows.lightmem.search_file import (
    FileSearch,
    read_search_file,
    write_json_list,
)
from memory_toolkits.workflows.plans import StagePlan
from memory_toolkits.workspace.documents import Workspace, locked
from memory_toolkits.workspace.redo import current_takes
from memory_toolkits.workspace.run_index import publish


class EvaluationPlan(StagePlan):
    makes_rows = True
    basis = "Recorded replies are subtracted; providers' cache discounts are not."

    def __init__(self, options: commands.Evaluate) -> None:
        super().__init__(options.with_defaults(qa_model=DEFAULT_MODEL, judge_model=DEFAULT_MODEL))
        dataset, self._path = find_dataset(options.dataset_type), options.search_results_path
        self._evaluation, *others = plan_evaluations(self.options, dataset.rules)
        if others:
            raise InputError(
                "Evaluation alone takes one context budget. `memtk run` takes several."
            )
        file = read_search_file(self._path, dataset)
        self._search = find_origin(self._path, file, dataset, options.folder)
        self._search.answers_itself = any(each.output.has_own_answers for each in file.searches)
        self._searches, self.models = file.searches, self._evaluation.models()
        if options.redo == "search":
            raise InputError("Evaluation alone cannot redo the search. `memtk run` can.")
        if options.redo == "answer" and self._search.answers_itself:
            raise InputError("Evaluation alone cannot redo a layer's own answers. `memtk run` can.")

    def _generation(self, workspace: Workspace, search: FileSearch) -> Path:
        if search.reference:
            return workspace.resolve(search.reference).parent
        name = digest(self._search.run_id, search.output.trajectory_id)
        return workspace.root / "imported" / name / "g1"

    def _forecast(self, gateway: Gateway) -> list[Estimate]:
        workspace = Workspace(self.options.folder, create=False)
        searches = [(each.output, self._generation(workspace, each)) for each in self._searches]
        return remaining_evaluation(self._search.label, self._evaluation, searches, self.options)

    def _work(self, progress: Progress) -> Outcome:
        path, evaluation, redo = self._path, self._evaluation, self.options.redone_stages
        expected = {
            each.output.trajectory_id: [asked.question.id for asked in each.output.questions]
            for each in self._searches
        }
        for stage in evaluation.stage_models:
            progress.expect(self._search.layer, stage, sum(map(len, expected.values())))
        account = str(self._search.provenance.get("build_id", self._search.run_id))
        accounts = [account_of(self._search.layer, account)]
        with open_runtime(self.options, self.models, accounts, progress) as runtime:
            workspace = runtime.workspace
            with locked(workspace.searches):
                search = claim_row(workspace, self._search, self._searches)
            row = describe_row(search, evaluation, expected, new_invocation())
            self._announce(runtime, [row])

            usage: list[Usage] = []

            def evaluate_one(each: FileSearch) -> list[QuestionResult]:
                generation = self._generation(workspace, each)
                with locked(generation.parent, runtime.gateway.check):
                    takes = current_takes(generation, take_keys(evaluation, redo))
                    subject = Subject(row.layer, account, generation, takes, redo)
                    stored, output = evaluate_search(runtime, evaluation, each.output, subject)
                for stage in evaluation.stage_models.keys() - each.output.stages.keys():
                    usage.extend(output.result.stages[stage].usage)
                publish(
                    workspace, row.run_id, each.output.trajectory_id, workspace.reference(stored)
                )
                return output.result.questions

            evaluated = on_workers(
                runtime, evaluate_one, self._searches, self.options.max_concurrency
            )
            results = {
                number: result
                for each, questions in zip(self._searches, evaluated, strict=True)
                for number, result in zip(each.record_numbers, questions, strict=True)
            }
            target = (self.options.output_dir or path.parent) / f"{path.stem}_evaluation.json"
            write_json_list(target, _records(path, results, row))
            return Outcome(
                run_ids=[row.run_id],
                files=[target],
                failed_questions=[result.error for result in results.values() if result.error],
                redone=[self._generation(workspace, each) for each in self._searches]
                if redo
                else [],
                spent=runtime.gateway.spent.totals(),
                usage=usage,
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

"""Takes one trajectory's search results through answering and scoring, or reuses that work."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from memory_toolkits.core.storage import digest
from memory_toolkits.inference_utils.model_spec import id_of
from memory_toolkits.planning.plan import SCORING_VERSION, Evaluation
from memory_toolkits.stages.answer import Sheet, answerer_for
from memory_toolkits.stages.runtime import Runtime, Subject
from memory_toolkits.stages.score import score_answers
from memory_toolkits.workspace.documents import read_document, write_document
from memory_toolkits.workspace.outputs import EvaluationOutput, SearchOutput
from memory_toolkits.workspace.redo import take_key


def take_keys(evaluation: Evaluation, stages: Collection[str]) -> list[str]:
    return [
        take_key(stage, model.id)
        for stage, model in evaluation.stage_models.items()
        if stage in stages
    ]


def evaluate_search(
    runtime: Runtime, evaluation: Evaluation, searched: SearchOutput, subject: Subject
) -> tuple[Path, EvaluationOutput]:
    """Reused if it has no failed question. Otherwise those alone get new attempts."""
    gateway, qa_model = runtime.gateway, evaluation.qa_model
    # A new fingerprint costs no call: the replies are in the journal.
    fingerprint = digest(
        SCORING_VERSION,
        evaluation.id,
        evaluation.extra_metrics,
        id_of(evaluation.counting_model),
        gateway.context_window(qa_model) if qa_model else None,
        searched.model_dump_json(),
        *evaluation.scorer_sources,
    )
    path = subject.generation / f"evaluation-{fingerprint}.json"
    earlier, takes = read_document(path, EvaluationOutput), subject.takes
    if earlier:
        takes = earlier.takes | {key: takes[key] for key in take_keys(evaluation, subject.redo)}
        earlier = earlier if takes == earlier.takes else None
    if earlier and not any(question.error for question in earlier.result.questions):
        runtime.warn_of_other_endpoints(evaluation.models(), earlier.addresses)
        for stage in evaluation.stage_models:
            runtime.progress.advance(subject.layer, stage, len(searched.questions))
        return path, earlier
    # A search that was retried has a new fingerprint, so its rounds count here too.
    retry_round = max(earlier.retry_round + 1 if earlier else 0, searched.retry_round)
    subject = replace(subject, takes=takes, retry_round=retry_round)
    sheet = Sheet(runtime, evaluation, searched, subject)
    items = answerer_for(searched)(sheet)
    output = EvaluationOutput(
        result=score_answers(sheet, items),
        token_counter=sheet.counter.name,
        addresses=sheet.addresses,
        retry_round=retry_round,
        takes=takes,
    )
    write_document(path, output)
    return path, output

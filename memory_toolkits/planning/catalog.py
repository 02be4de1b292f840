"""Describes searches and rows, and keeps a search's description for a separate evaluation."""

import uuid

from memory_toolkits.core.results import RunResult, Terms
from memory_toolkits.core.storage import digest
from memory_toolkits.planning.plan import Evaluation, Search, Selection
from memory_toolkits.workspace.documents import Document, Workspace, read_document, write_document


class _SearchRecord(Document):
    run: RunResult


def describe_search(search: Search, selection: Selection) -> RunResult:
    build, dataset = search.build, selection.dataset
    selected = set(selection.indices)
    histories = (dataset.load(index).turns for index in selection.indices)
    code = build.source, build.preprocessing and build.preprocessing.source
    notes = [*build.layer.caveats(build.config), *dataset.notes()]
    if dataset.sample and dataset.path.absolute() == dataset.sample.absolute():
        notes.append("The bundled sample is model-written: it shows the pipeline, not a ranking.")
    return RunResult(
        run_id=search_run_id(search, dataset.digest),
        label=search.title,
        layer=build.name,
        dataset=dataset.name,
        protocol=dataset.protocol,
        control=build.layer.control,
        answers_itself=search.own_answers,
        terms=Terms(dataset_digest=dataset.digest),
        settings=search.settings,
        provenance={
            "dataset_file": dataset.path.name,
            **search.asked.provenance(dataset),
            **({"code": digest(code)[:8]} if any(code) else {}),
            "build_id": build.id,
            **({"repeat": build.repeat} if build.repeat > 1 else {}),
            "layer_version": build.layer.version,
            "layer_identity": build.layer.identity(build.config),
        },
        doubts=build.layer.doubts(build.config, histories),
        notes=notes,
        history_turns={
            each.id: each.turns or (len(dataset.load(index).turns) if index in selected else 0)
            for index, each in enumerate(dataset.outlines)
        },
    )


def record_search(workspace: Workspace, run: RunResult) -> None:
    write_document(workspace.searches / f"{run.run_id}.json", _SearchRecord(run=run))


def find_search(workspace: Workspace, run_id: str) -> RunResult | None:
    record = read_document(workspace.resolve(f"searches/{run_id}.json"), _SearchRecord)
    return record.run if record else None


def new_invocation() -> str:
    return uuid.uuid4().hex[:8]


def describe_row(
    search: RunResult, evaluation: Evaluation, expected: dict[str, list[str]], invocation: str
) -> RunResult:
    return search.model_copy(
        update={
            "run_id": row_run_id(search.run_id, evaluation),
            "scoring": evaluation.rules.summary(),
            "terms": evaluation.terms(search.terms.dataset_digest),
            "settings": search.settings | evaluation.settings,
            "provenance": search.provenance
            | {"search_run_id": search.run_id, "invocation": invocation},
            "notes": [*search.notes, *evaluation.notes],
            "expected": expected,
        }
    )


def search_run_id(search: Search, dataset_digest: str) -> str:
    return digest(search.id, dataset_digest)[:12]


def row_run_id(search_run: str, evaluation: Evaluation) -> str:
    return digest(search_run, evaluation.id)[:12]

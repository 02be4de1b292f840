"""What one stage leaves for the next to find when they run as separate commands."""

import logging
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from memory_toolkits.datasets import Dataset
from memory_toolkits.errors import InputError
from memory_toolkits.layers.config import Affects
from memory_toolkits.results import RunResult, Terms
from memory_toolkits.stages.jobs import row_run_id, search_run_id
from memory_toolkits.stages.plan import Build, Evaluation, Preprocessing, Search
from memory_toolkits.stages.planning import LayerChoice
from memory_toolkits.stages.workspace import Document, Workspace, read_document, write_document

logger = logging.getLogger(__name__)

_EMBEDDER_KEYS = {"embedder", "embedder_provider", "retriever_name_or_path"}


class _BuildRecord(Document):
    build_id: str
    layer: str
    settings: dict[str, Any]  # Those that a search may inherit. Never keys or addresses.
    preprocessing: Preprocessing | None
    built: datetime


class _SearchRecord(Document):
    run: RunResult


def record_build(workspace: Workspace, build: Build, dataset_digest: str) -> None:
    config = build.config
    shaping = config.settings_for(Affects.CONSTRUCTION)
    names = {
        name for name in config.model_fields_set
        if name in shaping or isinstance(getattr(config, name), Path)
    }  # fmt: skip
    settings = config.model_dump(mode="json", include=names) | {"llm_model": config.llm_model}
    if config.uses_embedder():
        settings["embedder"] = config.embedder_name()
    record = _BuildRecord(
        build_id=build.id,
        layer=build.name,
        settings=settings,
        preprocessing=build.preprocessing,
        built=datetime.now(UTC),
    )
    write_document(workspace.builds / f"{dataset_digest[:20]}-{build.id}.json", record)


def latest_matching_build(
    workspace: Workspace, choice: LayerChoice, dataset_digest: str
) -> Build | None:
    """The newest build that agrees with what the user gave. It fills in the rest.

    A build that needs only its models filled in comes before one with other settings too.
    """
    paths = workspace.builds.glob(f"{dataset_digest[:20]}-*.json")
    records = filter(None, (read_document(path, _BuildRecord) for path in paths))
    newest_first = sorted(records, key=lambda record: record.built, reverse=True)
    for models_only in (True, False):
        for record in newest_first:
            inherited = {
                name: value
                for name, value in record.settings.items()
                if name not in choice.settings
                and (name in ("llm_model", "embedder") or not models_only)
                and not (name == "embedder" and _EMBEDDER_KEYS & choice.settings.keys())
            }
            if record.layer == choice.name and (build := _rebuilt(choice, record, inherited)):
                if record.preprocessing:
                    inherited["message_preprocessor"] = record.preprocessing.reference
                taken = ", ".join(f"{name}={value}" for name, value in inherited.items())
                logger.info(
                    "Searching the %s build of %s%s.",
                    choice.name,
                    f"{record.built:%Y-%m-%d %H:%M} UTC",
                    f", and taking from it {taken}" if taken else "",
                )
                return build
    return None


def _rebuilt(choice: LayerChoice, record: _BuildRecord, inherited: dict[str, Any]) -> Build | None:
    try:
        build = choice.build(record.preprocessing, inherited)
        return build if build.id == record.build_id else None
    except InputError:  # The record's settings do not go with the user's.
        return None


def describe_search(search: Search, dataset: Dataset) -> RunResult:
    build = search.build
    notes = list(build.layer.caveats(build.config))
    if dataset.sample and dataset.path.absolute() == dataset.sample.absolute():
        notes.append("The bundled sample is model-written: it shows the pipeline, not a ranking.")
    return RunResult(
        run_id=search_run_id(search, dataset.digest),
        label=search.title,
        layer=build.name,
        dataset=dataset.name,
        protocol=dataset.protocol,
        control=build.layer.control,
        terms=Terms(dataset_digest=dataset.digest),
        settings=search.settings,
        provenance={
            "dataset_file": dataset.path.name,
            "trajectories_in_file": len(dataset),
            "build_id": build.id,
            "layer_version": build.layer.version,
            "layer_identity": build.layer.identity(build.config),
        },
        notes=notes,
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
            "terms": evaluation.terms(search.terms.dataset_digest),
            "settings": search.settings | evaluation.settings,
            "provenance": search.provenance
            | {"search_run_id": search.run_id, "invocation": invocation},
            "expected": expected,
        }
    )

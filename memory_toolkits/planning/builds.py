"""The record of finished builds, from which a separate search takes its settings."""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import InputError
from memory_toolkits.layers.interface.config import Affects
from memory_toolkits.planning.layer_choices import LayerChoice
from memory_toolkits.planning.plan import Build, Preprocessing
from memory_toolkits.workspace.documents import Document, Workspace, read_document, write_document

logger = logging.getLogger(__name__)

_EMBEDDER_KEYS = {"embedder", "embedder_provider", "retriever_name_or_path"}


class BuildRecord(Document):
    build_id: str
    layer: str
    settings: dict[str, Any]  # Those that a search may inherit. Never keys or addresses.
    preprocessing: Preprocessing | None
    built: datetime

    def settings_of(self, choice: LayerChoice) -> dict[str, Any]:
        return choice.layer.config_class.former_defaults | self.settings


def record_build(workspace: Workspace, build: Build, dataset_digest: str) -> None:
    config = build.config
    shaping = config.names_for(Affects.CONSTRUCTION)
    names = {
        name for name in config.model_fields_set
        if name in shaping or isinstance(getattr(config, name), Path)
    }  # fmt: skip
    settings = config.model_dump(mode="json", include={*names, *config.former_defaults}) | {
        "llm_model": config.llm_model
    }
    if config.uses_embedder():
        settings["embedder"] = config.embedder or config.embedder_name()
    record = BuildRecord(
        build_id=build.id,
        layer=build.name,
        settings=settings,
        preprocessing=build.preprocessing,
        built=datetime.now(UTC),
    )
    write_document(workspace.builds / f"{dataset_digest[:20]}-{build.id}.json", record)


def recorded_builds(workspace: Workspace, dataset: str = "?" * 20) -> list[BuildRecord]:
    """Newest first. `dataset` is the start of its digest."""
    paths = workspace.builds.glob(f"{dataset}-*.json")
    records = filter(None, (read_document(path, BuildRecord) for path in paths))
    return sorted(records, key=lambda record: record.built, reverse=True)


def latest_matching_build(
    workspace: Workspace, choice: LayerChoice, dataset_digest: str
) -> Build | None:
    """The newest build that agrees with what the user gave. It fills in the rest.

    A build that needs only its models filled in comes before one with other settings too.
    """
    newest_first = recorded_builds(workspace, dataset_digest[:20])
    for models_only in (True, False):
        for record in newest_first:
            inherited = {
                name: value
                for name, value in record.settings_of(choice).items()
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


def _rebuilt(choice: LayerChoice, record: BuildRecord, inherited: dict[str, Any]) -> Build | None:
    try:
        build = choice.build(record.preprocessing, inherited)
        return build if build.id == record.build_id else None
    except InputError:  # The record's settings do not go with the user's.
        return None

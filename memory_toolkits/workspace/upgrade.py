"""What data that earlier releases stored needs, applied on reading. No file is rewritten."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from memory_toolkits.core.results import RunResult
from memory_toolkits.core.storage import safe_name
from memory_toolkits.inference_utils.accounting.usage import effort_was_switched_off
from memory_toolkits.workspace.documents import Document, Workspace, read_document
from memory_toolkits.workspace.generations import current_generation, is_finished


class _NamedBuild(Document):
    build_id: str
    layer: str


class _Run(BaseModel):
    run_id: str
    layer: str
    provenance: dict[str, Any]


class _NamedRun(Document):
    run: _Run


def build_accounts(spend: Path) -> set[str]:
    """The accounts that earlier releases filed under a build's id alone."""
    return {path.name for path in spend.glob("*") if re.fullmatch("[0-9a-f]{20}", path.name)}


def nameless_accounts(workspace: Workspace, names: Collection[str]) -> set[str]:
    """The accounts without a name in which the layers of these names were paid for."""
    nameless = {path.name for path in workspace.spend.glob("*/") if "@" not in path.name}
    if not nameless:
        return set()
    layers: dict[str, str] = {}
    for path in workspace.builds.glob("*-*.json"):
        if not path.name.startswith("service-") and (build := read_document(path, _NamedBuild)):
            layers[build.build_id] = build.layer
    for path in (*workspace.runs.glob("*/run.json"), *workspace.searches.glob("*.json")):
        if file := read_document(path, _NamedRun):
            ids = (file.run.run_id, *map(file.run.provenance.get, ("build_id", "search_run_id")))
            layers |= dict.fromkeys(filter(None, ids), file.run.layer)
    found = {account for account, layer in layers.items() if safe_name(layer) in names}
    # A construction that never finished left no record but its memory's folder.
    memories = (path for name in names for path in (workspace.memories / name).glob("*/"))
    if not all(is_finished(current_generation(path)) for path in memories):
        found |= build_accounts(workspace.spend) - layers.keys()
    return found & nameless


def mark_switched_off_effort(run: RunResult, sent: Mapping[str, Mapping[str, list[Any]]]) -> None:
    """Earlier releases sent tools with the effort `none`, which other layers did not get."""
    for model, parameters in sent.items():
        if effort_was_switched_off(model, parameters):
            run.settings = run.settings | {"reasoning_effort": "none"}
            run.doubts["unequal_effort"] = (
                f"{model} got the reasoning effort none for this layer's calls, and its default "
                "for other layers'. Run it again with --rerun, and remove this row if it stays."
            )

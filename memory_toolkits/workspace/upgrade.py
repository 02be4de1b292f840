"""What data that earlier releases stored needs, applied on reading. No file is rewritten.

Two cases lie in folders that cannot import this one. `inference_utils/calls/scope.py` passes over
recorded replies that had their reasoning switched off, and `Usage.name` finds a model's name in the
id of an older record, since the spend ledger prices those too.
"""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from memory_toolkits.core.results import RunResult, Usage
from memory_toolkits.core.storage import safe_name
from memory_toolkits.datasets.protocols import built_in_rules
from memory_toolkits.inference_utils.accounting.usage import effort_was_switched_off
from memory_toolkits.inference_utils.model_spec import model_id
from memory_toolkits.inference_utils.secrets import without_secrets
from memory_toolkits.scoring.retrieval import EVIDENCE_RECALL, RECALL_IN_K_TURNS, recall_in_k_turns
from memory_toolkits.workspace.documents import Document, Workspace, read_document, write_document
from memory_toolkits.workspace.generations import current_generation, is_finished

_START_OF_PARAMETERS = re.compile(r" \([\w.-]+=")
_NEXT_PARAMETER = re.compile(r"(?: \(|, )([\w.-]+)=")
# Shown in place of a prompt that was not stored.
NOT_RECORDED = "Not recorded by the release that ran it. Its command adds that, with no new call."


class _Helpers(Document):
    helpers: str


class _Accounts(Document):
    accounts: list[str]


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
    for name in names:
        kept = read_document(workspace.root / "accounts" / f"{name}.json", _Accounts)
        found |= {*kept.accounts} if kept else set()
    return found & nameless


def keep_nameless_accounts(workspace: Workspace, layer: str) -> None:
    """Before a row or a memory is deleted, since only those tell whose these accounts are."""
    name = safe_name(layer)
    if accounts := sorted(nameless_accounts(workspace, [name])):
        write_document(workspace.root / "accounts" / f"{name}.json", _Accounts(accounts=accounts))


def mark_switched_off_effort(run: RunResult, sent: Mapping[str, Mapping[str, list[Any]]]) -> None:
    """Earlier releases sent tools with the effort `none`, which other layers did not get."""
    for model, parameters in sent.items():
        if effort_was_switched_off(model, parameters):
            run.settings = run.settings | {"reasoning_effort": "none"}
            run.doubts["unequal_effort"] = (
                f"{model} got the reasoning effort none for this layer's calls, and its default "
                "for other layers'. Run it again with --rerun, and remove this row if it stays."
            )


def has_uncounted_helpers(output_dir: Path, file: str, helpers: str) -> bool:
    """An older workspace knows a plug-in by its file alone, until its helpers are first edited."""
    workspace = Workspace(output_dir, create=False)
    if not workspace.predates_helpers():
        return False
    path = workspace.root / "helpers" / f"{file}.json"
    if not (first_seen := read_document(path, _Helpers)):
        write_document(path, first_seen := _Helpers(helpers=helpers))
    return first_seen.helpers == helpers


def header_without_secrets(run: RunResult) -> RunResult:
    return RunResult.model_validate(_with_safe_ids(run.model_dump()))


def remove_secrets(usage: Usage) -> None:
    usage.model = with_safe_ids(usage.model)
    usage.parameters = without_secrets(usage.parameters)


def with_safe_ids(text: str) -> str:
    """Stored text with each model id in it as it is made today. Older ids could hold secrets."""
    for start in reversed([match.start() for match in _START_OF_PARAMETERS.finditer(text)]):
        parameters, end = {}, start
        with suppress(ValueError):
            while name := _NEXT_PARAMETER.match(text, end):
                parameters[name[1]], end = json.JSONDecoder().raw_decode(text, name.end())
                if text.startswith(")", end):
                    text = model_id(text[:start], without_secrets(parameters)) + text[end + 1 :]
                    break
    return text


def _with_safe_ids(value: Any) -> Any:
    if isinstance(value, dict):
        return {_with_safe_ids(key): _with_safe_ids(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_safe_ids(each) for each in value]
    return with_safe_ids(value) if isinstance(value, str) else value


def complete_scoring(run: RunResult) -> None:
    """Older rows only name their rules, or lack a metric that their searches can give."""
    if not run.scoring.metrics:
        run.scoring = built_in_rules(run.protocol).summary()
    if RECALL_IN_K_TURNS.name not in run.scoring.metrics:
        _add_recall_in_k_turns(run)


def _add_recall_in_k_turns(run: RunResult) -> None:
    for trajectory in run.trajectories:
        for question in trajectory.questions:
            if question.metrics.get(EVIDENCE_RECALL.name) is not None:
                found = (trajectory.memories[index] for index in question.retrieved)
                ranked = [memory.source_ids for memory in found if memory.ranked]
                recall = recall_in_k_turns(question.evidence, ranked, run.settings.get("top_k"))
                question.metrics.setdefault(RECALL_IN_K_TURNS.name, recall)

"""The workspace's index of leaderboard rows: what each run expects, and where its results lie.

Every file has one subject and is replaced whole, so workers with different ranges merge unaided.
"""

import platform
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.plugins import own_version
from memory_toolkits.core.results import RetrievedText, RunResult, TrajectoryResult
from memory_toolkits.core.storage import digest, safe_name
from memory_toolkits.inference_utils.accounting.prices import Price, PriceTable, read_prices
from memory_toolkits.inference_utils.accounting.usage import merge_parameters
from memory_toolkits.inference_utils.providers.presets import OPENAI_REASONING
from memory_toolkits.workspace import upgrade
from memory_toolkits.workspace.documents import Document, Workspace, read_document, write_document
from memory_toolkits.workspace.outputs import EvaluationOutput

_IN_A_MEMORY = re.compile(r"(memories/[^/]+|imported)/[^/]+/g\d+/[^/]+")


class _RunFile(Document):
    run: RunResult  # Without questions or results.
    started: datetime
    resumed: datetime | None = None
    prices: dict[str, Price] = Field(default_factory=dict)


class _Expected(Document):
    questions: dict[str, list[str]]  # By trajectory.
    positions: dict[str, int]  # In the dataset.


class _Pointer(Document):
    result: str


@dataclass(frozen=True)
class StoredRow:
    """A run as the index has it, without its results."""

    workspace: Workspace
    folder: Path
    run: RunResult

    def histories(self) -> set[str]:
        found = (read_document(path, _Expected) for path in self.folder.glob("expected-*.json"))
        return {history for each in found if each for history in each.questions}

    def memories(self) -> set[Path]:
        """The folders, of memories or of imported searches, in which its results lie."""
        pointers = (read_document(path, _Pointer) for path in self.folder.glob("result-*.json"))
        results = (each.result for each in pointers if each and _IN_A_MEMORY.fullmatch(each.result))
        return {self.workspace.resolve(each).parents[1] for each in results}


def stored_rows(workspace: Workspace) -> list[StoredRow]:
    files = {path: read_document(path, _RunFile) for path in workspace.runs.glob("*/run.json")}
    return [StoredRow(workspace, path.parent, file.run) for path, file in files.items() if file]


def announce_run(
    workspace: Workspace, run: RunResult, prices: Mapping[str, Price] | None = None
) -> None:
    """Called before the work starts, so that a run that dies is seen to be incomplete."""
    folder = workspace.runs / run.run_id
    places = {name: place for place, name in enumerate(run.history_turns) if name in run.expected}
    expected = _Expected(questions=run.expected, positions=places)
    write_document(folder / f"expected-{digest(run.expected)}.json", expected)
    earlier = read_document(folder / "run.json", _RunFile)
    started = earlier.started if earlier else datetime.now(UTC)
    provenance = {
        "memory_toolkits": own_version(),
        "python": platform.python_version(),
        "started": started.isoformat(timespec="seconds"),
        **run.provenance,
    }
    header = run.model_copy(update={"expected": {}, "trajectories": [], "provenance": provenance})
    header.doubts = (earlier.run.doubts if earlier else {}) | run.doubts  # Of all its slices.
    counted = earlier.run.history_turns if earlier else {}
    header.history_turns = {
        name: n or counted.get(name, 0) for name, n in run.history_turns.items()
    }
    known_prices = (earlier.prices if earlier else {}) | dict(prices or {})
    file = _RunFile(run=header, started=started, resumed=datetime.now(UTC), prices=known_prices)
    write_document(folder / "run.json", file)


def awaits_results(workspace: Workspace, run: RunResult) -> bool:
    folder = workspace.runs / run.run_id
    return not all((folder / f"result-{digest(name)}.json").exists() for name in run.expected)


def publish(workspace: Workspace, run_id: str, trajectory_id: str, reference: str) -> None:
    """Make the evaluation at `reference` the run's result for this trajectory."""
    path = workspace.runs / run_id / f"result-{digest(trajectory_id)}.json"
    if read_document(path, _Pointer) != (pointer := _Pointer(result=reference)):
        write_document(path, pointer)


def store_result(
    output_dir: Path | str, run: RunResult, prices: Mapping[str, Price] | None = None
) -> None:
    """Keep a row that no stage made, such as the scores of outside predictions."""
    workspace = Workspace(output_dir)
    announce_run(workspace, run, prices=prices)
    for result in run.trajectories:
        path = workspace.runs / run.run_id / f"scores-{digest(result.trajectory_id)}.json"
        write_document(path, EvaluationOutput(result=result))
        publish(workspace, run.run_id, result.trajectory_id, workspace.reference(path))


def load_results(
    output_dir: Path | str, prices: Path | None = None, *, prompts: bool = True
) -> list[RunResult]:
    """The folder's runs, oldest first, with their dollars. `prompts` are most of their size."""
    workspace = Workspace(output_dir, create=False)
    if not workspace.root.is_dir():
        raise InputError(f"{output_dir} holds no results: it has no .memtk folder.")
    found = (read_document(path, _RunFile) for path in workspace.runs.glob("*/run.json"))
    files = sorted(filter(None, found), key=lambda file: file.started)
    for file in files:
        file.run.provenance["last_run"] = (file.resumed or file.started).isoformat()
    overrides, compact = read_prices(prices), partial(_compact, known={}, prompts=prompts)
    runs = [
        _assemble(workspace, file.run, PriceTable(file.prices | overrides), compact)
        for file in files
    ]
    return [
        run
        for run, file in zip(runs, files, strict=True)
        if run.trajectories or not any(_corrects(workspace, other, file) for other in files)
    ]


def price_table(output_dir: Path, run_id: str, prices: Path | None) -> PriceTable:
    """That by which `load_results` prices this run."""
    file = read_document(Workspace(output_dir, create=False).runs / run_id / "run.json", _RunFile)
    return PriceTable((file.prices if file else {}) | read_prices(prices))


def _corrects(workspace: Workspace, later: _RunFile, empty: _RunFile) -> bool:
    """A run without results, say for a misspelt model, gives way unless it has paid work."""
    new, old = later.run, empty.run
    build = old.provenance.get("build_id")
    paid_for = build and any(workspace.spend.glob(f"*{safe_name(str(build))}"))
    return (
        (later.resumed or later.started) > (empty.resumed or empty.started)
        and (new.layer, new.dataset) == (old.layer, old.dataset)
        and new.provenance.get("invocation") != old.provenance.get("invocation")
        and (not paid_for or new.provenance.get("build_id") == build)
    )


def _show_efforts(run: RunResult) -> None:
    """A model's reasoning effort moves its scores and its cost, also where nobody has set one."""
    efforts: dict[tuple[str, str], set[str]] = {}
    costs = (cost for each in run.trajectories for cost in each.stages.values())
    for usage in (usage for cost in costs for usage in cost.usage if usage.parameters):
        unset = ["default"] if OPENAI_REASONING.search(usage.name) else []
        if values := usage.parameters.get("reasoning_effort", unset):
            efforts.setdefault((usage.model, usage.name), set()).update(map(str, values))
    for (model, name), used in sorted(efforts.items()):
        run.provenance.setdefault("reasoning_effort", {})[model] = sorted(used)
        shown = " and ".join(sorted(used)).replace("default", "the provider's default")
        run.notes.append(f"Reasoning effort of {name}: {shown}.")


def _compact(
    result: TrajectoryResult, known: dict[object, RetrievedText], prompts: bool
) -> TrajectoryResult:
    """Rows repeat each other's questions and memories, so each of these is held once."""

    def shared(texts: Iterable[str]) -> list[str]:
        return list(map(sys.intern, texts))

    for memories in (result.memories, result.stored_evidence or []):
        memories[:] = (
            known.setdefault((m.shown, str(m.source_ids), m.ranked), m) for m in memories
        )
    result.evidence_turns = {id_: sys.intern(text) for id_, text in result.evidence_turns.items()}
    for each in result.questions:
        texts = shared([each.question_id, each.question, each.answer, each.category])
        each.question_id, each.question, each.answer, each.category = texts
        each.evidence = shared(each.evidence)
        each.source_ids = each.source_ids and shared(each.source_ids)
        if not prompts:
            each.answer_frame, each.judge_prompts, each.judge_replies = None, [], ()
    if not prompts:
        result.user_turn_ids = None
    return result


def _assemble(
    workspace: Workspace,
    run: RunResult,
    prices: PriceTable,
    compact: Callable[[TrajectoryResult], TrajectoryResult],
) -> RunResult:
    run = upgrade.header_without_secrets(run)
    folder = workspace.resolve(f"runs/{run.run_id}")
    questions: dict[str, dict[str, None]] = {}
    positions: dict[str, int] = {}
    for path in sorted(folder.glob("expected-*.json")):
        if expected := read_document(path, _Expected):
            positions |= expected.positions
            for trajectory_id, ids in expected.questions.items():
                questions.setdefault(trajectory_id, {}).update(dict.fromkeys(map(sys.intern, ids)))
    counters, addresses = set(), set()
    sent: dict[str, dict[str, list[Any]]] = {}
    for trajectory_id in sorted(questions, key=lambda name: positions.get(name, 0)):
        run.expected[trajectory_id] = list(questions[trajectory_id])
        pointer = read_document(folder / f"result-{digest(trajectory_id)}.json", _Pointer)
        output = pointer and read_document(workspace.resolve(pointer.result), EvaluationOutput)
        if output:
            run.trajectories.append(compact(output.result))
            counters |= {output.token_counter} if output.token_counter else set()
            addresses |= {address for each in output.addresses.values() for address in each}
            for cost in output.result.stages.values():
                for usage in cost.usage:
                    usage.dollars = prices.dollars(usage)
                    if usage.cached_input_tokens or usage.cache_write_tokens:
                        usage.dollars_without_cache = prices.dollars_without_cache(usage)
                    upgrade.remove_secrets(usage)
                    if usage.parameters:
                        known = sent.get(usage.model, {})
                        sent[usage.model] = merge_parameters(known, usage.parameters)
    run.provenance |= {
        "endpoints": sorted(addresses),
        "token_counter": ", ".join(sorted(counters)) or None,
        "prices": prices.as_of + (", with overrides" if prices.overrides else ""),
    }
    if sent:
        run.provenance["parameters_sent"] = sent
    for model, parameters in sent.items():
        if left_out := [name for name, values in parameters.items() if None in values]:
            run.notes.append(f"{model} was called without {', '.join(left_out)}, which it refuses.")
    _show_efforts(run)
    upgrade.mark_switched_off_effort(run, sent)
    upgrade.complete_scoring(run)
    if any(name.startswith("rough") for name in counters):
        run.notes.append("Context tokens are a rough count: no vocabulary could be loaded.")
    return run

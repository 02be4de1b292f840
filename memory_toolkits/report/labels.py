"""Gives each row a label that no other row of its dataset has."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

from memory_toolkits.core.results import RunResult
from memory_toolkits.core.storage import digest
from memory_toolkits.report.formatting import setting
from memory_toolkits.report.scores import expected_questions

_MOST_SETTINGS_IN_FULL = 2
_NAMED = {"qa_model", "judge_model", "official_protocol"}  # The other terms are digests.


def unique_labels(runs: Sequence[RunResult]) -> list[str]:
    """Each run's label, followed where it is shared by every setting in which the runs differ."""
    namesakes: dict[tuple[str, str], list[RunResult]] = defaultdict(list)
    for run in runs:
        namesakes[run.dataset, run.label].append(run)
    by_id: dict[str, str] = {}
    for same in namesakes.values():
        labels = [" ".join([same[0].label, *marks]) for marks in _distinguishing_marks(same)]
        uses = Counter(labels)
        for run, label in zip(same, labels, strict=True):
            by_id[run.run_id] = label if uses[label] == 1 else f"{label} run={run.run_id}"
    return [by_id[run.run_id] for run in runs]


def natural_order(label: str) -> list[Any]:
    """Puts k=3 before k=10."""
    parts = re.split(r"([0-9]{1,18})", label)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _distinguishing_marks(runs: Sequence[RunResult]) -> list[list[str]]:
    if len(runs) == 1:
        return [[]]
    columns = _differing([run.settings | run.terms.model_dump(include=_NAMED) for run in runs])
    # A score may be owed to an edit, so that is named even where settings tell the rows apart.
    if len({run.provenance.get("code") for run in runs} - {None}) > 1:
        columns["code"] = [setting(run.provenance.get("code")) for run in runs]
    for name, values in _differing(list(map(_last_resorts, runs))).items():
        kinds = len(set(zip(*columns.values(), strict=True)))
        if len(set(zip(*columns.values(), values, strict=True))) > kinds:
            columns[name] = values
    unnamed = {name: {setting(None)} for name in columns}
    # In an ablation of many settings, a row names only where it departs from most others.
    for name, values in columns.items() if len(columns) > _MOST_SETTINGS_IN_FULL else ():
        [(usual, count)] = Counter(values).most_common(1)
        unnamed[name] = {usual} if count > len(runs) / 2 else unnamed[name]
    return [
        [f"{name}={each[row]}" for name, each in columns.items() if each[row] not in unnamed[name]]
        for row in range(len(runs))
    ]


def _differing(traits: Sequence[dict[str, Any]]) -> dict[str, list[str]]:
    names = dict.fromkeys(chain(*traits))
    columns = {name: [_short(setting(each.get(name))) for each in traits] for name in names}
    return {name: values for name, values in columns.items() if len(set(values)) > 1}


def _short(value: str) -> str:
    """A prompt would swamp a label."""
    return digest(value)[:8] if "\n" in value else value


def _last_resorts(run: RunResult) -> dict[str, Any]:
    digests = {name: value[:8] for name, value in run.terms if value and name not in _NAMED}
    asked = {"file": run.provenance.get("dataset_file"), "questions": len(expected_questions(run))}
    return asked | digests | _origin(run)


def _origin(run: RunResult) -> dict[str, Any]:
    identity = run.provenance.get("layer_identity") or {}
    return {
        "code": run.provenance.get("code"),
        "version": run.provenance.get("layer_version"),
        **{name: digest(value)[:8] for name, value in identity.items()},
    }


def differences(first: RunResult, second: RunResult) -> list[str]:
    """All that is known to differ between two runs, besides their terms."""
    traits = [{"layer": run.layer, **_origin(run), **run.settings} for run in (first, second)]
    if first.layer != second.layer:  # One's own settings say nothing of the other.
        traits = [{n: v for n, v in t.items() if all(n in o for o in traits)} for t in traits]
    return [f"{name} ({a}, then {b})" for name, (a, b) in _differing(traits).items()]

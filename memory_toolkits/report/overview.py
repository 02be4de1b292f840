"""Layers by dataset. Each ranking keeps its own metric, and nothing is averaged across them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memory_toolkits.core.results import RunResult, Terms
from memory_toolkits.core.storage import digest
from memory_toolkits.report.groups import Group
from memory_toolkits.report.labels import unique_labels
from memory_toolkits.report.rows import Row

# These choose the questions and who answers them, so they belong to a column.
_NOT_OF_A_LAYER = {
    "max_questions", "include_adversarial", "split", "category", "sample_questions", "sample",
    "qa_model", "judge_model", "max_answer_tokens",
}  # fmt: skip


@dataclass(frozen=True)
class Overview:
    groups: Sequence[Group]
    names: list[list[str]]  # For each group: its dataset, and what tells it from its namesakes.
    lines: dict[str, list[Row | None]]  # By label: the layer's row in each group.


def overview(groups: Sequence[Group], runs: Mapping[str, RunResult]) -> Overview | None:
    """None unless there are several datasets."""
    if len({(group.basis["dataset"], group.basis["dataset_digest"]) for group in groups}) < 2:
        return None
    lines: dict[tuple[str, int], list[Row | None]] = defaultdict(lambda: [None] * len(groups))
    layers: dict[tuple[str, int], RunResult] = {}
    for column, group in enumerate(groups):
        seen = Counter[str]()
        for row in group.rows:
            layer = _apart_from_its_dataset(runs[row.run_id])
            origin = [layer.provenance.get(name) for name in ("code", "layer_version")]
            seen.update([kind := digest(layer.label, layer.layer, layer.settings, origin)])
            layers.setdefault((kind, seen[kind]), layer)
            lines[kind, seen[kind]][column] = row
    labels = unique_labels(list(layers.values()))
    return Overview(groups, _names(groups), dict(zip(labels, lines.values(), strict=True)))


def _apart_from_its_dataset(run: RunResult) -> RunResult:
    settings = {name: value for name, value in run.settings.items() if name not in _NOT_OF_A_LAYER}
    if settings.get("llm_model") == run.terms.qa_model:  # A backbone has a column of its own.
        settings.pop("llm_model", None)
    return run.model_copy(update={"dataset": "", "terms": Terms(), "settings": settings})


def _names(groups: Sequence[Group]) -> list[list[str]]:
    names = [[str(group.basis["dataset"])] for group in groups]
    for traits in (
        [group.rows[0].provenance.get("dataset_file") for group in groups],
        [group.basis["qa_model"] for group in groups],
        [f"group {group.number}" for group in groups],
    ):
        pairs = list(zip(names, traits, strict=True))
        names = [
            [*name, trait] if trait and any(n == name and t != trait for n, t in pairs) else name
            for name, trait in pairs
        ]
    return names

"""Every stage for several layers, and the demonstration that runs when none is named."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from memory_toolkits import datasets
from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import RunResult
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.planning.catalog import (
    describe_row,
    describe_search,
    new_invocation,
    row_run_id,
    search_run_id,
)
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.forecast import Estimate
from memory_toolkits.planning.layer_choices import layer_choices
from memory_toolkits.planning.plan import Plan
from memory_toolkits.planning.planner import (
    plan_runs,
    uses_sample,
)
from memory_toolkits.running.execution import Outcome, execute, survey
from memory_toolkits.running.opening import open_runtime
from memory_toolkits.running.rehearsal import BASIS, forecast_work
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workflows.plans import StagePlan

DEFAULT_OUTPUT_DIR = "runs"
SAMPLE_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"

READER = "local:google/flan-t5-base"

_SAMPLES = Path(datasets.__file__).with_name("samples")
_FACTS = {"facts_dir": str(_SAMPLES / "demo_facts")}
_RANKING: dict[str, Any] = {
    "layers": [
        "NoMemory",
        "NaiveRAG",
        "HybridRAG",
        {"memory_type": "AtomMem", "settings": _FACTS | {"variant": "flat"}},
        {"memory_type": "AtomMemPlus", "settings": _FACTS},
        "Oracle",
    ],
    "dataset_type": "JSONL",
    "dataset_path": _SAMPLES / "demo.jsonl",
}
# The other formats' samples have no facts, and are too short to rank anything.
_OTHER_FORMAT: dict[str, Any] = {"layers": ["FullContext", "NaiveRAG", "HybridRAG"], "top_k": 3}


def with_run_defaults(experiment: Experiment) -> Experiment:
    """A model that a layer's config names also answers and judges. Only the sample has its own."""
    experiment = experiment.with_defaults(output_dir=DEFAULT_OUTPUT_DIR)
    if experiment.llm_model:
        return experiment
    named = {choice.build(None).config.llm_model for choice in layer_choices(experiment)} - {None}
    if len(named) == 1:
        (model,) = named
        return experiment.with_defaults(qa_model=model, judge_model=model)
    if not named and all(map(uses_sample, experiment.for_each_dataset())):
        return experiment.changed(llm_model=SAMPLE_MODEL)
    return experiment


class RunPlan(StagePlan):
    makes_rows = True
    basis = BASIS

    def __init__(self, options: Experiment) -> None:
        super().__init__(with_run_defaults(options))
        self._plans = plan_runs(self.options)
        self.models = [model for plan in self._plans for model in plan.models()]
        for plan in self._plans:
            selection, (_, searches) = plan.selection, plan.builds[0]
            if not any(map(searches[0].questions, map(selection.dataset.load, selection.indices))):
                raise InputError(
                    f"The selected part of {selection.dataset.path} has no questions to ask."
                )

    def _forecast(self, gateway: Gateway) -> list[Estimate]:
        return forecast_work(self._plans, self.options, gateway)

    def _work(self, progress: Progress) -> Outcome:
        plans, invocation = self._plans, new_invocation()
        rows = [row for plan in plans for row in _rows(plan, progress, invocation)]
        accounts = list(dict.fromkeys(build.account for plan in plans for build, _ in plan.builds))
        with open_runtime(self.options, self.models, accounts, progress) as runtime:
            self._announce(runtime, rows)
            outcome, _ = execute(plans, self.options, runtime)
        outcome.run_ids = list(dict.fromkeys(row.run_id for row in rows if not row.repeat_of))
        return outcome


def _rows(plan: Plan, progress: Progress, invocation: str) -> Iterator[RunResult]:
    dataset, expected = plan.selection.dataset, survey(plan, progress)
    searches = (search for _, searches in plan.builds for search in searches)
    for search, evaluation in product(searches, plan.evaluations):
        row = describe_row(
            describe_search(search, plan.selection), evaluation, expected[search.id], invocation
        )
        if search.build.repeat > 1:
            row.repeat_of = row_run_id(
                search_run_id(search.repeated(1), dataset.digest), evaluation
            )
        yield row


def demo_experiment(given: Experiment) -> Experiment:
    """What the user has set stays. A model of theirs takes the small reader's place."""
    has_format = "dataset_type" in given.model_fields_set
    defaults = dict(_OTHER_FORMAT if has_format else _RANKING, output_dir="runs/demo")
    experiment = given.changed(layers=defaults.pop("layers")).with_defaults(**defaults)
    if given.llm_model:
        return experiment
    if not given.qa_model:
        experiment = experiment.with_defaults(
            qa_model=READER, answer_prompt="brief", max_answer_tokens=128
        )
    return experiment.with_defaults(no_judge=not given.judge_model)

"""All three stages for several layers."""

from memory_toolkits.errors import InputError
from memory_toolkits.layers.services import llm_connection
from memory_toolkits.stages.catalog import (
    describe_row,
    describe_search,
    new_invocation,
)
from memory_toolkits.stages.execution import Outcome, Work, execute, open_runtime
from memory_toolkits.stages.experiment import Experiment
from memory_toolkits.stages.plan import Build, Search
from memory_toolkits.stages.planning import (
    layer_choices,
    plan_evaluations,
    plan_preprocessing,
    plan_searches,
    plan_selection,
    require_llm,
    uses_sample,
)
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.results import announce_run

DEFAULT_OUTPUT_DIR = "runs"
SAMPLE_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"


def with_run_defaults(experiment: Experiment) -> Experiment:
    """A model that a layer's config names also answers and judges. Only the sample has its own."""
    experiment = experiment.with_defaults(output_dir=DEFAULT_OUTPUT_DIR)
    if experiment.llm_model:
        return experiment
    named = {choice.build(None).config.llm_model for choice in layer_choices(experiment)} - {None}
    if len(named) == 1:
        (model,) = named
        return experiment.with_defaults(qa_model=model, judge_model=model)
    if not named and uses_sample(experiment):
        return experiment.changed(llm_model=SAMPLE_MODEL)
    return experiment


def plan_run(experiment: Experiment) -> Work:
    """Searches that can share a memory are put under one build."""
    preprocessing = plan_preprocessing(experiment)
    builds: dict[str, tuple[Build, dict[str, Search]]] = {}
    for choice in layer_choices(experiment):
        build = choice.build(preprocessing)
        require_llm(build, searching=True)
        searches = builds.setdefault(build.id, (build, {}))[1]
        for search in plan_searches(experiment, build, choice.label):
            searches.setdefault(search.id, search)
    selection = plan_selection(experiment)
    # A model that a layer reaches at its own endpoint is the same model when it answers.
    connections = {
        build.config.llm_model.removeprefix("openai:"): llm_connection(build.config)
        for build, _ in reversed(builds.values())
        if build.config.llm_model
    }
    return Work(
        selection,
        [(build, list(searches.values())) for build, searches in builds.values()],
        plan_evaluations(experiment, selection.dataset.protocol, connections),
    )


def run_stages(experiment: Experiment, progress: Progress) -> Outcome:
    work = plan_run(experiment)
    dataset, expected = work.selection.dataset, work.survey(progress)
    if not any(ids for by_trajectory in expected.values() for ids in by_trajectory.values()):
        raise InputError(f"The selected part of {dataset.path} has no questions to ask.")
    positions = {dataset.outlines[index].id: index for index in work.selection.indices}
    invocation = new_invocation()
    rows = [
        describe_row(describe_search(search, dataset), evaluation, expected[search.id], invocation)
        for _, searches in work.builds
        for search in searches
        for evaluation in work.evaluations
    ]
    accounts = [build.id for build, _ in work.builds]
    with open_runtime(experiment, work.models(), accounts, progress) as runtime:
        for row in rows:
            announce_run(runtime.workspace, row, positions, runtime.gateway.prices.overrides)
        outcome, _ = execute(experiment, work, runtime)
    outcome.run_ids = [row.run_id for row in rows]
    return outcome

"""Construction alone."""

from pathlib import Path

from memory_toolkits.core.errors import InputError
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.plan import Plan
from memory_toolkits.planning.planner import (
    LayerChoice,
    layer_choices,
    plan_preprocessing,
    plan_selection,
)
from memory_toolkits.running.execution import Outcome, execute, survey
from memory_toolkits.running.opening import open_runtime
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workflows.lightmem.token_cost import read_token_cost, write_token_cost
from memory_toolkits.workspace.documents import locked

# As in the toolkit, the single stages have defaults. `memtk run` has none.
DEFAULT_MODEL = "gpt-6-luna"
DEFAULT_WORKERS = 4


def only_choice(experiment: Experiment) -> LayerChoice:
    choices = layer_choices(experiment)
    if len(choices) > 1 or len(experiment.top_k) > 1:
        raise InputError("A single stage takes one layer and one top-k. `memtk run` takes several.")
    return choices[0]


def plan_construction(experiment: Experiment) -> Plan:
    build = only_choice(experiment).build(
        plan_preprocessing(experiment), {"llm_model": DEFAULT_MODEL}
    )
    return Plan(plan_selection(experiment), [(build, [])])


def construct(experiment: Experiment, progress: Progress) -> Outcome:
    experiment = experiment.with_defaults(num_workers=DEFAULT_WORKERS)
    work = plan_construction(experiment)
    [(build, _)] = work.builds
    name = experiment.token_cost_save_filename.removesuffix(".json")
    token_file = Path(experiment.output_dir or ".") / f"{name}.json"
    read_token_cost(token_file)
    survey(work, progress)
    with open_runtime(
        experiment.run_settings(), work.models(), [build.account], progress
    ) as runtime:
        workspace = runtime.workspace
        outcome, ended = execute([work], experiment.run_settings(), runtime)
        built = {e.trajectory_id: workspace.resolve(e.generation) for e in ended if e.generation}
        if not build.outside_system:  # The file lists single calls, which that does not report.
            with locked(workspace.builds):  # Workers with different ranges may share the file.
                write_token_cost(token_file, build, built)
            outcome.files = [token_file]
    outcome.run_ids = [build.id]
    return outcome

"""Construction alone."""

from memory_toolkits.core.errors import InputError
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.planning import commands
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.forecast import Estimate
from memory_toolkits.planning.layer_choices import LayerChoice, layer_choices
from memory_toolkits.planning.plan import Plan
from memory_toolkits.planning.planner import (
    plan_preprocessing,
    plan_selection,
)
from memory_toolkits.running.execution import Outcome, execute, survey
from memory_toolkits.running.opening import open_runtime
from memory_toolkits.running.rehearsal import BASIS, forecast_work
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workflows.lightmem.token_cost import read_token_cost, write_token_cost
from memory_toolkits.workflows.plans import StagePlan
from memory_toolkits.workspace.documents import locked

# As in the toolkit, the single stages have defaults. `memtk run` has none.
DEFAULT_MODEL = "gpt-6-luna"
DEFAULT_WORKERS = 4


def only_choice(experiment: Experiment) -> LayerChoice:
    choices = layer_choices(experiment)
    if len(choices) > 1 or len(experiment.top_k) > 1:
        raise InputError("A single stage takes one layer and one top-k. `memtk run` takes several.")
    return choices[0]


class ConstructionPlan(StagePlan):
    basis = BASIS

    def __init__(self, options: commands.Construct) -> None:
        super().__init__(options.with_defaults(num_workers=DEFAULT_WORKERS))
        if options.use_gpt4o_caption:
            raise InputError(
                "--use-gpt4o-caption is not supported: it fetches images from third parties' "
                "sites, so no two runs see the same input. Leave it out; every layer gets the "
                "dataset's own captions."
            )
        build = only_choice(options).build(
            plan_preprocessing(options), {"llm_model": DEFAULT_MODEL}
        )
        self._plan = Plan(plan_selection(options), [(build, [])])
        self.models = self._plan.models()
        name = options.token_cost_save_filename.removesuffix(".json")
        self._token_file = options.folder / f"{name}.json"
        read_token_cost(self._token_file)

    def _forecast(self, gateway: Gateway) -> list[Estimate]:
        return forecast_work([self._plan], self.options, gateway)

    def _work(self, progress: Progress) -> Outcome:
        [(build, _)] = self._plan.builds
        survey(self._plan, progress)
        with open_runtime(self.options, self.models, [build.account], progress) as runtime:
            workspace = runtime.workspace
            outcome, ended = execute([self._plan], self.options, runtime)
            built = {
                e.trajectory_id: workspace.resolve(e.generation) for e in ended if e.generation
            }
            if not build.outside_system:  # The file lists single calls, which that does not report.
                with locked(workspace.builds):  # Workers with different ranges may share the file.
                    write_token_cost(self._token_file, build, built)
                outcome.files = [self._token_file]
        outcome.run_ids = [build.id]
        return outcome

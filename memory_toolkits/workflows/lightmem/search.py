"""Search alone."""

from collections.abc import Iterator, Sequence

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.storage import safe_name
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.planning import commands
from memory_toolkits.planning.builds import latest_matching_build
from memory_toolkits.planning.catalog import describe_search, record_search
from memory_toolkits.planning.forecast import Estimate
from memory_toolkits.planning.plan import Plan, Search, Selection
from memory_toolkits.planning.planner import plan_searches, plan_selection
from memory_toolkits.running.execution import Outcome, execute, survey
from memory_toolkits.running.jobs import JobOutcome
from memory_toolkits.running.opening import open_runtime
from memory_toolkits.running.rehearsal import BASIS, forecast_work
from memory_toolkits.stages.asking import toolkit_user_id
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.search import search_path
from memory_toolkits.workflows.lightmem.construct import DEFAULT_MODEL, DEFAULT_WORKERS, only_choice
from memory_toolkits.workflows.lightmem.search_file import search_records, write_json_list
from memory_toolkits.workflows.plans import StagePlan
from memory_toolkits.workspace.documents import Workspace, read_document
from memory_toolkits.workspace.generations import current_generation, is_finished
from memory_toolkits.workspace.outputs import SearchedQuestion, SearchOutput


class SearchPlan(StagePlan):
    basis = BASIS

    def __init__(self, options: commands.Search) -> None:
        super().__init__(options.with_defaults(num_workers=DEFAULT_WORKERS))
        choice = only_choice(options)
        build = choice.build(None, {"llm_model": DEFAULT_MODEL})
        selection, workspace = plan_selection(options), Workspace(options.folder, create=False)
        build = latest_matching_build(workspace, choice, selection.dataset.digest) or build
        self._plan = Plan(
            selection,
            [(build, plan_searches(options, build, choice.label, selection))],
            constructs=False,
        )
        self.models = self._plan.models()

    def _forecast(self, gateway: Gateway) -> list[Estimate]:
        return forecast_work([self._plan], self.options, gateway)

    def _work(self, progress: Progress) -> Outcome:
        [(build, [plan])] = self._plan.builds
        selection = self._plan.selection
        if self.options.strict:
            _require_memories(Workspace(self.options.folder, create=False), plan, selection)
        survey(self._plan, progress)
        run = describe_search(plan, selection)
        with open_runtime(self.options, self.models, [build.account], progress) as runtime:
            record_search(runtime.workspace, run)
            outcome, ended = execute([self._plan], self.options, runtime)
            path = self.options.folder / _file_name(plan, selection, self.options.trajectories)
            if path.exists() and not any(each.generation for each in ended):
                raise InputError(
                    f"No {build.name} memory has been built here with these settings, so {path} is "
                    "left as it is. Run construction first."
                )
            write_json_list(path, _records(runtime.workspace, plan, selection, ended, run.run_id))
        outcome.run_ids, outcome.files = [run.run_id], [path]
        return outcome


def _file_name(plan: Search, selection: Selection, chosen: Sequence[str]) -> str:
    names = (plan.build.name, plan.build.config.llm_model or DEFAULT_MODEL, selection.dataset.name)
    stem = f"{'_'.join(map(safe_name, names))}_{plan.top_k}_{selection.start}_{selection.end}"
    part = (plan.asked.settings.get(name, "") for name in ("split", "category", "sample"))
    return "_".join([stem, *map(safe_name, filter(None, ["+".join(chosen), *part]))]) + ".json"


def _require_memories(workspace: Workspace, plan: Search, selection: Selection) -> None:
    for index in selection.indices:
        trajectory = selection.dataset.load(index)
        if not is_finished(
            current_generation(workspace.memories / plan.build.memory_name(trajectory))
        ):
            raise InputError(
                f"{workspace.output_dir} has no finished {plan.build.name} memory of "
                f"'{trajectory.id}' with these settings. Run construction first."
            )


def _records(
    workspace: Workspace,
    plan: Search,
    selection: Selection,
    ended: Sequence[JobOutcome],
    run_id: str,
) -> Iterator[Json]:
    """A trajectory without a memory keeps its questions, each marked as failed."""
    for index, each in zip(selection.indices, ended, strict=True):
        trajectory = selection.dataset.load(index)
        output = reference = None
        if each.generation:
            path = search_path(plan, trajectory, workspace.resolve(each.generation))
            output, reference = read_document(path, SearchOutput), workspace.reference(path)
        error = f"search: no_memory: {each.unfinished_because}"
        output = output or SearchOutput(
            trajectory_id=trajectory.id,
            user_id=toolkit_user_id(trajectory),
            top_k=plan.top_k,
            questions=[
                SearchedQuestion(question=question, error=error)
                for question in plan.questions(trajectory)
            ],
        )
        yield from search_records(output, run_id, selection.dataset.name, reference)

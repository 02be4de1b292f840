"""The commands as functions. Their keywords are the flags, with `_` for `-`."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.options import showing
from memory_toolkits.core.types import Memory
from memory_toolkits.inference_utils.environment import load_env_file
from memory_toolkits.planning import commands
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.forecast import Estimate
from memory_toolkits.report import Leaderboard
from memory_toolkits.report.comparison import Changes, compare_runs
from memory_toolkits.report.explanation import explain_question
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workflows.audit import AuditPlan, JudgeAudit
from memory_toolkits.workflows.bundle import Bundle, export_bundle
from memory_toolkits.workflows.extractor.extract import ExtractionPlan
from memory_toolkits.workflows.extractor.quality import Quality
from memory_toolkits.workflows.extractor.train import train
from memory_toolkits.workflows.folders import (
    read_leaderboard,
    stored_runs,
    write_leaderboard,
)
from memory_toolkits.workflows.lightmem.construct import ConstructionPlan
from memory_toolkits.workflows.lightmem.evaluate import EvaluationPlan
from memory_toolkits.workflows.lightmem.search import SearchPlan
from memory_toolkits.workflows.memories import look_into
from memory_toolkits.workflows.model_check import ModelReport, check_models
from memory_toolkits.workflows.plans import Result
from memory_toolkits.workflows.removal import remove_row
from memory_toolkits.workflows.run import RunPlan
from memory_toolkits.workflows.score import ScoringPlan
from memory_toolkits.workflows.verification import Verification, verify_figures

if TYPE_CHECKING:
    from memory_toolkits.core import keywords

_Given = Experiment | str | Path | None  # An experiment, or the path of its file.


@showing(commands.Run)
def run(
    experiment: _Given = None,
    *,
    progress: Progress | None = None,
    **options: "Unpack[keywords.Run]",
) -> Result:
    """All stages, then the leaderboard. The keywords override the experiment or its file.

    They are the flags of `memtk run`, such as `memory_type`, `dataset_type`, `dataset_path`,
    `llm_model`, `embedder`, `top_k`, `output_dir`, `max_cost` and `dry_run`. `memory_type`
    also takes a class, or a list of names and classes.
    """
    return RunPlan(commands.Run.of(experiment, **options)).carry_out(progress)


@showing(commands.Run)
def estimate(experiment: _Given = None, **options: "Unpack[keywords.Estimate]") -> list[Estimate]:
    """What `run` has yet to pay for and what it can reuse, by layer and stage. Nothing is sent."""
    return RunPlan(commands.Run.of(experiment, **options)).forecast()


@showing(commands.Construct)
def construct(
    experiment: _Given = None,
    *,
    progress: Progress | None = None,
    **options: "Unpack[keywords.Construct]",
) -> Result:
    """Build one layer's memories, and write the token file."""
    return ConstructionPlan(commands.Construct.of(experiment, **options)).carry_out(progress)


@showing(commands.Search)
def search(
    experiment: _Given = None,
    *,
    progress: Progress | None = None,
    **options: "Unpack[keywords.Search]",
) -> Result:
    """Search built memories, and write the search file."""
    return SearchPlan(commands.Search.of(experiment, **options)).carry_out(progress)


@showing(commands.Evaluate)
def evaluate(
    search_results_path: str | Path,
    experiment: _Given = None,
    *,
    progress: Progress | None = None,
    **options: "Unpack[keywords.Evaluate]",
) -> Result:
    """Answer and judge a search file, then write the evaluation file and the leaderboard."""
    given = commands.Evaluate.of(experiment, search_results_path=search_results_path, **options)
    return EvaluationPlan(given).carry_out(progress)


@showing(commands.Score)
def score(
    predictions: str | Path,
    experiment: _Given = None,
    *,
    progress: Progress | None = None,
    **options: "Unpack[keywords.Score]",
) -> Result:
    """Score a file of predictions made elsewhere, then write the leaderboard."""
    given = commands.Score.of(experiment, predictions=predictions, **options)
    return ScoringPlan(given).carry_out(progress)


@showing(commands.AuditJudge)
def audit_judge(**options: "Unpack[keywords.AuditJudge]") -> JudgeAudit:
    """Measure `judge_model` on answers whose verdict is known, and write judge_audit.json."""
    return AuditPlan(commands.AuditJudge.of(**options)).carry_out()


@showing(commands.CheckModel)
def check_model(
    model: str | None = None, *, embeds: bool = False, **options: "Unpack[keywords.CheckModel]"
) -> ModelReport:
    """Try a chat model, or an embedder if it `embeds`. Several models share one report."""
    load_env_file()
    named = {**options, "embedder" if embeds and model else "name": model}
    return ModelReport.joined([*check_models(commands.CheckModel.of(**named))])


@showing(commands.TrainExtractor)
def train_extractor(
    recipe: str | Path | None = None, **options: "Unpack[keywords.TrainExtractor]"
) -> Path:
    """Fine-tune a fact extractor, and return its folder. The keywords override the recipe."""
    train(given := commands.TrainExtractor.of(recipe, **options))
    return given.output_dir


@showing(commands.Extract)
def extract(
    extractor_model: str,
    experiment: _Given = None,
    *,
    progress: Progress | None = None,
    **options: "Unpack[keywords.Extract]",
) -> tuple[Result, Quality]:
    """Write a `facts_dir` into `output_dir`, and measure its facts."""
    given = commands.Extract.of(experiment, extractor_model=extractor_model, **options)
    plan = ExtractionPlan(given)
    return plan.carry_out(progress), plan.quality


@showing(commands.Report)
def leaderboard(*folders: str | Path, **options: "Unpack[keywords.Leaderboard]") -> Leaderboard:
    """The finished and partial runs in these output folders. It is written only to `output_dir`."""
    if not folders:
        raise InputError("Name at least one output folder.")
    given = commands.Report.of(folders=folders, **options)
    if given.output_dir:
        return write_leaderboard(given.output_dir, given)[0]
    return read_leaderboard(given.folders, given)


@showing(commands.Explain)
def explain(folder: str | Path, question_id: str, **options: "Unpack[keywords.Explain]") -> str:
    """All that is stored about one question, in the rows of some `layers` or in all."""
    given = commands.Explain.of(folder=folder, question_id=question_id, **options)
    return explain_question(stored_runs(given.folder), question_id, given.layers)


@showing(commands.Memories)
def memories(
    folder: str | Path, history: str, **options: "Unpack[keywords.Memories]"
) -> list[Memory]:
    """All that a built memory holds, or what it retrieves for a `query`."""
    return look_into(commands.Memories.of(output_dir=folder, history=history, **options))


@showing(commands.Compare)
def compare(
    base: str | Path, new: str | Path | None = None, **options: "Unpack[keywords.Compare]"
) -> Changes:
    """What changed between two output folders or two `rows`, with every question that flipped."""
    given = commands.Compare.of(base=base, new=new, **options)
    before = stored_runs(given.base)
    after = stored_runs(given.new) if given.new else before
    return compare_runs(before, after, given.max_drop, given.rows)


@showing(commands.Export)
def export(folder: str | Path, output: str | Path, **options: "Unpack[keywords.Export]") -> Bundle:
    """Pack the folder's report, with all that `verify` needs, and without keys or paths."""
    given = commands.Export.of(folder=folder, output=output, **options)
    return export_bundle(given.folder, given.output, given.prices)


@showing(commands.Verify)
def verify(path: str | Path, **options: "Unpack[keywords.Verify]") -> Verification:
    """Work out a bundle's or a folder's figures again. `ok` is false if there is a `difference`."""
    given = commands.Verify.of(path=path, **options)
    return verify_figures(given.path, given.prices)


@showing(commands.Remove)
def remove(folder: str | Path, run_id: str, **options: "Unpack[keywords.Remove]") -> Leaderboard:
    """Take a row off the folder's leaderboard. Its paid work stays, unless you `purge` it."""
    return remove_row(commands.Remove.of(folder=folder, run_id=run_id, **options))

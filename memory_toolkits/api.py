"""The stages and the report as functions. The commands are thin wrappers around these."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import FatalError, InputError, MemtkError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.user_files import read_toml
from memory_toolkits.core.validation import respell_keys, validate
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.environment import load_env_file
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.forecast import Estimate, forecast_work
from memory_toolkits.planning.planner import plan_runs
from memory_toolkits.report import Leaderboard
from memory_toolkits.report.comparison import Changes, compare_runs
from memory_toolkits.report.explanation import explain_question
from memory_toolkits.running.execution import Outcome
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workflows import model_check
from memory_toolkits.workflows.audit import JudgeAudit, plan_audit, run_audit
from memory_toolkits.workflows.extractor import extract as extracting
from memory_toolkits.workflows.extractor import train as training
from memory_toolkits.workflows.extractor.quality import Quality
from memory_toolkits.workflows.extractor.recipe import Recipe
from memory_toolkits.workflows.folders import (
    keep_earlier_results,
    kept_errata,
    remove_row,
    stored_runs,
    write_leaderboard,
)
from memory_toolkits.workflows.lightmem import construct as construction
from memory_toolkits.workflows.lightmem import evaluate as evaluation
from memory_toolkits.workflows.lightmem import search as searching
from memory_toolkits.workflows.model_check import ModelReport
from memory_toolkits.workflows.run import run_stages, with_run_defaults
from memory_toolkits.workflows.score import plan_scoring, score_predictions
from memory_toolkits.workspace.documents import Workspace
from memory_toolkits.workspace.run_index import load_results

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """How a call ended. Bad input raises `InputError`, and a fatal fault `FatalError`."""

    files: list[Path]
    run_ids: list[str]
    unfinished: list[str]  # Trajectories, each with the reason.
    failed_questions: list[str]  # Their errors.
    fallbacks: dict[str, int]  # Of construction, by kind.
    spent: list[Usage]  # By this call. Replayed requests are not in it.
    leaderboard: Leaderboard | None = None  # Of the whole output folder.

    @property
    def ok(self) -> bool:
        return not (self.unfinished or self.failed_questions)


def run(
    experiment: Experiment | str | Path | None = None,
    /,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """All three stages, then the leaderboard. `options` override the experiment or its file."""
    experiment = with_run_defaults(_experiment(experiment, options, for_run=True))
    with _leaderboard_even_if_stopped(experiment):
        outcome = run_stages(experiment, progress or Progress())
    return _with_leaderboard(outcome, experiment)


def construct(
    experiment: Experiment | None = None, /, *, progress: Progress | None = None, **options: Any
) -> Result:
    """Build one layer's memories, and write the token file."""
    return _result(construction.construct(_experiment(experiment, options), progress or Progress()))


def search(
    experiment: Experiment | None = None, /, *, progress: Progress | None = None, **options: Any
) -> Result:
    """Search built memories, and write the search file."""
    return _result(searching.search(_experiment(experiment, options), progress or Progress()))


def evaluate(
    search_results_path: str | Path,
    experiment: Experiment | None = None,
    /,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Answer and judge a search file, then write the evaluation file and the leaderboard."""
    experiment = _experiment(experiment, options)
    with _leaderboard_even_if_stopped(experiment):
        outcome = evaluation.evaluate(Path(search_results_path), experiment, progress or Progress())
    return _with_leaderboard(outcome, experiment)


def score(
    predictions: str | Path,
    experiment: Experiment | None = None,
    /,
    *,
    label: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Score a file of predictions made elsewhere, then write the leaderboard."""
    experiment = _experiment(experiment, options)
    plan = plan_scoring(Path(predictions).expanduser(), label, experiment)
    with _leaderboard_even_if_stopped(experiment):
        outcome = score_predictions(plan, experiment, progress or Progress())
    return _with_leaderboard(outcome, experiment)


def audit_judge(
    *,
    probes: int = 50,
    second_judge: str | None = None,
    labels: str | Path | None = None,
    **options: Any,
) -> JudgeAudit:
    """Measure `judge_model` on answers whose verdict is known, and write judge_audit.json."""
    experiment = _experiment(None, options)
    plan = plan_audit(experiment, probes, second_judge, Path(labels) if labels else None)
    return run_audit(plan, experiment, Progress())


def check_model(
    model: str, experiment: Experiment | None = None, /, *, embeds: bool = False, **options: Any
) -> ModelReport:
    """Try a chat model, or an embedder if it `embeds`, on a few tiny requests."""
    experiment = _experiment(experiment, options)
    return model_check.check_model(
        experiment.model(model), experiment.gateway_settings(), embeds=embeds
    )


def train_extractor(recipe: str | Path | None = None, /, **options: Any) -> Path:
    """Fine-tune a fact extractor, and return its folder. `options` override the recipe's file."""
    names = [*Recipe.model_fields, *Experiment.model_fields]
    given = respell_keys(read_toml(Path(recipe)) if recipe else {}, names, str(recipe)) | options
    dataset = {
        name: given.pop(name)
        for name in Experiment.model_fields.keys() & given.keys() - Recipe.model_fields.keys()
    }
    settings = validate(Recipe, given, "train-extractor")
    training.train_extractor(settings, _experiment(None, dataset))
    return settings.output_dir


def extract(
    extractor_model: str,
    experiment: Experiment | None = None,
    /,
    *,
    reference_facts: str | Path | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> tuple[Result, Quality]:
    """Write a `facts_dir` into `output_dir`, and measure its facts."""
    experiment = _experiment(experiment, options)
    plan = extracting.plan_extraction(experiment, extractor_model)
    reference = Path(reference_facts) if reference_facts else None
    outcome, quality = extracting.extract(plan, experiment, reference, progress or Progress())
    return _result(outcome), quality


def estimate(
    experiment: Experiment | str | Path | None = None, /, **options: Any
) -> list[Estimate]:
    """What `run` would use from scratch, by layer and stage. No request is sent."""
    experiment = with_run_defaults(_experiment(experiment, options, for_run=True))
    with Gateway(experiment.gateway_settings()) as gateway:
        return forecast_work(plan_runs(experiment), gateway)


def leaderboard(
    *folders: str | Path, errata: str | Path | None = None, prices: str | Path | None = None
) -> Leaderboard:
    """The finished and partial runs in these output folders. No model is called."""
    if not folders:
        raise InputError("Name at least one output folder.")
    price_file = Path(prices) if prices else None
    runs = [run for folder in folders for run in load_results(folder, price_file)]
    return Leaderboard(runs, errata=Path(errata) if errata else kept_errata(*map(Path, folders)))


def explain(folder: str | Path, question_id: str, *, layers: Sequence[str] = ()) -> str:
    """All that is stored about one question, in these layers' rows or in all."""
    return explain_question(stored_runs(Path(folder)), question_id, layers)


def compare(
    base: str | Path, new: str | Path, *, max_drop: Mapping[str, float] | None = None
) -> Changes:
    """What changed between two output folders. `ok` is false past a limit of `max_drop`."""
    return compare_runs(stored_runs(Path(base)), stored_runs(Path(new)), max_drop or {})


def remove(folder: str | Path, run_id: str) -> Leaderboard:
    """Take a row off the folder's leaderboard. Its paid work stays."""
    return remove_row(Path(folder), run_id)


def _experiment(
    given: Experiment | str | Path | None, options: dict[str, Any], *, for_run: bool = False
) -> Experiment:
    load_env_file()
    if "memory_type" in options:
        options["layers"] = options.pop("memory_type")
    if isinstance(given, str | Path):
        given = Experiment.from_file(given)
    experiment = (given or Experiment()).changed(**options)
    if not for_run and (experiment.grid or experiment.repeats > 1):
        raise InputError("Only `run` takes repeats, or a list of models.")
    return experiment


def _refresh(experiment: Experiment) -> tuple[Leaderboard, list[Path]]:
    return write_leaderboard(experiment.output_dir or Path(), errata=experiment.errata)


@contextmanager
def _leaderboard_even_if_stopped(experiment: Experiment) -> Iterator[None]:
    """The table on disk then says `incomplete` where it would have said nothing."""
    if experiment.errata:
        from memory_toolkits.scoring.errata import load_errata

        load_errata(experiment.errata)  # A bad file is named before anything is spent.
    keep_earlier_results(Workspace(experiment.output_dir or ".", create=False))
    try:
        yield
    except (FatalError, KeyboardInterrupt):
        with suppress(MemtkError, OSError):
            if Workspace(experiment.output_dir or ".", create=False).runs.is_dir():
                _refresh(experiment)
        raise


def _with_leaderboard(outcome: Outcome, experiment: Experiment) -> Result:
    board, files = _refresh(experiment)
    outcome.files += files
    return _result(outcome, board)


def _result(outcome: Outcome, board: Leaderboard | None = None) -> Result:
    outcome.conclude()
    for kind, count in outcome.fallbacks.items():
        logger.warning(
            "Construction fell back %d times with %s, as in %s",
            count,
            kind,
            outcome.fallback_examples[kind].rstrip(": "),
        )
    if outcome.rerun and outcome.failed_questions:
        logger.warning(
            "The rerun has failed questions, so it has not replaced the old row. Repeat the "
            "command to retry them, or repeat it without --rerun to accept the new result."
        )
    if outcome.redone and outcome.failed_questions:
        logger.warning(
            "Some questions failed. Repeating the command retries only those. To redo all of them "
            "once more, first repeat it without --redo."
        )
    return Result(
        files=outcome.files,
        run_ids=outcome.run_ids,
        unfinished=outcome.unfinished,
        failed_questions=outcome.failed_questions,
        fallbacks=dict(outcome.fallbacks),
        spent=outcome.spent,
        leaderboard=board,
    )

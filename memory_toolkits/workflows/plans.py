"""A command's plan. Making one checks all input; it can then be forecast, or run."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from memory_toolkits.core.errors import FatalError, InputError, MemtkError, WorkspaceError
from memory_toolkits.core.results import RunResult, Usage
from memory_toolkits.inference_utils.accounting.usage import less
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.planning.experiment import Experiment, WorkOptions
from memory_toolkits.planning.forecast import Estimate
from memory_toolkits.report import Leaderboard
from memory_toolkits.report.cited import read_cited
from memory_toolkits.running.execution import Outcome
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.runtime import Runtime
from memory_toolkits.workflows.folders import keep_earlier_results, write_leaderboard
from memory_toolkits.workspace.documents import Workspace
from memory_toolkits.workspace.model_owners import require_distinct, require_owners
from memory_toolkits.workspace.run_index import announce_run, awaits_results

logger = logging.getLogger(__name__)

ResultT = TypeVar("ResultT")


class CommandPlan(ABC, Generic[ResultT]):
    options: WorkOptions
    models: Sequence[ModelSpec] = ()  # Those whose work is filed in the output folder.
    basis = (
        "Estimates for a run from scratch: work already in the output folder is not subtracted, "
        "nor are providers' cache discounts."
    )

    def forecast(self) -> list[Estimate]:
        """What `run` would use. It needs no key, and sends no request."""
        with Gateway(self.options) as gateway:
            if isinstance(self.options, Experiment):
                models = [model for model in self.models if not model.unreachable]
                require_distinct(models, gateway)
                require_owners(Workspace(self.options.folder, create=False), models, gateway)
            return self._forecast(gateway)

    def carry_out(self, progress: Progress | None = None) -> ResultT:
        if self.options.dry_run:
            return self._dry_result(self.forecast())
        return self.run(progress or Progress())

    @abstractmethod
    def run(self, progress: Progress) -> ResultT: ...

    @abstractmethod
    def _forecast(self, gateway: Gateway) -> list[Estimate]: ...

    @abstractmethod
    def _dry_result(self, estimates: list[Estimate]) -> ResultT: ...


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
    estimates: list[Estimate] = field(default_factory=list)  # Of a dry run, which has nothing else.
    reused: list[Usage] = field(default_factory=list)  # What its work did not have to pay for.

    @property
    def ok(self) -> bool:
        return not (self.unfinished or self.failed_questions)

    def _repr_html_(self) -> str | None:
        """Jupyter shows the ranking, whose notes name any failures."""
        return self.leaderboard._repr_html_() if self.leaderboard else None


class StagePlan(CommandPlan[Result]):
    """The plan of a command that runs some of the stages."""

    options: Experiment
    makes_rows: ClassVar[bool] = False  # If so, the folder's leaderboard is written too.

    def __init__(self, options: Experiment) -> None:
        self.options = options
        if options.redo and options.rerun:
            raise InputError("--rerun repeats every stage, so it does not go with --redo.")
        if options.errata and self.makes_rows:
            from memory_toolkits.scoring.errata import load_errata

            load_errata(options.errata)  # A bad file is named before anything is spent.
        if options.cited and self.makes_rows:
            read_cited(options.cited)

    @abstractmethod
    def _work(self, progress: Progress) -> Outcome: ...

    def run(self, progress: Progress) -> Result:
        if not self.makes_rows:
            return _concluded(self._work(progress))
        keep_earlier_results(workspace := Workspace(self.options.folder, create=False))
        try:
            outcome = self._work(progress)
        except (FatalError, KeyboardInterrupt):
            with suppress(MemtkError, OSError):  # So that the table on disk says `incomplete`.
                if workspace.runs.is_dir():
                    self._write_leaderboard()
            raise
        board, files = self._write_leaderboard()
        outcome.files += files
        for problem in board.unknown_table_names(self.options):
            logger.warning("%s", problem)
        return _concluded(outcome, board)

    def _announce(self, runtime: Runtime, rows: Sequence[RunResult]) -> None:
        """The leaderboard shows unfinished rows from the start, since a killed run writes none."""
        for row in rows:
            announce_run(runtime.workspace, row, runtime.gateway.prices.overrides)
        if any(awaits_results(runtime.workspace, row) for row in rows):
            with suppress(WorkspaceError, FatalError):  # If it lasts, the run's end names it.
                self._write_leaderboard()

    def _write_leaderboard(self) -> tuple[Leaderboard, list[Path]]:
        return write_leaderboard(self.options.folder, self.options)

    def _dry_result(self, estimates: list[Estimate]) -> Result:
        return Result([], [], [], [], {}, [], estimates=estimates)


def _concluded(outcome: Outcome, board: Leaderboard | None = None) -> Result:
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
        reused=less(outcome.usage, outcome.spent),
    )

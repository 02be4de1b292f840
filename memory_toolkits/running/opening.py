"""Opens the workspace and the gateway that a command's jobs share, and runs work on threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from memory_toolkits.core.errors import MemtkError, disk_error
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.threads import parallel_map
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.runtime import Runtime
from memory_toolkits.workspace.documents import Workspace
from memory_toolkits.workspace.model_owners import owning, require_distinct, require_owners
from memory_toolkits.workspace.reuse import reused_workspaces
from memory_toolkits.workspace.upgrade import nameless_accounts

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


def make_runtime(
    settings: Experiment, gateway: Gateway, accounts: Sequence[str], progress: Progress
) -> Runtime:
    reused = reused_workspaces(settings.reuse)
    workspace = Workspace(settings.folder)
    ledger = progress.ledger = gateway.resources.keep_ledger(workspace.spend, accounts)
    if settings.max_cost is not None:
        ledger.cover(nameless_accounts(workspace, ledger.names))
        ledger.check()
    in_flight = {"answer": settings.qa_batch_size, "judge": settings.judge_batch_size}
    return Runtime(workspace, gateway, progress, in_flight, reused)


@contextmanager
def open_runtime(
    settings: Experiment,
    models: Sequence[ModelSpec],
    accounts: Sequence[str],
    progress: Progress,
) -> Iterator[Runtime]:
    """Keys and prices are checked before the workspace is touched."""
    with Gateway(settings) as gateway:
        for model in models:
            gateway.require(model)
        require_distinct(models, gateway)
        for other in reused_workspaces(settings.reuse):
            require_owners(other, models, gateway)
        try:
            runtime = make_runtime(settings, gateway, accounts, progress)
            with owning(runtime.workspace, models, gateway):
                yield runtime
        except OSError as error:
            raise disk_error(error) from error


def on_workers(
    runtime: Runtime, function: Callable[[ItemT], ResultT], items: Sequence[ItemT], workers: int
) -> list[ResultT]:
    """The first failure stops all workers, and is the one reported."""

    def guarded(item: ItemT) -> ResultT:
        try:
            return function(item)
        except MemtkError as error:
            runtime.gateway.stop(error)
            runtime.gateway.check()
            raise
        except Exception as error:
            problem = disk_error(error) if isinstance(error, OSError) else MemtkError(repr(error))
            problem.__cause__ = error
            runtime.gateway.stop(problem)
            runtime.gateway.check()
            raise

    runtime.gateway.share_among(min(workers, len(items)))
    # The main thread only waits, so that Ctrl-C never lands between a reply and its record.
    return parallel_map(guarded, items, workers, always_threads=True)

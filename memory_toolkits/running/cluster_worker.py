"""What a Dask worker runs. Its tasks of one invocation share a gateway, and so their models."""

import asyncio
import os
import pickle
import sys
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import FatalError, InputError, MemtkError
from memory_toolkits.core.plugins import import_object
from memory_toolkits.core.results import Usage
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.secrets import redact
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.plugin_code import source_digest
from memory_toolkits.running.jobs import Job, JobOutcome, run_job
from memory_toolkits.running.opening import make_runtime, on_workers
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.runtime import Runtime


@dataclass(frozen=True)
class Setup:
    settings: Experiment
    directory: str
    workspace: Path
    accounts: list[str]


@dataclass(frozen=True, repr=False)
class Sealed:
    """A job is unpickled only in the driver's directory, where a user's own layer can be found."""

    setup: bytes
    job: bytes


@dataclass(frozen=True)
class Report:
    advances: Counter[tuple[str, str]]
    spent: list[Usage]
    has_unreported: bool


_runtimes: dict[str, Runtime] = {}
_stopped: set[str] = set()
_lock = threading.Lock()


def run_task(invocation: str, sealed: Sealed, requests: Any) -> JobOutcome | MemtkError:
    """An error is returned and not raised, which keeps it out of Dask's logs."""
    try:
        runtime = _runtime(invocation, sealed, requests)
        job = pickle.loads(sealed.job)
        _require_same_code(job, runtime.workspace.output_dir)
        return on_workers(runtime, lambda job: run_job(job, runtime), [job], 1)[0]
    except MemtkError as error:
        return type(error)(*(redact(str(part)) for part in error.args))


def _require_same_code(job: Job, folder: Path) -> None:
    """A worker outlives edits, and keeps the modules that it has imported."""
    build = job.build
    planned = [(build.layer, build.source)]
    if build.preprocessing:
        planned.append((import_object(build.preprocessing.reference), build.preprocessing.source))
    if any(source_digest(code, folder) != source for code, source in planned):
        raise InputError(
            f"A worker has other code for {build.name} than this command. Restart the workers."
        )


def report(invocation: str) -> Report | None:
    """What has happened here since the last report."""
    if not (runtime := _runtimes.get(invocation)):
        return None
    progress = runtime.progress
    return Report(progress.drain(), progress.spent.drain(), progress.has_unreported)


async def stop(invocation: str) -> Report | None:
    """Closing waits for replies in flight, so it must not block the worker's event loop."""
    with _lock:
        _stopped.add(invocation)
    if runtime := _runtimes.get(invocation):
        await asyncio.to_thread(runtime.gateway.close)
    last = report(invocation)
    _runtimes.pop(invocation, None)
    return last


def _runtime(invocation: str, sealed: Sealed, requests: Any) -> Runtime:
    with _lock:
        if invocation in _stopped:
            raise FatalError("The run has ended.")
        if invocation not in _runtimes:
            setup: Setup = pickle.loads(sealed.setup)
            if not (setup.workspace.is_dir() and os.path.isdir(setup.directory)):
                raise InputError(
                    f"A worker cannot see {setup.workspace} or {setup.directory}. The output "
                    "folder and the working directory must have the same paths on every machine."
                )
            os.chdir(setup.directory)
            if setup.directory not in sys.path:
                sys.path.append(setup.directory)
            gateway = Gateway(setup.settings, shared_limit=requests)
            runtime = make_runtime(setup.settings, gateway, setup.accounts, Progress())
            _runtimes[invocation] = runtime
        return _runtimes[invocation]

"""Runs jobs as tasks on a Dask cluster whose workers see the same folders as this process."""

import logging
import os
import pickle
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from memory_toolkits.core.errors import FatalError, InputError, MemtkError, import_extra
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.plugin_code import IN_MEMORY
from memory_toolkits.running import cluster_worker
from memory_toolkits.running.jobs import Job, JobOutcome
from memory_toolkits.stages.runtime import Runtime

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 20
_SECONDS_BETWEEN_UPDATES = 1.0


def run_on_cluster(settings: Experiment, jobs: Sequence[Job], runtime: Runtime) -> list[JobOutcome]:
    """Dask gives a dead worker's task to another, which resumes it from the journal."""
    distributed = import_extra("distributed", "cluster")
    for build in (job.build for job in jobs):
        if build.name.startswith("__main__:") or (build.source or "").startswith(IN_MEMORY):
            raise InputError(
                f"A cluster's workers import {build.name} from its file, and no file holds it as "
                "it is here. Save it in a module, and restart Python."
            )
    invocation = f"memtk-{uuid.uuid4().hex}"
    setup = cluster_worker.Setup(
        settings=settings,
        directory=os.getcwd(),
        workspace=runtime.workspace.root,
        accounts=list(dict.fromkeys(job.build.account for job in jobs)),
    )
    with _connected(distributed, str(settings.scheduler)) as client:
        requests = distributed.Semaphore(settings.max_concurrency, invocation)

        def submit(number: int) -> Any:
            # Sealed, since Dask shows a task's arguments in its logs and on its dashboard.
            sealed = cluster_worker.Sealed(pickle.dumps(setup), pickle.dumps(jobs[number]))
            key = f"{invocation}-{number}"
            return client.submit(cluster_worker.run_task, invocation, sealed, requests, key=key)

        waiting = list(reversed(range(len(jobs))))
        running: dict[Any, int] = {}
        outcomes: dict[int, JobOutcome] = {}
        try:
            while waiting or running:
                while waiting and len(running) < (settings.num_workers or len(jobs)):
                    number = waiting.pop()
                    running[submit(number)] = number
                with suppress(TimeoutError):
                    distributed.wait(list(running), _SECONDS_BETWEEN_UPDATES, "FIRST_COMPLETED")
                _collect(client, cluster_worker.report, invocation, runtime)
                for future in [future for future in running if future.done()]:
                    outcomes[running.pop(future)] = _outcome_of(future)
        finally:
            with suppress(Exception):  # The scheduler may be what failed.
                client.cancel(list(running))
                _collect(client, cluster_worker.stop, invocation, runtime)
                requests.close()
    return [outcomes[number] for number in range(len(jobs))]


@contextmanager
def _connected(distributed: Any, address: str) -> Iterator[Any]:
    try:
        with distributed.Client(address, timeout=_CONNECT_SECONDS) as client:
            if not client.nthreads():
                logger.info("The cluster has no worker yet. Tasks will wait for one.")
            yield client
    except (OSError, ValueError) as error:
        raise FatalError(f"The Dask scheduler at {address} cannot be reached: {error}.") from error


def _collect(client: Any, function: Any, invocation: str, runtime: Runtime) -> None:
    """Adds what the workers have done and spent to this process's progress."""
    reports = client.run(function, invocation, on_error="ignore")
    for report in filter(None, reports.values()):
        for (layer, stage), units in report.advances.items():
            runtime.progress.advance(layer, stage, units)
        for usage in report.spent:
            runtime.gateway.spent.add(usage)
        if report.has_unreported:
            runtime.note_unreported()


def _outcome_of(future: Any) -> JobOutcome:
    try:
        outcome: JobOutcome | MemtkError = future.result()
    except Exception as error:
        raise FatalError(
            f"A cluster task failed: {type(error).__name__}: {error}. Each worker needs this "
            "release of memory-toolkits with the layers' extras, and enough memory."
        ) from error
    if isinstance(outcome, MemtkError):
        raise outcome
    return outcome

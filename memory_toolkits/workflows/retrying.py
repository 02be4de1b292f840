"""Journalled calls outside the stages, of which the same command retries only the failures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.workspace.documents import Document, locked, read_document, write_document


class _Attempts(Document):
    ended_with_failures: int = 0


@contextmanager
def retrying_scope(
    gateway: Gateway, folder: Path, work: str, has_failures: Callable[[], bool]
) -> Iterator[Scope]:
    """Each time that `work` ends with failures, its failed calls earn new attempts."""
    path = folder / f"attempts-{work}.json"
    with locked(folder, gateway.check):
        retry_round = (read_document(path, _Attempts) or _Attempts()).ended_with_failures
        with Scope(
            gateway, journal=folder / "journal", retry_round=retry_round, stop_at_transient=False
        ) as scope:
            yield scope
            scope.check()
        if has_failures():
            write_document(path, _Attempts(ended_with_failures=retry_round + 1))

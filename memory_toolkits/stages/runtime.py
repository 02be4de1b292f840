"""What the stages share within one process."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from memory_toolkits.core.errors import ItemError, PluginError, TransientError
from memory_toolkits.core.plugins import blamed
from memory_toolkits.core.types import Trajectory
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.model_spec import ModelSpec, Prefixes
from memory_toolkits.inference_utils.threads import parallel_map
from memory_toolkits.layers.interface.hooks import BrokenContract
from memory_toolkits.layers.open_memory import OpenMemory, open_memory
from memory_toolkits.planning.plan import Build
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workspace.documents import Workspace
from memory_toolkits.workspace.model_owners import namesake_error
from memory_toolkits.workspace.outputs import Addresses, Takes
from memory_toolkits.workspace.redo import journal_name
from memory_toolkits.workspace.reuse import Recorded

logger = logging.getLogger(__name__)


class Fallible(Protocol):
    error: str | None


FallibleT = TypeVar("FallibleT", bound=Fallible)


class Runtime:
    def __init__(
        self,
        workspace: Workspace,
        gateway: Gateway,
        progress: Progress,
        batch_sizes: Mapping[str, int | None] | None = None,
        reused: Sequence[Workspace] = (),
    ) -> None:
        self.workspace = workspace
        self.recorded = Recorded(workspace, reused)
        self.gateway = gateway
        self.progress = progress
        progress.spent, progress.prices = gateway.spent, gateway.prices
        self._stage_limits = {
            stage: threading.Semaphore(size) for stage, size in (batch_sizes or {}).items() if size
        }
        self.crashes: dict[str, PluginError] = {}  # By build, which then starts no other history.
        self._seen: set[str] = set()

    def first_time(self, event: str) -> bool:
        seen = event in self._seen
        self._seen.add(event)
        return not seen

    def note_unreported(self) -> None:
        self.progress.has_unreported = True
        if self.gateway.settings.max_cost is not None and self.first_time("unreported"):
            logger.warning(
                "A service did not report what it used, so --max-cost can neither see nor limit "
                "that. Give the service a cap of its own."
            )

    def scope(
        self, subject: "Subject", history_id: str, stage: str, model: str | None = None
    ) -> Scope:
        """All settings share a stage's journal, and take what it lacks from other memories'."""
        home = subject.generation
        return self._new_scope(
            stage,
            journal=home / "journal" / journal_name(subject.takes, stage, model),
            lender=self.recorded.lender(home, history_id, stage, model),
            embeddings=self.workspace.embeddings,
            other_embeddings=[each.embeddings for each in self.recorded.others],
            account=subject.account,
            retry_round=subject.retry_round,
            keep_requests=stage == "construction",
            stop_at_transient=stage == "construction",
        )

    def _new_scope(self, stage: str, **options: Any) -> Scope:
        return Scope(self.gateway, **options)

    @contextmanager
    def memory(
        self,
        build: Build,
        trajectory: Trajectory,
        generation: Path,
        stage: str,
        *,
        takes: Takes | None = None,
        retry_round: int = 0,
        prefixes: Prefixes | None = None,
        on_advance: Callable[[int], None] | None = None,
    ) -> Iterator[OpenMemory]:
        """An empty memory, with its calls in one of the generation's journals."""
        subject = Subject(build.name, build.id, generation, takes or {}, retry_round=retry_round)
        with self.scope(subject, trajectory.id, stage) as scope:
            # A library may have wrapped the real cause in an error of its own.
            with (
                blamed_layer(f"{build.name} failed on '{trajectory.id}'", scope.check),
                open_memory(
                    build.layer,
                    build.config,
                    scope,
                    trajectory.label_free_id or trajectory.id,
                    home=generation,
                    scratch=generation / "scratch",
                    prefixes=prefixes,
                    on_advance=on_advance,
                ) as memory,
            ):
                yield memory
            scope.check()
            if scope.unreported:
                self.note_unreported()

    def ask_each(
        self,
        label: str,
        stage: str,
        items: Sequence[FallibleT],
        ask: Callable[[FallibleT], None],
        *,
        concurrently: bool = True,
    ) -> None:
        """A call that fails leaves its error on the item, and later stages pass that item by."""

        def ask_one(item: FallibleT) -> None:
            try:
                if item.error is None:
                    with self._stage_limits.get(stage) or nullcontext():
                        ask(item)
            except (ItemError, TransientError) as error:
                item.error = describe_failure(stage, error)
            self.progress.advance(label, stage)

        parallel_map(ask_one, items, self.gateway.fan_out if concurrently else 1)

    def addresses(self, models: Collection[ModelSpec], scope: Scope) -> Addresses:
        """Where the replies came from, for provenance."""
        used = {name: sorted(each) for name, each in scope.addresses.items()}
        self.warn_of_other_endpoints(models, used)
        found = {model.id: self.gateway.addresses(model) for model in models}
        return {name: addresses for name, addresses in (found | used).items() if addresses}

    def warn_of_other_endpoints(self, models: Collection[ModelSpec], stored: Addresses) -> None:
        current: Addresses = {}
        for each in models:  # Two roles may reach one model at two addresses.
            current.setdefault(each.id, []).extend(self.gateway.addresses(each))
        for model in models:
            others = [each for each in stored.get(model.id, ()) if each not in current[model.id]]
            if len(others) == len(stored.get(model.id, ())):
                for address in model.namesakes.keys() & others:  # In a folder from before owners.
                    raise namesake_error(model, model.namesakes[address], [address])
            if others and self.first_time(f"other endpoint of {model.id}"):
                logger.warning(
                    "Reusing work that '%s' did at another endpoint, %s. If that was a different "
                    "model, give this one a [models] table with a label.",
                    model.id,
                    others[0],
                )


@dataclass(frozen=True)
class Subject:
    """Whose search results are answered and scored, and where that work is kept."""

    layer: str
    account: str
    generation: Path
    takes: Takes
    redo: tuple[str, ...] = ()  # The stages whose earlier takes may not be reused.
    retry_round: int = 0


@contextmanager
def blamed_layer(failure: str, check: Callable[[], None]) -> Iterator[None]:
    try:
        with blamed(failure, check):
            yield
    except BrokenContract as error:
        raise PluginError(f"{failure}: {error} `memtk check-layer` tests a layer.") from error


def describe_failure(stage: str, error: ItemError | TransientError) -> str:
    return f"{stage}: {error}" if isinstance(error, ItemError) else f"{stage}: endpoint: {error}"

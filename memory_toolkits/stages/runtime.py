"""What the stages share within one process."""

import logging
import shutil
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import ItemError, PluginError, TransientError
from memory_toolkits.core.plugins import blamed
from memory_toolkits.core.types import Trajectory
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.model_spec import ModelSpec, Prefixes
from memory_toolkits.layers.adapters.coroutines import open_layer
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.planning.plan import Build
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workspace.documents import Workspace
from memory_toolkits.workspace.model_owners import namesake_error
from memory_toolkits.workspace.outputs import Addresses, Takes

logger = logging.getLogger(__name__)


class Runtime:
    def __init__(
        self,
        workspace: Workspace,
        gateway: Gateway,
        progress: Progress,
        batch_sizes: Mapping[str, int | None] | None = None,
    ) -> None:
        self.workspace = workspace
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

    def stage_limit(self, stage: str) -> AbstractContextManager[Any]:
        return self._stage_limits.get(stage) or nullcontext()

    def scope(
        self, generation: Path, stage: str, account: str, retry_round: int = 0
    ) -> AbstractContextManager[Scope]:
        """All settings share a stage's journal: where two make one request, it is paid once."""
        return self.gateway.scope(
            journal=generation / "journal" / stage,
            embeddings=self.workspace.embeddings,
            account=account,
            retry_round=retry_round,
            keep_requests=stage == "construction",
            stop_at_transient=stage == "construction",
        )

    @contextmanager
    def layer(
        self,
        build: Build,
        trajectory: Trajectory,
        scope: Scope,
        generation: Path,
        on_advance: Callable[[int], None] | None = None,
        prefixes: Prefixes | None = None,
    ) -> Iterator[MemoryLayer[Any]]:
        scratch = generation / "scratch"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        services = Services(
            build.config,
            scope,
            trajectory_id=trajectory.label_free_id or trajectory.id,
            scratch=scratch,
            on_advance=on_advance,
            prefixes=prefixes,
            home=generation,
        )
        try:
            # A library may have wrapped the real cause in an error of its own.
            with (
                blamed(f"{build.name} failed on '{trajectory.id}'", scope.check),
                closing(open_layer(build.layer, build.config, services)) as layer,
            ):
                yield layer
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def addresses(self, models: Collection[ModelSpec], *scopes: Scope) -> Addresses:
        """Where the replies came from, for provenance."""
        used = {name: sorted(each) for scope in scopes for name, each in scope.addresses.items()}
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


def describe_failure(stage: str, error: ItemError | TransientError) -> str:
    return f"{stage}: {error}" if isinstance(error, ItemError) else f"{stage}: endpoint: {error}"

"""What else the harness asks of a layer. Each has a default that suits most."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from memory_toolkits.core.errors import PluginError
from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.forecast import Forecast, Workload

ConfigT = TypeVar("ConfigT", bound=LayerConfig)


class BrokenContract(PluginError):
    """A layer, or the system behind it, did not do what the interface says."""


@dataclass(frozen=True)
class OutsideSystem:
    """Holds a layer's memory in another process, and makes its own model calls."""

    address: str
    ask_name: Callable[[Gateway], str | None]  # What it calls itself. None: it does not answer.
    notice: str = ""  # For one that reports no use: what a run says before it sends anything.


class LayerHooks(Generic[ConfigT]):
    control: ClassVar[bool] = False  # A control frames the ranking and takes no place in it.
    # The layer's operations under the names of the toolkit's token file; the rest are `generation`.
    toolkit_operations: ClassVar[Mapping[str, str]] = {}
    # Packages for an environment of its own, in which it runs unless `environment` names another.
    requirements: ClassVar[Sequence[str]] = ()
    starts_own_server: ClassVar[bool] = False  # The environment is then that server's.

    # Set it where `retrieve` waits for a model and may be called from several threads at once.
    concurrent_retrieval = False
    # Set it if a search that returns only unranked memories has missed, and has a recall of 0.
    # Otherwise it counts as no ranking, and its question is left out of evidence recall.
    always_ranks = False

    def prepare_queries(self, queries: Sequence[Query]) -> None:
        """A chance to embed the coming queries in one batch. It must not change any result."""

    def stored_memories(self) -> Sequence[Memory] | None:
        """All that the layer holds, for `memtk memories` and `explain`, if it can list that."""
        return None

    def stored_source_ids(self) -> set[str] | None:
        """Every turn that some stored memory cites, or None if that is not known."""
        stored = self.stored_memories()
        if stored is None or any(memory.source_ids is None for memory in stored):
            return None
        return {turn_id for memory in stored for turn_id in memory.source_ids or ()}

    @classmethod
    def answers_itself(cls, config: ConfigT) -> bool:
        return callable(getattr(cls, "answer", None))

    @classmethod
    def label_suffix(cls, config: ConfigT) -> str:
        """A few words that the row's label must carry, such as a library's version."""
        return ""

    @classmethod
    def caveats(cls, config: ConfigT) -> list[str]:
        """Sentences that a reader of the row must see."""
        return []

    @classmethod
    def doubts(cls, config: ConfigT, histories: Iterable[Sequence[Turn]]) -> dict[str, str]:
        """Why a score on these histories cannot be right: each doubt's code, with its reason."""
        return {}

    @classmethod
    def forecast(cls, config: ConfigT, workload: Workload) -> Forecast | None:
        """The estimate for `--dry-run`, or None if the layer offers none."""
        return None

    @classmethod
    def outside_system(cls, config: ConfigT) -> OutsideSystem | None:
        """The system that holds the memory, if this process does not."""
        return None

    def delete_outside(self) -> None:
        """Delete what the outside system holds for this instance."""

    def purge_outside(self) -> None:
        """For `memtk remove --purge`: delete all that it holds for the build in `services.home`.

        The instance is new, and has been given neither turns nor a saved memory.
        """
        self.delete_outside()

    def outside_checks(self) -> Mapping[str, Callable[[], None]]:
        """For `memtk check-layer`, by name. They run last, and raise `BrokenContract` to fail."""
        return {}

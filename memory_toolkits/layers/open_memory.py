"""A layer with its services. Runs, servers and checks all use a layer through this."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import orjson

from memory_toolkits.core.errors import ItemError
from memory_toolkits.core.results import StageCost
from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.model_spec import Prefixes
from memory_toolkits.layers.adapters.coroutines import open_layer
from memory_toolkits.layers.environments.stand_in import in_its_environment
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.hooks import BrokenContract
from memory_toolkits.layers.interface.services import Services


class OpenMemory:
    """One history's memory, from `open_memory`. Its methods block, even for an async layer."""

    def __init__(
        self,
        layer: MemoryLayer[Any],
        services: Services,
        open_another: Callable[..., AbstractContextManager["OpenMemory"]],
    ) -> None:
        self._open_another = open_another
        self.layer, self.services, self.scope = layer, services, services.scope

    def add(self, turns: Sequence[Turn], *, to_checkpoint: bool = False) -> None:
        self.services.is_lent_next = to_checkpoint and self.layer.lends_memory
        self.layer.add_messages(turns)
        self.services.is_lent_next = False

    def save(self, folder: Path, *, at_checkpoint: bool = False) -> None:
        """Complete any deferred work, and replace `folder` with the memory."""
        self.services.at_checkpoint = at_checkpoint
        self.layer.finish()
        self.scope.check()
        _make_empty(folder)
        self.layer.save_memory(folder)
        self.services.at_checkpoint = False

    def load(self, folder: Path) -> None:
        self.layer.load_memory(folder)

    @contextmanager
    def lent(self) -> Iterator["OpenMemory"]:
        """The memory as if the history ended here, to `borrow` from. It needs `lends_memory`.

        Deferred work is done by another instance, so this one goes on as if nobody had asked.
        """
        scope, services = self.scope.branch(), self.services
        with self._open_another(scope, services.trajectory_id, prefixes=services.prefixes) as ended:
            ended.services.fallbacks += services.fallbacks
            ended.services.at_checkpoint = True
            ended.borrow(self)
            ended.layer.finish()
            scope.check()
            yield ended

    def borrow(self, source: "OpenMemory") -> None:
        self.layer.borrow_memory(source.layer)

    def retrieve(self, query: Query, k: int) -> list[Memory]:
        memories = list(self.layer.retrieve(query, k))
        self.scope.check()
        if not all(isinstance(each, Memory) and isinstance(each.shown, str) for each in memories):
            raise BrokenContract("retrieve() must return a list of Memory, whose `shown` is text.")
        if (ranked := sum(memory.ranked for memory in memories)) > k:
            raise BrokenContract(f"With k={k} it returned {ranked} ranked memories.")
        return memories

    def answer(self, query: Query) -> str:
        """Only for a layer that answers for itself."""
        answer = cast(Any, self.layer).answer(query)
        if not isinstance(answer, str):
            raise BrokenContract(f"answer() returned {type(answer).__name__}, not text.")
        if not answer.strip():
            raise ItemError("empty_reply")
        return answer.strip()

    def stored(self) -> Sequence[Memory] | None:
        """All that the layer holds, or None if it cannot list that."""
        return self.layer.stored_memories()

    def cost(self) -> StageCost:
        return self.scope.cost(self.services.fallback_counts())


@contextmanager
def open_memory(
    layer_class: type[MemoryLayer[Any]],
    config: LayerConfig,
    scope: Scope,
    history_id: str,
    *,
    home: Path | None = None,
    scratch: Path | None = None,
    prefixes: Prefixes | None = None,
    on_advance: Callable[[int], None] | None = None,
) -> Iterator[OpenMemory]:
    """An empty memory, whose model calls go through `scope`.

    `home` outlasts an interruption. `scratch` is deleted at the end, and is temporary by default.
    `prefixes` are the embedder's, of a saved memory that is to be loaded.
    """
    layer_class = in_its_environment(layer_class, config)
    if scratch:
        _make_empty(scratch)
    else:
        scratch = Path(tempfile.mkdtemp(prefix="memtk-"))
    services = Services(
        config,
        scope,
        trajectory_id=history_id,
        scratch=scratch,
        on_advance=on_advance,
        prefixes=prefixes,
        home=home,
    )
    try:
        with closing(open_layer(layer_class, config, services)) as layer:
            yield OpenMemory(layer, services, partial(open_memory, layer_class, config, home=home))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def plain_metadata(memory: Memory) -> Any:
    """As JSON can hold it, whatever the layer put there."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    return orjson.loads(orjson.dumps(dict(memory.metadata), str, options))


def _make_empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # Left by an attempt that died.
    folder.mkdir(parents=True)

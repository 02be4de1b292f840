"""The interface that a memory layer implements."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from memory_toolkits.core.errors import ItemError
from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.hooks import ConfigT, LayerHooks
from memory_toolkits.layers.interface.services import Services


def _retrieve_nothing(self: Any, query: Query, k: int) -> list[Memory]:
    return []


class MemoryLayer(LayerHooks[ConfigT], ABC):
    """The memory of one trajectory.

    Construction calls `add_messages`, `finish` and `save_memory`. Search makes a new instance and
    calls `load_memory` and `retrieve`. Both end with `close`.

    An interrupted trajectory is rebuilt from the start against recorded replies, so prompts must
    depend on the turns alone: no clock, no random ids, no thread or set order.

    Any instance method may be `async def`. A layer that defines `answer(query) -> str` gives its
    own answers, and need not define `retrieve`. `LayerHooks` has what few layers need.
    """

    config_class: ClassVar[type[LayerConfig]] = LayerConfig
    version: ClassVar[str] = "1"  # Raise it when a change to the code moves the results.
    # Set it if more turns may follow `finish` and `save_memory`, and give the same memory as ever.
    # With `full_batch`, that need only hold between batches.
    # Otherwise the layer is built anew for each point in a history at which a question is asked.
    supports_checkpoints: ClassVar[bool] = False
    # Set it if `borrow_memory` works. It is not inherited, since a subclass may hold more state.
    lends_memory: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.lends_memory = vars(cls).get("lends_memory", False)
        if "finish" in vars(cls) and "supports_checkpoints" not in vars(cls):
            cls.supports_checkpoints = False  # Its parent cannot vouch for the work that it defers.
        if hasattr(cls, "answer") and cls.retrieve is MemoryLayer.retrieve:
            cls.retrieve = _retrieve_nothing  # type: ignore[method-assign]

    def __init__(self, config: ConfigT, services: Services) -> None:
        self.config = config
        self.services = services

    @abstractmethod
    def add_message(self, turn: Turn) -> None: ...

    @abstractmethod
    def retrieve(self, query: Query, k: int) -> list[Memory]:
        """At most `k` ranked memories, best first, and any unranked ones."""

    @abstractmethod
    def save_memory(self, folder: Path) -> None:
        """Write the state into an existing, empty folder as JSON, SQLite or arrays."""

    @abstractmethod
    def load_memory(self, folder: Path) -> None:
        """Read what `save_memory` wrote, leaving the folder as it is. More turns may follow."""

    def add_messages(self, turns: Sequence[Turn]) -> None:
        """Build the same memory as `add_message` on each turn would, perhaps faster."""
        for turn in turns:
            try:
                if inspect.iscoroutine(unawaited := self.add_message(turn)):
                    unawaited.close()
                    raise TypeError("add_message is async, and nothing awaited it")
            except ItemError as error:
                self.services.record_fallback("lost_turn", turn.id, str(error))
            self.services.advance()

    def finish(self) -> None:
        """No more turns are coming: complete any deferred work."""

    def borrow_memory(self, source: Self) -> None:
        """At a checkpoint, in place of a save and a load: take on what `source` holds, uncopied.

        This instance is new, gets no turns, and is closed before `source` gets more. Its search
        settings may differ. Copy whatever its `finish`, `retrieve` or `close` would change.
        """
        raise NotImplementedError("lends_memory is set, but borrow_memory is not defined")

    def close(self) -> None:
        """Release files and threads."""

    @classmethod
    def identity(cls, config: ConfigT) -> dict[str, Any]:
        """What decides the results besides settings: prompts, library versions, input files.

        It is called before anything is spent, so raise `InputError` here for what cannot work.
        It runs even when all is reused, so it should import nothing heavy.
        """
        return {}

    @classmethod
    def full_batch(cls, config: ConfigT, waiting: Sequence[Turn]) -> int:
        """How many of the waiting turns make whole batches, after which `finish` may follow.

        In a live memory the rest wait for more turns, or for the conversation to rest. By default
        a layer that defers work to `finish` gets whole sessions, and any other each turn at once.
        """
        if cls.supports_checkpoints or cls.finish is MemoryLayer.finish:
            return len(waiting)
        return sum(turn.session != waiting[-1].session for turn in waiting)

    @classmethod
    def why_not_live(cls, config: ConfigT) -> str | None:
        """What keeps it from being a live memory, if anything does."""
        if cls.control:
            return "it is a control, which only frames a ranking"
        if cls.outside_system(config):
            return "another system holds its memory, where erasure cannot be checked"
        if config.environment or cls.requirements:
            return "it runs in an environment of its own"
        if cls.retrieve is _retrieve_nothing:
            return "it only answers questions, and retrieves nothing"
        return None

"""What a live memory needs of the store that holds one user's memories."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Protocol, TypeVar

from pydantic import TypeAdapter

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.types import Query, Turn
from memory_toolkits.inference_utils.model_spec import ModelSpec, Prefixes
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.forecast import Workload
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.live.copies import Copies
from memory_toolkits.live.database import Database, read_meta, write_meta
from memory_toolkits.live.views import Listing, Memory, Recalled
from memory_toolkits.workspace.upgrade import with_safe_ids

ConfigT = TypeVar("ConfigT", bound=LayerConfig, contravariant=True)

_PREFIXES = TypeAdapter(Prefixes)


@dataclass(frozen=True)
class Traits:
    """What a kind of store is like under some settings."""

    writers: list[ModelSpec]  # The chat models that remembering a message needs.
    extractor: str = ""  # The name of one that a user may choose apart.
    batch_size: int = 0  # So many pending records end their wait, if their number decides that.
    temperature: float = 0.0


@dataclass(frozen=True)
class Forgotten:
    """What went with a record."""

    message_ids: set[str]  # Those that had stated it.
    wordings: list[str] = field(default_factory=list)  # A digest of each text that it has had.
    facts: int = 0
    profiles: int = 0
    rebuild: list[Usage] = field(default_factory=list)  # What the queue will have to ask for.
    reread: set[str] = field(default_factory=set)  # Messages that have to be remembered again.


class Store(Protocol[ConfigT]):
    """One user's memories. Changes reach the database only in `save`.

    One thread may write while others recall. After an error the store is read anew.
    """

    @property
    def last_turn(self) -> Turn | None: ...

    def remember(self, turn: Turn, config: ConfigT, services: Services) -> None:
        """`ItemError` sets the message aside."""

    def flush(self, config: ConfigT, services: Services) -> None:
        """Do the work that waits for more messages."""

    def recall(
        self,
        query: Query,
        k: int,
        config: ConfigT,
        services: Services,
        *,
        as_of: date | None,
        speaker: str | None,
    ) -> Recalled: ...

    def memories(self, config: ConfigT, services: Services) -> list[Memory]:
        """All that is saved and that its listing has no place for."""

    def forget(
        self, database: Database, record_id: str, config: ConfigT, services: Services
    ) -> Forgotten | None:
        """With all that was derived from it, and without a model. None if there is no such."""

    def forget_repeats(self, turn_id: str, wordings: Collection[str], config: ConfigT) -> set[str]:
        """What a turn stated in one of these wordings. Returns the messages that had stated it."""

    def save(self, database: Database) -> bool:
        """Returns whether it wrote vectors where there were none."""


class StoreType(Protocol):
    """A layer's stores, and what can be told of one without loading it."""

    @property
    def name(self) -> str: ...

    @property
    def lists_everything(self) -> bool:
        """Otherwise the rest is in a loaded store's `memories`."""

    def __call__(self, database: Database, copies: Copies) -> Store[Any]: ...

    def listing(self, database: Database) -> Listing: ...

    def due_in(self, database: Database) -> float | None:
        """The seconds until it needs a flush, if it ever will without being asked."""

    def traits(self, config: Any) -> Traits: ...

    def forecast(self, config: Any, workload: Workload) -> list[Usage] | None:
        """What remembering the workload's turns would use."""


class Loaded:
    """A store in memory, and the revision of the database that it stands for."""

    def __init__(self, store: Store[Any], database: Database) -> None:
        self.store = store
        self.revision = read_meta(database, "revision")
        self.prefixes = None  # Until the first vector is stored, they are the embedder's to choose.
        if read_meta(database, "embedder"):
            self.prefixes = _PREFIXES.validate_json(read_meta(database, "prefixes") or "{}")

    def is_current(self, database: Database) -> bool:
        return self.revision == read_meta(database, "revision")

    def save(self, database: Database, embedder: str) -> None:
        """If the transaction then fails, the revisions differ and the store is loaded again."""
        self.revision = uuid.uuid4().hex
        write_meta(database, revision=self.revision)
        if self.store.save(database):
            prefixes = _PREFIXES.dump_json(self.prefixes or Prefixes()).decode()
            write_meta(database, embedder=embedder, prefixes=prefixes)


def check_embedder(database: Database, embedder: str) -> None:
    built_with = read_meta(database, "embedder")
    if built_with is not None and (built_with := with_safe_ids(built_with)) != embedder:
        raise EmbedderChanged(
            f"The memory of '{read_meta(database, 'user_id')}' was built with the embedder "
            f"'{built_with}', whose vectors cannot be compared with those of '{embedder}'. "
            "Use that embedder, or another folder."
        )


class EmbedderChanged(InputError):
    """The stored vectors are another model's."""

"""What a live memory needs of the store that holds one user's memories."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass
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
from memory_toolkits.live.database import Database, read_meta, write_meta
from memory_toolkits.live.views import Listing, Recalled
from memory_toolkits.workspace.upgrade import with_safe_ids

ConfigT = TypeVar("ConfigT", bound=LayerConfig, contravariant=True)

_PREFIXES = TypeAdapter(Prefixes)


@dataclass(frozen=True)
class Traits:
    """What a kind of store is like under some settings."""

    label: str
    writers: list[ModelSpec]  # The chat models that remembering a message needs.
    extractor: str  # The name of the one that reads it first.
    batch_size: int  # So many pending records end their wait without a flush.
    temperature: float


@dataclass(frozen=True)
class Forgotten:
    """What went with a record."""

    message_ids: set[str]  # Those that had stated it.
    wordings: list[str]  # A digest of each text that it has had.
    profiles: int


class Store(Protocol[ConfigT]):
    """One user's memories. Changes reach the database only in `save`.

    One thread may write while others recall. After an error the store is read anew.
    """

    def __init__(self, database: Database) -> None: ...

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

    @staticmethod
    def listing(database: Database) -> Listing:
        """All that is saved."""

    def forget(self, record_id: str, config: ConfigT) -> Forgotten | None:
        """With all that was derived from it, and without a model. None if there is no such."""

    def forget_repeats(self, turn_id: str, wordings: Collection[str], config: ConfigT) -> set[str]:
        """What a turn stated in one of these wordings. Returns the messages that had stated it."""

    def save(self, database: Database) -> bool:
        """Returns whether it wrote vectors where there were none."""

    @staticmethod
    def traits(config: ConfigT) -> Traits: ...

    @staticmethod
    def forecast(config: ConfigT, workload: Workload) -> list[Usage]:
        """What remembering the workload's turns would use."""


StoreType = type[Store[Any]]


class Loaded:
    """A store in memory, and the revision of the database that it stands for."""

    def __init__(self, store_type: StoreType, database: Database) -> None:
        self.store = store_type(database)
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

"""One conversation's memory. It calls no model."""

import threading
from collections.abc import Iterable
from copy import copy, deepcopy
from dataclasses import dataclass, field

from memory_toolkits.core.types import Turn
from memory_toolkits.layers.atommem.storage.records import Event, Fact, Profile
from memory_toolkits.layers.atommem.storage.table import Table, Vector
from memory_toolkits.layers.atommem.words import distinct


@dataclass
class Progress:
    """Where ingestion stands, so that it can go on after a save and a load."""

    last_turn: Turn | None = None
    users: list[str] = field(default_factory=list)  # The speakers who have the user's role.
    issued: dict[str, int] = field(default_factory=dict)  # By prefix. An id is never reused.
    pending: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Fact -> whose profiles.
    next_batch: list[str] = field(default_factory=list)  # Pending facts that no batch has taken.


class Store:
    """One thread may write while others read. Hold `lock` for a consistent view."""

    def __init__(self) -> None:
        self.facts: Table[Fact] = Table()
        self.events: Table[Event] = Table()
        self.profiles: Table[Profile] = Table()
        self.progress = Progress()
        self.lock = threading.RLock()
        self.revision = 0  # Rises whenever the graph of facts and events changes.
        self._events_of: dict[str, set[str]] = {}

    @property
    def pending_count(self) -> int:
        """How many facts have yet to be worked into profiles."""
        return len(self.progress.pending)

    @property
    def user(self) -> str | None:
        """Who "I" is in a question, if only one speaker can be meant."""
        return self.progress.users[0] if len(self.progress.users) == 1 else None

    def with_own_profiles(self) -> "Store":
        """A store that shares the facts and events, and whose profiles can change apart."""
        other = copy(self)
        other.profiles = self.profiles.only(self.profiles.row_of)
        other.progress = deepcopy(self.progress)
        return other

    def new_id(self, prefix: str) -> str:
        with self.lock:
            number = self.progress.issued[prefix] = self.progress.issued.get(prefix, 0) + 1
        return f"{prefix}{number}"

    def put_fact(self, fact: Fact, vector: Vector | None = None) -> None:
        with self.lock:
            self.facts.put(fact, vector)
            self.revision += 1

    def put_event(self, event: Event, vector: Vector | None = None) -> None:
        with self.lock:
            self.events.put(event, vector)
            for member in event.members:
                self._events_of.setdefault(member, set()).add(event.id)
            self.revision += 1

    def put_profile(self, profile: Profile, vector: Vector) -> None:
        with self.lock:
            self.profiles.put(profile, vector)

    def remove(self, record_ids: Iterable[str]) -> None:
        """Drop records of any kind. See `forgetting` for what else must go with a fact."""
        gone = set(record_ids)
        with self.lock:
            self.facts = self.facts.only(f.id for f in self.facts if f.id not in gone)
            self.events = self.events.only(e.id for e in self.events if e.id not in gone)
            self.profiles = self.profiles.only(p.id for p in self.profiles if p.id not in gone)
            self._events_of = {
                fact_id: event_ids - gone
                for fact_id, event_ids in self._events_of.items()
                if fact_id not in gone
            }
            self.revision += 1

    def events_of(self, fact_id: str) -> list[Event]:
        rows = sorted(self.events.row_of[event] for event in self._events_of.get(fact_id, ()))
        return [self.events.rows[row] for row in rows]

    def turn_ids(self, fact_ids: Iterable[str]) -> tuple[str, ...]:
        return distinct(turn for fact_id in fact_ids for turn in self.facts[fact_id].turn_ids)

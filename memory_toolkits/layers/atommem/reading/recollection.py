"""What a question brings back, and the trace of how it was found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import numpy as np

from memory_toolkits.core.types import Memory, spell_day
from memory_toolkits.layers.atommem.reading.edges import Channels
from memory_toolkits.layers.atommem.reading.intent import Intent
from memory_toolkits.layers.atommem.reading.recall import Recall
from memory_toolkits.layers.atommem.storage.records import Event, Fact, Profile, Version


class Edge(NamedTuple):
    source: str
    target: str
    channel: str  # `keyword`, `event` or `turn`
    weight: float


@dataclass(frozen=True)
class Trace:
    """A step that the variant leaves out leaves its part empty."""

    intent: Intent | None = None
    recall: Recall | None = None
    walk_scores: Mapping[str, float] = field(default_factory=dict)  # Every node, in id order.
    channels: Channels | None = None  # Rows and columns follow `walk_scores`.

    def edges(self) -> list[Edge]:
        """The local graph's edges."""
        if self.channels is None:
            return []
        ids = list(self.walk_scores)
        return [
            Edge(ids[source], ids[target], channel, float(weights[source, target]))
            for channel, weights in self.channels._asdict().items()
            for source, target in zip(*np.nonzero(weights), strict=True)
        ]


@dataclass(frozen=True)
class RecalledFact:
    fact: Fact
    score: float

    def as_memory(self) -> Memory:
        fact = self.fact
        days = "; ".join(spell_day(date.fromisoformat(day)) for day in fact.days_said)
        said = f"[{days}] " if days else ""
        metadata = {
            "kind": "fact",
            "id": fact.id,
            "recorded": fact.recorded,
            "event_date": fact.event_date,
        }
        return Memory(fact.text, said + fact.text, self.score, fact.turn_ids, metadata=metadata)


@dataclass(frozen=True)
class RecalledProfile:
    profile: Profile
    version: Version  # The one that held at the time asked about.
    score: float
    turn_ids: tuple[str, ...]

    def as_memory(self) -> Memory:
        content = self.version.content
        metadata = {
            "kind": "profile",
            "id": self.profile.id,
            "person": self.profile.person,
            "valid_from": self.version.valid_from,
            "valid_to": self.version.valid_to,
        }
        shown = f"[Profile of {self.profile.person}] {content}"
        return Memory(content, shown, self.score, self.turn_ids, ranked=False, metadata=metadata)


@dataclass(frozen=True)
class Recollection:
    facts: Sequence[RecalledFact] = ()  # Best first, as are the profiles.
    profiles: Sequence[RecalledProfile] = ()
    events: Sequence[Event] = ()  # Those that hold the facts.
    trace: Trace = field(default_factory=Trace)

    def memories(self) -> list[Memory]:
        """What the answering model is shown. Events help to find facts, and are not shown."""
        return [fact.as_memory() for fact in self.facts] + [p.as_memory() for p in self.profiles]

"""What AtomMem remembers. Records never change in place, so holding one is holding a snapshot."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from memory_toolkits.layers.atommem.dates import span_of
from memory_toolkits.layers.atommem.words import clean_names, distinct


@dataclass(frozen=True, slots=True)
class Source:
    """A turn that stated a fact."""

    turn_id: str
    session: int
    position: int
    # Set once the fact is repeated. Until then, the fact's own dates are the turn's.
    recorded: str | None = None
    event_date: str = ""


@dataclass(frozen=True, slots=True)
class Superseded:
    """What a fact said until a later one contradicted it."""

    text: str
    sources: tuple[Source, ...]
    recorded: str
    event_date: str
    keywords: tuple[str, ...] = ()
    people: tuple[str, ...] | None = None  # None where the later fact has kept them.


@dataclass(frozen=True, slots=True)
class Fact:
    id: str
    text: str
    sources: tuple[Source, ...]  # The turn that gave this text, then those that repeated it.
    recorded: str = ""  # The last day on which it was said.
    event_date: str = ""  # When the thing happened.
    people: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    superseded: tuple[Superseded, ...] = ()  # Oldest first.

    @property
    def turn_ids(self) -> tuple[str, ...]:
        return tuple(source.turn_id for source in self.sources)

    @property
    def days_said(self) -> list[str]:
        """Oldest first."""
        return sorted(filter(None, {self.recorded, *(each.recorded for each in self.sources)}))

    @property
    def dates(self) -> set[str]:
        """Whenever it happened or was said."""
        happened = (self.event_date, *(source.event_date for source in self.sources))
        return {*self.days_said, *filter(None, happened)}

    def stated_by(self, sources: Iterable[Source]) -> "Fact":
        """With these dated sources, and the dates of the latest."""
        sources = distinct(sources)
        latest_first = sorted(sources, key=lambda source: source.recorded or "")[::-1]
        return replace(
            self,
            sources=sources,
            recorded=latest_first[0].recorded or "",
            event_date=next((each.event_date for each in latest_first if each.event_date), ""),
        )

    def as_of(self, day: str) -> "Fact | None":
        """The fact as it stood at the end of `day`, or None if it had not been said."""
        if self.recorded <= day:
            return self
        if said := [s for s in self.sources if s.recorded is not None and s.recorded <= day]:
            return self.stated_by(said)
        if not self.superseded:
            return None
        old = self.superseded[-1]
        return replace(
            self,
            text=old.text,
            sources=old.sources,
            recorded=old.recorded,
            event_date=old.event_date,
            keywords=old.keywords,
            people=self.people if old.people is None else old.people,
            superseded=self.superseded[:-1],
        ).as_of(day)


@dataclass(frozen=True, slots=True)
class Event:
    """Facts about one happening."""

    id: str
    summary: str
    keywords: tuple[str, ...]
    members: tuple[str, ...]  # Fact ids.
    people: tuple[str, ...]
    span: tuple[str, str] | None  # The first and the last of the members' event dates.

    @classmethod
    def of(cls, id: str, summary: str, keywords: tuple[str, ...], facts: Iterable[Fact]) -> "Event":
        facts = list(facts)
        people = clean_names(name for fact in facts for name in fact.people)
        span = span_of(fact.event_date for fact in facts)
        return cls(id, summary, keywords, tuple(fact.id for fact in facts), people, span)


@dataclass(frozen=True, slots=True)
class Version:
    """What was true of a person from `valid_from` up to, and not including, `valid_to`."""

    content: str
    evidence: tuple[str, ...]  # Fact ids.
    valid_from: str = ""
    valid_to: str = ""
    recorded: str = ""  # The day by which all that its wording tells had been said.


@dataclass(frozen=True, slots=True)
class Profile:
    """One lasting attribute of a person, through time."""

    id: str
    person: str
    keywords: tuple[str, ...]
    current: Version
    history: tuple[Version, ...] = ()  # Oldest first.
    # Every fact that ever shaped it. An update replaces the evidence but may keep old claims.
    derived_from: tuple[str, ...] = ()

    @property
    def versions(self) -> tuple[Version, ...]:
        return (*self.history, self.current)


def id_number(record_id: str) -> int:
    """`F12` is the twelfth fact."""
    return int(record_id[1:])

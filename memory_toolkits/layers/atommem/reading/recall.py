"""Retrieval, step 2: the facts to start from, found directly and by way of their events."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.atommem.dates import overlaps, spans_overlap
from memory_toolkits.layers.atommem.reading.intent import Intent
from memory_toolkits.layers.atommem.storage.records import Event, Fact
from memory_toolkits.layers.atommem.storage.store import Store
from memory_toolkits.layers.atommem.storage.table import Mask, Scores, Table, Vector
from memory_toolkits.layers.atommem.words import ROLES, distinct, fold_names


@dataclass(frozen=True)
class Filter:
    """What a fact or an event must match. An empty part asks nothing."""

    people: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    span: tuple[str, str] | None = None  # A range, which counts in place of the dates.

    def relaxations(self) -> tuple["Filter", ...]:
        """Itself, then without its dates, then without its people too."""
        return distinct([self, Filter(self.people), Filter()])

    def dated(self, facts: Table[Fact]) -> Mask:
        if span := self.span:
            within = [any(overlaps(date, *span) for date in fact.dates) for fact in facts]
            return np.array(within, dtype=np.bool_)
        return facts.dated_in(self.dates) if self.dates else facts.everything()


@dataclass(frozen=True)
class Recall:
    """Each mapping holds scores by id, best first."""

    filter: Filter  # As it was in the end.
    direct: Mapping[str, float]
    events: Mapping[str, float]
    compensation: Mapping[str, float]  # The events' members that direct recall missed.

    @property
    def starting_set(self) -> dict[str, float]:
        return {**self.direct, **self.compensation}


def recall(
    store: Store, intent: Intent, vector: Vector, known: Mask, config: AtomMemConfig
) -> Recall:
    """Recall among the `known` facts. A filter that leaves nothing is relaxed, dates first."""
    fact_scores = store.facts.hybrid(vector, intent.keywords, config)
    event_scores = store.events.hybrid(vector, intent.keywords, config)
    # In a chat with an assistant everything concerns the user, named in the fact or not.
    people = () if ROLES & fold_names(intent.people) else intent.people
    for wanted in Filter(people, intent.dates, intent.span).relaxations():
        direct = store.facts.best(
            fact_scores, known & _facts_in(store, wanted), config.direct_facts
        )
        events = store.events.best(event_scores, _events_in(store, wanted), config.recalled_events)
        missed = known.copy()
        missed[[store.facts.row_of[fact_id] for fact_id in direct]] = False
        compensation = _compensate(store, events, fact_scores, missed, config)
        if direct or compensation:
            break
    return Recall(wanted, direct, events, compensation)


def fillers(
    store: Store, wanted: Filter, scores: Scores, unused: Mask, places: int
) -> dict[str, float]:
    """The best facts for the places that a filter left empty, by how much of it they pass."""
    found: dict[str, float] = {}
    for relaxed in wanted.relaxations():
        passing = unused & _facts_in(store, relaxed)
        found |= dict.fromkeys(store.facts.best(scores, passing, places - len(found)), 0.0)
        unused = unused & ~passing
    return found


def _facts_in(store: Store, wanted: Filter) -> Mask:
    passing = store.facts.naming(wanted.people) if wanted.people else store.facts.everything()
    return passing & wanted.dated(store.facts)


def _events_in(store: Store, wanted: Filter) -> Mask:
    passing = store.events.naming(wanted.people) if wanted.people else store.events.everything()
    if wanted.dates:
        for row in np.flatnonzero(passing).tolist():
            passing[row] = _happened_in(store.events.rows[row], wanted)
    return passing


def _happened_in(event: Event, wanted: Filter) -> bool:
    if event.span is None:
        return False
    if wanted.span:
        return spans_overlap(event.span, wanted.span)
    return any(overlaps(date, *event.span) for date in wanted.dates)


def _compensate(
    store: Store,
    events: Mapping[str, float],
    fact_scores: Scores,
    missed: Mask,
    config: AtomMemConfig,
) -> Mapping[str, float]:
    """The events' best members, each scored with the best event that holds it."""
    inherited = np.zeros(len(store.facts))
    is_member = np.zeros_like(missed)
    for event_id, score in reversed(list(events.items())):  # The best one writes last.
        rows = [store.facts.row_of[member] for member in store.events[event_id].members]
        inherited[rows], is_member[rows] = score, True
    scores = (
        config.compensation_event_weight * inherited + config.compensation_fact_weight * fact_scores
    )
    return store.facts.best(scores, is_member & missed, config.compensation_facts)

"""Retrieval from end to end: intent -> recall -> local graph -> walk, and profiles on top."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from weakref import WeakKeyDictionary

import numpy as np

from memory_toolkits.core.types import Query
from memory_toolkits.layers.atommem.asking import Asker
from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.atommem.dates import day_of
from memory_toolkits.layers.atommem.reading.edges import Edges, Links
from memory_toolkits.layers.atommem.reading.graph import (
    local_graph,
    restart_shares,
    transitions,
    walk,
)
from memory_toolkits.layers.atommem.reading.intent import Intent, read_intent
from memory_toolkits.layers.atommem.reading.recall import Filter, Recall, fillers, recall
from memory_toolkits.layers.atommem.reading.recollection import (
    RecalledFact,
    RecalledProfile,
    Recollection,
    Trace,
)
from memory_toolkits.layers.atommem.storage.records import Event, Version
from memory_toolkits.layers.atommem.storage.store import Store
from memory_toolkits.layers.atommem.storage.table import Mask, Vector
from memory_toolkits.layers.atommem.storage.timeline import version_at
from memory_toolkits.layers.atommem.words import distinct
from memory_toolkits.layers.interface.services import Services

_END_OF_TIME = day_of(date.max)
# Kept by store, since a live memory makes a new retriever for each question.
_links_of: WeakKeyDictionary[Store, Links] = WeakKeyDictionary()


class Retriever:
    """Thread-safe, also beside a writer. The store is locked only between model calls."""

    def __init__(self, store: Store, config: AtomMemConfig, services: Services) -> None:
        self.store = store
        self.config = config
        self.services = services
        self._vectors: dict[str, Vector] = {}

    def prepare(self, queries: Iterable[Query]) -> None:
        """Embed the coming questions in one batch."""
        texts = list(distinct(query.text for query in queries))
        if texts and self.store.facts:
            self._vectors = dict(
                zip(texts, self.services.embedder.embed(texts, query=True), strict=True)
            )

    def retrieve(
        self, query: Query, k: int, *, as_of: date | None = None, user: str | None = None
    ) -> Recollection:
        """The best `k` facts, their events and any profiles.

        `as_of` hides what was said after that day. `user` is who says "I" in the question, by
        default the conversation's only user.
        """
        if not self.store.facts:
            return Recollection()
        config, vector = self.config, self._vectors.get(query.text)
        if vector is None:
            vector = self.services.embedder.embed([query.text], query=True)[0]
        intent = None
        if not config.is_flat:
            asker = Asker(
                self.services.llm,
                self.services,
                config.temperature,
                config.max_tokens,
                config.replaced_prompts,
            )
            intent = read_intent(query, user or self.store.user, asker, config)
        with self.store.lock:
            return self.search(intent, vector, k, as_of)

    def search(
        self, intent: Intent | None, vector: Vector, k: int, as_of: date | None = None
    ) -> Recollection:
        """The part that needs no model. Without an intent, facts are ranked by cosine alone."""
        facts, day = self.store.facts, day_of(as_of) or _END_OF_TIME
        known = facts.everything()
        if as_of:
            known[:] = [fact.as_of(day) is not None for fact in facts]
        if intent is None:
            ranked, trace = facts.best(facts.cosine(vector), known, k), Trace()
        else:
            ranked, trace = self._rank(intent, vector, known, k)
        return Recollection(
            facts=[
                RecalledFact(facts[fact_id].as_of(day) or facts[fact_id], score)
                for fact_id, score in ranked.items()
            ],
            profiles=self._profiles(intent, vector, day) if intent else [],
            events=self._events(ranked, day),
            trace=trace,
        )

    def _rank(
        self, intent: Intent, vector: Vector, known: Mask, k: int
    ) -> tuple[Mapping[str, float], Trace]:
        found = recall(self.store, intent, vector, known, self.config)
        start = list(found.starting_set.items())[: self.config.starting_facts]
        if self.config.variant == "no_graph" or not start:
            ranked, trace = dict(start[:k]), Trace(intent, found)
            places = min(k, self.config.direct_facts, self.config.starting_facts)
        else:
            trace, places = self._walk(dict(start), intent, found, known), k
            # Rounded, so that facts which tie in theory are ordered by id and not by float noise.
            ranking = sorted(trace.walk_scores.items(), key=lambda item: -round(item[1], 12))
            ranked = dict(ranking[:k])
        if len(ranked) < places and found.filter != Filter():
            facts, unused = self.store.facts, known.copy()
            unused[[facts.row_of[fact_id] for fact_id in ranked]] = False
            scores = facts.hybrid(vector, intent.keywords, self.config)
            ranked |= fillers(self.store, found.filter, scores, unused, places - len(ranked))
        return ranked, trace

    def _walk(
        self, start: Mapping[str, float], intent: Intent, found: Recall, known: Mask
    ) -> Trace:
        facts, config = self.store.facts, self.config
        links = _links_of.get(self.store)
        if links is None or links.revision != self.store.revision:
            links = _links_of[self.store] = Links(self.store)
        allowed = known & links.compatible_with(found.filter.people) & found.filter.dated(facts)
        rows = [facts.row_of[fact_id] for fact_id in start]
        graph = local_graph(rows, allowed, Edges(links, intent.keywords, config), config)
        restart = np.zeros(len(graph.rows))
        restart[np.searchsorted(graph.rows, rows)] = restart_shares(list(start.values()), config)
        mass = walk(transitions(graph.channels, config), restart, config)
        ids = [facts.rows[row].id for row in graph.rows.tolist()]
        return Trace(intent, found, dict(zip(ids, mass.tolist(), strict=True)), graph.channels)

    def _events(self, fact_ids: Iterable[str], day: str) -> list[Event]:
        """An event that grew after `day` is left out, since its summary would tell of it."""
        events = {event.id: event for each in fact_ids for event in self.store.events_of(each)}
        return [event for event in events.values() if self._said_by(event.members, day)]

    def _profiles(self, intent: Intent, vector: Vector, day: str) -> list[RecalledProfile]:
        if not (intent.needs_profiles and self.config.has_profiles):
            return []
        profiles = self.store.profiles
        scores = profiles.hybrid(vector, intent.keywords, self.config)
        best = profiles.best(scores, profiles.naming(intent.people), self.config.recalled_profiles)
        asked_about = [min(intent.span[1], day)] if intent.span else intent.dates or [day]
        recalled = []
        for each, score in best.items():
            profile = profiles[each]
            version = version_at(profile, asked_about)
            if version and self._known_by(version, day):
                history = tuple(old for old in profile.history if self._known_by(old, day))
                turn_ids = self.store.turn_ids(version.evidence)
                recalled.append(
                    RecalledProfile(replace(profile, history=history), version, score, turn_ids)
                )
        return recalled

    def _known_by(self, version: Version, day: str) -> bool:
        """A later fact may have confirmed the version, but must not have shaped its wording."""
        return version.recorded <= day and any(self._said_by([f], day) for f in version.evidence)

    def _said_by(self, fact_ids: Iterable[str], day: str) -> bool:
        return all(self.store.facts[fact_id].as_of(day) for fact_id in fact_ids)

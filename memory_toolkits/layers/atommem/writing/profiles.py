"""Profile batches: which facts wait for one, and how a batch is run and stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from memory_toolkits.layers.atommem.asking import Asker
from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.atommem.storage.records import Fact, id_number
from memory_toolkits.layers.atommem.storage.store import Store
from memory_toolkits.layers.atommem.writing.merging import ProfileMerger
from memory_toolkits.layers.atommem.writing.proposal import propose


@dataclass(frozen=True)
class ProfileBuilder:
    """Facts and events never depend on profiles, so `run` may lag behind on another thread."""

    store: Store
    asker: Asker
    config: AtomMemConfig

    def flag(self, fact: Fact) -> None:
        with self.store.lock:
            self.store.progress.pending[fact.id] = fact.people
            if fact.id not in self.store.progress.next_batch:
                self.store.progress.next_batch.append(fact.id)

    def take_full_batch(self) -> list[Fact]:
        """The next batch, or nothing while it is still filling."""
        progress = self.store.progress
        if len(progress.next_batch) < self.config.profile_batch_size:
            return []
        with self.store.lock:
            taken, progress.next_batch = progress.next_batch, []
        return [self.store.facts[fact_id] for fact_id in taken]

    def flush(self) -> None:
        """Run every pending fact now, those that an earlier batch failed on included."""
        with self.store.lock:
            self.store.progress.next_batch = []
        pending = sorted(self.store.progress.pending, key=id_number)
        size = self.config.profile_batch_size
        for start in range(0, len(pending), size):
            self.run([self.store.facts[fact_id] for fact_id in pending[start : start + size]])

    def run(self, batch: Sequence[Fact]) -> None:
        """People are worked on together and stored in order, so ids do not depend on timing."""
        groups = self._by_person(batch)
        mergers = self.asker.services.map(lambda group: self._work_on(*group), groups)
        for (person, facts), merger in zip(groups, mergers, strict=True):
            if merger:  # Otherwise the facts stay pending for this person.
                with self.store.lock:
                    self._store_profiles(merger)
                    self._clear_flags(person, facts)

    def _by_person(self, batch: Sequence[Fact]) -> list[tuple[str, list[Fact]]]:
        groups: dict[str, tuple[str, list[Fact]]] = {}
        for fact in batch:
            for person in self.store.progress.pending[fact.id]:
                groups.setdefault(person.casefold(), (person, []))[1].append(fact)
        return list(groups.values())

    def _work_on(self, person: str, facts: list[Fact]) -> ProfileMerger | None:
        stored = self.store.profiles
        known = stored.only(p.id for p in stored if p.person.casefold() == person.casefold())
        candidates = propose(person, facts, known.rows, self.asker, self.config)
        if candidates is None:
            return None
        merger = ProfileMerger(person, known, self.asker, self.config)
        if candidates:
            contents = [candidate.claim.content for candidate in candidates]
            vectors = self.asker.services.embedder.embed(contents)
            for candidate, vector in zip(candidates, vectors, strict=True):
                merger.merge(candidate, vector)
        return merger

    def _store_profiles(self, merger: ProfileMerger) -> None:
        for profile in merger.profiles:
            if profile.id in merger.changed:
                final_id = (
                    profile.id if profile.id in self.store.profiles else self.store.new_id("P")
                )
                vector = merger.profiles.vector(profile.id)
                self.store.put_profile(replace(profile, id=final_id), vector)

    def _clear_flags(self, person: str, facts: list[Fact]) -> None:
        pending = self.store.progress.pending
        for fact in facts:
            pending[fact.id] = tuple(
                p for p in pending[fact.id] if p.casefold() != person.casefold()
            )
            if not pending[fact.id]:
                del pending[fact.id]

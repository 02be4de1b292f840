"""Construction, steps 5 and 6: propose a person's lasting attributes, and merge them in."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import BaseModel

from memory_toolkits.layers.atommem.asking import (
    BOOLEAN,
    Asker,
    Sentence,
    keyword_list,
    list_of,
    number_up_to,
    numbered,
    one_of,
    picked,
    record,
    text_of,
)
from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.atommem.dates import date_stated_in, span_of
from memory_toolkits.layers.atommem.storage import timeline
from memory_toolkits.layers.atommem.storage.records import Fact, Profile, Version, id_number
from memory_toolkits.layers.atommem.storage.store import Store
from memory_toolkits.layers.atommem.storage.table import Table, Vector
from memory_toolkits.layers.atommem.words import clean_keywords, words_of

PROFILE_CHARACTERS = 300


class Attribute(BaseModel):
    content: Sentence
    keywords: list[str]
    evidence: list[int]


class Proposal(BaseModel):
    profiles: list[Attribute]


@dataclass(frozen=True)
class Candidate:
    claim: Version
    keywords: tuple[str, ...]


def propose(
    person: str,
    facts: Sequence[Fact],
    known: Sequence[Profile],
    asker: Asker,
    config: AtomMemConfig,
) -> list[Candidate] | None:
    """None without a usable reply, which is not the same as finding nothing."""

    def check(reply: Proposal) -> None:
        if not all(picked(attribute.evidence, facts) for attribute in reply.profiles):
            raise ValueError("a profile cites none of the listed facts")

    entry = record(
        content=text_of(PROFILE_CHARACTERS),
        keywords=keyword_list(config.max_keywords),
        evidence=list_of(number_up_to(len(facts)), len(facts), fewest=1),
    )
    reply = asker.ask(
        "propose_profiles",
        Proposal,
        record(profiles=list_of(entry, len(facts) + 1)),
        item=f"{person}:{facts[-1].id}",
        fields={
            "person": person,
            "known": "".join(f"\n- {profile.current.content}" for profile in known),
            "facts": numbered(map(_dated_fact, facts)),
        },
        check=check,
    )
    return [_candidate(each, facts, config) for each in reply.profiles] if reply else None


def _dated_fact(fact: Fact) -> str:
    """With the date from which a profile that cites it would hold."""
    date = fact.event_date or fact.recorded
    return f"[{date}] {fact.text}" if date else fact.text


def _candidate(attribute: Attribute, facts: Sequence[Fact], config: AtomMemConfig) -> Candidate:
    evidence = picked(attribute.evidence, facts)
    earliest, _ = span_of(fact.event_date or fact.recorded for fact in evidence) or ("", "")
    start = date_stated_in(attribute.content) or earliest
    recorded = max(fact.recorded for fact in evidence)
    claim = Version(
        attribute.content, tuple(fact.id for fact in evidence), start, recorded=recorded
    )
    return Candidate(claim, clean_keywords(attribute.keywords, config.max_keywords))


class Decision(BaseModel):
    profile: int  # Its place in the list shown, from 1, as is `version`.
    action: Literal["confirm", "update_current", "update_history"]
    version: int | None = None
    content: str | None = None


class Merge(BaseModel):
    decisions: list[Decision]
    add_as_new: bool = False


@dataclass
class ProfileMerger:
    """Works on a copy of one person's profiles, so that several people can be merged at once."""

    person: str
    profiles: Table[Profile]  # A new profile has a provisional id until it is stored.
    asker: Asker
    config: AtomMemConfig
    changed: set[str] = field(default_factory=set)

    def merge(self, candidate: Candidate, vector: Vector) -> None:
        scores = self.profiles.hybrid(vector, candidate.keywords, self.config)
        best = self.profiles.best(
            scores, self.profiles.everything(), self.config.profile_candidates
        )
        nearest = [(self.profiles[profile_id], score) for profile_id, score in best.items()]
        verdict = self._decide(candidate, nearest)
        decisions = {d.profile: d for d in verdict.decisions if 1 <= d.profile <= len(nearest)}
        applied = [
            self._apply(decision, nearest[place - 1][0], candidate)
            for place, decision in decisions.items()
        ]
        if verdict.add_as_new or not any(applied):
            self._add(candidate, vector)

    def _decide(self, candidate: Candidate, nearest: Sequence[tuple[Profile, float]]) -> Merge:
        """The model is asked only where neither the scores nor the texts settle it."""
        if not nearest or nearest[0][1] < self.config.profile_merge_threshold:
            return Merge(decisions=[])
        best, score = nearest[0]
        if words_of(best.current.content) == words_of(candidate.claim.content):
            if timeline.starts_earlier(candidate.claim, best.current):
                return Merge(decisions=[Decision(profile=1, action="update_history")])
            return Merge(decisions=[Decision(profile=1, action="confirm")])
        if reply := self._ask(candidate, nearest):
            return reply
        if score >= self.config.profile_fallback_threshold:
            return Merge(decisions=[Decision(profile=1, action="update_current")])
        return Merge(decisions=[])

    def _ask(self, candidate: Candidate, nearest: Sequence[tuple[Profile, float]]) -> Merge | None:
        decision = record(
            profile=number_up_to(len(nearest)),
            action=one_of("confirm", "update_current", "update_history"),
            version=number_up_to(self.config.profile_versions_shown, least=0),
            content=text_of(PROFILE_CHARACTERS, shortest=0),
        )
        return self.asker.ask(
            "merge_profile",
            Merge,
            record(decisions=list_of(decision, len(nearest)), add_as_new=BOOLEAN),
            item=f"{self.person}:{candidate.claim.evidence[0]}",
            fields={
                "profiles": numbered(self._describe(profile, score) for profile, score in nearest),
                "candidate": _dated_version(candidate.claim),
            },
        )

    def _describe(self, profile: Profile, score: float) -> str:
        lines = [
            f"{_dated_version(profile.current)} ({', '.join(profile.keywords)}; match {score:.2f})"
        ]
        for number, version in enumerate(self._shown_history(profile), start=1):
            lines.append(f"   version {number}: {_dated_version(version)}")
        return "\n".join(lines)

    def _shown_history(self, profile: Profile) -> tuple[Version, ...]:
        return profile.history[max(0, len(profile.history) - self.config.profile_versions_shown) :]

    def _apply(self, decision: Decision, profile: Profile, candidate: Candidate) -> bool:
        """False if the decision would make a claim about the past the current version."""
        claim = candidate.claim
        if content := " ".join((decision.content or "").split()):  # It may keep stored claims.
            recorded = max(version.recorded for version in (claim, *profile.versions))
            claim = replace(claim, content=content, recorded=recorded)
        target = dict(enumerate(self._shown_history(profile), start=1)).get(decision.version or 0)
        if decision.action == "confirm":
            updated = timeline.confirm(profile, claim, target)
        elif decision.action == "update_history":
            if not target and not timeline.can_precede(claim, profile):
                return False
            updated = timeline.update_history(profile, claim, target)
        else:
            updated = timeline.update_current(profile, claim)
        vector = None
        if updated.current.content != profile.current.content:
            keywords = profile.keywords + candidate.keywords
            updated = replace(updated, keywords=clean_keywords(keywords, self.config.max_keywords))
            vector = self.asker.services.embedder.embed([updated.current.content])[0]
        self.profiles.put(updated, vector)
        self.changed.add(updated.id)
        return True

    def _add(self, candidate: Candidate, vector: Vector) -> None:
        profile = Profile(
            id=f"new{len(self.profiles)}",
            person=self.person,
            keywords=candidate.keywords,
            current=candidate.claim,
            derived_from=candidate.claim.evidence,
        )
        self.profiles.put(profile, vector)
        self.changed.add(profile.id)


def _dated_version(version: Version) -> str:
    if version.valid_to:
        return f"{version.content} [{version.valid_from} to {version.valid_to}]"
    return version.content + (f" [since {version.valid_from}]" if version.valid_from else "")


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

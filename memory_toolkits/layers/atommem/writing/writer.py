"""Construction from end to end: turns go in, and the store grows.

    ahead, many turns at once    extract facts -> annotate -> embed
    in order, fact by fact       duplicate? -> conflict? -> store -> events
    behind, batch by batch       propose profiles -> merge

Only the middle line must wait for its own replies. The result is that of doing all in order.
"""

from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice

from memory_toolkits.core.types import Turn
from memory_toolkits.layers.atommem.asking import Asker
from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.atommem.storage.records import Fact, id_number
from memory_toolkits.layers.atommem.storage.store import Store
from memory_toolkits.layers.atommem.storage.table import Vector
from memory_toolkits.layers.atommem.writing import verification
from memory_toolkits.layers.atommem.writing.annotation import Draft, annotate
from memory_toolkits.layers.atommem.writing.events import EventBuilder
from memory_toolkits.layers.atommem.writing.extraction import FactExtractor
from memory_toolkits.layers.atommem.writing.profiles import ProfileBuilder
from memory_toolkits.layers.interface.services import Services

_TURNS_PER_EMBEDDING_CALL = 32

_Prepared = list[tuple[Draft, Vector]]


class Writer:
    """For one thread at a time. If a call raises, the store is half-written: load it again."""

    corrected = staticmethod(verification.superseded)

    def __init__(self, store: Store, config: AtomMemConfig, services: Services) -> None:
        self.store = store
        self.config = config
        self.services = services
        self.extractor = FactExtractor(config, services)
        self._events_to_embed: set[str] = set()
        self._events_for_borrower: set[str] = set()  # Those of them that no borrower has embedded.

    def add(self, turns: Sequence[Turn], *, embed_events: bool = True) -> None:
        """When this returns, nothing is in flight. With its events embedded, it can be saved."""
        batches: list[Future[None]] = []
        behind = ThreadPoolExecutor(1, thread_name_prefix="atommem-profiles")
        try:
            with closing(self._prepare(turns)) as ahead:
                for turn, prepared in zip(turns, ahead, strict=True):
                    for draft, vector in prepared:
                        if batch := self._absorb(draft, vector, batches):
                            batches.append(behind.submit(self._profiles.run, batch))
                    self._note(turn)
            if embed_events:
                self.embed_events()
            for running in batches:
                running.result()
        finally:
            behind.shutdown(cancel_futures=True)

    def flush_profiles(self) -> None:
        """Work the pending facts into profiles now, without waiting for a full batch."""
        if self.store.pending_count:
            self._profiles.flush()

    def _prepare(self, turns: Sequence[Turn]) -> Generator[_Prepared, None, None]:
        """Each turn's facts and their vectors. None of this depends on the store."""
        pairs = zip(turns, [self.store.progress.last_turn, *turns], strict=False)
        with closing(self.services.run_ahead(lambda pair: self._draft(*pair), pairs)) as drafted:
            while chunk := list(islice(drafted, _TURNS_PER_EMBEDDING_CALL)):
                texts = [draft.fact.text for drafts in chunk for draft in drafts]
                vectors = iter(self.services.embedder.embed(texts) if texts else ())
                for drafts in chunk:
                    yield [(draft, next(vectors)) for draft in drafts]

    def _draft(self, turn: Turn, previous: Turn | None) -> list[Draft]:
        texts = self.extractor.facts(turn, previous)
        if self.config.is_flat:
            return [Draft.bare(text, turn) for text in texts]
        return annotate(texts, turn, previous, self._asker, self.config)

    def _absorb(self, draft: Draft, vector: Vector, batches: list[Future[None]]) -> list[Fact]:
        """Store one fact. Returns the profile batch that it completes, if any."""
        store, config, new = self.store, self.config, draft.fact
        if config.is_flat:
            store.put_fact(replace(new, id=store.new_id("F")), vector)
            return []
        if twin := verification.find_duplicate(new, vector, store.facts, config):
            fact = verification.repeated(twin, new)
            store.put_fact(fact)
        elif rival := verification.find_conflict(new, vector, store.facts, self._asker, config):
            fact = self.corrected(rival, new)
            store.put_fact(fact, vector if fact.text == new.text else None)
        else:
            fact = replace(new, id=store.new_id("F"))
            store.put_fact(fact, vector)
            touched = self._events.attribute(fact)
            self._events_to_embed.update(touched)
            self._events_for_borrower.update(touched)
        is_news = not twin or fact.recorded != twin.recorded
        if not (is_news and draft.needs_profile and config.has_profiles):
            return []
        if twin or fact.superseded:
            wait(batches)  # One of them may hold the fact as it was, and would clear the new flag.
        self._profiles.flag(fact)
        return self._profiles.take_full_batch()

    def _note(self, turn: Turn) -> None:
        progress = self.store.progress
        progress.last_turn = turn
        if turn.role == "user" and turn.speaker not in progress.users:
            progress.users.append(turn.speaker)
        self.services.advance()

    def take_over_events(self, source: "Writer") -> None:
        """At a checkpoint. Construction reads no event's vector, so `source` loses nothing."""
        self._events_to_embed = source._events_for_borrower

    def embed_events(self) -> None:
        events = [self.store.events[each] for each in sorted(self._events_to_embed, key=id_number)]
        if events:
            vectors = self.services.embedder.embed([event.summary for event in events])
            for event, vector in zip(events, vectors, strict=True):
                self.store.put_event(event, vector)
        self._events_to_embed.clear()
        self._events_for_borrower.clear()

    # Made on first use, since the flat variant may have no chat model.

    @cached_property
    def _asker(self) -> Asker:
        config = self.config
        return Asker(
            self.services.llm,
            self.services,
            config.temperature,
            config.max_tokens,
            config.replaced_prompts,
        )

    @cached_property
    def _events(self) -> EventBuilder:
        return EventBuilder(self.store, self._asker, self.config)

    @cached_property
    def _profiles(self) -> ProfileBuilder:
        return ProfileBuilder(self.store, self._asker, self.config)

"""Construction, step 3: does the store already hold a new fact, or its opposite?"""

from dataclasses import replace

from pydantic import BaseModel

from memory_toolkits.layers.atommem.asking import BOOLEAN, Asker, number_up_to, numbered, record
from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.atommem.storage.records import Fact, Superseded
from memory_toolkits.layers.atommem.storage.table import Table, Vector


class Conflict(BaseModel):
    contradiction: bool
    number: int | None = None


def find_duplicate(
    new: Fact, vector: Vector, facts: Table[Fact], config: AtomMemConfig
) -> Fact | None:
    """The stored fact with the same words. Embeddings barely tell one dose from another."""
    cosine = facts.cosine(vector)
    alike = facts.compatible_with(new.people) & (cosine > config.duplicate_threshold)
    near = (facts[fact_id] for fact_id in facts.best(cosine, alike, len(facts)))
    return next((fact for fact in near if _wording(fact) == _wording(new)), None)


def _wording(fact: Fact) -> str:
    """Other punctuation counts, as in -8, 2.5 and C++."""
    return fact.text.casefold().rstrip(".!。")


def find_conflict(
    new: Fact, vector: Vector, facts: Table[Fact], asker: Asker, config: AtomMemConfig
) -> Fact | None:
    """The stored fact that cannot hold if the new one does. Without a usable reply, none."""
    scores = facts.hybrid(vector, new.keywords, config)
    close = facts.compatible_with(new.people) & (scores > config.conflict_threshold)
    rivals = [facts[fact_id] for fact_id in facts.best(scores, close, config.conflict_candidates)]
    if not rivals:
        return None

    def check(reply: Conflict) -> None:
        if reply.contradiction and reply.number not in range(1, len(rivals) + 1):
            raise ValueError("the contradicted fact is not one of those listed")

    reply = asker.ask(
        "conflict",
        Conflict,
        record(contradiction=BOOLEAN, number=number_up_to(len(rivals), least=0)),
        item=new.turn_ids[0],
        fields={"stored": numbered(rival.text for rival in rivals), "fact": new.text},
        check=check,
    )
    return rivals[reply.number - 1] if reply and reply.contradiction and reply.number else None


def repeated(stored: Fact, new: Fact) -> Fact:
    """The stored fact, with the turns and the dates of both."""
    return stored.stated_by(
        replace(source, recorded=fact.recorded, event_date=fact.event_date)
        if source.recorded is None
        else source
        for fact in (stored, new)
        for source in fact.sources
    )


def superseded(stored: Fact, new: Fact) -> Fact:
    """The new statement in the old one's place, under its id and in its events."""
    old = Superseded(
        stored.text,
        stored.sources,
        stored.recorded,
        stored.event_date,
        stored.keywords,
        stored.people,
    )
    # A fact without an annotation names nobody, and would be lost to a search by name.
    people = new.people or stored.people
    return replace(new, id=stored.id, people=people, superseded=(*stored.superseded, old))

"""Records as callers see them, in Python and as JSON. They hold no embedding."""

from typing import Literal, Self

from pydantic import BaseModel, Field

from memory_toolkits.layers.atommem.reading.recollection import Recollection, Trace
from memory_toolkits.layers.atommem.storage import records

_NODES_SHOWN = 16


class EarlierText(BaseModel):
    text: str
    recorded: str


class Fact(BaseModel):
    id: str
    text: str
    recorded: str = Field(description="The day it was said.")
    event_date: str = Field(description="When it happened: YYYY, YYYY-MM, YYYY-MM-DD or empty.")
    people: list[str]
    keywords: list[str]
    source_ids: list[str] = Field(description="The messages that stated it.")
    superseded: list[EarlierText] = Field(description="What it said before, oldest first.")

    @classmethod
    def of(cls, fact: records.Fact) -> Self:
        return cls(
            id=fact.id,
            text=fact.text,
            recorded=fact.recorded,
            event_date=fact.event_date,
            people=list(fact.people),
            keywords=list(fact.keywords),
            source_ids=list(fact.turn_ids),
            superseded=[EarlierText(text=s.text, recorded=s.recorded) for s in fact.superseded],
        )


class Event(BaseModel):
    id: str
    summary: str
    members: list[str] = Field(description="Fact ids.")
    people: list[str]
    keywords: list[str]
    span: tuple[str, str] | None = Field(description="The members' first and last event dates.")

    @classmethod
    def of(cls, event: records.Event) -> Self:
        return cls.model_validate(event, from_attributes=True)


class Version(BaseModel):
    content: str
    evidence: list[str] = Field(description="Fact ids.")
    valid_from: str
    valid_to: str = Field(description="Empty while it holds.")


class Profile(Version):
    id: str
    person: str
    keywords: list[str]
    history: list[Version] = Field(description="The earlier versions, oldest first.")

    @classmethod
    def of(cls, profile: records.Profile, version: records.Version | None = None) -> Self:
        """The profile at `version`, by default the current one."""
        end = profile.versions.index(version or profile.current) + 1
        *history, shown = (
            Version.model_validate(each, from_attributes=True) for each in profile.versions[:end]
        )
        return cls(
            **dict(shown),
            id=profile.id,
            person=profile.person,
            keywords=list(profile.keywords),
            history=history,
        )


class Memory(BaseModel):
    kind: Literal["fact", "profile"]
    id: str
    content: str
    score: float | None
    source_ids: list[str]


class Node(BaseModel):
    id: str
    text: str
    score: float = Field(description="The fact's share of the walk.")
    start: bool = Field(description="Whether the walk started here.")


class Link(BaseModel):
    source: str
    target: str
    channel: str = Field(description="`keyword`, `event` or `turn`.")
    weight: float


class Graph(BaseModel):
    """The facts on which the walk spent the most time, and the edges between them."""

    nodes: list[Node]
    edges: list[Link]

    @classmethod
    def of(cls, trace: Trace, texts: dict[str, str]) -> Self:
        starts = trace.recall.starting_set if trace.recall else {}
        ranking = sorted(trace.walk_scores.items(), key=lambda item: -item[1])
        shown = dict([item for item in ranking if item[0] in texts and item[1]][:_NODES_SHOWN])
        edges = {
            (frozenset(edge[:2]), edge.channel): Link(**edge._asdict())
            for edge in trace.edges()
            if edge.source in shown and edge.target in shown
        }
        nodes = [Node(id=i, text=texts[i], score=s, start=i in starts) for i, s in shown.items()]
        return cls(nodes=nodes, edges=list(edges.values()))


class Recalled(BaseModel):
    """What a question brings back, best first."""

    memories: list[Memory] = Field(description="The facts, then the profiles, with their scores.")
    facts: list[Fact]
    events: list[Event] = Field(description="Those that hold the facts.")
    profiles: list[Profile] = Field(description="Each at the version that the question is about.")
    context: str = Field(description="The memories as lines for a prompt.")
    graph: Graph
    fallbacks: dict[str, int] = Field(description="Steps done without a usable reply.")
    waiting: int = Field(default=0, description="Messages that could not be searched yet.")

    @classmethod
    def of(cls, found: Recollection, texts: dict[str, str], fallbacks: dict[str, int]) -> Self:
        """`texts` has the facts of the walk by id."""
        memories = found.memories()
        return cls(
            memories=[
                Memory(
                    kind=memory.metadata["kind"],
                    id=memory.metadata["id"],
                    content=memory.content,
                    score=memory.score,
                    source_ids=list(memory.source_ids or ()),
                )
                for memory in memories
            ],
            facts=[Fact.of(each.fact) for each in found.facts],
            events=[Event.of(event) for event in found.events],
            profiles=[Profile.of(each.profile, each.version) for each in found.profiles],
            context="\n".join(memory.shown for memory in memories),
            graph=Graph.of(found.trace, texts),
            fallbacks=fallbacks,
        )


class FailedMessage(BaseModel):
    id: str
    text: str
    error: str | None


class Erasure(BaseModel):
    """How much goes when a fact, or a message that was set aside, is erased."""

    messages: int
    replies: int = Field(description="Every chat reply from the first of those messages on.")
    profiles: int


class Contents(BaseModel):
    """All that is remembered of a user."""

    facts: list[Fact]
    events: list[Event]
    profiles: list[Profile]
    pending: int = Field(description="Facts that have yet to be worked into profiles.")
    waiting: int = Field(description="Messages that have yet to be remembered.")
    error: str | None = Field(description="What holds up the first waiting message.")
    failed: list[FailedMessage] = Field(description="Messages that were set aside.")
    fallbacks: dict[str, int] = Field(description="Steps done without a usable reply, so far.")

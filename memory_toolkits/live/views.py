"""Records as callers see them, in Python and as JSON. They hold no embedding."""

from typing import Literal, Self

from pydantic import BaseModel, Field

from memory_toolkits.core import types
from memory_toolkits.core.results import Usage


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


class Event(BaseModel, from_attributes=True):
    id: str
    summary: str
    members: list[str] = Field(description="Fact ids.")
    people: list[str]
    keywords: list[str]
    span: tuple[str, str] | None = Field(description="The members' first and last event dates.")


class Version(BaseModel, from_attributes=True):
    content: str
    evidence: list[str] = Field(description="Fact ids.")
    valid_from: str
    valid_to: str = Field(description="Empty while it holds.")


class Profile(Version):
    id: str
    person: str
    keywords: list[str]
    history: list[Version] = Field(description="The earlier versions, oldest first.")


Kind = Literal["fact", "profile", "memory", "message"]


class Memory(BaseModel):
    kind: Kind = Field(description="AtomMem has facts and profiles, and other layers the rest.")
    id: str = Field(description="A fact's or profile's, or that of its only source, or empty.")
    content: str
    score: float | None
    source_ids: list[str] = Field(description="The messages behind it, as far as they are known.")

    @classmethod
    def of(cls, memory: types.Memory, kind: Kind, own_id: str = "") -> Self:
        sources = list(memory.source_ids or ())
        return cls(
            kind=kind,
            id=own_id or (sources[0] if len(sources) == 1 else ""),
            content=memory.content,
            score=memory.score,
            source_ids=sources,
        )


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

    nodes: list[Node] = []
    edges: list[Link] = []


_REBUILDING = "After an erasure, some memories are missing until they have been made again."


class Recalled(BaseModel):
    """What a question brings back, best first. Facts, events, profiles and graph are AtomMem's."""

    memories: list[Memory] = Field(description="Then any messages that wait for their batch.")
    facts: list[Fact] = []
    events: list[Event] = Field(default=[], description="Those that hold the facts.")
    profiles: list[Profile] = Field(default=[], description="Each at the version asked about.")
    context: str = Field(description="The memories as lines for a prompt.")
    graph: Graph = Graph()
    fallbacks: dict[str, int] = Field(description="Steps done without a usable reply.")
    waiting: int = Field(default=0, description="Messages that could not be searched yet.")
    rebuilding: bool = Field(default=False, description=_REBUILDING)


class FailedMessage(BaseModel):
    id: str
    text: str
    error: str | None


class Erasure(BaseModel):
    """How much goes when a fact or a message is erased, and about what that costs."""

    messages: int
    replies: int = Field(description="Every chat reply from the first of those messages on.")
    profiles: int
    facts: int
    reread: int = Field(description="Messages whose facts are made again without it in view.")
    rebuild: list[Usage] = Field(description="The requests that rebuilding the rest will need.")
    rebuild_usd: float | None = Field(description="Null if a price is unknown.")


class Listing(BaseModel):
    """What a store holds."""

    facts: list[Fact] = []
    events: list[Event] = []
    profiles: list[Profile] = []
    pending: int = Field(description="Facts that wait for profiles, or messages for their batch.")
    rebuilding: bool = Field(default=False, description=_REBUILDING)


class Contents(Listing):
    """All that is remembered of a user."""

    memory_type: str
    memories: list[Memory] = Field(description="Of any layer but AtomMem.")
    waiting: int = Field(description="Messages that have yet to be remembered.")
    error: str | None = Field(description="What holds up the first waiting message.")
    failed: list[FailedMessage] = Field(description="Messages that were set aside.")
    fallbacks: dict[str, int] = Field(description="Steps done without a usable reply, so far.")

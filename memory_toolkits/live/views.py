"""Records as callers see them, in Python and as JSON. They hold no embedding."""

from typing import Literal, Self

from pydantic import BaseModel, Field

from memory_toolkits.core import types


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


class Memory(BaseModel):
    kind: Literal["fact", "profile"]
    id: str
    content: str
    score: float | None
    source_ids: list[str]

    @classmethod
    def of(cls, memory: types.Memory) -> Self:
        return cls(
            kind=memory.metadata["kind"],
            id=memory.metadata["id"],
            content=memory.content,
            score=memory.score,
            source_ids=list(memory.source_ids or ()),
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

    nodes: list[Node]
    edges: list[Link]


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


class FailedMessage(BaseModel):
    id: str
    text: str
    error: str | None


class Erasure(BaseModel):
    """How much goes when a fact, or a message that was set aside, is erased."""

    messages: int
    replies: int = Field(description="Every chat reply from the first of those messages on.")
    profiles: int


class Listing(BaseModel):
    """What a store holds."""

    facts: list[Fact]
    events: list[Event]
    profiles: list[Profile]
    pending: int = Field(description="Facts that have yet to be worked into profiles.")


class Contents(Listing):
    """All that is remembered of a user."""

    waiting: int = Field(description="Messages that have yet to be remembered.")
    error: str | None = Field(description="What holds up the first waiting message.")
    failed: list[FailedMessage] = Field(description="Messages that were set aside.")
    fallbacks: dict[str, int] = Field(description="Steps done without a usable reply, so far.")

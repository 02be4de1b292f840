"""What passes to and from an outside system. docs/reference/remote-protocol.md describes it."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.layers.interface.services import Fallback

PREFIX = "v1"
LONGEST_WAIT = 30.0

Name = Annotated[str, Field(min_length=1, max_length=200)]


class _Body(BaseModel):
    """Unknown fields are passed over, so that either side can gain some."""

    model_config = ConfigDict(allow_inf_nan=False, hide_input_in_errors=True)


class Request(_Body):
    route: ClassVar[str]
    namespace: Name


class Add(Request):
    route = "add"
    key: Name
    history: str
    turns: list[Turn] = Field(min_length=1)
    family: Name | None = None  # The same for a history's namespace and those of its checkpoints.
    checkpoint: bool = False


class Wait(Request):
    route = "wait"
    timeout: float = Field(default=0, ge=0)


class Search(Request):
    route = "search"
    key: Name | None = None
    query: Query
    k: PositiveInt


class Answer(Request):
    route = "answer"
    key: Name | None = None
    query: Query


class Delete(Request):
    route = "delete"


class Reply(_Body):
    pass


class Used(_Body):
    model: Name
    input_tokens: NonNegativeInt
    output_tokens: NonNegativeInt
    calls: NonNegativeInt = 0
    embedding_tokens: NonNegativeInt = 0
    cached_input_tokens: NonNegativeInt = 0
    cache_write_tokens: NonNegativeInt = 0
    operation: str = "service"
    estimated: bool = False
    provider: str | None = None
    service_tier: str | None = None


class Work(Reply):
    usage: list[Used] | None = None  # None: unknown. Empty: no model was called.
    fallbacks: list[Fallback] = Field(default_factory=list)


class Added(Reply):
    turns: NonNegativeInt  # That the namespace now holds.


class State(Work):
    status: Literal["pending", "ready", "failed"]
    turns: NonNegativeInt
    service: Name
    turns_done: NonNegativeInt = 0
    stored_ids: list[str] | None = None
    always_ranks: bool = False
    detail: str = ""


class Hit(_Body):
    text: str
    content: str | None = None
    score: float | None = None
    source_ids: tuple[str, ...] | None = None
    ranked: bool = True
    metadata: dict[str, Any] = Field(default_factory=dict)

    def memory(self) -> Memory:
        content = self.text if self.content is None else self.content
        return Memory(content, self.text, self.score, self.source_ids, self.ranked, self.metadata)


class Found(Work):
    memories: list[Hit]


class Answered(Work):
    answer: str

"""The bodies of requests and replies."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from memory_toolkits.inference_utils.replies import text_of
from memory_toolkits.live.messages import LONGEST_NAME, LONGEST_TEXT, Message
from memory_toolkits.live.views import Contents
from memory_toolkits.server.endpoints import ChosenEndpoint, Role, TypedEndpoints

Status = Literal["idle", "generating_answer", "updating_memory", "error"]

_TIME = "ISO 8601, such as `2024-05-08` or `2024-05-08T13:56:00+02:00`."


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")  # A misspelt `time` must not pass for none.


def _joined(content: Any) -> Any:
    return text_of(content) if isinstance(content, list) else content


class ChatRequest(_Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "I moved to Ghent."}]})

    text: Annotated[str, BeforeValidator(_joined)] = Field(
        max_length=LONGEST_TEXT,
        validation_alias=AliasChoices("text", "content"),
        description="Also taken as `content`, which may be a list of parts.",
    )
    role: Literal["user"] = "user"
    speaker: str | None = Field(
        None,
        max_length=LONGEST_NAME,
        validation_alias=AliasChoices("speaker", "name"),
        description="Also taken as `name`. By default the user's saved name, or `user`.",
    )
    time: str | None = Field(None, description=f"{_TIME} By default now.")
    key: str | None = Field(
        None, max_length=LONGEST_NAME, description="Makes sending the message again harmless."
    )


class MessageRequest(ChatRequest):
    role: Literal["user", "assistant", "system"] = Field(  # type: ignore[assignment]
        "user", description="Any role but `user` is also the message's speaker."
    )


class NameRequest(_Request):
    speaker: str = Field(max_length=LONGEST_NAME, description="Empty to have no name.")


class SessionRequest(_Request):
    """What is left out is as in the present session."""

    speaker: str | None = Field(None, max_length=LONGEST_NAME)
    endpoints: TypedEndpoints | None = None


class SearchRequest(_Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"query": "Where do I live?"}]})

    query: str = Field(max_length=LONGEST_TEXT)
    k: int = Field(10, ge=1, le=1000, description="The most ranked memories to return.")
    as_of: str | None = Field(None, description="AtomMem hides what was said after it.")
    speaker: str | None = Field(None, max_length=LONGEST_NAME, description='Who says "I".')
    time: str | None = Field(
        None, description=f"{_TIME} By default now, unless the last message was backdated."
    )


class Accepted(BaseModel):
    id: str


class UserList(BaseModel):
    users: list[str]


class Session(BaseModel):
    id: str
    speaker: str | None
    last_message: Message | None


class SessionList(BaseModel):
    sessions: list[Session] = Field(description="The one with the latest message first.")


class UserState(Contents):
    status: Status = Field(description="`idle` only when no message is waiting.")
    version: str = Field(description="Changes when a message is added, remembered or erased.")
    answering: str | None = Field(description="The key of the message that awaits its reply.")
    unanswered: dict[str, str] = Field(description="Why the latest replies failed, by key.")
    flushing: bool
    flush_error: str | None = Field(description="Why the last flush failed, in whole or in part.")
    retrying: str | None = Field(description="Why a request to a model is being tried again.")
    batch_size: int = Field(description="So many facts make a batch. 0 without AtomMem.")
    busy_seconds: int = Field(description="How long the reply or update under way has taken.")
    reply_seconds: float = Field(description="How long a reply may take before it is given up.")
    lost_keys: list[Role] = Field(description="No model can be called until they are given again.")


class Transcript(BaseModel):
    messages: list[Message]
    earlier: int = Field(description="How many messages come before these.")


class Settings(BaseModel):
    speaker: str | None = Field(description="The user's name.")
    llm: ChosenEndpoint | None
    extractor: ChosenEndpoint | None
    lost_keys: list[Role] = Field(description="Keys are not stored, so a restart loses them.")
    server_models: dict[str, str] = Field(description="What a role uses if it is null.")
    editable: bool


class Health(BaseModel):
    status: Literal["ok"]


class Problem(BaseModel):
    detail: str

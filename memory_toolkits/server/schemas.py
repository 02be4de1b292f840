"""The bodies of requests and replies."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from memory_toolkits.live.messages import LONGEST_NAME, LONGEST_TEXT, Message
from memory_toolkits.live.views import Contents
from memory_toolkits.server.endpoints import ChosenEndpoint, Role

Status = Literal["idle", "generating_answer", "updating_memory", "error"]

_TIME = "ISO 8601, such as `2024-05-08` or `2024-05-08T13:56:00+02:00`."


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")  # A misspelt `time` must not pass for none.


class ChatRequest(_Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "I moved to Ghent."}]})

    text: str = Field(max_length=LONGEST_TEXT)
    speaker: str | None = Field(None, max_length=LONGEST_NAME, description="By default `user`.")
    time: str | None = Field(None, description=f"{_TIME} By default now.")


class MessageRequest(ChatRequest):
    key: str | None = Field(
        None, max_length=LONGEST_NAME, description="Makes sending the message again harmless."
    )


class SearchRequest(_Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"query": "Where do I live?"}]})

    query: str = Field(max_length=LONGEST_TEXT)
    k: int = Field(10, ge=1, le=1000, description="The most facts to return.")
    as_of: str | None = Field(None, description="Hides what was said after this day.")
    speaker: str | None = Field(None, max_length=LONGEST_NAME, description='Who says "I".')
    time: str | None = Field(None, description=f"{_TIME} By default that of the last message.")


class Accepted(BaseModel):
    id: str


class UserState(Contents):
    status: Status = Field(description="`idle` only when no message is waiting.")
    batch_size: int = Field(description="Profiles are updated when this many facts are pending.")


class Transcript(BaseModel):
    messages: list[Message]


class Settings(BaseModel):
    llm: ChosenEndpoint | None
    extractor: ChosenEndpoint | None
    lost_keys: list[Role] = Field(description="Keys are not stored, so a restart loses them.")
    server_models: dict[str, str] = Field(description="What a role uses if it is null.")
    editable: bool


class Problem(BaseModel):
    detail: str

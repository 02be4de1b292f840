"""The routes under /v1. Their docstrings are the text of the OpenAPI page."""

from typing import Annotated, Any
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request
from fastapi.security import HTTPBearer

from memory_toolkits.core.errors import InputError
from memory_toolkits.live import erasure
from memory_toolkits.live.messages import (
    LONGEST_TEXT,
    Message,
    checked_text,
    number_of,
)
from memory_toolkits.live.opening import list_users
from memory_toolkits.live.views import Erasure, Recalled
from memory_toolkits.server.endpoints import TypedEndpoints
from memory_toolkits.server.schemas import (
    Accepted,
    ChatRequest,
    Health,
    MessageRequest,
    NameRequest,
    Problem,
    SearchRequest,
    SessionList,
    SessionRequest,
    Settings,
    Transcript,
    UserList,
    UserState,
)
from memory_toolkits.server.service import Service


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _user_id(id: Annotated[str, Path(description="Any text, percent-encoded.")]) -> str:
    try:
        return unquote_to_bytes(id.encode("latin-1")).decode()
    except UnicodeError:
        raise InputError("A user id should be percent-encoded UTF-8.") from None


TheService = Annotated[Service, Depends(_service)]
UserId = Annotated[str, Depends(_user_id)]

_PROBLEM: dict[str, Any] = {"model": Problem, "description": "The cause is in `detail`."}
all_users = APIRouter(
    prefix="/v1/users",
    # The guard checks the token. This only gives the OpenAPI page its Authorize button.
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={"4XX": _PROBLEM, "5XX": _PROBLEM},
)
router = APIRouter(
    prefix="/v1/users/{id}", dependencies=all_users.dependencies, responses=all_users.responses
)


async def health() -> Health:
    """Whether the server is up. It needs no token, and calls no model."""
    return Health(status="ok")


@all_users.get("", tags=["memory"])
def get_users(service: TheService) -> UserList:
    """The id of every user who has anything stored."""
    return UserList(users=list_users(service.data_dir))


@router.post("/messages", status_code=202, tags=["memory"])
def add_message(user_id: UserId, body: MessageRequest, service: TheService) -> Accepted:
    """Answers once the message is safely stored. It is remembered in order, in the background."""
    speaker = body.speaker if body.role == "user" else body.role
    new = service.users[user_id].new_message(body.text, speaker, body.time, body.key)
    return Accepted(id=service.accept(user_id, new))


@router.get("", tags=["memory"])
def get_user(user_id: UserId, service: TheService) -> UserState:
    """The status and all that is remembered. A user who has sent nothing is idle and empty."""
    return service.state(user_id)


@router.post("/search", tags=["memory"])
def search(user_id: UserId, body: SearchRequest, service: TheService) -> Recalled:
    """The memories that bear on a question. The question is not stored."""
    query = checked_text(body.query, "A query", LONGEST_TEXT)
    user = service.users.with_models(user_id)
    return user.recall(query, body.k, as_of=body.as_of, speaker=body.speaker, time=body.time)


@router.post("/flush-profiles", tags=["memory"])
def flush_profiles(user_id: UserId, service: TheService) -> UserState:
    """End the wait for a full batch, of facts or of messages. 409 unless the user is idle."""
    service.flush_profiles(user_id)
    return service.state(user_id)


@router.post("/retry", status_code=202, tags=["memory"])
def retry(user_id: UserId, service: TheService) -> UserState:
    """Queue the messages that were set aside again, and end any pause after a failure."""
    service.retry(user_id)
    return service.state(user_id)


@router.delete("", status_code=204, tags=["forgetting"])
def forget_user(user_id: UserId, service: TheService) -> None:
    """Delete all of the user's files, waiting messages and settings."""
    service.forget_user(user_id)


@router.delete("/facts/{fact_id}", status_code=204, tags=["forgetting"])
def forget_fact(user_id: UserId, fact_id: str, service: TheService) -> None:
    """Erase a fact, the messages that stated it, later chat replies and the profiles it shaped."""
    service.forget(user_id, fact_id)


@router.delete("/messages/{message_id}", status_code=204, tags=["forgetting"])
def discard_message(
    user_id: UserId, message_id: str, service: TheService, later_replies: bool = False
) -> None:
    """Erase a message, all that was derived from it, and every chat reply since.

    Any rebuilding follows in the background. A message that was set aside takes only its own
    reply along, unless `later_replies` is set.
    """
    if later_replies or not erasure.discard_failed(service.users[user_id], message_id):
        service.forget(user_id, message_id)


@router.get("/erasure/{record_id}", tags=["forgetting"])
def preview_erasure(user_id: UserId, record_id: str, service: TheService) -> Erasure:
    """What would go with a fact or a message, and what rebuilding would cost. Erases nothing."""
    return service.forget(user_id, record_id, dry_run=True)


@router.post("/chat", tags=["chat page"])
def chat(user_id: UserId, body: ChatRequest, service: TheService) -> Message:
    """Reply from memory, then queue the message. 409 while another reply is being written.

    With a `key` that is already stored, it returns that message and its reply.
    """
    new = service.users[user_id].new_message(body.text, body.speaker, body.time, body.key)
    return service.chat(user_id, new)


@router.post("/cancel", status_code=204, tags=["chat page"])
def cancel(user_id: UserId, service: TheService) -> None:
    """End the reply, or else the flush, that is under way. Its own request then answers 409."""
    service.cancel(user_id)


@router.get("/messages", tags=["chat page"])
def list_messages(
    user_id: UserId,
    service: TheService,
    last: Annotated[int, Query(ge=1, le=10_000)] = 100,
    before: Annotated[str | None, Query(pattern=r"^M[0-9]{1,15}$")] = None,
) -> Transcript:
    """The latest messages, or the latest `before` a message, oldest first, with their replies."""
    found = service.users[user_id].latest_messages(last, before)
    return Transcript(messages=found, earlier=number_of(found[0].id) - 1 if found else 0)


@router.put("/name", status_code=204, tags=["chat page"])
def put_name(user_id: UserId, body: NameRequest, service: TheService) -> None:
    """Save the name under which messages without a `speaker` are remembered."""
    service.users[user_id].set_name(body.speaker)


@router.post("/sessions", status_code=201, tags=["chat page"])
def new_session(
    user_id: UserId, service: TheService, body: SessionRequest | None = None
) -> Accepted:
    """Make a new user with an empty memory, and with this one's name, endpoints and keys.

    A name or endpoints in the body apply to the new one alone.
    """
    if body and body.endpoints:
        _check_may_choose(service)
    return Accepted(id=service.new_session(user_id, body or SessionRequest.model_validate({})))


@router.get("/sessions", tags=["chat page"])
def list_sessions(user_id: UserId, service: TheService) -> SessionList:
    """This user, and all that share their first session with it."""
    return SessionList(sessions=service.sessions(user_id))


@router.get("/settings", tags=["chat page"])
def get_settings(user_id: UserId, service: TheService) -> Settings:
    """This user's endpoints, without their keys."""
    return service.settings(user_id)


@router.put("/settings", tags=["chat page"])
def put_settings(user_id: UserId, body: TypedEndpoints, service: TheService) -> Settings:
    """Choose endpoints for this user alone. They get the keys given here and no others."""
    _check_may_choose(service)
    service.choose_endpoints(user_id, body)
    return service.settings(user_id)


def _check_may_choose(service: Service) -> None:
    if not service.users.may_choose:
        raise HTTPException(403, "This server was started with --fixed-endpoints.")

"""Zep's cloud: a user for each history, and a thread for each session."""

import uuid
from datetime import datetime
from urllib.parse import quote

from pydantic import BaseModel

from memory_toolkits.core.types import Turn, spell_day
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.layers.classic.shared import split_turn
from memory_toolkits.layers.hosted.base import (
    HostedConfig,
    HostedLayer,
    Status,
    role_of,
    source,
    zoned,
)
from memory_toolkits.layers.interface.config import setting
from memory_toolkits.layers.outside import protocol
from memory_toolkits.layers.outside.client import ReplyT, ServiceUrl

_MOST_MESSAGES, _MOST_CHARACTERS, _MOST_RESULTS = 30, 4000, 50  # Of a request, a message, a page.
_STATUSES: dict[str, Status] = {"succeeded": "ready", "partial": "failed", "failed": "failed"}


class ZepCloudConfig(HostedConfig):
    key_variable, key_scheme = "ZEP_API_KEY", "Api-Key"

    url: ServiceUrl = setting("https://api.getzep.com/api/v4", "Zep's address, with `/api/v4`.")


class _Made(BaseModel):
    uuid: uuid.UUID


class _Added(BaseModel):
    messages: list[_Made]
    task: _Made


class _Known(BaseModel):
    uuid: str | None = None


class _Task(BaseModel):
    status: str


class _Edge(BaseModel):
    fact: str
    score: float | None = None
    valid_at: datetime | None = None
    invalid_at: datetime | None = None
    episode_uuids: list[str] | None = None


class _Page(BaseModel):
    items: list[_Edge] | None = None
    next_cursor: str | None = None


class ZepCloud(HostedLayer[ZepCloudConfig]):
    config_class = ZepCloudConfig
    batch_turns = _MOST_MESSAGES

    def create(self, name: str) -> str:
        return str(self._make("users", {"user_id": name}, _Made, name).uuid)

    def add_batch(self, request: protocol.Add) -> Json:
        session = request.turns[0].session
        if self.receipts and self.receipts[-1]["session"] == session:
            thread = self.receipts[-1]["thread"]
        else:
            thread = self._make("threads", {"user_uuid": self.namespace}, _Made, request.key).uuid
        receipt: Json = {"session": session, "thread": str(thread), "jobs": [], "sources": {}}
        pieces = [
            each for turn in request.turns for each in split_turn(turn, _MOST_CHARACTERS, len)
        ]
        for start in range(0, len(pieces), _MOST_MESSAGES):
            turns = pieces[start : start + _MOST_MESSAGES]
            route, body = f"threads/{thread}/messages", {"messages": list(map(_message, turns))}
            added = self._make(route, body, _Added, f"{request.key}-{start}")
            receipt["jobs"].append(str(added.task.uuid))
            for message, turn in zip(added.messages, turns, strict=True):
                receipt["sources"][str(message.uuid)] = source([turn])
        return receipt

    def job_status(self, job: str) -> Status:
        return _STATUSES.get(self.client.send("GET", f"tasks/{job}", None, _Task).status, "pending")

    def exists(self) -> bool:
        route = f"users/{self.namespace}"
        return bool(self.client.send("GET", route, None, _Known, may_be_absent=True).uuid)

    def search(self, request: protocol.Search) -> protocol.Found:
        route = f"graphs/{self.namespace}/search/edges?page_size={min(request.k, _MOST_RESULTS)}"
        edges: list[_Edge] = []
        cursor = ""
        while len(edges) < request.k:
            page = self.client.send("POST", route + cursor, {"query": request.query.text}, _Page)
            edges += page.items or ()
            if not (page.items and page.next_cursor):
                break
            cursor = f"&cursor={quote(page.next_cursor, safe='')}"
        # Zep gives undated messages the time of their arrival, which says nothing of the history.
        is_dated = any(each["time"] for each in self._sources.values())
        hits = [self.hit(_fact(e, is_dated), e.score, e.episode_uuids or ()) for e in edges]
        return protocol.Found(memories=hits)

    def delete(self, namespace: str) -> None:
        route, key = f"users/{uuid.UUID(namespace)}", str(uuid.uuid4())
        self.client.send(
            "DELETE", route, None, protocol.Reply, briefly=True, may_be_absent=True, same_as=key
        )

    def _make(self, route: str, body: Json, kind: type[ReplyT], name: str) -> ReplyT:
        """Zep acts once on requests with one key, so a lost reply can be asked for again."""
        key = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{route}/{name}"))
        return self.client.send("POST", route, body, kind, same_as=key)


def _message(turn: Turn) -> Json:
    time = {"reference_time": zoned(turn.time).isoformat()} if turn.time else {}
    return {"content": turn.body, "name": turn.speaker, "role": role_of(turn), **time}


def _fact(edge: _Edge, is_dated: bool) -> str:
    if not is_dated:
        return edge.fact + " (no longer true)" * bool(edge.invalid_at)
    ends = (("from", edge.valid_at), ("until", edge.invalid_at))
    period = " ".join(f"{word} {spell_day(time)}" for word, time in ends if time)
    return f"{edge.fact} (true {period})" if period else edge.fact

"""Mem0's platform: a user for each history."""

from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, PositiveInt

from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.layers.hosted.base import (
    HostedConfig,
    HostedLayer,
    Status,
    role_of,
    source,
    zoned,
)
from memory_toolkits.layers.interface.config import setting
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.outside import protocol
from memory_toolkits.layers.outside.client import ServiceUrl
from memory_toolkits.layers.outside.layer import Miscounted

_STATUSES: dict[str, Status] = {"SUCCEEDED": "ready", "FAILED": "failed"}


class Mem0CloudConfig(HostedConfig):
    key_variable, key_scheme = "MEM0_API_KEY", "Token"

    url: ServiceUrl = setting("https://api.mem0.ai", "The platform's address.")
    batch_turns: PositiveInt = setting(2, "The most turns in one add. A memory cites them all.")


class _Queued(BaseModel):
    event_id: str


class _Event(BaseModel):
    status: str


class _Result(BaseModel):
    memory: str
    score: float | None = None
    metadata: dict[str, Any] | None = None


class _Results(BaseModel):
    results: list[_Result]


class Mem0Cloud(HostedLayer[Mem0CloudConfig]):
    config_class = Mem0CloudConfig
    waits_after_each_add = True  # An add is compared with the memories that are there by then.

    def __init__(self, config: Mem0CloudConfig, services: Services) -> None:
        super().__init__(config, services)
        self.batch_turns = config.batch_turns

    def add_batch(self, request: protocol.Add) -> Json:
        if (mark := self.mark(request)).is_set():
            raise Miscounted(f"{self.config.url} may have acted on an add whose reply was lost")
        body: Json = {
            "messages": [{"role": role_of(turn), "content": turn.spoken} for turn in request.turns],
            "user_id": self.namespace,
            "metadata": {"add": request.key},
        }
        if time := request.turns[0].time:
            body["timestamp"] = int(zoned(time).timestamp())
        queued = self.client.send("POST", "v3/memories/add/", body, _Queued, mark=mark)
        return {"jobs": [queued.event_id], "sources": {request.key: source(request.turns)}}

    def job_status(self, job: str) -> Status:
        event = self.client.send("GET", f"v1/event/{quote(job, safe='')}/", None, _Event)
        return _STATUSES.get(event.status, "pending")

    def search(self, request: protocol.Search) -> protocol.Found:
        filters = {"user_id": self.namespace}
        body: Json = {"query": request.query.text, "filters": filters, "top_k": request.k}
        if time := request.query.time:
            body["reference_date"] = int(zoned(time).timestamp())
        found = self.client.send("POST", "v3/memories/search/", body, _Results).results
        hits = [self.hit(r.memory, r.score, [str((r.metadata or {}).get("add"))]) for r in found]
        return protocol.Found(memories=hits)

    def delete(self, namespace: str) -> None:
        route = f"v1/memories/?user_id={quote(namespace, safe='')}"
        self.client.send("DELETE", route, None, protocol.Reply, briefly=True, may_be_absent=True)

    @classmethod
    def caveats(cls, config: Mem0CloudConfig) -> list[str]:
        coarse = f"A memory cites all the turns of its add, up to {config.batch_turns}."
        return [*super().caveats(config), coarse]

"""Supermemory: a namespace for each history, and a document for each session."""

from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import AliasPath, BaseModel, Field

from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.layers.classic.shared import transcript
from memory_toolkits.layers.hosted.base import HostedConfig, HostedLayer, Status, source, zoned
from memory_toolkits.layers.interface.config import Affects, setting
from memory_toolkits.layers.outside import protocol
from memory_toolkits.layers.outside.client import ServiceUrl


class SupermemoryConfig(HostedConfig):
    key_variable, key_scheme = "SUPERMEMORY_API_KEY", "Bearer"

    url: ServiceUrl = setting("https://api.supermemory.ai", "Supermemory's address.")
    dreaming: Literal["dynamic", "instant"] = setting(
        "dynamic", "Form memories from groups of documents, or from each at once at a higher price."
    )
    search_mode: Annotated[Literal["hybrid", "memories", "chunks"], Affects.SEARCH] = setting(
        "hybrid", "Search the memories, the documents' passages, or both."
    )


class _Queued(BaseModel):
    id: str


class _Document(BaseModel):
    id: str | None = None  # None: there is no such document.
    status: str = Field("", validation_alias=AliasPath("system", "status"))
    dreaming: str = Field("", validation_alias=AliasPath("system", "dreamingStatus"))


class _Result(BaseModel):
    memory: str | None = None
    chunk: str | None = None
    similarity: float
    document: Any = Field(
        None, validation_alias=AliasPath("included", "document", "metadata", "add")
    )


class _Results(BaseModel):
    results: list[_Result]


class Supermemory(HostedLayer[SupermemoryConfig]):
    config_class = SupermemoryConfig
    batch_turns = 10_000
    memory_tokens = 150

    def add_batch(self, request: protocol.Add) -> Json:
        mark = self.mark(request)  # An id that is sent twice has its text appended.
        if not (document := mark.is_set() and self._document(request.key).id):
            body: Json = {
                "id": request.key,
                "content": transcript(request.turns),
                "metadata": {"add": request.key},
                "dreaming": self.config.dreaming,
            }
            if time := request.turns[0].time:
                body["date"] = zoned(time).isoformat()
            route = f"ns/{self.namespace}/document"
            document = self.client.send("POST", route, body, _Queued, mark=mark).id
        return {"jobs": [document], "sources": {request.key: source(request.turns)}}

    def job_status(self, job: str) -> Status:
        document = self._document(job)
        if document.id is None or document.status == "failed":
            return "failed"
        return "ready" if document.status == document.dreaming == "done" else "pending"

    def exists(self) -> bool:
        return self._document(self.receipts[-1]["jobs"][0]).id is not None

    def search(self, request: protocol.Search) -> protocol.Found:
        body = {
            "query": request.query.text,
            "limit": request.k,
            "searchMode": self.config.search_mode,
            "threshold": 0,  # Every layer is asked for its best k, however weak.
            "include": {"documents": True},
        }
        found = self.client.send("POST", f"ns/{self.namespace}/search", body, _Results).results
        hits = [self.hit(r.memory or r.chunk or "", r.similarity, [str(r.document)]) for r in found]
        return protocol.Found(memories=hits)

    def delete(self, namespace: str) -> None:
        route = f"ns/{quote(namespace, safe='')}"
        self.client.send("DELETE", route, None, protocol.Reply, briefly=True, may_be_absent=True)

    def _document(self, name: str) -> _Document:
        route = f"ns/{self.namespace}/document/{quote(name, safe='')}"
        return self.client.send("GET", route, None, _Document, may_be_absent=True)

    @classmethod
    def caveats(cls, config: SupermemoryConfig) -> list[str]:
        coarse = "A result cites its whole session, so evidence recall is coarse and high."
        return [*super().caveats(config), coarse]

"""Answers a library's OpenAI SDK calls with a layer's own models."""

import base64
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from memory_toolkits.core.errors import FatalError, InputError, MemtkError
from memory_toolkits.core.storage import from_json, to_json
from memory_toolkits.inference_utils.backend import CHAT, EMBEDDINGS, Json
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.sdk_hook import wire
from memory_toolkits.inference_utils.sdk_hook.hook import Responder, hooked
from memory_toolkits.layers.interface.services import Services


class Route(Responder):
    """Turns the SDK's HTTP requests into gateway calls for one trajectory."""

    def __init__(
        self, services: Services, operation: str, other_models: Collection[str] = ()
    ) -> None:
        self.services = services
        self.operation = operation
        self._other_models = other_models
        self._fault: MemtkError | None = None
        self._closed = False
        self.query: str | None = None  # The text that the library is searching with.

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Route the block's calls. A fault that the block swallowed or disguised is raised."""
        try:
            with hooked(self):
                yield
        except Exception:
            self.check()
            raise
        finally:
            self._closed = True
        self.check()

    def fail(self, error: MemtkError) -> None:
        self._fault = self._fault or error

    def respond(self, request: Any) -> Any:
        with self._noting_faults():
            content_type, content = self._answer(request)
        http = sys.modules[type(request).__module__.partition(".")[0]]  # httpx2, or httpx.
        headers = {"content-type": content_type}
        return http.Response(200, headers=headers, content=content, request=request)

    def answer(self, route: str, body: Json) -> tuple[str, bytes]:
        """The content type and the reply for a request that another process has made."""
        with self._noting_faults():
            return self._reply(route, body)

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        self.check()  # A library that retries by itself sends nothing after a fault.
        try:
            yield
        except (FatalError, InputError) as error:
            self.fail(error)
            raise

    def chat(self, route: str, body: Json) -> Json:
        """The whole reply to a chat or responses request."""
        return self.model_for(body).send(route, body, operation=self.operation)

    def model_for(self, body: Json) -> ChatModel:
        if body.get("model") in self._other_models:
            return self.services.chat_model(body["model"])
        return self.services.llm

    def check(self) -> None:
        self.services.scope.check()
        if self._fault:
            raise self._fault

    def _answer(self, request: Any) -> tuple[str, bytes]:
        if self._closed:
            raise FatalError(
                "An OpenAI SDK call came from a thread that outlived its `route_openai` block, "
                "so it was not sent. Wait for such threads inside the block."
            )
        route = wire.model_route(request)
        if route is None:
            raise FatalError(
                f"The layer called {request.method} {request.url.path}, which was not sent: "
                "the gateway serves only chat completions, responses and embeddings."
            )
        return self._reply(route, from_json(request.content))

    def _reply(self, route: str, body: Json) -> tuple[str, bytes]:
        if route == EMBEDDINGS:
            return "application/json", to_json(self._embeddings(body))
        streamed, options = body.pop("stream", False), body.pop("stream_options", None) or {}
        reply = self.chat(route, body)
        if not streamed:
            return "application/json", to_json(reply)
        if route == CHAT:
            with_usage = bool(options.get("include_usage"))
            return "text/event-stream", wire.chat_stream(reply, with_usage=with_usage)
        return "text/event-stream", wire.response_stream(reply)

    def _embeddings(self, body: Json) -> Json:
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        if not all(isinstance(text, str) for text in texts):
            raise InputError(
                "The layer asked to embed token ids, but the embedder takes text. "
                "With LangChain's OpenAIEmbeddings, pass check_embedding_ctx_length=False."
            )
        embedder = self.services.embedder
        vectors = embedder.embed(texts, query=texts == [self.query])
        if texts and body.get("dimensions") not in (None, vectors.shape[1]):
            raise InputError(
                f"The layer asked for vectors of {body['dimensions']} dimensions, "
                f"but '{embedder.name}' gives {vectors.shape[1]}."
            )
        if body.get("encoding_format") == "base64":
            encoded = [base64.b64encode(row.astype("<f4").tobytes()).decode() for row in vectors]
        else:
            encoded = vectors.tolist()
        return {
            "object": "list",
            "model": embedder.name,
            "data": [
                {"object": "embedding", "index": index, "embedding": embedding}
                for index, embedding in enumerate(encoded)
            ],
            "usage": {"prompt_tokens": 0, "total_tokens": 0},  # The gateway keeps the count.
        }

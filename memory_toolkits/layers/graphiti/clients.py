"""The library's engine, with the harness's models in place of its hosted defaults."""

from typing import Any

from graphiti_core import Graphiti
from graphiti_core.cross_encoder.client import CrossEncoderClient
from graphiti_core.embedder.client import EmbedderClient
from graphiti_core.llm_client.client import LLMClient

from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.providers.in_process.reranker import relevance
from memory_toolkits.inference_utils.sdk_hook.patches import attached
from memory_toolkits.layers.graphiti.graph import Graph
from memory_toolkits.layers.graphiti.step import GraphitiConfig, GraphitiStep
from memory_toolkits.layers.interface.services import Services


class Engine(Graphiti):  # type: ignore[misc]
    def __init__(self, graph: Graph, config: GraphitiConfig, services: Services) -> None:
        super().__init__(
            graph_driver=graph,
            llm_client=_Chat(config),
            embedder=_Embedder(services),
            cross_encoder=_Reranker(config),
            max_coroutines=services.scope.gateway.fan_out,
        )

    def _capture_initialization_telemetry(self) -> None:
        """The library's only report home. It would read its switch now, and not on import."""


class _Chat(LLMClient):  # type: ignore[misc]
    def __init__(self, config: GraphitiConfig) -> None:
        super().__init__(None)
        self._max_tokens = config.max_tokens

    async def _generate_response(self, messages: list[Any], reply_type: Any, *_: Any) -> Json:
        system, user = messages
        return await attached(GraphitiStep)[0].ask(
            user.content, reply_type, system=system.content, max_tokens=self._max_tokens
        )


class _Embedder(EmbedderClient):  # type: ignore[misc]
    def __init__(self, services: Services) -> None:
        self._services = services

    async def create(self, input_data: list[str]) -> Any:
        return (await self.create_batch(input_data))[0]

    async def create_batch(self, input_data_list: list[str]) -> Any:
        return (await self._services.embedder.embed_async(input_data_list)).tolist()


class _Reranker(CrossEncoderClient):  # type: ignore[misc]
    """Asked only by searches, and only when `reranker` is set."""

    def __init__(self, config: GraphitiConfig) -> None:
        self._name, self._device = config.reranker or "", config.use_gpu

    async def rank(self, query: str, passages: list[str]) -> list[tuple[str, float]]:
        scores = relevance(self._name, query, passages, self._device)
        return sorted(zip(passages, scores, strict=True), key=lambda scored: -scored[1])

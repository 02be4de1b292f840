"""What the gateway asks of anything that runs a model."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]
Vectors = NDArray[np.float32]

CHAT = "chat/completions"
RESPONSES = "responses"
EMBEDDINGS = "embeddings"

OUTPUT_LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def output_limit(body: Json) -> int | None:
    limits = (body.get(name) for name in OUTPUT_LIMIT_NAMES)
    return next((limit for limit in limits if isinstance(limit, int) and limit > 0), None)


class Backend(Protocol):
    """Takes and returns the JSON bodies of the OpenAI API, from many threads at once."""

    def send(self, route: str, body: Json) -> Json:
        """The reply, or `ItemError`, `TransientError` or `FatalError`."""

    def close(self) -> None:
        """Make waiting and later calls fail soon."""


class InProcessChat(Backend, Protocol):
    @property
    def context_window(self) -> int | None:
        """The most tokens that a prompt and its reply may have together."""


class InProcessEmbedder(Protocol):
    def load(self) -> None:
        """Load the model if that has not happened, so that `encode` can be timed alone."""

    @property
    def most_tokens(self) -> float:
        """What lies beyond this many in a text is not read."""

    def encode(self, texts: list[str], prefix: str = "") -> tuple[Vectors, list[int]]:
        """A vector and a token count for each text. Thread-safe."""

"""What the harness lends to a layer."""

import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pydantic import SecretStr

from memory_toolkits.core.errors import InputError
from memory_toolkits.inference_utils.accounting.tokens import TokenCounter
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.embedder import Embedder
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.model_spec import Prefixes
from memory_toolkits.inference_utils.threads import parallel_map, run_ahead
from memory_toolkits.layers.interface.config import LayerConfig

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


@dataclass(frozen=True, order=True)
class Fallback:
    """A step that a layer had to do without."""

    kind: str
    item: str
    detail: str


class Services:
    """Models, concurrency and bookkeeping for one layer on one trajectory. Thread-safe."""

    def __init__(
        self,
        config: LayerConfig,
        scope: Scope,
        *,
        trajectory_id: str,
        scratch: Path,
        on_advance: Callable[[int], None] | None = None,
        prefixes: Prefixes | None = None,
        home: Path | None = None,
    ) -> None:
        self.scope = scope
        self.trajectory_id = trajectory_id  # Free of labels, and the same on every run.
        self.scratch = scratch  # An empty folder that lasts until the layer is closed.
        self.home = home or scratch  # This build's folder, which outlasts an interruption.
        self.fallbacks: list[Fallback] = []
        self.at_checkpoint = False  # True in a `finish` before the history's end.
        self.is_lent_next = False  # True in an add that is followed by `borrow_memory`.
        self._config = config
        self._prefixes = prefixes  # Those of a memory that is already built.
        self._on_advance = on_advance
        self._lock = threading.Lock()

    @cached_property
    def llm(self) -> ChatModel:
        """The layer's `llm_model`."""
        if not self._config.llm_model:
            raise InputError("This layer needs a chat model. Name one with --llm-model.")
        return self.chat_model(self._config.llm_model)

    @cached_property
    def embedder(self) -> Embedder:
        return Embedder(
            self.scope, self._config.embedder_spec(), prefixes=self._prefixes, on_cut=self._note_cut
        )

    @property
    def prefixes(self) -> Prefixes | None:
        """Those that the embedder has used, for a stored memory to keep."""
        return self.embedder.prefixes if "embedder" in vars(self) else self._prefixes

    def _note_cut(self, text: str) -> None:
        detail = f"{self.embedder.name} read only the beginning of {len(text):,} characters"
        self.record_fallback("text_cut_for_embedding", detail=f"{detail}: {text[:40]!r}")

    def chat_model(
        self, name: str, *, base_url: str | None = None, api_key: SecretStr | None = None
    ) -> ChatModel:
        """Another chat model, at the layer's endpoint unless one is given."""
        return ChatModel(
            self.scope, self._config.chat_spec(name, base_url=base_url, api_key=api_key)
        )

    def count_tokens(self, text: str) -> int:
        return self._counter.count(text)

    @cached_property
    def _counter(self) -> TokenCounter:
        return self.scope.gateway.token_counter(
            self._config.chat_spec(self._config.llm_model or "")
        )

    def map(self, function: Callable[[ItemT], ResultT], items: Iterable[ItemT]) -> list[ResultT]:
        """`function` on each item, concurrently, with the results in order."""
        return parallel_map(function, items, self.scope.gateway.fan_out)

    def run_ahead(
        self, function: Callable[[ItemT], ResultT], items: Iterable[ItemT]
    ) -> Generator[ResultT, None, None]:
        """Like `map`, but results come as they are ready, and other requests go first.

        It is for work that a sequential loop needs later. Close the generator when done.
        """
        return run_ahead(function, items, self.scope.gateway.fan_out)

    def record_fallback(self, kind: str, item: str = "", detail: str = "") -> None:
        """Note a skipped or improvised step on a turn or query. The row becomes `degraded`."""
        with self._lock:
            self.fallbacks.append(Fallback(kind, item, detail))

    def fallback_counts(self) -> dict[str, int]:
        with self._lock:
            return dict(sorted(Counter(fallback.kind for fallback in self.fallbacks).items()))

    def advance(self, turns: int = 1) -> None:
        """Tell the progress display that turns are done. Call it from your own `add_messages`."""
        if self._on_advance:
            self._on_advance(turns)

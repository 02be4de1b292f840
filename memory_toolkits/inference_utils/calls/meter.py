"""Counts each attempt at a request: a provider may bill one whose reply is of no use."""

import string
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from memory_toolkits.core.results import Usage
from memory_toolkits.core.storage import to_json
from memory_toolkits.inference_utils.accounting.usage import reported_usage
from memory_toolkits.inference_utils.backend import EMBEDDINGS, Json, output_limit
from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.model_spec import ModelSpec

# Under a cap, a request that sets no limit gets the first of these that its reply fits in.
OUTPUT_LIMITS = (4096, 16384)
_SMALL_LETTERS = string.ascii_lowercase.encode()


class Meter:
    """For one request. Nothing is held between its attempts, when it lends its slot to others."""

    def __init__(
        self,
        resources: Resources,
        model: ModelSpec,
        account: str | None,
        check: Callable[[], None],
    ) -> None:
        self._resources, self._model, self._account, self._check = resources, model, account, check
        self.billed: list[Usage | None] = []  # By attempt. None: its usage was not reported.
        self.seconds_queued = 0.0

    @contextmanager
    def attempt(self, route: str, body: Json) -> Iterator[Callable[[Any], None]]:
        """Send `body` inside. If that may be billed, pass on whatever came back, even None."""
        ledger, arrived = self._resources.ledger, time.perf_counter()
        with self._resources.shared_limit, ExitStack() as stack:
            self._check()
            bound = self._bound(route, body)
            book = stack.enter_context(ledger.paying(self._account, bound)) if ledger else None
            self._check()
            self.seconds_queued += time.perf_counter() - arrived

            def bill(reply: Any) -> None:
                if usage := reported_usage(route, reply):
                    usage = self._model.book(usage, reply.get("service_tier"))
                self.billed.append(usage)
                if book:
                    book(usage)

            yield bill

    def _bound(self, route: str, body: Json) -> Usage:
        """A token is at least a byte, and small letters come at least two to a token."""
        text = to_json(body)
        read = (len(text) + len(text.translate(None, _SMALL_LETTERS))) // 2
        replies = max(n for n in (1, body.get("n"), body.get("best_of")) if isinstance(n, int))
        written = 0 if route == EMBEDDINGS else replies * (output_limit(body) or OUTPUT_LIMITS[-1])
        usage = Usage(model="", operation="", input_tokens=read, output_tokens=written)
        return self._model.book(usage, body.get("service_tier"))

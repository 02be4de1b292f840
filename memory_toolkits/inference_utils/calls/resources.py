"""What outlives a gateway: connections, limits, in-process models, prices and the budget."""

import threading
from collections.abc import Callable, Collection, Hashable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from memory_toolkits.inference_utils.accounting.ledger import Ledger
from memory_toolkits.inference_utils.accounting.prices import PriceTable, read_prices
from memory_toolkits.inference_utils.calls.limiter import Limiter
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.prompt_cache import PromptCache
from memory_toolkits.inference_utils.providers.engines import InProcessModels
from memory_toolkits.inference_utils.providers.openai_compatible.dialect import Dialect
from memory_toolkits.inference_utils.providers.openai_compatible.transport import Transport
from memory_toolkits.inference_utils.settings import GatewaySettings

KeptT = TypeVar("KeptT")


class Resources:
    """Thread-safe. It remembers no fault and no user's key: those belong to a gateway."""

    def __init__(
        self,
        settings: GatewaySettings | None = None,
        *,
        shared_limit: AbstractContextManager[Any] | None = None,
        in_process: InProcessModels | None = None,
        limit_each_endpoint: bool = False,
    ) -> None:
        """Each request also holds `shared_limit`, a semaphore that other machines use too.

        `max_concurrency` covers all requests together, unless `limit_each_endpoint` is set.
        """
        self.settings = settings = settings or GatewaySettings()
        self.shared_limit = shared_limit or nullcontext()
        self.in_process = in_process or InProcessModels()
        self.prices = PriceTable(read_prices(settings.prices))
        self.prompt_cache = PromptCache()
        self.ledger: Ledger | None = None
        self._limit_each_endpoint = limit_each_endpoint
        self._kept: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def keep_ledger(self, folder: Path, accounts: Collection[str]) -> Ledger:
        """Book spending in `folder`, and hold the accounts together to the cap."""
        self.ledger = Ledger(folder, accounts, self.prices, self.settings.max_cost)
        return self.ledger

    def limiter(self, addresses: Collection[str]) -> Limiter:
        key = frozenset(addresses if self._limit_each_endpoint else ())
        return self._keep(key, lambda: Limiter(self.settings.max_concurrency))

    def transport(self, address: str) -> Transport:
        return self._keep(address, lambda: Transport(address, self.settings.max_concurrency))

    def dialect(self, model: ModelSpec, address: str) -> Dialect:
        return self._keep((model.id, model.provider, address), lambda: Dialect(model, address))

    def close(self) -> None:
        """Close idle connections and files. They open again when they are needed."""
        for kept in list(self._kept.values()):
            if isinstance(kept, Transport):
                kept.close()
        if self.ledger:
            self.ledger.close()

    def _keep(self, key: Hashable, make: Callable[[], KeptT]) -> KeptT:
        with self._lock:
            if key not in self._kept:
                self._kept[key] = make()
            kept: KeptT = self._kept[key]
            return kept

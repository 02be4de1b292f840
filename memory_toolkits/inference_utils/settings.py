"""How the gateway behaves. None of it changes a result, so none of it is fingerprinted."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class GatewaySettings:
    max_concurrency: int = 16  # Requests in flight.
    request_timeout: float = 120.0
    retry_seconds: float = 40.0  # How long one request may wait between its attempts, in all.
    max_cost: float | None = None  # Dollars.
    prices_path: Path | None = None
    device: str | None = None  # For all `local:` models, whatever a layer's `use_gpu` says.
    tokenizer: str | None = None  # Counts tokens where a server reports none.

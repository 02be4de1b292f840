"""Dollars for tokens: the prices that come with genai-prices, under those that a user gives."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveInt

from memory_toolkits.core.results import Usage
from memory_toolkits.core.validation import validate
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.providers.presets import PROVIDERS, Provider

_SNAPSHOT_DATE = re.compile(r"-\d{4}-\d{2}-\d{2}$")
# The largest prompts. Contexts are cut to these and results are filed under them, so they are
# fixed here, where an upgrade of genai-prices cannot move them.
_WINDOWS = {
    **dict.fromkeys(("gpt-4o", "gpt-4o-mini"), 128_000),
    **dict.fromkeys(("gpt-4.1", "gpt-4.1-mini", "gpt-4.1-nano"), 1_047_576),
    **dict.fromkeys(("gpt-5", "gpt-5-mini", "gpt-5-nano", "gpt-5.1", "gpt-5.2"), 272_000),
    **dict.fromkeys(("o3", "o3-mini", "o4-mini"), 200_000),
    "gpt-6-luna": 922_000,
}


class Price(BaseModel):
    """Dollars per million tokens."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    window: PositiveInt | None = None


class _PriceFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    as_of: date | str = ""
    models: dict[str, Price]


def read_prices(path: Path | None) -> dict[str, Price]:
    if path is None:
        return {}
    from memory_toolkits.core.user_files import read_json, read_toml

    content = read_json(path) if path.suffix.lower() == ".json" else read_toml(path)
    return validate(_PriceFile, content, str(path)).models


@cache
def _listed(name: str, seller: str | None, tier: str | None) -> Any:
    """From the data in the package, which is never updated over the network. Slow to import."""
    if not seller and re.search("[/:]", name) and not name.startswith("ft:"):
        return None  # A repository or an Ollama tag is not the hosted model that it resembles.
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    context = {"service_tier": tier} if tier else None
    for each in [seller] if seller else [None, "openai"]:
        with suppress(LookupError):
            model = DataSnapshot(providers, False).find_provider_model(name, None, each, None)[1]
            # Some prices follow the clock. The day's highest keeps a cap safe and a report still.
            day = (
                model.get_prices(datetime.now(UTC).replace(hour=hour), context)
                for hour in range(24)
            )
            return max(day, key=lambda rates: _rate(rates.input_mtok, 0) or 0.0)
    return None


def _rate(listed: Any, prompt_tokens: float) -> float | None:
    """A long prompt moves all of a call's tokens to a higher tier."""
    if not hasattr(listed, "tiers"):
        return None if listed is None else float(listed)
    passed = [tier.price for tier in listed.tiers if prompt_tokens > tier.start]
    return float([listed.base, *passed][-1])


class PriceTable:
    def __init__(self, overrides: Mapping[str, Price] | None = None) -> None:
        self.overrides = dict(overrides or {})

    @property
    def as_of(self) -> str:
        from importlib.metadata import version

        return f"genai-prices {version('genai-prices')}"

    def window(self, name: str) -> int | None:
        given = self._given(name)
        return given.window if given else _WINDOWS.get(_SNAPSHOT_DATE.sub("", name))

    def price(self, usage: Usage) -> Price | None:
        """The rates for such calls. Where a prompt's size matters, it is their mean that counts."""
        model = ModelSpec(usage.name)
        provider = PROVIDERS.get(usage.provider or "") or Provider()
        if given := self.overrides.get(usage.model) or self._given(model.name):
            return given
        if model.engine or provider.self_hosted:
            return Price(input=0, output=0)
        rates = _listed(model.name, provider.seller, usage.service_tier)
        if rates is None or rates.input_mtok is None:
            return None
        size = usage.input_tokens / max(usage.calls, 1)
        return Price(
            input=_rate(rates.input_mtok, size) or 0.0,
            output=_rate(rates.output_mtok, size) or 0.0,
            cached_input=_rate(rates.cache_read_mtok, size),
            cache_write=_rate(rates.cache_write_mtok, size),
        )

    def _given(self, name: str) -> Price | None:
        return self.overrides.get(name) or self.overrides.get(_SNAPSHOT_DATE.sub("", name))

    def dollars(self, usage: Usage) -> float | None:
        price = self.price(usage)
        if price is None:
            return None
        cached = min(usage.cached_input_tokens, usage.input_tokens)
        written = min(usage.cache_write_tokens, usage.input_tokens - cached)
        return (
            written * (price.input if price.cache_write is None else price.cache_write)
            + (usage.input_tokens - cached - written + usage.embedding_tokens) * price.input
            + cached * (price.input if price.cached_input is None else price.cached_input)
            + usage.output_tokens * price.output
        ) / 1e6

    def dollars_without_cache(self, usage: Usage) -> float | None:
        plain = usage.model_copy(update={"cached_input_tokens": 0, "cache_write_tokens": 0})
        return self.dollars(plain)

    def total(self, usage: Iterable[Usage]) -> float | None:
        """None if any price is unknown."""
        amounts = [self.dollars(item) for item in usage]
        return None if None in amounts else sum(amount or 0.0 for amount in amounts)

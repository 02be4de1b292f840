"""The `ATOMMEM_*` variables, which stand in for settings that were not given."""

import os
from typing import Any

_MAIN = ("ATOMMEM_",)
_EXTRACTOR = ("ATOMMEM_FACT_EXTRACTOR_", "ATOMMEM_FACT_EXECUTOR_")


def with_variables(settings: dict[str, Any]) -> dict[str, Any]:
    found = {
        "llm_model": _variable(_MAIN, "LLM_MODEL"),
        "extractor_model": _variable(_EXTRACTOR, "MODEL"),
        **_endpoint(_MAIN, "llm", settings),
        **_endpoint(_EXTRACTOR, "extractor", settings),
    }
    if not (settings.get("embedder") or settings.get("embedder_provider")):
        found["retriever_name_or_path"] = _variable(_MAIN, "EMBEDDING_MODEL")
    unset = {name: value for name, value in found.items() if value and not settings.get(name)}
    return settings | unset


def _endpoint(prefixes: tuple[str, ...], role: str, settings: dict[str, Any]) -> dict[str, str]:
    address = _variable(prefixes, "API_BASE")
    given = settings.get(f"{role}_base_url")
    if address and given and given != address:
        return {}  # The variable's key belongs to the variable's address.
    return {f"{role}_base_url": address, f"{role}_api_key": _variable(prefixes, "API_KEY")}


def _variable(prefixes: tuple[str, ...], name: str) -> str:
    values = (os.environ.get(prefix + name, "").strip() for prefix in prefixes)
    return next(filter(None, values), "")

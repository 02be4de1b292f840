"""The `ATOMMEM_*` variables, which stand in for settings that were not given."""

import os
from typing import Any

from memory_toolkits.inference_utils.endpoints import one_pair

_MAIN = ("ATOMMEM_",)
_EXTRACTOR = ("ATOMMEM_FACT_EXTRACTOR_", "ATOMMEM_FACT_EXECUTOR_")
KEY_VARIABLES = {"llm": f"{_MAIN[0]}API_KEY", "extractor": f"{_EXTRACTOR[0]}API_KEY"}


def with_variables(settings: dict[str, Any]) -> dict[str, Any]:
    found = {
        "llm_model": _variable(_MAIN, "LLM_MODEL"),
        "extractor_model": _variable(_EXTRACTOR, "MODEL"),
    }
    if not (settings.get("embedder") or settings.get("embedder_provider")):
        found["retriever_name_or_path"] = _variable(_MAIN, "EMBEDDING_MODEL")
    unset = {name: value for name, value in found.items() if value and not settings.get(name)}
    endpoints = _endpoint(_MAIN, "llm", settings) | _endpoint(_EXTRACTOR, "extractor", settings)
    return settings | unset | endpoints


def _endpoint(prefixes: tuple[str, ...], role: str, settings: dict[str, Any]) -> dict[str, str]:
    names = (f"{role}_base_url", f"{role}_api_key")
    given = str(settings.get(names[0]) or ""), settings.get(names[1]) or ""
    pair = one_pair(given, (_variable(prefixes, "API_BASE"), _variable(prefixes, "API_KEY")))
    return {name: value for name, value in zip(names, pair, strict=True) if value}


def _variable(prefixes: tuple[str, ...], name: str) -> str:
    values = (os.environ.get(prefix + name, "").strip() for prefix in prefixes)
    return next(filter(None, values), "")

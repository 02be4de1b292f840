"""AtomMem's settings as a live memory takes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.validation import validate
from memory_toolkits.inference_utils.model_tables import read_model_tables
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.layers.atommem import AtomMem, AtomMemConfig
from memory_toolkits.layers.interface.settings import make_config

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"


class _ApiConfig(BaseModel):
    api_config_path: Path | None


def live_config(settings: Mapping[str, Any], source: str) -> AtomMemConfig:
    settings = dict(settings)
    tables = read_model_tables(settings.pop("models", None) or {})
    given = {"api_config_path": settings.pop("api_config_path", None)}
    models = Models.read(tables, validate(_ApiConfig, given, source).api_config_path)
    config = make_config(AtomMem, settings, source, models)
    assert isinstance(config, AtomMemConfig)
    if config.facts_dir:
        raise InputError(f"{source}: a live memory extracts its own facts, so drop 'facts_dir'.")
    if not config.llm_model:
        if config.llm_base_url:
            raise InputError(f"{source}: 'llm_base_url' is set, so name its model in 'llm_model'.")
        config = config.model_copy(update={"llm_model": DEFAULT_MODEL})
    if config.extractor_base_url and config.chat_spec(extractor_name(config)).engine:
        raise InputError(
            f"{source}: 'extractor_base_url' is set, so name its model in 'extractor_model'."
        )
    return config


def extractor_name(config: AtomMemConfig) -> str:
    return config.extractor_model or config.llm_model or DEFAULT_MODEL

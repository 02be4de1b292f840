"""A layer's config from files and flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.user_files import read_json, read_toml
from memory_toolkits.core.validation import validate
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.inference_utils.secrets import remember_secret
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import LayerConfig


def read_config_file(path: Path) -> dict[str, Any]:
    settings = read_toml(path) if path.suffix.lower() == ".toml" else read_json(path)
    if isinstance(settings, list) and len(settings) == 1:
        settings = settings[0]
    if not isinstance(settings, dict):
        raise InputError(f"{path}: a layer config is one object of settings.")
    return settings


def make_config(
    layer: type[MemoryLayer[Any]],
    settings: Mapping[str, Any],
    source: str = "settings",
    models: Models | None = None,
) -> LayerConfig:
    config = validate(layer.config_class, settings, source)
    config._models = models or Models()
    for _, value in config:
        if isinstance(value, SecretStr):
            remember_secret(value.get_secret_value())
    return config

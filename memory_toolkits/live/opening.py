"""What the users of one folder share: their settings, connections and budget."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeFloat, PositiveFloat, PositiveInt

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.validation import validate
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.environment import load_env_file
from memory_toolkits.inference_utils.settings import GatewaySettings
from memory_toolkits.layers.atommem import AtomMemConfig
from memory_toolkits.live.gateways import live_resources
from memory_toolkits.live.settings import extractor_name, live_config
from memory_toolkits.live.user import UserMemory


class Limits(BaseModel):
    """The settings that are the gateway's. All others are AtomMem's."""

    max_concurrency: PositiveInt = GatewaySettings.max_concurrency
    request_timeout: PositiveFloat = GatewaySettings.request_timeout
    retry_seconds: PositiveFloat = GatewaySettings.retry_seconds
    max_cost: NonNegativeFloat | None = None
    prices_path: Path | None = None
    device: str | None = None


@dataclass(frozen=True)
class Memories:
    data_dir: Path
    config: AtomMemConfig
    resources: Resources

    def user(self, user_id: str) -> UserMemory:
        return UserMemory(self.data_dir, user_id, self.config, self.resources)


def open_memories(
    folder: str | os.PathLike[str], settings: Mapping[str, Any], source: str
) -> Memories:
    load_env_file()
    data_dir, own = checked_folder(folder), dict(settings)
    given = {name: own.pop(name) for name in Limits.model_fields if name in own}
    limits = GatewaySettings(**dict(validate(Limits, given, source)))
    return Memories(data_dir, live_config(own, source), live_resources(limits, data_dir))


def checked_folder(folder: str | os.PathLike[str]) -> Path:
    data_dir = Path(folder).expanduser().absolute()
    if data_dir.exists() and not data_dir.is_dir():
        raise InputError(f"{data_dir} is a file, and a folder is needed.")
    return data_dir


def require_models(config: AtomMemConfig, limits: GatewaySettings) -> None:
    """A missing key, price or extra is named now, and not by the first message."""
    extractor = config.chat_spec(
        extractor_name(config), base_url=config.extractor_base_url, api_key=config.extractor_api_key
    )
    with Gateway(limits) as gateway:
        for model in (config.chat_spec(config.llm_model or ""), extractor, config.embedder_spec()):
            gateway.require(model)

"""What the users of one folder share: their settings, connections and budget."""

import os
from dataclasses import dataclass
from pathlib import Path

from memory_toolkits.core.errors import InputError
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.providers.engines import InProcessModels
from memory_toolkits.inference_utils.settings import GatewaySettings
from memory_toolkits.layers.atommem import AtomMem, AtomMemConfig
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.registry import make_config
from memory_toolkits.live.atommem import AtomMemStore
from memory_toolkits.live.store import StoreType
from memory_toolkits.live.user import UserMemory
from memory_toolkits.planning.commands import LiveOptions
from memory_toolkits.planning.layer_choices import merged_settings, share_overrides

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
_residents = InProcessModels()  # One copy of each for all the memories of this process.


@dataclass(frozen=True)
class Memories:
    data_dir: Path
    config: LayerConfig
    resources: Resources
    store_type: StoreType = AtomMemStore

    def user(self, user_id: str) -> UserMemory:
        return UserMemory(self.data_dir, user_id, self.config, self.resources, self.store_type)


def open_memories(folder: str | os.PathLike[str], options: LiveOptions, source: str) -> Memories:
    data_dir = checked_folder(folder)
    return Memories(data_dir, live_config(options, source), live_resources(options, data_dir))


def checked_folder(folder: str | os.PathLike[str]) -> Path:
    data_dir = Path(folder).expanduser().absolute()
    if data_dir.exists() and not data_dir.is_dir():
        raise InputError(f"{data_dir} is a file, and a folder is needed.")
    return data_dir


def require_models(
    config: LayerConfig, limits: GatewaySettings, store_type: StoreType = AtomMemStore
) -> None:
    """A missing key, price or extra is named now, and not by the first message."""
    writers = store_type.traits(config).writers
    with Gateway(limits) as gateway:
        for model in (config.chat_spec(config.llm_model or ""), *writers, config.embedder_spec()):
            gateway.require(model)


def live_config(options: LiveOptions, source: str) -> AtomMemConfig:
    shared = options.model_dump(include=set(AtomMemConfig.model_fields))
    [overrides] = share_overrides(options.set, {"AtomMem": AtomMem}).values()
    settings = merged_settings(AtomMem, options.config_path, shared, options.settings, overrides)
    config = make_config(AtomMem, settings, source, options.known_models())
    assert isinstance(config, AtomMemConfig)
    if config.facts_dir:
        raise InputError(f"{source}: a live memory extracts its own facts, so drop 'facts_dir'.")
    if not config.llm_model:
        if config.llm_base_url:
            raise InputError(f"{source}: 'llm_base_url' is set, so name its model in 'llm_model'.")
        config = config.model_copy(update={"llm_model": DEFAULT_MODEL})
    extractor = config.extractor_model or config.llm_model or ""
    if config.extractor_base_url and config.chat_spec(extractor).engine:
        raise InputError(
            f"{source}: 'extractor_base_url' is set, so name its model in 'extractor_model'."
        )
    return config


def live_resources(settings: GatewaySettings, data_dir: Path) -> Resources:
    """One user's slow endpoint must not hold up the others, so each has its own limit."""
    resources = Resources(settings, in_process=_residents, limit_each_endpoint=True)
    resources.keep_ledger(data_dir / "spend", ["live"])
    return resources

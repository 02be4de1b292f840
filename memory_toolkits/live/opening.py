"""What the users of one folder share: their settings, connections and budget."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import FatalError, InputError, WorkspaceError
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.providers.engines import InProcessModels
from memory_toolkits.inference_utils.settings import GatewaySettings
from memory_toolkits.layers.atommem import AtomMem
from memory_toolkits.layers.atommem.writing.extraction import ExtractionConfig
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.registry import find_layer, make_config
from memory_toolkits.live import redaction
from memory_toolkits.live.atommem import AtomMemStores
from memory_toolkits.live.database import Database, opened, read_meta
from memory_toolkits.live.folder import (
    DEFAULT_LAYER,
    REDACT_FILE,
    check_layer,
    stored_databases,
    stored_layer,
)
from memory_toolkits.live.layer_store import LayerStores
from memory_toolkits.live.store import StoreType
from memory_toolkits.live.user import UserMemory
from memory_toolkits.planning.commands import LiveOptions
from memory_toolkits.planning.layer_choices import merged_settings, require_llm, share_overrides
from memory_toolkits.planning.plan import Build

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
_residents = InProcessModels()  # One copy of each for all the memories of this process.


@dataclass(frozen=True)
class Memories:
    data_dir: Path
    config: LayerConfig
    resources: Resources
    store_type: StoreType
    redact: bool

    def user(self, user_id: str) -> UserMemory:
        return UserMemory(
            self.data_dir, user_id, self.config, self.resources, self.store_type, self.redact
        )


def open_memories(folder: str | os.PathLike[str], options: LiveOptions, source: str) -> Memories:
    data_dir = checked_folder(folder)
    name, layer = find_layer(options.memory_type or _remembered_layer(data_dir))
    check_layer(data_dir, name)
    config = _live_config(name, layer, options, source)
    stores = AtomMemStores() if layer is AtomMem else LayerStores(name, layer, options.rest_seconds)
    if redact := options.redact or (data_dir / REDACT_FILE).exists():
        redaction.finders()
    return Memories(data_dir, config, live_resources(options, data_dir), stores, redact)


def list_users(folder: str | os.PathLike[str]) -> list[str]:
    """The ids of the users in a folder of live memories, sorted. A damaged one is only logged."""
    return users_where(checked_folder(folder), lambda database: True)


def users_where(data_dir: Path, is_wanted: Callable[[Database], bool]) -> list[str]:
    found = []
    for path in stored_databases(data_dir):
        try:
            with opened(path) as database:
                if is_wanted(database) and (user_id := read_meta(database, "user_id")):
                    found.append(user_id)
        except (WorkspaceError, FatalError) as error:
            if path.exists():  # Or it was deleted just now.
                logger.warning("%s", error)
    return sorted(found)


def _remembered_layer(data_dir: Path) -> str:
    name = stored_layer(data_dir) or DEFAULT_LAYER
    if ":" in name:  # What a data folder says must not choose the code that is run.
        raise InputError(f"{data_dir} holds memories of a plug-in. Give --memory-type {name}.")
    return name


def checked_folder(folder: str | os.PathLike[str]) -> Path:
    data_dir = Path(folder).expanduser().absolute()
    if data_dir.exists() and not data_dir.is_dir():
        raise InputError(f"{data_dir} is a file, and a folder is needed.")
    return data_dir


def require_models(memories: Memories) -> None:
    """A missing key, price or extra is named now, and not by the first message."""
    config = memories.config
    models = memories.store_type.traits(config).writers
    models += [config.chat_spec(config.llm_model)] if config.llm_model else []
    with Gateway(memories.resources.settings) as gateway:
        for model in models + [config.embedder_spec()] * config.uses_embedder():
            gateway.require(model)


def _live_config(
    name: str, layer: type[MemoryLayer[Any]], options: LiveOptions, source: str
) -> LayerConfig:
    flags = {"llm_model", "embedder", "extractor_model", "extractor_base_url"}
    shared = options.model_dump(include=flags, exclude_none=True)
    [overrides] = share_overrides(options.set, {name: layer}).values()
    settings = merged_settings(layer, options.config_path, shared, options.settings, overrides)
    config = make_config(layer, settings, source, options.known_models())
    if reason := layer.why_not_live(config):
        raise InputError(f"{name} cannot be a live memory: {reason}.")
    if layer is AtomMem and not config.llm_model:
        if config.llm_base_url:
            raise InputError(f"{source}: 'llm_base_url' is set, so name its model in 'llm_model'.")
        config = config.model_copy(update={"llm_model": DEFAULT_MODEL})
    if isinstance(config, ExtractionConfig):
        if config.facts_dir:
            raise InputError(
                f"{source}: a live memory extracts its own facts, so drop 'facts_dir'."
            )
        extractor = config.extractor_model or config.llm_model or ""
        if config.extractor_base_url and config.chat_spec(extractor).engine:
            raise InputError(
                f"{source}: 'extractor_base_url' is set, so name its model in 'extractor_model'."
            )
    require_llm(Build(name, layer, config), searching=True)
    if layer is not AtomMem:
        layer.identity(config)  # It names a missing library.
    return config


def live_resources(settings: GatewaySettings, data_dir: Path) -> Resources:
    """One user's slow endpoint must not hold up the others, so each has its own limit."""
    resources = Resources(settings, in_process=_residents, limit_each_endpoint=True)
    resources.keep_ledger(data_dir / "spend", ["live"])
    return resources

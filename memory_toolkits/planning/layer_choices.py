"""The layers that options name, each with its settings from all their sources."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.options import as_list
from memory_toolkits.core.validation import respell_keys
from memory_toolkits.datasets.official_protocols import PROTOCOLS
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.layers.environments.stand_in import in_its_environment
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.prompt_files import PromptedConfig
from memory_toolkits.layers.registry import find_layer, make_config, read_config_file
from memory_toolkits.planning.experiment import Experiment, LayerEntry
from memory_toolkits.planning.plan import (
    Build,
    Preprocessing,
)
from memory_toolkits.planning.plugin_code import source_digest


@dataclass(frozen=True)
class LayerChoice:
    """One layer with the settings that the user gave it, at one point of any sweep."""

    name: str
    layer: type[MemoryLayer[Any]]
    settings: dict[str, Any]
    source: str
    label: str | None
    models: Models
    code: str | None  # A digest of a plug-in's.

    def build(
        self, preprocessing: Preprocessing | None, defaults: Mapping[str, Any] | None = None
    ) -> Build:
        settings = {**(defaults or {}), **self.settings}
        config = make_config(self.layer, settings, self.source, self.models)
        layer = in_its_environment(self.layer, config)
        return Build(self.name, layer, config, preprocessing, self.code)


def layer_choices(experiment: Experiment) -> list[LayerChoice]:
    if not experiment.layers:
        raise InputError("Name a memory layer with --memory-type.")
    found = [(entry, *find_layer(entry.memory_type)) for entry in _with_configs(experiment)]
    if experiment.label and len(found) > 1:
        raise InputError("--label names the row of one layer. Give the layers labels in a file.")
    layers = {name: layer for _, name, layer in found}
    overrides = share_overrides(experiment.set, layers)
    sweeps = share_overrides(experiment.sweep, layers, "--sweep")
    codes = {layer: source_digest(layer, experiment.folder) for _, _, layer in found}
    return [
        LayerChoice(
            name,
            layer,
            settings,
            str(entry.config_path or name),
            experiment.label or entry.label,
            experiment.known_models(),
            codes[layer],
        )
        for entry, name, layer in found
        for settings in _sweep_points(experiment, entry, layer, overrides[name], sweeps[name])
    ]


def _with_configs(experiment: Experiment) -> list[LayerEntry]:
    layers, paths = experiment.layers, experiment.config_path
    if not paths:
        return layers
    if len(paths) not in (1, len(layers)):
        raise InputError("Give --config-path once for all layers, or once per layer, in order.")
    return [
        entry.model_copy(update={"config_path": path})
        for entry, path in zip(layers, itertools.cycle(paths))
    ]


def share_overrides(
    overrides: Mapping[str, Any], layers: Mapping[str, type[MemoryLayer[Any]]], flag: str = "--set"
) -> dict[str, dict[str, Any]]:
    """A `--set` goes to the layer that it names, or to all that have such a setting."""
    shares: dict[str, dict[str, Any]] = {name: {} for name in layers}
    fields_of_all = {name for layer in layers.values() for name in layer.config_class.model_fields}
    flat: dict[str, Any] = {}
    for key, value in overrides.items():  # TOML reads `Layer.key = 1` as a table.
        is_table = isinstance(value, dict) and key.rpartition(".")[2].lower() not in fields_of_all
        if is_table and (value or key.casefold() in map(str.casefold, layers)):
            flat |= {f"{key}.{name}": each for name, each in value.items()}
        else:
            flat[key] = value
    for key, value in flat.items():
        target, _, setting = key.rpartition(".")
        setting = setting.strip().casefold().replace("-", "_")
        named = [name for name in layers if target in ("", name, name.rpartition(":")[2])]
        named = named or [find_layer(target)[0]]
        if named[0] not in layers:
            raise InputError(f"{flag} {key}: {named[0]} is not among the layers being run.")
        fields = {name: layers[name].config_class.model_fields for name in named}
        takers = [name for name in named if setting in fields[name]]
        if not takers:
            hint = did_you_mean(setting, itertools.chain(*fields.values()))
            raise InputError(f"{flag}: '{setting}' is no setting of {' or '.join(named)}.{hint}")
        for name in takers:
            if target or setting not in shares[name]:
                shares[name][setting] = value
    return shares


def _sweep_points(
    experiment: Experiment,
    entry: LayerEntry,
    layer: type[MemoryLayer[Any]],
    overrides: Mapping[str, Any],
    sweeps: Mapping[str, Any],
) -> Iterator[dict[str, Any]]:
    files = [entry.config_path] if entry.config_path else []
    shared = {"llm_model": experiment.llm_model, "embedder": experiment.embedder}
    if experiment.prompts_dir and issubclass(layer.config_class, PromptedConfig):
        shared["prompts_dir"] = str(experiment.prompts_dir)
    protocol, fields = PROTOCOLS.get(experiment.protocol or ""), layer.config_class.model_fields
    if protocol and protocol.layer_texts.keys() & fields:
        supplied = protocol.layer_settings(experiment.protocol_dir)
        shared |= {name: text for name, text in supplied.items() if name in fields}
    sweep = {key: values for key, values in entry.sweep.items() if key not in overrides}
    sweep |= {key: as_list(values) for key, values in sweeps.items()}
    for values in itertools.product(*sweep.values()):
        point = dict(zip(sweep, values, strict=True))
        yield merged_settings(layer, files, shared, entry.settings, overrides, point)


def merged_settings(
    layer: type[MemoryLayer[Any]],
    files: Sequence[Path],
    shared: Mapping[str, Any],
    *own: Mapping[str, Any],
) -> dict[str, Any]:
    """Later sources win. An empty value unsets a setting, unless it is a `shared` option's."""
    names = layer.config_class.model_fields
    settings: dict[str, Any] = {}
    for source in (*map(read_config_file, files), shared, *own):
        for key, value in respell_keys(source, names, layer.__name__).items():
            if value not in ("", None) or key not in names:
                settings[key] = value
            elif source is not shared:
                settings.pop(key, None)
    return settings


def require_llm(build: Build, *, searching: bool) -> None:
    config = build.config
    if not config.llm_model and (
        config.uses_llm("construction") or (searching and config.uses_llm("search"))
    ):
        raise InputError(
            f"{build.name} needs a chat model. Name one with --llm-model: an endpoint's model "
            "such as gpt-6-luna, or local:REPO."
        )


def lone_build(options: Experiment, layer: str, gateway: Gateway) -> Build:
    """Of a layer that is used outside a run. A missing model, key or price is named now."""
    [choice] = layer_choices(options.changed(layers=layer))
    require_llm(build := choice.build(None), searching=True)
    for model in build.models(searching=True):
        gateway.require(model)
    return build

"""From an experiment to the builds, searches and evaluations that it asks for."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.plugins import import_object
from memory_toolkits.core.validation import respell_keys
from memory_toolkits.datasets import open_dataset, select
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.prompt_files import PromptedConfig
from memory_toolkits.layers.interface.settings import make_config, read_config_file
from memory_toolkits.layers.registry import find_layer
from memory_toolkits.planning.experiment import Experiment, LayerEntry
from memory_toolkits.planning.plan import (
    Build,
    Evaluation,
    Plan,
    Preprocessing,
    Search,
    Selection,
)
from memory_toolkits.planning.plugin_code import source_digest
from memory_toolkits.scoring.answers import check_extra_metrics
from memory_toolkits.scoring.rules import Rules

logger = logging.getLogger(__name__)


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
        return Build(
            self.name,
            self.layer,
            make_config(self.layer, settings, self.source, self.models),
            preprocessing,
            self.code,
        )


def layer_choices(experiment: Experiment) -> list[LayerChoice]:
    if not experiment.layers:
        raise InputError("Name a memory layer with --memory-type.")
    found = [(entry, *find_layer(entry.memory_type)) for entry in experiment.layers]
    overrides = _share_overrides(experiment.set, {name: layer for _, name, layer in found})
    return [
        LayerChoice(
            name,
            layer,
            settings,
            str(entry.config_path or name),
            entry.label,
            experiment.known_models(),
            source_digest(layer, experiment.output_dir or Path()),
        )
        for entry, name, layer in found
        for settings in _sweep_points(experiment, entry, layer, overrides[name])
    ]


def _share_overrides(
    overrides: Mapping[str, Any], layers: Mapping[str, type[MemoryLayer[Any]]]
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
        named = [find_layer(target)[0]] if target else list(layers)
        if named[0] not in layers:
            raise InputError(f"--set {key}: {named[0]} is not among the layers being run.")
        fields = {name: layers[name].config_class.model_fields for name in named}
        takers = [name for name in named if setting in fields[name]]
        if not takers:
            hint = did_you_mean(setting, itertools.chain(*fields.values()))
            raise InputError(f"--set: '{setting}' is no setting of {' or '.join(named)}.{hint}")
        for name in takers:
            if target or setting not in shares[name]:
                shares[name][setting] = value
    return shares


def _sweep_points(
    experiment: Experiment,
    entry: LayerEntry,
    layer: type[MemoryLayer[Any]],
    overrides: Mapping[str, Any],
) -> Iterator[dict[str, Any]]:
    """Later sources win: config file, shared models, the entry, its sweep, `--set`."""
    names = layer.config_class.model_fields
    from_file = read_config_file(entry.config_path) if entry.config_path else {}
    models = {"llm_model": experiment.llm_model, "embedder": experiment.embedder}
    if experiment.prompts_dir and issubclass(layer.config_class, PromptedConfig):
        models["prompts_dir"] = str(experiment.prompts_dir)
    sweep = {key: values for key, values in entry.sweep.items() if key not in overrides}
    for values in itertools.product(*sweep.values()):
        point = dict(zip(sweep, values, strict=True))
        settings: dict[str, Any] = {}
        for source in (from_file, models, entry.settings, point, overrides):
            for key, value in respell_keys(source, names, entry.memory_type).items():
                if value not in ("", None) or key not in names:
                    settings[key] = value
                elif source is not models:
                    settings.pop(key, None)
        yield settings


def require_llm(build: Build, *, searching: bool) -> None:
    config = build.config
    if not config.llm_model and (
        config.uses_llm("construction") or (searching and config.uses_llm("search"))
    ):
        raise InputError(
            f"{build.name} needs a chat model. Name one with --llm-model: an endpoint's model "
            "such as gpt-6-luna, or local:REPO."
        )


def plan_preprocessing(experiment: Experiment) -> Preprocessing | None:
    if not (reference := experiment.message_preprocessor):
        return None
    function = import_object(reference)
    if not callable(function):
        raise InputError(f"--message-preprocessor {reference} is not a function.")
    return Preprocessing(reference, source_digest(function, experiment.output_dir or Path()))


def plan_searches(experiment: Experiment, build: Build, label: str | None) -> list[Search]:
    answers = build.answers_itself and not experiment.retrieval_only
    return [
        Search(build, k, experiment.max_questions, experiment.include_adversarial, label, answers)
        for k in dict.fromkeys(experiment.top_k)
    ]


def _role_model(name: str, experiment: Experiment, layers: Sequence[LayerConfig]) -> ModelSpec:
    """A model that a layer reaches at its own endpoint is the same model when it answers."""
    for config in layers:
        if config.llm_model and config.llm_model.removeprefix("openai:") == name.removeprefix(
            "openai:"
        ):
            return config.chat_spec(name)
    return experiment.model(name)


def plan_evaluations(
    experiment: Experiment, rules: Rules, layers: Sequence[LayerConfig] = ()
) -> list[Evaluation]:
    prompts = rules.load_prompts(experiment.prompts_dir, brief=experiment.answer_prompt == "brief")
    extra_metrics = tuple(sorted({name.lower() for name in experiment.extra_metrics}))
    qa_model, judge_model = (
        _role_model(name, experiment, layers) if (name := given or experiment.llm_model) else None
        for given in (experiment.qa_model, experiment.judge_model)
    )
    counting_model = qa_model
    no_judge = experiment.no_judge or not rules.needs_judge
    if no_judge:
        judge_model = None
    if experiment.retrieval_only:
        qa_model = judge_model = None
    elif not (qa_model and (judge_model or no_judge)):
        raise InputError(
            "Name the models that answer and judge: --llm-model for both, or --qa-model and "
            "--judge-model. --no-judge needs no judge, and --retrieval-only needs neither."
        )
    else:
        check_extra_metrics(extra_metrics)
    return [
        Evaluation(
            rules,
            prompts,
            qa_model,
            judge_model,
            budget,
            experiment.max_answer_tokens,
            extra_metrics,
            counting_model,
        )
        for budget in dict.fromkeys(experiment.context_budget)
    ]


def uses_sample(experiment: Experiment) -> bool:
    path = experiment.dataset_path
    return path is None or (path == Path("sample") and not path.exists())


def plan_selection(experiment: Experiment) -> Selection:
    path = None if uses_sample(experiment) else experiment.dataset_path
    dataset = open_dataset(experiment.dataset_type, path)
    indices = select(
        dataset,
        sample_size=experiment.sample_size,
        seed=experiment.seed,
        stratified=experiment.stratified,
        start=experiment.start_idx,
        end=experiment.end_idx,
    )
    start, end = experiment.start_idx, experiment.start_idx + len(indices)
    if wanted := experiment.trajectories:
        ids = {dataset.outlines[index].id: index for index in indices}
        for name in wanted:
            if name not in ids:
                hint = did_you_mean(name, ids)
                raise InputError(f"No selected trajectory of {dataset.path} is '{name}'.{hint}")
        indices = [index for name, index in ids.items() if name in wanted]
    return Selection(experiment.dataset_type, dataset, indices, start, end)


def plan_runs(experiment: Experiment) -> list[Plan]:
    """A plan for each backbone."""
    has_judge = experiment.judge_model or experiment.no_judge or experiment.retrieval_only
    if "llm_model" in experiment.grid and not has_judge:
        raise InputError(
            "With several --llm-model, name one --judge-model for all, or pass --no-judge. "
            "Otherwise each model would mark its own work."
        )
    return [_plan_run(cell) for cell in experiment.for_each("llm_model")]


def _plan_run(experiment: Experiment) -> Plan:
    """Searches that can share a memory are put under one build."""
    preprocessing = plan_preprocessing(experiment)
    builds: dict[str, tuple[Build, dict[str, Search]]] = {}
    merged: list[ModelSpec] = []
    for choice in layer_choices(experiment):
        build = choice.build(preprocessing)
        require_llm(build, searching=True)
        merged += build.models(searching=True) if build.id in builds else []
        for first in plan_searches(experiment, build, choice.label):
            for search in map(first.repeated, range(1, experiment.repeats + 1)):
                searches = builds.setdefault(search.build.id, (search.build, {}))[1]
                searches.setdefault(search.id, search)
    selection = plan_selection(experiment)
    rules, configs = selection.dataset.rules, [build.config for build, _ in builds.values()]
    evaluations: dict[str, Evaluation] = {}
    for cell in experiment.for_each("qa_model"):
        for evaluation in plan_evaluations(cell, rules, configs):
            if evaluations.setdefault(evaluation.id, evaluation) is not evaluation:
                merged += evaluation.models()
    searched = [(build, list(searches.values())) for build, searches in builds.values()]
    return Plan(selection, searched, list(evaluations.values()), merged=merged)

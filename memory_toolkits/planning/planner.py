"""From an experiment to the builds, searches and evaluations that it asks for."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.plugins import import_object
from memory_toolkits.datasets import open_dataset, select
from memory_toolkits.datasets.official_protocols import PROTOCOLS
from memory_toolkits.datasets.selection import QuestionChoice, find_categories
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.planning.experiment import DatasetOptions, Experiment, QuestionOptions
from memory_toolkits.planning.layer_choices import layer_choices, require_llm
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


def plan_preprocessing(experiment: Experiment) -> Preprocessing | None:
    if not (reference := experiment.message_preprocessor):
        return None
    function = import_object(reference)
    if not callable(function):
        raise InputError(f"--message-preprocessor {reference} is not a function.")
    return Preprocessing(reference, source_digest(function, experiment.folder))


def plan_searches(
    experiment: Experiment, build: Build, label: str | None, selection: Selection
) -> list[Search]:
    answers = build.answers_itself and not experiment.retrieval_only
    return [
        Search(build, k, selection.asked, label, answers) for k in dict.fromkeys(experiment.top_k)
    ]


def _role_model(name: str, experiment: Experiment, layers: Sequence[LayerConfig]) -> ModelSpec:
    """A model that a layer reaches at its own endpoint is the same model when it answers."""
    for config in layers:
        if config.llm_model and config.llm_model.removeprefix("openai:") == name.removeprefix(
            "openai:"
        ):
            return config.chat_spec(name)
    return experiment.model(name)


def plan_scoring(experiment: Experiment, rules: Rules) -> Evaluation:
    """The dataset's rules and prompts, or a protocol's in their place. It has no models yet."""
    prompts = rules.load_prompts(experiment.prompts_dir, brief=experiment.answer_prompt == "brief")
    limit = experiment.max_answer_tokens
    if not experiment.protocol:
        return Evaluation(rules, prompts, max_answer_tokens=limit)
    protocol, own = PROTOCOLS[experiment.protocol], rules.load_prompts()
    if rules is not protocol.replaces:
        raise InputError(
            f"--protocol {protocol.name} needs --dataset-type {protocol.dataset_type}."
        )
    if (prompts.answer_digest, prompts.judge_digest) != (own.answer_digest, own.judge_digest):
        raise InputError(
            "--protocol sets the answer and judge prompts, so neither --answer-prompt nor "
            "--prompts-dir may replace them."
        )
    has_limit = "max_answer_tokens" in experiment.model_fields_set
    return Evaluation(
        protocol.rules,
        protocol.load_prompts(experiment.protocol_dir),
        max_answer_tokens=limit if has_limit else protocol.max_answer_tokens,
        protocol=protocol,
    )


def plan_evaluations(
    experiment: Experiment, rules: Rules, layers: Sequence[LayerConfig] = ()
) -> list[Evaluation]:
    scoring = plan_scoring(experiment, rules)
    extra_metrics = tuple(sorted({name.lower() for name in experiment.extra_metrics}))
    qa_model, judge_model = (
        _role_model(name, experiment, layers) if (name := given or experiment.llm_model) else None
        for given in (experiment.qa_model, experiment.judge_model)
    )
    counting_model = qa_model
    no_judge = experiment.no_judge or not scoring.rules.needs_judge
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
        replace(
            scoring,
            qa_model=qa_model,
            judge_model=judge_model,
            context_budget=budget,
            extra_metrics=extra_metrics,
            counting_model=counting_model,
        )
        for budget in dict.fromkeys(experiment.context_budget)
    ]


def uses_sample(experiment: DatasetOptions) -> bool:
    path = experiment.dataset_path
    return path is None or (path == Path("sample") and not path.exists())


def plan_selection(experiment: DatasetOptions) -> Selection:
    path = None if uses_sample(experiment) else experiment.dataset_path
    dataset = open_dataset(experiment.dataset_type, path)
    indices = select(
        dataset,
        split=experiment.split,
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
    asked = QuestionChoice(split=experiment.split)
    if isinstance(experiment, QuestionOptions):
        categories = tuple(sorted({*find_categories(dataset, experiment.categories)}))
        limits = experiment.max_questions, experiment.include_adversarial
        asked = QuestionChoice(*limits, experiment.split, categories)
        if size := experiment.sample_questions:
            asked = asked.sampled([dataset.outlines[n] for n in indices], size, experiment.seed)
        if size or categories:  # No memory is built that nothing would be asked of.
            indices = [index for index in indices if asked.in_outline(dataset.outlines[index])]
        if not indices:
            raise InputError(f"The selected part of {dataset.path} has no such questions.")
    return Selection(experiment.dataset_type, dataset, indices, start, end, asked)


def plan_runs(experiment: Experiment) -> list[Plan]:
    """A plan for each dataset and backbone."""
    has_judge = experiment.judge_model or experiment.no_judge or experiment.retrieval_only
    if "llm_model" in experiment.grid and not has_judge:
        raise InputError(
            "With several --llm-model, name one --judge-model for all, or pass --no-judge. "
            "Otherwise each model would mark its own work."
        )
    cells = (cell for each in experiment.for_each_dataset() for cell in each.for_each("llm_model"))
    return list(map(_plan_run, cells))


def _plan_run(experiment: Experiment) -> Plan:
    """Searches that can share a memory are put under one build."""
    preprocessing = plan_preprocessing(experiment)
    builds: dict[str, tuple[Build, dict[str, Search]]] = {}
    merged: list[ModelSpec] = []
    chosen = [(choice.build(preprocessing), choice.label) for choice in layer_choices(experiment)]
    for build, _ in chosen:
        require_llm(build, searching=True)
    selection = plan_selection(experiment)
    for build, label in chosen:
        merged += build.models(searching=True) if build.id in builds else []
        for first in plan_searches(experiment, build, label, selection):
            for search in map(first.repeated, range(1, experiment.repeats + 1)):
                searches = builds.setdefault(search.build.id, (search.build, {}))[1]
                searches.setdefault(search.id, search)
    rules, configs = selection.dataset.rules, [build.config for build, _ in builds.values()]
    evaluations: dict[str, Evaluation] = {}
    for cell in experiment.for_each("qa_model"):
        for evaluation in plan_evaluations(cell, rules, configs):
            if evaluations.setdefault(evaluation.id, evaluation) is not evaluation:
                merged += evaluation.models()
    searched = [(build, list(searches.values())) for build, searches in builds.values()]
    return Plan(selection, searched, list(evaluations.values()), merged=merged)

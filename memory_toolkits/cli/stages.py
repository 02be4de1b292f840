"""The commands that run stages and score answers."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from memory_toolkits.cli.commands import COMMANDS
from memory_toolkits.cli.outcome import carry_out, show_result
from memory_toolkits.cli.process import say
from memory_toolkits.core.options import as_list
from memory_toolkits.inference_utils.secrets import redact
from memory_toolkits.planning import commands
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workflows.lightmem.construct import ConstructionPlan
from memory_toolkits.workflows.lightmem.evaluate import EvaluationPlan
from memory_toolkits.workflows.lightmem.search import SearchPlan
from memory_toolkits.workflows.plans import Result
from memory_toolkits.workflows.run import (
    READER,
    SAMPLE_MODEL,
    RunPlan,
    demo_experiment,
    with_run_defaults,
)
from memory_toolkits.workflows.score import ScoringPlan

_SCRIPTS = {"search": "memory_search.py", "evaluate": "memory_evaluation.py"}
_DEMO_OPENING = """Ranking four memory layers on a small model-written sample, with no key.
The first run downloads two models (1.1 GB)."""
_DEMO_READING = """
How to read it: F1 is the overlap of a small reader's answers with the right ones. The same reader
answers for every layer, so a higher score means that the layer retrieved better. NoMemory shows it
nothing, and Oracle shows it exactly the turns that hold the answer."""
_DEMO_NEXT = """Next, see every table with: memtk report {folder}
Then compare layers on a real benchmark: docs/tutorial.md shows how."""
_SMALL_JUDGE = (
    "SmolLM2-360M answers and judges here (0.8 GB on first use). So small a model only shows the "
    "pipeline: it accepts nearly any answer as a judge. `memtk run` alone gives a real ranking."
)


def run(**given: Any) -> int:
    asked = commands.Run.of(**given)
    is_demo = not ("experiment" in given or asked.layers or asked.dataset_path or asked.datasets)
    options = with_run_defaults(demo_experiment(asked) if is_demo else asked)
    own_terms = "dataset_type" in given or asked.judge_model or asked.retrieval_only
    explains = is_demo and options.qa_model == READER and not own_terms
    has_judge = not (options.retrieval_only or options.no_judge)
    only_model = None if options.qa_model or options.judge_model else options.llm_model
    if explains and not options.dry_run:
        say(*_DEMO_OPENING.splitlines())
    elif only_model == SAMPLE_MODEL and has_judge and not options.dry_run:
        say(_SMALL_JUDGE)

    def show_demo(result: Result, progress: Progress) -> int:
        status = show_result(result, progress, _DEMO_READING)
        say(*_DEMO_NEXT.format(folder=shlex.quote(str(options.folder))).split("\n"))
        return status

    return carry_out(RunPlan, options, show_demo if explains else show_result)


def construct(**given: Any) -> int:
    show = _with_next(lambda result: _command("search", given))
    return carry_out(ConstructionPlan, commands.Construct.of(**given), show)


def search(**given: Any) -> int:
    show = _with_next(
        lambda result: _command("evaluate", {"search_results_path": result.files[0], **given})
    )
    return carry_out(SearchPlan, commands.Search.of(**given), show)


def evaluate(**given: Any) -> int:
    options = commands.Evaluate.of(**given)
    show = _with_next(lambda result: ["memtk", "report", str(options.folder)])
    return carry_out(EvaluationPlan, options, show)


def score(**given: Any) -> int:
    return carry_out(ScoringPlan, commands.Score.of(**given), show_result)


def _with_next(words: Callable[[Result], list[str]]) -> Callable[[Result, Progress], int]:
    def show(result: Result, progress: Progress) -> int:
        status = show_result(result, progress)
        if result.ok:
            say(f"Next: {shlex.join(words(result))}")
        return status

    return show


def _command(name: str, given: dict[str, Any]) -> list[str]:
    """As this one was started, with those of its flags that the next one takes. No key is shown."""
    started = Path(sys.argv[0])
    is_script = started.name in ("memory_construction.py", *_SCRIPTS.values())
    words = ["python", str(started.with_name(_SCRIPTS[name]))] if is_script else ["memtk", name]
    for each in COMMANDS[name].offered():
        for value in as_list(given.get(each.keyword, [])):
            text = str(value)
            if each.keyword == "set" and "key" in text.partition("=")[0].lower().split("_"):
                continue
            words += [str(each.flag)] if value is True else [str(each.flag), redact(text)]
    return words

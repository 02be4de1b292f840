"""Each command's description, its own options, and the shared ones that it takes."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.options import (
    OneOrMore,
    Option,
    Options,
    UserPath,
    argument,
    as_pairs,
    option,
    switch,
)
from memory_toolkits.core.validation import respell_keys, validate
from memory_toolkits.inference_utils.environment import load_env_file
from memory_toolkits.inference_utils.settings import EndpointOptions, GatewaySettings
from memory_toolkits.planning.experiment import (
    ConstructionOptions,
    DatasetOptions,
    EvaluationOptions,
    Experiment,
    LayerOptions,
    ProtocolOptions,
    QuestionOptions,
    TableOptions,
    WorkOptions,
)

_DATASET = ("dataset_type", "dataset_path")
_WORK = ("output_dir", EndpointOptions, "dry_run")
_JOBS = (DatasetOptions, "prompts_dir", *_WORK, "reuse", "num_workers", "scheduler")
_LAYERS = ("layers", LayerOptions, ProtocolOptions, *_JOBS)
_BUILDING = (ConstructionOptions, GatewaySettings)
_SEARCHING = ("top_k", QuestionOptions)
_RESULTS = (EvaluationOptions, TableOptions)
_PROMPTS = (ProtocolOptions, "prompts_dir")
_JUDGING = (DatasetOptions, QuestionOptions, "judge_model", *_PROMPTS, *_WORK, "reuse")


class Run(Experiment):
    """Run all stages for one or more layers, and print the leaderboard.

    With no arguments: a ranking of four layers on a bundled sample, with no key. For a grid, give
    --llm-model or --qa-model several models, with commas between them. --output-dir defaults to
    runs, and --num-workers to --max-concurrency.
    """

    takes = (*_LAYERS, "label", "sweep", "repeats", *_BUILDING, *_SEARCHING, *_RESULTS)

    experiment: Path | None = argument(None, "EXPERIMENT.toml", "holds options; flags override it")

    @classmethod
    def of(cls, /, experiment: Experiment | str | Path | None = None, **changes: Any) -> Self:
        """Commas make a grid. A repeated flag does not: scripts rely on the last one winning."""
        for role in ("llm_model", "qa_model"):
            if isinstance(text := changes.get(role), str):
                changes[role] = [name.strip() for name in text.split(",") if name.strip()] or None
        return super().of(experiment, **changes)


class _Single(Experiment):
    @model_validator(mode="after")
    def _runs_once(self) -> Self:
        if self.grid or self.repeats > 1 or self.datasets:
            raise InputError("Only `run` takes repeats, [[datasets]] or a list of models.")
        return self


class Construct(_Single):
    """Stage 1: build one layer's memories.

    A layer that needs a chat model and is given none uses gpt-6-luna. --output-dir defaults to the
    working directory, and --num-workers to 4.
    """

    takes = (*_LAYERS, "token_cost_save_filename", *_BUILDING)
    needs = ("layers", *_DATASET)

    use_gpt4o_caption: bool = switch("")  # Without help it is hidden. It is only refused.


class Search(_Single):
    """Stage 2: retrieve memories for each question.

    Settings that are left out come from the latest matching build. --output-dir defaults to the
    working directory, and --num-workers to 4.
    """

    takes = (*_LAYERS, "label", "strict", *_SEARCHING)
    needs = ("layers", *_DATASET)


class Evaluate(_Single):
    """Stage 3: answer, judge and score a search file.

    --qa-model and --judge-model default to gpt-6-luna, and --output-dir to the working directory.
    """

    takes = ("dataset_type", EvaluationOptions, *_PROMPTS, *_WORK, "reuse")
    needs = ("dataset_type",)

    search_results_path: UserPath = option(..., "FILE", "from search")


class Score(_Single):
    """Score predictions made elsewhere.

    No model is called unless --judge-model names one. --output-dir defaults to the working
    directory.
    """

    takes = (*_JUDGING, "extra_metrics", "errata", "cited")
    needs = _DATASET

    predictions: UserPath = option(..., "FILE", "JSON Lines of question_id and hypothesis")
    label: str | None = option(None, "NAME", "the row's name (default: the file's)")


class Report(EvaluationOptions, TableOptions, EndpointOptions):
    """Write the leaderboard of finished or partial runs; calls no model."""

    takes = ("errata", "cited", "prices", TableOptions)

    folders: list[UserPath] = argument(..., "DIR", "an --output-dir of earlier runs")
    output_dir: UserPath | None = option(None, "DIR", "where to write (default: the first DIR)")
    reset_table: bool = switch(
        "forget the table options and cited figures that the folder has kept"
    )


class Explain(Options):
    """Show everything about one question; calls no model."""

    folder: UserPath = argument(..., "DIR", "the --output-dir of an earlier run")
    question_id: str = argument(..., "QUESTION_ID", "as in questions.jsonl and the report")
    layers: OneOrMore[str] = option(
        [], "NAME", "only this layer, label or run id", flag="memory_type"
    )


class Memories(_Single):
    """List a built memory, or search it, with each item's source turns.

    Where several layers have a memory of the history, --memory-type names one, or a row by its
    label or id. Of a layer's memories, the one that was used last is shown.
    """

    takes = ("layers", LayerOptions, EndpointOptions)

    output_dir: UserPath = argument(..., "DIR", "the --output-dir of an earlier run")
    history: str = argument(..., "HISTORY", "a trajectory's id, such as conv-26")
    query: str | None = option(None, "TEXT", "show what the layer retrieves for this")
    top_k: OneOrMore[PositiveInt] = option([10], "K", "ranked memories", min_length=1, max_length=1)


def _fraction(text: str) -> float:
    if not 0 <= (fraction := float(text.replace(",", "."))) < 1:
        raise ValueError(text)
    return fraction


def _as_limits(given: Any) -> Any:
    usage = "--max-drop takes a metric and a fraction below 1, such as f1=0.02."
    return as_pairs(given, usage, _fraction)


class Compare(Options):
    """Show what changed between two output folders or two rows, or gate a change in CI."""

    base: UserPath = argument(..., "BASE", "the --output-dir of the earlier run")
    new: UserPath | None = argument(None, "NEW", "that of the later one")
    rows: tuple[str, str] | None = option(None, "A B", "two rows of BASE, by label or id")
    max_drop: Annotated[dict[str, float], BeforeValidator(_as_limits)] = option(
        {}, "METRIC=X", "fail if it falls by more, or a row is incomplete or doubted; repeatable"
    )
    all_questions: bool = switch("print every question that flipped")

    @model_validator(mode="after")
    def _has_two_sides(self) -> Self:
        if not (self.new or self.rows):
            raise InputError("Give a second folder, or two rows of this one with --rows A B.")
        return self


_PRICED_AS = "the prices that were given to memtk report, if any"


class Export(Options):
    """Pack a folder's report, with all that is needed to check it, for a reviewer."""

    folder: UserPath = argument(..., "DIR", "the --output-dir of an earlier run")
    output: UserPath = option(..., "FILE.zip", "the bundle to write")
    prices: UserPath | None = option(None, "FILE", _PRICED_AS)


class Verify(Options):
    """Work out every score, total and cost again, and name the first difference."""

    path: UserPath = argument(..., "FILE.zip|DIR", "a bundle, or an output folder")
    prices: UserPath | None = option(None, "FILE", f"for an output folder, {_PRICED_AS}")


class Remove(LayerOptions):
    """Take a row off the leaderboard. Its paid work stays, unless you purge it."""

    takes = ("set",)

    folder: UserPath = argument(..., "DIR", "the --output-dir that holds it")
    run_id: str = argument(..., "RUN_ID", "the row's id, as in leaderboard.json")
    purge: bool = switch("delete the memories, replies and namespaces that no other row uses")
    memory_type: str | None = option(
        None, "NAME", "your own layer, if it must delete an outside system's memories"
    )


class AuditJudge(_Single):
    """Measure how often a judge accepts wrong answers and rejects right ones.

    --output-dir defaults to the working directory.
    """

    takes = _JUDGING
    needs = (*_DATASET, "judge_model")

    probes: int = option(50, "N", "probes of each kind")
    second_judge: str | None = option(None, "MODEL", "also audit this one, and compare the two")
    labels: UserPath | None = option(
        None, "FILE", "JSON Lines of question_id, hypothesis and label, to compare verdicts with"
    )


class CheckLayer(_Single):
    """Test that a layer keeps the harness's contract."""

    takes = (LayerOptions, EndpointOptions)

    layer: str = argument(..., "NAME", "a layer's name, module:Class, or a URL")


class CheckModel(GatewaySettings):
    """Try a model's key, replies and price, and list the layers that it can run.

    It makes about three tiny requests, which cost a fraction of a cent.
    """

    takes = (EndpointOptions,)

    name: str | None = argument(None, "MODEL", "a chat model: NAME, KEY or local:REPO")
    llm_model: str | None = option(None, "MODEL", "a chat model, spelt as in the other commands")
    embedder: str | None = option(None, "MODEL", "an embedder to try, too or instead")


class Download(Options):
    """Fetch a benchmark's official files."""

    names: list[str] = argument(["locomo", "longmemeval-oracle", "longmemeval-s"], "NAME", "")
    output_dir: UserPath = option(Path("data"), "DIR", "where to put them")
    base_url: str | None = option(None, "URL", "a mirror with the files under their official names")

    @classmethod
    def offered(cls) -> list[Option]:
        from memory_toolkits.datasets.official import OFFICIAL_FILES  # Too slow for every command.

        names, *others = super().offered()
        files = ", ".join(
            f"{name} ({sum(each.size for each in file.with_needs) / 1e6:,.0f} MB)"
            for name, file in OFFICIAL_FILES.items()
        )
        return [replace(names, help=files + names.help), *others]


def _as_columns(given: Any) -> Any:
    usage = "--column takes FIELD=NAME, such as text=Body."
    if not all((columns := as_pairs(given, usage)).values()):
        raise InputError(usage)
    return columns


class LogOptions(Options):
    heading = "reading the log"

    log: Path = argument(..., "LOG", "a table or JSON of messages, or a chat app's export")
    columns: Annotated[dict[str, str], BeforeValidator(_as_columns)] = option(
        {},
        "FIELD=NAME",
        "the column for conversation, time, role, speaker, text or response; repeatable",
        flag="column",
    )
    date_order: str | None = option(None, "ORDER", "dmy, mdy or ymd, for dates such as 01/02/24")
    user: str | None = option(None, "ID", "the name of a log's one history (default: the file's)")


class MakeQuestions(LogOptions, _Single):
    """Have a model write a dataset of questions about your own chat log.

    --llm-model writes the questions. As a check, --qa-model answers them and --judge-model judges
    those answers; both default to --llm-model. --output-dir defaults to the folder of --output.
    """

    takes = (LogOptions, "llm_model", "qa_model", "judge_model", "sample_size", "seed", *_WORK)

    output: UserPath = option(..., "FILE", "the JSONL dataset to write")
    per_conversation: PositiveInt = option(8, "N", "at most N questions")
    drop: OneOrMore[str] = option([], "ID", "leave this question out; repeatable")


class Recipe(Options):
    """How an extractor is trained. A field added here counts in every training's id."""

    heading = "training"

    base_model: str = option(..., "REPO", "a Hugging Face repository or a model folder")
    output_dir: Path = option(..., "DIR", "the extractor's folder")
    facts_dir: Path | None = option(None, "DIR", "examples: facts for the dataset's turns")
    from_run: Path | None = option(None, "DIR", "examples: an earlier run's extractions")
    pairs: Path | None = option(None, "FILE", "examples: instruction and output pairs")
    prompts_dir: Path | None = option(None, "DIR", "its atommem/extract.txt is the prompt")
    epochs: PositiveFloat = option(2, "N", "passes over the examples")
    max_steps: PositiveInt | None = option(None, "N", "stop after this many steps instead")
    learning_rate: PositiveFloat = option(3e-4, "X", "the optimizer's")
    batch_size: PositiveInt = option(8, "N", "examples in a step")
    lora_rank: NonNegativeInt | None = option(
        None, "N", "0 trains all weights (default: 0, and 16 for a causal model)"
    )
    max_tokens: PositiveInt = option(1024, "N", "longer examples are left out")
    save_steps: PositiveInt = option(100, "N", "steps between checkpoints")
    device: str | None = option(None, "NAME", "cpu keeps it off a GPU")


class TrainExtractor(Recipe, DatasetOptions):
    """Fine-tune a fact extractor for AtomMem."""

    takes = (Recipe, DatasetOptions)

    recipe: Path | None = argument(None, "RECIPE.toml", "holds options; flags override it")

    @classmethod
    def of(cls, /, recipe: str | Path | None = None, **given: Any) -> Self:
        from memory_toolkits.core.user_files import read_toml

        load_env_file()
        file = (
            respell_keys(read_toml(Path(recipe)), cls.model_fields, str(recipe)) if recipe else {}
        )
        return validate(cls, cls.by_field(file) | cls.by_field(given), "train-extractor")


class Extract(_Single):
    """Write a facts_dir with any extractor, and measure its facts.

    The facts go to --output-dir, which has no default. --set takes the settings of extraction, and
    atommem/extract.txt under --prompts-dir replaces the prompt.
    """

    takes = ("set", *_JOBS)
    needs = _DATASET

    extractor_model: str = option(..., "MODEL", "NAME, or local:DIR")
    reference_facts: UserPath | None = option(None, "DIR", "a facts_dir to measure against")


class LiveOptions(LayerOptions, GatewaySettings):
    """What a live memory takes. Its layer's settings are keywords too."""

    heading = "live memory"
    takes: ClassVar[tuple[type[Options] | str, ...]] = (LayerOptions, EndpointOptions)

    memory_type: str | type | None = option(
        None, "NAME", "the layer (default: the folder's, or else AtomMem)"
    )
    rest_seconds: float = option(
        600, "S", "a layer gets an unfilled batch after so long without a message", gt=0, le=10**6
    )
    redact: bool = switch("mask personal data before it is sent or stored; the folder keeps this")
    extractor_model: str | None = option(None, "MODEL", "extracts facts, if not the layer's model")
    extractor_base_url: str | None = option(
        None, "URL", "its address; its key is read from ATOMMEM_FACT_EXTRACTOR_API_KEY"
    )
    settings: dict[str, Any] = Field(default={}, repr=False)

    @classmethod
    def of(cls, /, **given: Any) -> Self:
        load_env_file()
        if "prices" not in given and "prices_path" in given:  # The manual shows both names.
            given["prices"] = given.pop("prices_path")
        given = cls.by_field(given)
        settings = {name: given.pop(name) for name in [*given] if name not in cls.model_fields}
        return super().of(**{"settings": settings} | given)


class _LiveFolder(LiveOptions):
    data_dir: Path = option(..., "DIR", "holds the users' memories")


_LIVE = ("data_dir", LiveOptions, *LiveOptions.takes)


class ServerOptions(Options):
    heading = "server"

    host: str = option(
        "127.0.0.1", "ADDRESS", "off loopback, MEMTK_SERVER_TOKEN must hold a bearer token"
    )
    allowed_host: OneOrMore[str] = option([], "NAME", "a name that clients may use")


class Serve(ServerOptions, _LiveFolder):
    """Serve live memories over HTTP, with a chat page."""

    takes = (ServerOptions, *_LIVE)

    port: int = option(8000, "N", "0 picks a free one", ge=0, le=65535)
    fixed_endpoints: bool = switch("users may not choose their own endpoints")


class ServeLayer(ServerOptions, _Single):
    """Offer any layer over HTTP, for the Remote layer of another process."""

    takes = (ServerOptions, LayerOptions, EndpointOptions)

    layer: str = argument(..., "NAME", "a layer's name, or module:Class")
    port: int = option(8100, "N", "0 picks a free one", ge=0, le=65535)
    data_dir: Path = option(Path("served"), "DIR", "for the memories and their recorded calls")


class Mcp(_LiveFolder):
    """Offer one user's live memory as MCP tools, over stdio."""

    takes = _LIVE

    user: str = option(..., "ID", "whose memory it is")


class Backfill(LogOptions, _LiveFolder, WorkOptions):
    """Load a chat log into live memories, one user for each customer.

    --num-workers defaults to --max-concurrency.
    """

    takes = (LogOptions, *_LIVE, WorkOptions)

    trust_ids: bool = switch("load even if the folder's users seem to be other people")
    restore_deleted: bool = switch("load the users who were deleted from the folder, too")

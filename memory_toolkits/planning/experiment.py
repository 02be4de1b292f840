"""Everything that a user can ask of the stages, from flags, a file or Python."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import STAGES
from memory_toolkits.core.user_files import read_json, read_toml
from memory_toolkits.core.validation import validate
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.model_tables import ModelTable, read_model_tables
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.inference_utils.settings import GatewaySettings
from memory_toolkits.planning.run_settings import RunSettings


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _usable_k(k: int) -> int:
    if k < 1 and k != -1:
        raise ValueError("should be at least 1, or -1 for all")
    return k


_OneOrMore = BeforeValidator(_as_list)
_UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
_STRICT = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False)


class LayerEntry(BaseModel):
    """One layer of an experiment. Each combination of `sweep` values becomes a row."""

    model_config = _STRICT

    memory_type: str
    config_path: _UserPath | None = None
    label: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict, repr=False)
    sweep: dict[str, Annotated[list[Any], _OneOrMore, Field(min_length=1)]] = {}


def _as_entry(value: Any) -> Any:
    if isinstance(value, str):
        return LayerEntry(memory_type=value)
    return validate(LayerEntry, value, "layers") if isinstance(value, dict) else value


class Experiment(BaseModel):
    """The fields are the command line's flags, with `_` for `-`."""

    model_config = _STRICT

    layers: Annotated[list[Annotated[LayerEntry, BeforeValidator(_as_entry)]], _OneOrMore] = []
    set: dict[str, Any] = Field(default_factory=dict, repr=False)  # KEY or LAYER.KEY
    models: Annotated[dict[str, ModelTable], BeforeValidator(lambda v: read_model_tables(v))] = {}
    llm_model: str | None = None
    embedder: str | None = None
    message_preprocessor: str | None = None
    repeats: int = Field(default=1, ge=1, le=100)
    # Filled in from a list given as `llm_model` or `qa_model`, which then hold its first model.
    grid: dict[Literal["llm_model", "qa_model"], list[str]] = {}
    rerun: bool = False
    redo: Literal["search", "answer", "judge"] | None = None

    dataset_type: str = "LoCoMo"
    dataset_path: _UserPath | None = None  # None: the bundled sample.
    sample_size: PositiveInt | None = None
    stratified: bool = False
    seed: int = 42
    start_idx: NonNegativeInt = 0
    end_idx: int | None = None
    trajectories: Annotated[list[str], _OneOrMore] = []
    max_questions: PositiveInt | None = None
    include_adversarial: bool = False

    top_k: Annotated[
        list[Annotated[int, AfterValidator(_usable_k)]], _OneOrMore, Field(min_length=1)
    ] = [10]
    context_budget: Annotated[list[PositiveInt | None], _OneOrMore, Field(min_length=1)] = [None]
    strict: bool = False

    retrieval_only: bool = False
    no_judge: bool = False
    answer_prompt: Literal["standard", "brief"] = "standard"
    qa_model: str | None = None
    judge_model: str | None = None
    max_answer_tokens: PositiveInt = 512
    prompts_dir: _UserPath | None = None
    extra_metrics: Annotated[list[str], _OneOrMore] = []
    errata: _UserPath | None = None

    output_dir: _UserPath | None = None
    token_cost_save_filename: str = "token_cost"
    api_config_path: _UserPath | None = None
    max_concurrency: PositiveInt = GatewaySettings.max_concurrency
    num_workers: PositiveInt | None = None
    qa_batch_size: PositiveInt | None = None
    judge_batch_size: PositiveInt | None = None
    request_timeout: PositiveFloat = GatewaySettings.request_timeout
    retry_seconds: PositiveFloat = GatewaySettings.retry_seconds
    device: str | None = None
    tokenizer_path: str | None = None
    max_cost: NonNegativeFloat | None = None
    prices: _UserPath | None = None
    scheduler: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _empty_means_unset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = {key: value for key, value in values.items() if value != ""}
        for name in ("llm_model", "qa_model"):
            if isinstance(models := values.get(name), list | tuple) and models:
                values[name] = models[0] or None
                if len(models) > 1:
                    values["grid"] = {**values.get("grid", {}), name: models}
        return values

    @classmethod
    def from_file(cls, path: str | Path, **overrides: Any) -> Self:
        """Read a TOML or JSON file. Its paths count from the working directory, as flags' do."""
        path = Path(path)
        content = read_json(path) if path.suffix.lower() == ".json" else read_toml(path)
        if isinstance(content, dict) and "memory_type" in content and "layers" not in content:
            content["layers"] = content.pop("memory_type")
        try:
            experiment = validate(cls, content, str(path))
        except InputError as error:
            named = str(error).startswith(str(path))
            raise InputError(str(error) if named else f"{path}: {error}") from None
        return experiment.changed(**overrides)

    def changed(self, **changes: Any) -> Self:
        given = {name: getattr(self, name) for name in self.model_fields_set}
        if self.grid:
            given["grid"] = {name: each for name, each in self.grid.items() if name not in changes}
        if "models" in changes:  # They add to the tables that are there.
            changes["models"] = self.models | read_model_tables(changes["models"] or {})
        return validate(type(self), given | changes, "options")

    def for_each(self, role: Literal["llm_model", "qa_model"]) -> list[Self]:
        """A copy for each of the role's models."""
        models = dict.fromkeys(self.grid.get(role, ()))
        return [self.changed(**{role: model}) for model in models] or [self]

    def known_models(self) -> Models:
        return Models.read(self.models, self.api_config_path)

    def model(self, name: str) -> ModelSpec:
        """The model that the user means by a table's key, or by a name."""
        return self.known_models().resolve(name)

    def with_defaults(self, **defaults: Any) -> Self:
        """These values for the fields that the user has left unset."""
        return self.changed(
            **{
                name: value
                for name, value in defaults.items()
                if name not in self.model_fields_set or getattr(self, name) is None
            }
        )

    def run_settings(self) -> RunSettings:
        if self.redo and self.rerun:
            raise InputError("--rerun repeats every stage, so it does not go with --redo.")
        return RunSettings(
            output_dir=self.output_dir or Path(),
            gateway=self.gateway_settings(),
            num_workers=self.num_workers,
            in_flight={"answer": self.qa_batch_size, "judge": self.judge_batch_size},
            scheduler=self.scheduler,
            rerun=self.rerun,
            redo=STAGES[STAGES.index(self.redo) :] if self.redo else (),
        )

    def gateway_settings(self) -> GatewaySettings:
        return GatewaySettings(
            max_concurrency=self.max_concurrency,
            request_timeout=self.request_timeout,
            retry_seconds=self.retry_seconds,
            max_cost=self.max_cost,
            prices_path=self.prices,
            device=self.device,
            tokenizer=self.tokenizer_path,
        )

"""The settings that every layer has."""

from dataclasses import replace
from enum import Enum
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, SecretStr, model_validator

from memory_toolkits.core.options import UserPath
from memory_toolkits.inference_utils.endpoints import Connection, ollama_base_url
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.models import Models

DEFAULT_EMBEDDER = "local:sentence-transformers/all-MiniLM-L6-v2"
_DEFAULT_API_EMBEDDER = "text-embedding-3-small"

# Marks a setting that a released layer has gained. At its default it is in no fingerprint.
ADDED_LATER = object()


class Affects(Enum):
    """Marks a setting, as in `Annotated[int, Affects.SEARCH]`. Unmarked ones shape construction."""

    CONSTRUCTION = "construction"
    SEARCH = "search"  # Changing it reuses the memory.
    NOTHING = "nothing"  # Keys, addresses and devices: never fingerprinted or stored.


def setting(default: Any, help: str, **checks: Any) -> Any:
    """A field with its line in the manual. A `default` of `...` makes it required."""
    return Field(default, description=help, **checks)


class LightMemKeys(BaseModel):
    """The keys of the LightMem toolkit's config files. A layer's author needs none of them."""

    # The LightMem toolkit's way to name models and devices.
    llm_backend: Annotated[Literal["openai", "ollama"], Affects.NOTHING] = "openai"
    embedder_provider: Annotated[
        Literal["huggingface", "sentence-transformers", "openai"] | None, Affects.NOTHING
    ] = None
    retriever_name_or_path: Annotated[str | None, Affects.NOTHING] = None
    use_gpu: Annotated[str, Affects.NOTHING] = setting(
        "cpu", "The device for the layer's `local:` models."
    )

    # The toolkit's keys for what the harness manages or measures itself.
    user_id: Annotated[str | None, Affects.NOTHING] = None
    save_dir: Annotated[str | None, Affects.NOTHING] = None
    embedding_model_dims: Annotated[int | None, Affects.NOTHING] = None
    vector_store_provider: Annotated[str | None, Affects.NOTHING] = None
    collection_name: Annotated[str | None, Affects.NOTHING] = None
    qdrant_on_disk: Annotated[bool | None, Affects.NOTHING] = None

    def _lightmem_embedder(self, default: str) -> str:
        provider: str | None = self.embedder_provider
        name = self.retriever_name_or_path
        if name is None:
            return _DEFAULT_API_EMBEDDER if provider == "openai" else default
        prefix, _, rest = name.partition(":")
        if prefix in ("openai", "huggingface", "local") and rest:
            provider, name = prefix, rest
        if provider == "openai":
            return name
        return default if default.endswith(f"/{name}") else f"local:{name}"


class LayerConfig(LightMemKeys):
    """A layer's settings. Subclass it to add your own; unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False
    )

    # The two models are fingerprinted by their resolved names, and only where they are used.
    llm_model: Annotated[str | None, Affects.NOTHING] = setting(
        None, "The chat model with which the layer builds and searches."
    )
    embedder: Annotated[str | None, Affects.NOTHING] = setting(
        None, "The model that makes vectors. Unset, all-MiniLM-L6-v2 runs in the process."
    )
    environment: Annotated[UserPath | None, ADDED_LATER] = setting(
        None, "A requirements file or a Python interpreter, in which the layer then runs."
    )
    llm_api_key: Annotated[SecretStr | None, Affects.NOTHING] = setting(
        None, "The key for `llm_base_url`."
    )
    llm_base_url: Annotated[str | None, Affects.NOTHING] = setting(
        None, "The chat model's address."
    )
    embedding_api_key: Annotated[SecretStr | None, Affects.NOTHING] = setting(
        None, "The key for `embedding_base_url`."
    )
    embedding_base_url: Annotated[str | None, Affects.NOTHING] = setting(
        None, "The embedder's address."
    )

    # Defaults that have changed, as they were for a stored build whose record does not name them.
    former_defaults: ClassVar[dict[str, Any]] = {}

    _models: Models = PrivateAttr(default_factory=Models)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_unset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {
            key: value
            for key, value in values.items()
            if key not in cls.model_fields or value not in ("", None)
        }

    def uses_llm(self, stage: Literal["construction", "search"]) -> bool:
        """Whether the stage cannot run without `llm_model`."""
        return False

    def uses_embedder(self) -> bool:
        return True

    def other_chat_models(self) -> list[str]:
        """Chat models besides `llm_model`, so that their prices are checked before a run."""
        return []

    def uses_tools(self) -> bool:
        """Whether `llm_model` must be able to call tools."""
        return False

    def chat_spec(
        self, name: str, *, base_url: str | None = None, api_key: SecretStr | None = None
    ) -> ModelSpec:
        """A chat model: where it is told to be, else where its table says, else at the layer's."""
        own_url, own_key = self.llm_base_url, self.llm_api_key
        if self.llm_backend == "ollama":
            own_url = own_url or ollama_base_url()
        setting = next((key for key, value in self if value == base_url), "") if base_url else ""
        return self._models.resolve(
            name,
            self._connection("llm", own_url, own_key),
            beside=self.llm_model or "",
            instead=self._connection(setting.removesuffix("_base_url"), base_url, api_key),
            device=self.use_gpu,
        )

    def embedder_spec(self) -> ModelSpec:
        """From `embedder` or from LightMem's keys."""
        name = self.embedder or self._lightmem_embedder(DEFAULT_EMBEDDER)
        own = self._connection("embedding", self.embedding_base_url, self.embedding_api_key)
        return replace(self._models.resolve(name, own, device=self.use_gpu), role="embedder")

    def _connection(self, role: str, base_url: str | None, api_key: SecretStr | None) -> Connection:
        return Connection(base_url, api_key, key_place=self._key_place(role))

    def _key_place(self, role: str) -> str:
        is_setting = f"{role}_api_key" in type(self).model_fields
        return f"the setting '{role}_api_key'" if is_setting else "the layer's settings"

    def embedder_name(self) -> str:
        return self.embedder_spec().id

    def uncounted_settings(self) -> set[str]:
        """Newer settings at a value that works as before them, so that stored ids still hold."""
        return {
            name
            for name, field in type(self).model_fields.items()
            if ADDED_LATER in field.metadata and getattr(self, name) == field.default
        }

    @classmethod
    def names_for(cls, affects: Affects) -> set[str]:
        return {
            name
            for name, field in cls.model_fields.items()
            if affects
            is next(
                (mark for mark in field.metadata if isinstance(mark, Affects)), Affects.CONSTRUCTION
            )
        }

    def settings_for(self, affects: Affects) -> dict[str, Any]:
        """The settings that bear on one stage, as JSON."""
        names = self.names_for(affects) - self.uncounted_settings()
        settings = self.model_dump(mode="json", include=names)
        if affects is Affects.NOTHING:
            return settings
        for name, value in settings.items():  # A key is only the user's word for a model.
            is_key = isinstance(value, str) and value in self._models.tables
            if is_key and (name.endswith("_model") or value in self.other_chat_models()):
                settings[name] = self._models.resolve(value).id
        builds = affects is Affects.CONSTRUCTION
        if self.llm_model and (
            self.uses_llm("construction") or (not builds and self.uses_llm("search"))
        ):
            settings["llm_model"] = self.chat_spec(self.llm_model).id
        if builds and self.uses_embedder():
            settings["embedder"] = self.embedder_name()
            if prefixes := self.embedder_spec().prefixes:
                settings["embedder_prefixes"] = [prefixes.query, prefixes.passage]
        return settings

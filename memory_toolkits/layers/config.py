"""The settings that every layer has, and how a setting bears on reuse."""

from enum import Enum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, SecretStr, model_validator

DEFAULT_EMBEDDER = "local:sentence-transformers/all-MiniLM-L6-v2"
_DEFAULT_API_EMBEDDER = "text-embedding-3-small"


class Affects(Enum):
    """Marks a setting, as in `Annotated[int, Affects.SEARCH]`. Unmarked ones shape construction."""

    CONSTRUCTION = "construction"
    SEARCH = "search"  # Changing it reuses the memory.
    NOTHING = "nothing"  # Keys, addresses and devices: never fingerprinted or stored.


class LayerConfig(BaseModel):
    """A layer's settings. Subclass it to add your own; unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False
    )

    # The two models are fingerprinted by their resolved names, and only where they are used.
    llm_model: Annotated[str | None, Affects.NOTHING] = None
    embedder: Annotated[str | None, Affects.NOTHING] = None
    llm_api_key: Annotated[SecretStr | None, Affects.NOTHING] = None
    llm_base_url: Annotated[str | None, Affects.NOTHING] = None
    embedding_api_key: Annotated[SecretStr | None, Affects.NOTHING] = None
    embedding_base_url: Annotated[str | None, Affects.NOTHING] = None

    # The LightMem toolkit's way to name models and devices.
    llm_backend: Annotated[Literal["openai", "ollama"], Affects.NOTHING] = "openai"
    embedder_provider: Annotated[
        Literal["huggingface", "sentence-transformers", "openai"] | None, Affects.NOTHING
    ] = None
    retriever_name_or_path: Annotated[str | None, Affects.NOTHING] = None
    use_gpu: Annotated[str, Affects.NOTHING] = "cpu"

    # The toolkit's keys for what the harness manages or measures itself.
    user_id: Annotated[str | None, Affects.NOTHING] = None
    save_dir: Annotated[str | None, Affects.NOTHING] = None
    embedding_model_dims: Annotated[int | None, Affects.NOTHING] = None
    vector_store_provider: Annotated[str | None, Affects.NOTHING] = None
    collection_name: Annotated[str | None, Affects.NOTHING] = None
    qdrant_on_disk: Annotated[bool | None, Affects.NOTHING] = None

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

    def embedder_name(self) -> str:
        """The embedder as the gateway names it, from our key or from the toolkit's."""
        if self.embedder:
            return self.embedder.removeprefix("openai:")
        provider: str | None = self.embedder_provider
        name = self.retriever_name_or_path
        if name is None:
            return _DEFAULT_API_EMBEDDER if provider == "openai" else DEFAULT_EMBEDDER
        prefix, _, rest = name.partition(":")
        if prefix in ("openai", "huggingface", "local") and rest:
            provider, name = prefix, rest
        if provider == "openai":
            return name
        return DEFAULT_EMBEDDER if DEFAULT_EMBEDDER.endswith(f"/{name}") else f"local:{name}"

    def settings_for(self, affects: Affects) -> dict[str, Any]:
        """The settings that bear on one stage, as JSON."""
        names = {
            name
            for name, field in type(self).model_fields.items()
            if affects
            is next(
                (mark for mark in field.metadata if isinstance(mark, Affects)), Affects.CONSTRUCTION
            )
        }
        settings = self.model_dump(mode="json", include=names)
        if affects is Affects.NOTHING:
            return settings
        builds = affects is Affects.CONSTRUCTION
        if self.llm_model and (
            self.uses_llm("construction") or (not builds and self.uses_llm("search"))
        ):
            settings["llm_model"] = self.llm_model.removeprefix("openai:")
        if builds and self.uses_embedder():
            settings["embedder"] = self.embedder_name()
        return settings

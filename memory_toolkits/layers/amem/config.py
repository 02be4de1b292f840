"""A-MEM's settings."""

from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, model_validator

from memory_toolkits.inference_utils.endpoints import one_pair
from memory_toolkits.layers.interface.config import Affects
from memory_toolkits.layers.interface.prompt_files import PromptedConfig


class AMemConfig(PromptedConfig):
    prompts_subfolder = "amem"
    prompt_names = ("describe", "evolve", "rewrite")

    neighbors: int = Field(default=5, ge=1)
    evo_threshold: int = Field(default=100, ge=1)
    generate_links: bool = True
    update_neighbors: bool = True
    temperature: float = Field(default=0.7, ge=0, le=2)
    max_tokens: int = Field(default=1000, ge=1)
    max_turn_chars: int | None = Field(default=None, ge=40)

    rewrite_query: Annotated[bool, Affects.SEARCH] = True
    expand_links: Annotated[bool, Affects.SEARCH] = True

    # The LightMem toolkit's keys: the first two are for embeddings, and it never reads the third.
    api_key: Annotated[SecretStr | None, Affects.NOTHING] = None
    base_url: Annotated[str | None, Affects.NOTHING] = None
    query_limit: Annotated[int | None, Affects.NOTHING] = None

    @model_validator(mode="before")
    @classmethod
    def _toolkit_endpoint_embeds(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        names = ("base_url", "api_key")
        ours, theirs = (
            [values.get(prefix + name) or "" for name in names] for prefix in ("embedding_", "")
        )
        address, key = one_pair((str(ours[0]), ours[1]), (str(theirs[0]), theirs[1]))
        found = {"embedding_base_url": address, "embedding_api_key": key}
        return values | {name: value for name, value in found.items() if value}

    @property
    def evolves(self) -> bool:
        return self.generate_links or self.update_neighbors

    def uses_llm(self, stage: Literal["construction", "search"]) -> bool:
        return stage == "construction" or self.rewrite_query

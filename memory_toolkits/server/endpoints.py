"""Endpoints that a user types into the page. No key of the server's ever goes to one."""

from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from memory_toolkits.core.errors import InputError
from memory_toolkits.inference_utils.endpoints import make_endpoint
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.layers.interface.config import LayerConfig

Role = Literal["llm", "extractor"]
ROLES: tuple[Role, ...] = ("llm", "extractor")

# Wherever a key is missing, the gateway looks for one of the server's. So none is ever missing.
_NO_KEY = "EMPTY"


class _Address(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    base_url: str = Field(max_length=2000, examples=["http://127.0.0.1:11434/v1"])
    model: str = Field(min_length=1, max_length=200)


class TypedEndpoint(_Address):
    api_key: SecretStr | None = Field(
        None, description="Left out, the key given earlier for this very URL stays."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            make_endpoint(self.base_url, self.key or "", "This endpoint")
        except InputError as error:
            raise ValueError(str(error)) from None
        parts = urlsplit(self.base_url)
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("The URL is stored and shown, so it may hold no password or query.")
        if ModelSpec(self.model).engine or self.model.startswith("openai:"):
            raise ValueError("Give the model's name as the endpoint knows it, with no prefix.")
        return self

    @property
    def key(self) -> str | None:
        return None if self.api_key is None else self.api_key.get_secret_value().strip()


class TypedEndpoints(BaseModel):
    """Null leaves a role to the server. The extractor follows `llm` unless it is given."""

    model_config = ConfigDict(extra="forbid")

    llm: TypedEndpoint | None = None
    extractor: TypedEndpoint | None = None


class ChosenEndpoint(_Address):
    """What is stored and shown of a typed endpoint."""

    has_key: bool


Choices = dict[Role, ChosenEndpoint]
Keys = dict[Role, str]


def choose(typed: TypedEndpoints, earlier: Choices, earlier_keys: Keys) -> tuple[Choices, Keys]:
    choices: Choices = {}
    keys: Keys = {}
    for role in ROLES:
        endpoint: TypedEndpoint | None = getattr(typed, role)
        if endpoint is None:
            continue
        key, has_key = endpoint.key, bool(endpoint.key)
        if key is None and role in earlier and earlier[role].base_url == endpoint.base_url:
            key, has_key = earlier_keys.get(role), earlier[role].has_key
        if key:
            keys[role] = key
        choices[role] = ChosenEndpoint(
            base_url=endpoint.base_url, model=endpoint.model, has_key=has_key
        )
    return choices, keys


def lost_keys(choices: Choices, keys: Keys) -> list[Role]:
    return [role for role, endpoint in choices.items() if endpoint.has_key and role not in keys]


def with_choices(config: LayerConfig, choices: Choices, keys: Keys) -> LayerConfig:
    """A typed endpoint replaces a role's model, address and key together."""
    update: dict[str, object] = {}
    for role in ROLES:
        source = role if role in choices else "llm"
        if source in choices and f"{role}_model" in type(config).model_fields:
            name = choices[source].model  # With the prefix, it is no key of the server's tables.
            update[f"{role}_model"] = f"openai:{name}" if name in config._models.tables else name
            update[f"{role}_base_url"] = choices[source].base_url
            update[f"{role}_api_key"] = SecretStr(keys.get(source, _NO_KEY))
    return config.model_copy(update=update)  # Validating would read the ATOMMEM_* variables.

"""The `[models.KEY]` tables, in which a user says where a model is and how it is called."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlencode

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PositiveInt,
    SecretStr,
    model_validator,
)

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.validation import respell_keys, validate
from memory_toolkits.inference_utils.endpoints import Connection, make_endpoint, ollama_base_url
from memory_toolkits.inference_utils.model_spec import ModelSpec, Prefixes
from memory_toolkits.inference_utils.providers.presets import PROVIDERS, provider_at
from memory_toolkits.inference_utils.secrets import remember_secrets_in

_NOT_PARAMETERS = {"model", "messages", "input", "tools", "stream", "api_key"}
_NOT_IN_THE_BODY = ("extra_headers", "extra_query")  # As in the OpenAI SDK.


class ModelTable(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False
    )

    name: str | None = None  # By default the table's key.
    provider: Annotated[str | None, BeforeValidator(lambda v: v and str(v).strip().lower())] = None
    base_url: str | None = Field(None, repr=False)
    api_key_env: str | None = None
    headers: dict[str, SecretStr] = {}
    parameters: dict[str, JsonValue] = Field({}, repr=False)
    query_prefix: str | None = None
    passage_prefix: str | None = None
    window: PositiveInt | None = None
    label: str | None = Field(None, min_length=1, max_length=80)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.provider and self.provider not in PROVIDERS:
            hint = did_you_mean(self.provider, PROVIDERS)
            raise ValueError(f"'provider' is one of {', '.join(PROVIDERS)}.{hint}")
        if self.provider == "azure" and not self.base_url:
            raise ValueError("Azure needs your resource's address in 'base_url'")
        if self.api_key_env and not re.fullmatch(r"[A-Za-z_]\w{0,63}", self.api_key_env):
            raise ValueError("'api_key_env' is the name of a variable, not the key itself")
        for name in _NOT_IN_THE_BODY:
            given = self.parameters.get(name, {})
            if not isinstance(given, dict) or any(
                isinstance(v, dict | list) for v in given.values()
            ):
                raise ValueError(f"'{name}' should be a table of names and plain values")
        for name, value in self._headers().items():
            if not re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{value.get_secret_value()}", re.ASCII):
                raise ValueError("a header holds a line break or another character it cannot have")
        for name in self.parameters:
            if name in _NOT_PARAMETERS or not re.fullmatch(r"[\w.-]+", name):
                raise ValueError(f"'{name}' cannot be set under 'parameters'")
        return self

    def spec(self, key: str) -> ModelSpec:
        """All but its endpoints."""
        remember_secrets_in(self.parameters)
        prefixes = None
        if (self.query_prefix, self.passage_prefix) != (None, None):
            prefixes = Prefixes(self.query_prefix or "", self.passage_prefix or "")
        return ModelSpec(
            (self.name or key).strip().removeprefix("openai:"),
            provider=self.provider or provider_at(self.base_url or ""),
            parameters={k: v for k, v in self.parameters.items() if k not in _NOT_IN_THE_BODY},
            prefixes=prefixes,
            window=self.window,
            label=self.label,
            table=key,
        )

    def _extra(self, name: str) -> dict[str, str]:
        given = self.parameters.get(name)
        return {k: str(v) for k, v in given.items()} if isinstance(given, dict) else {}

    def _headers(self) -> dict[str, SecretStr]:
        return {k: SecretStr(v) for k, v in self._extra("extra_headers").items()} | self.headers

    def _providers_key_variable(self, base_url: str) -> str | None:
        """OpenAI's is left to `resolve_endpoints`: it belongs to the environment's address."""
        if not self.provider or self.provider == "openai":
            return None
        preset = PROVIDERS[self.provider]
        has_any_address = preset.self_hosted or not preset.base_url
        is_its_own = has_any_address or provider_at(base_url) == self.provider
        return preset.key_variable if is_its_own else None

    def connection(self, key: str) -> Connection:
        preset = PROVIDERS.get(self.provider or "")
        base_url = self.base_url or (preset.base_url if preset else None)
        if self.provider == "ollama":
            base_url = base_url or ollama_base_url()
        headers, query = self._headers(), urlencode(self._extra("extra_query"))
        if not (base_url or self.api_key_env or headers or query):
            return Connection()
        if base_url and preset and not make_endpoint(base_url, "", f"models.{key}").path:
            base_url = base_url.strip().rstrip("/") + preset.path
        variable = self.api_key_env or self._providers_key_variable(base_url or "")
        api_key = os.environ.get(variable or "")
        is_needed = self.api_key_env or (preset and not preset.self_hosted and not headers)
        return Connection(
            base_url,
            SecretStr(api_key) if api_key else None,
            headers=tuple(headers.items()),
            query=SecretStr(query) if query else None,
            missing_key=variable if is_needed and not api_key else None,
            key_place=variable or f"a variable, and name that as 'api_key_env' in [models.{key}]",
        )


def read_model_tables(given: Any, source: str = "models") -> dict[str, ModelTable]:
    """From the tables themselves, or from the path of a file that has them."""
    if isinstance(given, str | os.PathLike):
        from memory_toolkits.core.user_files import read_json, read_toml

        path = Path(given).expanduser()
        content = read_json(path) if path.suffix.lower() == ".json" else read_toml(path)
        content = respell_keys(content, ["models"], str(path)) if isinstance(content, dict) else {}
        given, source = content.get("models"), f"{path}: models"
    if not isinstance(given, Mapping):
        raise InputError(f"{source}: expected a table for each model, headed [models.KEY].")
    for key, table in given.items():
        for name in table if isinstance(table, Mapping) else ():
            if isinstance(table[name], Mapping) and str(name)[:1].isdigit():
                raise InputError(
                    f'{source}: a key with a dot needs quotes: [models."{key}.{name}"].'
                )
    return {
        key: table
        if isinstance(table, ModelTable)
        else validate(ModelTable, table, f"{source}.{key}")
        for key, table in given.items()
    }

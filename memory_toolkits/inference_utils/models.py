"""From a user's word for a model to a `ModelSpec`, with its address and its key."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from memory_toolkits.core.errors import InputError
from memory_toolkits.inference_utils.endpoints import (
    Connection,
    Endpoint,
    environment_endpoint,
    load_api_config,
    resolve_endpoints,
)
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.model_tables import ModelTable

_UNSET = Connection()


@dataclass(frozen=True)
class Models:
    """A command's `[models]` tables, API config and environment.

    Keys are read when it is made, so that it and its specs also work on another machine.
    """

    tables: Mapping[str, tuple[ModelSpec, Connection]] = field(default_factory=dict)
    configured: tuple[Endpoint, ...] = ()
    default: Endpoint = field(default_factory=lambda: environment_endpoint(os.environ))

    @classmethod
    def read(cls, tables: Mapping[str, ModelTable], api_config_path: Path | None = None) -> Self:
        return cls(
            {key: (table.spec(key), table.connection(key)) for key, table in tables.items()},
            load_api_config(api_config_path) if api_config_path else (),
        )

    def resolve(
        self,
        name: str,
        otherwise: Connection = _UNSET,
        *,
        beside: str | None = None,
        instead: Connection = _UNSET,
        device: str = "cpu",
    ) -> ModelSpec:
        """The model that `name` means, at the first of these places that is given.

        They are `instead`, its table's, that of the model `beside`, `otherwise`, the API config's
        and the environment's.
        """
        main, at_main = self._find(name if beside is None else beside, otherwise)
        model, own = self._find(name, at_main)
        if not model.table:
            model = main if model.name == main.name else replace(model, provider=main.provider)
        if instead.base_url and instead.base_url != own.base_url:
            model, own = replace(model, provider=None), instead
        elif instead.api_key:
            own = replace(own, api_key=instead.api_key, missing_key=None)
        if model.engine:
            return replace(model, device=device)
        try:
            endpoints = resolve_endpoints(model.name, own, self.configured, self.default)
        except InputError as error:  # A dry run, or a layer that never calls it, needs no key.
            return replace(model, unreachable=str(error))
        return replace(model, endpoints=endpoints, namesakes=self._namesakes(model))

    def _find(self, name: str, otherwise: Connection) -> tuple[ModelSpec, Connection]:
        model, own = self.tables.get(name) or (ModelSpec(name.removeprefix("openai:")), _UNSET)
        if own == _UNSET:
            return model, otherwise
        if own.base_url or own.api_key or own.missing_key or model.provider:
            return model, own
        return model, replace(otherwise, headers=own.headers, query=own.query)

    def _namesakes(self, model: ModelSpec) -> dict[str, str]:
        return {
            Endpoint(at.base_url.strip()).address: key
            for key, (other, at) in self.tables.items()
            if model.table not in (None, key) and other.id == model.id and at.base_url
        }

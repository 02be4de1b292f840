"""The options that say where models are, and how the gateway calls them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, NonNegativeFloat, PositiveFloat, PositiveInt

from memory_toolkits.core.options import Options, UserPath, option
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.model_tables import ModelTable, read_model_tables
from memory_toolkits.inference_utils.models import Models


def _without_sign(amount: Any) -> Any:
    return amount.removeprefix("$") if isinstance(amount, str) else amount


_Dollars = Annotated[NonNegativeFloat, BeforeValidator(_without_sign)]
_Tables = Annotated[dict[str, ModelTable], BeforeValidator(lambda v: read_model_tables(v or {}))]


class EndpointOptions(Options):
    heading = "endpoints and money"

    models: _Tables = option({}, "FILE", "TOML with a [models.KEY] table for each model")
    api_config_path: UserPath | None = option(None, "FILE", "JSON with api_keys and base_urls")
    max_concurrency: PositiveInt = option(16, "N", "requests in flight")
    request_timeout: PositiveFloat = option(120.0, "S", "seconds for a reply")
    retry_seconds: PositiveFloat = option(40.0, "S", "patience with a fault")
    device: str | None = option(None, "NAME", "for local: models: cpu (default), cuda[:N] or mps")
    max_cost: _Dollars | None = option(None, "DOLLARS", "stop before spending more in all")
    prices: UserPath | None = option(None, "FILE", "prices that add to the built-in table")

    def known_models(self) -> Models:
        return Models.read(self.models, self.api_config_path)

    def model(self, name: str) -> ModelSpec:
        """The model that the user means by a table's key, or by a name."""
        return self.known_models().resolve(name)


class GatewaySettings(EndpointOptions):
    """All that a gateway reads. None of that changes a result, so none is fingerprinted."""

    heading = "construction"

    tokenizer_path: str | None = option(None, "NAME", "counts tokens where a server reports none")

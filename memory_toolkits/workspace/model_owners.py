"""Stored work is filed under a model's id, so two models must not share one in a folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from memory_toolkits.core.errors import InputError, MemtkError
from memory_toolkits.core.storage import digest
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.workspace.documents import Document, Workspace, read_document, write_document


class _Owner(Document):
    """The `[models]` table that last did one role's work under an id."""

    table: str
    addresses: list[str]


def require_distinct(models: Sequence[ModelSpec], gateway: Gateway) -> None:
    """Of two models with one id and role, the second would never be asked."""
    first: dict[tuple[str, str], ModelSpec] = {}
    for model in models:
        other = first.setdefault((model.role, model.id), model)
        if gateway.addresses(other) != gateway.addresses(model):
            one, two = (_described(m.table, gateway.addresses(m)) for m in (other, model))
            raise InputError(
                f"'{model.id}' is the name of both {one} and {two}, so their work could not be "
                'told apart. Give one of them a [models] table with a label, such as label = "b".'
            )


def require_owners(
    workspace: Workspace, models: Sequence[ModelSpec], gateway: Gateway
) -> dict[Path, tuple[str, _Owner, _Owner | None]]:
    """A table may change its key or its address. With both changed, it is another model."""
    claims = {}
    for model in models:
        if model.table and (addresses := gateway.addresses(model)):
            path = workspace.root / "models" / f"{digest(model.role, model.id)}.json"
            earlier = read_document(path, _Owner)
            if (
                earlier
                and earlier.table != model.table
                and {*addresses}.isdisjoint(earlier.addresses)
            ):
                raise namesake_error(model, earlier.table, earlier.addresses)
            claims[path] = model.id, _Owner(table=model.table, addresses=addresses), earlier
    return claims


@contextmanager
def owning(workspace: Workspace, models: Sequence[ModelSpec], gateway: Gateway) -> Iterator[None]:
    claims = require_owners(workspace, models, gateway)
    for path, (_, owner, earlier) in claims.items():
        if owner != earlier:
            write_document(path, owner)
    try:
        yield
    except MemtkError:  # A table that has never answered has no work here.
        answered = {usage.model for usage in gateway.spent.totals()}
        for path, (model_id, _, earlier) in claims.items():
            if not earlier and model_id not in answered:
                path.unlink(missing_ok=True)
        raise


def namesake_error(model: ModelSpec, table: str, addresses: Sequence[str]) -> InputError:
    return InputError(
        f"This folder holds work of '{model.id}' from {_described(table, addresses)}, and "
        f"[models.{model.table}] gives that name to a model elsewhere. If it is another model, add "
        f'label = "{model.table}" to its table. If the model has only moved, change the address '
        f"in [models.{table}] and use that."
    )


def _described(table: str | None, addresses: Sequence[str]) -> str:
    return f"{f'[models.{table}]' if table else 'the model'} at {', '.join(addresses)}"

"""The model's replies. The schemas guide decoding; reading is lenient where the intent is plain."""

import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, WithJsonSchema, model_validator

from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.replies import strict_schema

STRENGTHEN, UPDATE_NEIGHBOR = "strengthen", "update_neighbor"
_LABELS = re.compile(r"\AContext:|\AN\d+\Z")


def _text(value: Any) -> Any:
    return " ".join(value.split()) if isinstance(value, str) else value or ""


def _context(value: Any) -> Any:
    """Small models copy the field's name, or give a neighbour's label for its context."""
    return _text(_LABELS.sub("", value) if isinstance(value, str) else value)


def _terms(value: Any) -> Any:
    """Distinct, non-empty terms from a list or a comma-separated string."""
    items = value.split(",") if isinstance(value, str) else value or []
    if not isinstance(items, list):
        return items
    distinct: dict[str, str] = {}
    for item in items:
        if isinstance(item, str | int | float) and (term := _text(str(item))):
            distinct.setdefault(term.casefold(), term)
    return list(distinct.values())


def _terms_schema(fewest: int) -> WithJsonSchema:
    term = {"type": "string", "maxLength": 40}
    return WithJsonSchema({"type": "array", "items": term, "minItems": fewest, "maxItems": 6})


# The bounds stop a small model that starts to repeat itself.
Sentence = Annotated[
    str, BeforeValidator(_context), WithJsonSchema({"type": "string", "maxLength": 300})
]
Terms = Annotated[list[str], BeforeValidator(_terms), _terms_schema(0)]
_null_is_empty = BeforeValidator(lambda value: value or [])


class NoteDescription(BaseModel):
    keywords: Annotated[Terms, _terms_schema(3)]
    context: Sentence
    tags: Annotated[Terms, _terms_schema(3)]

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.keywords or self.context or self.tags):
            raise ValueError("all three fields are empty")
        return self


class NoteEvolution(BaseModel):
    should_evolve: bool
    actions: Terms = []
    connections: Terms = []
    tags: Terms = []
    neighbor_contexts: Annotated[list[Sentence], _null_is_empty] = []
    neighbor_tags: Annotated[list[Terms], _null_is_empty] = []

    @model_validator(mode="before")
    @classmethod
    def _no_means_ignore_the_rest(cls, values: Any) -> Any:
        declined = isinstance(values, dict) and values.get("should_evolve") is False
        return {"should_evolve": False} if declined else values

    def takes(self, action: str) -> bool:
        return self.should_evolve and action in map(str.casefold, self.actions)


class NoteQuery(BaseModel):
    keywords: Annotated[Terms, _terms_schema(1)]

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.keywords:
            raise ValueError("there are no keywords")
        return self


def evolution_schema(labels: list[str], actions: list[str]) -> Json:
    """`NoteEvolution` for these neighbours, with the fields of these actions only."""

    def choice_of(values: list[str]) -> Json:
        items = {"type": "string", "enum": values}
        return {"type": "array", "items": items, "maxItems": len(values)}

    whole = strict_schema(NoteEvolution)
    general = whole["properties"]
    fields = {"should_evolve": general["should_evolve"], "actions": choice_of(actions)}
    if STRENGTHEN in actions:
        fields |= {"connections": choice_of(labels), "tags": general["tags"]}
    if UPDATE_NEIGHBOR in actions:
        for name in ("neighbor_contexts", "neighbor_tags"):
            fields[name] = general[name] | {"maxItems": len(labels)}
    return whole | {"properties": fields, "required": list(fields)}

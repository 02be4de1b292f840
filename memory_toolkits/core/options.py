"""An option is declared once, as a field. Its flag, file key, keyword and reference follow."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_origin, get_type_hints

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.validation import respell_keys, validate

T = TypeVar("T")
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OneOrMore = Annotated[list[T], BeforeValidator(as_list)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


def as_pairs(given: Any, usage: str, read: Callable[[str], Any] = str) -> dict[str, Any]:
    """A mapping as it is, or words such as `KEY=VALUE`, whose values are `read`."""
    if given is None or isinstance(given, Mapping):
        return dict(given or {})
    words = [str(word).partition("=") for word in as_list(given)]
    try:
        if all(key and equals for key, equals, _ in words):
            return {key.strip(): read(value) for key, _, value in words}
    except ValueError:
        pass
    raise InputError(usage)


def option(default: Any, metavar: str, help: str, *, flag: str = "", **checks: Any) -> Any:
    """A `default` of `...` makes it required. `flag` is its name, where the field has a plural."""
    spelling: dict[str, Any] = {"metavar": metavar, "flag": flag}
    return Field(default, description=help, json_schema_extra=spelling, **checks)


def switch(help: str) -> Any:
    return option(False, "", help)


def argument(default: Any, metavar: str, help: str) -> Any:
    """One that the command line takes by its position."""
    return Field(default, description=help, json_schema_extra={"metavar": metavar, "flag": None})


@dataclass(frozen=True)
class Option:
    """A declaration, as a command offers it."""

    field: str
    keyword: str  # In Python and in files.
    flag: str | None  # None: it is given by position.
    metavar: str  # Empty for a switch.
    help: str  # With its default.
    heading: str
    type: Any
    default: Any
    required: bool

    @property
    def repeats(self) -> bool:
        return get_origin(self.type) is list or "=" in self.metavar


class Options(BaseModel):
    """A group of options, or a command. A command offers its own fields and those that it takes."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        defer_build=True,  # So that `--help` builds no validator.
    )

    heading: ClassVar[str] = ""  # In `--help`, of the fields that this class declares.
    takes: ClassVar[tuple["type[Options] | str", ...]] = ()  # Whole groups, and single fields.
    needs: ClassVar[tuple[str, ...]] = ()  # On the command line, although they have defaults.

    @classmethod
    def of(cls, /, **given: Any) -> Self:
        """From keywords, or from the text of flags."""
        return validate(cls, given, "options")

    @model_validator(mode="before")
    @classmethod
    def _empty_means_unset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {k: v for k, v in cls.by_field(values).items() if v is not None and v != ""}

    @classmethod
    def by_field(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values`, with a field's name in the place of its flag's."""
        values = respell_keys(values, fields := _fields_by_keyword(cls), "options")
        for keyword, field in fields.items():
            if keyword != field and keyword in values:
                if field in values:
                    raise InputError(f"Give '{keyword}' or '{field}', not both.")
                values[field] = values.pop(keyword)
        return values

    @classmethod
    def own_fields(cls) -> list[str]:
        return [name for name in inspect.get_annotations(cls) if name in cls.model_fields]

    @classmethod
    def offered(cls) -> list[Option]:
        names = cls.own_fields()
        for each in cls.takes:
            names += [each] if isinstance(each, str) else each.own_fields()
        types = get_type_hints(cls)
        declared = (name for name in names if cls.model_fields[name].json_schema_extra)
        return [_describe(cls, name, types[name]) for name in declared]


def _spelling(options: type[Options], name: str) -> dict[str, Any]:
    spelling = options.model_fields[name].json_schema_extra
    return spelling if isinstance(spelling, dict) else {}


@cache
def _fields_by_keyword(options: type[Options]) -> dict[str, str]:
    return {_spelling(options, name).get("flag") or name: name for name in options.model_fields}


def _describe(options: type[Options], name: str, annotation: Any) -> Option:
    field, spelling = options.model_fields[name], _spelling(options, name)
    keyword = spelling["flag"] or name
    group = next(each for each in options.__mro__ if name in inspect.get_annotations(each))
    default = None if field.is_required() else field.default
    required = field.is_required() or name in options.needs
    shown = ", ".join(str(each) for each in as_list(default) if each and not required)
    return Option(
        field=name,
        keyword=keyword,
        flag=None if spelling["flag"] is None else f"--{keyword.replace('_', '-')}",
        metavar=spelling["metavar"],
        help=f"{field.description} (default {shown})" if shown else field.description or "",
        heading=vars(group).get("heading", ""),
        type=annotation,
        default=default,
        required=required,
    )


def showing(options: type[Options]) -> Callable[[FunctionT], FunctionT]:
    """Puts the options that a function takes as `**keywords` in its signature and docstring."""

    def decorate(function: FunctionT) -> FunctionT:
        signature = inspect.signature(function)
        *own, others = signature.parameters.values()
        flags = [each for each in options.offered() if each.flag and each.help]
        keywords = [
            inspect.Parameter(o.keyword, others.KEYWORD_ONLY, default=o.default, annotation=o.type)
            for o in flags
            if o.keyword not in signature.parameters
        ]
        vars(function)["options"] = options  # For `keywords.pyi`, from which editors learn them.
        vars(function)["__signature__"] = signature.replace(parameters=[*own, *keywords, others])
        lines = (f"    {each.keyword}: {each.help}" for each in flags)
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keywords:", *lines])
        return function

    return decorate

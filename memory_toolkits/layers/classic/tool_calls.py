"""Offering tools to a model, and reading its calls."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, StringConstraints, ValidationError, WithJsonSchema

from memory_toolkits.core.errors import ItemError
from memory_toolkits.inference_utils.backend import CHAT, Json
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.replies import find_json_object, read_reply, strict_schema


def _numbers(value: Any) -> Any:
    """Models write [3] as 3 or ["#3"]. What is no number is passed over."""
    items = (str(item).strip("# ") for item in (value if isinstance(value, list) else [value]))
    return [item for item in items if item.isascii() and item.isdigit() and len(item) < 10]


Numbers = Annotated[list[int], BeforeValidator(_numbers)]
# The schemas are plain, since providers refuse various keywords in those of tools.
Text = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), WithJsonSchema({"type": "string"})
]


class Refused(Exception):
    """A well-formed call that cannot be carried out. The model is told why."""


class Declared(BaseModel):
    """A tool's arguments. A subclass's docstring is the description that the model reads."""

    tool_name: ClassVar[str]

    @classmethod
    def declaration(cls) -> Json:
        function = {
            "name": cls.tool_name,
            "description": " ".join((cls.__doc__ or "").split()),
            "parameters": strict_schema(cls),
        }
        return {"type": "function", "function": function}


ToolT = TypeVar("ToolT", bound=Declared)


def declarations(tools: Sequence[type[Declared]]) -> list[Json]:
    return [tool.declaration() for tool in tools]


def ask_for_calls(
    llm: ChatModel, system: str, prompt: str, tools: list[Json], operation: str, max_tokens: int
) -> list[tuple[str, Any]]:
    """Each call's name and arguments. `ItemError` if there is none.

    Earlier calls belong in `prompt`, as text. Tool messages would carry random ids, and providers
    each have their own rules for them.
    """
    request = {
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": prompt}],
        "tools": tools,
        "tool_choice": "required",
        "max_tokens": max_tokens,
        "temperature": 0.0,
    }
    reply = llm.send(CHAT, request, operation=operation, rejects=lambda each: not _calls_in(each))
    text, cut_off = read_reply(reply)
    if calls := _calls_in(reply):
        found = (call.get("function") if isinstance(call, dict) else None for call in calls)
        functions = (each if isinstance(each, dict) else {} for each in found)
        return [(str(each.get("name"))[:80], each.get("arguments")) for each in functions]
    if cut_off:
        raise ItemError("cut_off", f"no tool call within {max_tokens} tokens")
    raise ItemError("no_tool_call", text[:200])


def _calls_in(reply: Json) -> list[Any]:
    calls = reply["choices"][0]["message"].get("tool_calls")
    return calls if isinstance(calls, list) else []


def parse_call(tools: Sequence[type[ToolT]], name: str, arguments: Any) -> ToolT:
    """A `ValueError` says what the model should mend."""
    named = {tool.tool_name: tool for tool in tools}
    if name not in named:
        raise ValueError(f"the tools are {', '.join(named)}")
    if not isinstance(arguments, dict):  # As some servers send them.
        arguments = find_json_object(str(arguments or "{}"))
    try:
        return named[name].model_validate({k: v for k, v in arguments.items() if v is not None})
    except ValidationError as error:
        problems = (f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
        raise ValueError("; ".join(problems)) from None

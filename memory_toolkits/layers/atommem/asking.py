"""How every step asks its model: a prompt file in, a validated reply or a counted fallback out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel

from memory_toolkits.core.errors import ItemError
from memory_toolkits.core.types import WEEKDAYS
from memory_toolkits.layers.atommem.dates import day_of
from memory_toolkits.layers.atommem.prompts import load_prompt

if TYPE_CHECKING:
    from memory_toolkits.inference_utils.calls.chat import ChatModel
    from memory_toolkits.layers.interface.services import Services

ItemT = TypeVar("ItemT")
ReplyT = TypeVar("ReplyT", bound=BaseModel)
Schema = dict[str, Any]


@dataclass(frozen=True)
class Asker:
    chat: "ChatModel"
    services: "Services"
    temperature: float
    max_tokens: int
    replaced_prompts: Mapping[str, str]

    def ask(
        self,
        step: str,
        reply_type: type[ReplyT],
        schema: Schema,
        *,
        item: str,
        fields: Mapping[str, str],
        check: Callable[[ReplyT], None] | None = None,
    ) -> ReplyT | None:
        """The reply about `item`, or None once the lack of a usable one has been recorded.

        `step` names the prompt, the operation in the usage records and the fallback.
        """
        text = load_prompt(step, self.replaced_prompts)
        try:
            return self.chat.ask_json(
                text.fill(**fields),
                reply_type,
                operation=step,
                system=text.instructions,
                key=item,
                max_tokens=self.max_tokens,
                temperature=self.temperature,
                schema=schema,
                check=check,
            )
        except ItemError as error:
            self.services.record_fallback(step, item, str(error))
            return None


# A schema bounds what the model may write. The reply's type decides what is accepted, and is
# looser: a list that is one too long, from a server that ignores schemas, is not worth a retry.
BOOLEAN: Schema = {"type": "boolean"}


def record(**properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def list_of(item: Schema, most: int, fewest: int = 0) -> Schema:
    schema = {"type": "array", "items": item, "maxItems": most}
    return schema | {"minItems": fewest} if fewest else schema


def text_of(longest: int, shortest: int = 1) -> Schema:
    return {"type": "string", "minLength": shortest, "maxLength": longest}


def one_of(*choices: str) -> Schema:
    return {"type": "string", "enum": list(choices)}


def number_up_to(most: int, least: int = 1) -> Schema:
    return {"type": "integer", "enum": list(range(least, most + 1))}


def keyword_list(most: int) -> Schema:
    """Never empty: a small model takes that way out, and keywords are what links a fact."""
    return list_of(text_of(40), most, fewest=1)


NAMES = list_of(text_of(40), 6)


def numbered(lines: Iterable[str]) -> str:
    """Records are offered by number and not by id, so the same few schemas serve every call."""
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, start=1))


def picked(numbers: Iterable[int], offered: Sequence[ItemT]) -> list[ItemT]:
    """What the numbers stand for, each once. Those that were not offered are ignored."""
    return [offered[n - 1] for n in dict.fromkeys(numbers) if 1 <= n <= len(offered)]


def _one_line(text: str) -> str:
    if not any(map(str.isalnum, text)):
        raise ValueError("it says nothing")
    return " ".join(text.split())


Sentence = Annotated[str, AfterValidator(_one_line)]


def iso_day(time: date | None) -> str:
    """`2023-05-08 (Monday)`. A small model writes a date in the order in which it read one."""
    return f"{day_of(time)} ({WEEKDAYS[time.weekday()]})" if time else ""

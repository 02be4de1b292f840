"""How every step asks its model: a prompt file in, a validated reply or a counted fallback out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel

from memory_toolkits.errors import ItemError
from memory_toolkits.layers.atommem.prompts import load_prompt
from memory_toolkits.types import MONTHS

if TYPE_CHECKING:
    from memory_toolkits.inference_utils.chat import ChatModel
    from memory_toolkits.layers.services import Services

ReplyT = TypeVar("ReplyT", bound=BaseModel)
Schema = dict[str, Any]

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@dataclass(frozen=True)
class Asker:
    chat: "ChatModel"
    services: "Services"
    temperature: float
    max_tokens: int

    def ask(
        self,
        step: str,
        reply_type: type[ReplyT],
        schema: Schema,
        *,
        item: str,
        fields: Mapping[str, str],
        prompt: str | None = None,
        check: Callable[[ReplyT], None] | None = None,
    ) -> ReplyT | None:
        """The reply about `item`, or None once the lack of a usable one has been recorded.

        `step` names the operation in the usage records, the fallback, and by default the prompt.
        """
        text = load_prompt(prompt or step)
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


def list_of(item: Schema, most: int) -> Schema:
    return {"type": "array", "items": item, "maxItems": most}


def text_of(longest: int) -> Schema:
    return {"type": "string", "maxLength": longest}


def one_of(*choices: str) -> Schema:
    return {"type": "string", "enum": list(choices)}


def spell_day(time: datetime | None) -> str:
    """`Monday 8 May 2023`, whatever the locale. The weekday lets a model place "last Friday"."""
    if time is None:
        return ""
    return f"{_WEEKDAYS[time.weekday()]} {time.day} {MONTHS[time.month - 1]} {time.year}"

"""The demo's reply: the last messages, and what memory has to say about the newest."""

from collections.abc import Sequence

from memory_toolkits.core.errors import ItemError
from memory_toolkits.core.types import spell_day
from memory_toolkits.inference_utils.backend import CHAT, Json
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.replies import read_reply
from memory_toolkits.live.messages import DEFAULT_SPEAKER, Message, NewMessage

MESSAGES_SHOWN = 10
_EARLIER_CHARACTERS = 2000
_REPLY_TOKENS = 400

_INSTRUCTIONS = (
    "You are a friendly assistant, chatting with {speaker}. Today is {day}. Reply in a few "
    "sentences. Use what you know about them where it helps, as a friend would, without "
    "mentioning notes, records or memory. If you do not know something about them, say so."
)


def write_reply(
    model: ChatModel, new: NewMessage, earlier: Sequence[Message], known: str, temperature: float
) -> str:
    speaker = "the user" if new.speaker == DEFAULT_SPEAKER else new.speaker
    system = _INSTRUCTIONS.format(speaker=speaker, day=spell_day(new.time))
    if known:
        system += f"\n\nWhat you know, with the day on which you learnt it:\n{known}"
    request = {
        "messages": [
            {"role": "system", "content": system},
            *_history(earlier),
            {"role": "user", "content": new.text},
        ],
        "max_tokens": _REPLY_TOKENS,
        "temperature": temperature,
    }
    text, cut_off = read_reply(model.send(CHAT, request, operation="reply"))
    if not text:
        raise ItemError("The model's reply was empty")
    return f"{text}…" if cut_off else text


def _history(earlier: Sequence[Message]) -> list[Json]:
    """Whole exchanges only, since some chat templates insist that the roles alternate."""
    history = [
        {"role": role, "content": text[:_EARLIER_CHARACTERS]}
        for message in earlier
        if message.text and message.reply
        for role, text in (("user", message.text), ("assistant", message.reply))
    ]
    return history[-MESSAGES_SHOWN:]

"""Reads an OpenAI chat request and writes the reply to it."""

from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from memory_toolkits.core.errors import FatalError, ItemError
from memory_toolkits.core.storage import digest
from memory_toolkits.inference_utils.backend import CHAT, Json

DEFAULT_MAX_TOKENS = 1024
_LOOP_TOKENS = 8

# For llguidance. Free whitespace lets a small model spend its budget on line breaks, and with
# no space at all before a string it writes ".greyhound" for "greyhound".
GRAMMAR_OPTIONS = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}


@dataclass(frozen=True)
class ChatRequest:
    messages: list[dict[str, str]]
    max_tokens: int
    temperature: float
    top_p: float
    seed: int
    schema: Json | None

    def prompt_ids(self, tokenizer: Any, *, plain: bool = False) -> list[int]:
        """The messages in the chat template. Without one, their `plain` text or a transcript."""
        merged = "\n\n".join(message["content"] for message in self.messages)
        if plain and not tokenizer.chat_template:
            return list(tokenizer.encode(merged))
        if not tokenizer.chat_template:
            lines = [f"{message['role']}: {message['content']}" for message in self.messages]
            return list(tokenizer.encode("\n\n".join([*lines, "assistant:"])))
        options = {"add_generation_prompt": True, "tokenize": False, "enable_thinking": False}
        try:
            text = tokenizer.apply_chat_template(self.messages, **options)
        except TemplateError:  # Some templates refuse a system message.
            text = tokenizer.apply_chat_template([{"role": "user", "content": merged}], **options)
        return list(tokenizer.encode(text, add_special_tokens=False))

    def reply_budget(self, prompt_tokens: int, window: int | None, *, apart: bool = False) -> int:
        """How many tokens the reply may have. A prompt is never cut to make room.

        An encoder-decoder keeps prompt and reply `apart`, so each has the whole window.
        """
        if window is None:
            return self.max_tokens
        if prompt_tokens >= window:
            raise ItemError(
                "context_overflow",
                f"the prompt has {prompt_tokens} tokens, and the model's window is {window}",
            )
        return min(self.max_tokens, window if apart else window - prompt_tokens)


def read_request(route: str, body: Json) -> ChatRequest:
    if body.get("tools") or body.get("functions"):
        raise FatalError(
            "Tool calling is not supported in process. "
            "Use a model with tool calling behind an OpenAI-compatible endpoint."
        )
    if route != CHAT:
        raise FatalError(f"A model in process serves /{CHAT} only, not /{route}.")
    if not body.get("messages"):
        raise ItemError("bad_request", "the request has no messages")
    limit = body.get("max_completion_tokens") or body.get("max_tokens")
    return ChatRequest(
        messages=[_read_message(message) for message in body["messages"]],
        max_tokens=limit or DEFAULT_MAX_TOKENS,
        temperature=body.get("temperature") or 0.0,
        top_p=body.get("top_p") or 1.0,
        seed=int(digest(body)[:8], 16),
        schema=_read_schema(body.get("response_format") or {}),
    )


def loop_start(tokens: list[int], length: int | None = None) -> int | None:
    """Where the last few tokens begin, if the reply has had them before."""
    length = length or _LOOP_TOKENS
    last = len(tokens) - length
    return last if any(tokens[at : at + length] == tokens[last:] for at in range(last)) else None


def completion(
    model: str, text: str, finish_reason: str, prompt_tokens: int, completion_tokens: int
) -> Json:
    message = {"role": "assistant", "content": text}
    return {
        "id": f"chatcmpl-{digest(model, text)}",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
        },
    }


def _read_message(message: Json) -> dict[str, str]:
    content = message.get("content") or ""
    if not isinstance(content, str):
        if any(part.get("type") != "text" for part in content):
            raise FatalError("A model in process reads text only.")
        content = "\n".join(part["text"] for part in content)
    role = "system" if message["role"] == "developer" else message["role"]
    # The tokenizer refuses half a surrogate pair.
    return {"role": role, "content": content.encode(errors="replace").decode()}


def _read_schema(response_format: Json) -> Json | None:
    if response_format.get("type") not in ("json_schema", "json_object"):
        return None
    return response_format.get("json_schema", {}).get("schema") or {"type": "object"}

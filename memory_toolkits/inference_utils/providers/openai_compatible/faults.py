"""Reads a server's refusal. Statuses alone do not tell: a 429 may be a pause or an empty purse."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from memory_toolkits.core.storage import from_json, to_json
from memory_toolkits.inference_utils.providers.presets import INTERRUPTED, Provider
from memory_toolkits.inference_utils.secrets import redact


class Fault(Enum):
    RATE_LIMIT = auto()
    TRANSIENT = auto()
    BAD_KEY = auto()
    NO_QUOTA = auto()
    UNKNOWN_MODEL = auto()
    NO_TOOLS = auto()
    NO_RESPONSES = auto()
    CONTEXT_OVERFLOW = auto()
    CONTENT_FILTER = auto()
    REJECTED = auto()  # A 4xx of no known kind.
    REJECTS_ALL = auto()  # The same, whatever the text.


REMEDIES = {
    Fault.REJECTS_ALL: "rejects this kind of request, whatever its text. A parameter that it "
    "names can be set under `parameters` in the model's [models] table",
    Fault.NO_QUOTA: "has no quota left for this key. Add credit or use another key",
    Fault.UNKNOWN_MODEL: "does not serve this model. Check its name, and that the URL ends in /v1",
    Fault.NO_TOOLS: "does not support tool calling with this model, and the layer needs it",
    Fault.NO_RESPONSES: "did not take a request to the Responses API, which this model needs "
    "for it. Use a server that has that API. Or, where only tools need it, switch reasoning off "
    'for all layers with `parameters = { reasoning_effort = "none" }` in the model\'s [models] '
    "table",
}

# DashScope's words, for when it is reached through an address that does not give it away.
_THROTTLE = re.compile(r'"code": ?"rate_limit|allocated quota|model-studio/error-code')
_NO_QUOTA = re.compile(
    r"insufficient_quota|credit_balance|billing_(hard_limit|not_active)|insufficient balance"
    r"|credit balance is too low|spend_limit|usage_limit_exceeded|arrearage"
)
_OVERFLOW = re.compile(
    r"context_length|context.?(size|window)|context length|maximum (model |input )?length"
    r"|prompt is too long|too many tokens|max_tokens_per_request|string_above_max_length"
    r"|input (is too l|token count)|request too large|batch size|max_tokens must be at least"
    r"|`inputs` tokens|input too long|n_ctx|range of input length|at most \d+ requests"
)
_FILTER = re.compile(
    r"content_filter|content.(management.)?policy|moderation|flagged|invalid_prompt"
    r"|data_inspection_failed|content exists risk"
)
_BAD_KEY = re.compile(
    r"invalid_api_key|api_key_invalid|key (has )?expired|api.key.not.valid|incorrect api key"
)
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|invalid model|unknown model|not a valid model"
    r"|model\b.{0,120}(not found|(does )?not exist|been (deprecated|retired|shut down))"
)
_NO_TOOLS = re.compile(r"not support (tool|function)|enable-auto-tool-choice|tools param requires")


@dataclass(frozen=True)
class Refusal:
    fault: Fault
    detail: str  # Safe to show.
    text: str = ""  # The whole body in lower case, to search in.


def error_in(reply: Any) -> Any:
    """The error that a body holds, whatever its status. It may be in a list, or on a choice."""
    reply = reply[0] if isinstance(reply, list) and reply else reply
    if not isinstance(reply, dict):
        return None
    choices = reply.get("choices")
    for choice in choices if isinstance(choices, list) else ():
        if isinstance(choice, dict):
            if choice.get("error"):
                return choice["error"]
            if choice.get("finish_reason") in INTERRUPTED:
                return {"message": f"the reply was broken off ({choice['finish_reason']})"}
    if reply.get("status") in ("failed", "cancelled") and not reply.get("error"):
        return {"message": f"the reply was broken off ({reply['status']})"}
    return reply.get("error")


def _message(found: Any) -> str:
    metadata = found.get("metadata") if isinstance(found, dict) else None
    for name in ("message", "detail"):
        if isinstance(found, dict) and found.get(name):
            found = found[name]
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None
    return f"{found} (upstream: {upstream})" if upstream else str(found)


def _classify(status: int, text: str, provider: Provider) -> Fault:
    is_throttle = _THROTTLE.search(text) or (provider.throttle_code or "\0") in text
    if status in (200, 429) and is_throttle and "request too large" not in text:
        return Fault.RATE_LIMIT
    if status == 402 or _NO_QUOTA.search(text):
        return Fault.NO_QUOTA
    if status == 429:  # OpenAI also sends it for a request above the whole per-minute allowance.
        return Fault.CONTEXT_OVERFLOW if "request too large" in text else Fault.RATE_LIMIT
    if status == 401 or _BAD_KEY.search(text):
        return Fault.BAD_KEY
    if status == 413 or _OVERFLOW.search(text):
        return Fault.CONTEXT_OVERFLOW
    if _NO_TOOLS.search(text):
        return Fault.NO_TOOLS
    if status == 501:  # llama.cpp, asked for embeddings that it was not started with.
        return Fault.UNKNOWN_MODEL
    if status >= 500 or status in (408, 409, 425):
        return Fault.TRANSIENT
    if _FILTER.search(text):
        return Fault.CONTENT_FILTER
    if status == 200 and not _UNKNOWN_MODEL.search(text):
        return Fault.TRANSIENT
    if status in (404, 405, 410) or status < 400 or _UNKNOWN_MODEL.search(text):
        return Fault.UNKNOWN_MODEL
    return Fault.BAD_KEY if status == 403 else Fault.REJECTED


def read_refusal(status: int, body: bytes, provider: Provider, hidden: Iterable[str]) -> Refusal:
    """`hidden` are the values of the headers sent, which a server might quote."""
    text = body[:20_000].decode(errors="replace")
    try:
        found = from_json(body)
    except (ValueError, RecursionError):
        found = text
    error, shown_status = error_in(found) or found, str(status)
    if status == 200:  # What a model wrote before the error must not be read as its cause.
        text = to_json(error).decode()
        code = str(error.get("code")) if isinstance(error, dict) else ""
        if re.fullmatch(r"[45]\d\d", code):
            status, shown_status = int(code), f"{code} inside a 200"
    message, text = redact(_message(error), hidden), redact(text).lower()
    detail = f"HTTP {shown_status}: {' '.join(message.split())[:500]}"
    return Refusal(_classify(status, text, provider), detail, text)

"""Says a chat request in the Responses API's words, and its reply in those of a chat.

Callers and the journal see only the chat, so the API that a model needs changes no stored id.
"""

from typing import Any

from memory_toolkits.inference_utils.backend import OUTPUT_LIMIT_NAMES, Json, output_limit
from memory_toolkits.inference_utils.replies import text_of

CHAT_ONLY = ("n", "seed", "stop", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs")
_SMALLEST_LIMIT = 16
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}
_USAGE_NAMES = {
    "input_tokens": "prompt_tokens",
    "input_tokens_details": "prompt_tokens_details",
    "output_tokens": "completion_tokens",
    "output_tokens_details": "completion_tokens_details",
}


def request_for(chat: Json) -> Json:
    body = {"store": False, **with_own_settings(chat)}  # A chat is not kept by default either.
    body["input"] = [item for message in body.pop("messages") for item in _items(message)]
    if tools := body.get("tools"):
        # A chat's tool is strict only if it says so. Here it is unless it says otherwise.
        body["tools"] = [_flattened(tool, strict=False) for tool in tools]
    if isinstance(choice := body.get("tool_choice"), dict):
        body["tool_choice"] = _flattened(choice)
    if response_format := body.pop("response_format", None):
        body["text"] = body.get("text", {}) | {"format": _flattened(response_format)}
    return body


def with_own_settings(request: Json) -> Json:
    """A model's parameters are written as for a chat, whichever API they go to."""
    body = {name: value for name, value in request.items() if name not in OUTPUT_LIMIT_NAMES}
    if limit := output_limit(request):
        body["max_output_tokens"] = max(limit, _SMALLEST_LIMIT)
    for name, group, own_name in (
        ("reasoning_effort", "reasoning", "effort"),
        ("verbosity", "text", "verbosity"),
    ):
        if value := body.pop(name, None):
            body[group] = (body.get(group) or {}) | {own_name: value}
    return body


def as_chat(reply: Json) -> Json:
    output = reply["output"]
    contents = (item.get("content") for item in output if item.get("type") == "message")
    parts = [part for each in contents if isinstance(each, list) for part in each]
    message: Json = {"role": "assistant", "content": text_of(parts) or None}
    if refusals := [part["refusal"] for part in parts if _is_refusal(part)]:
        message["refusal"] = refusals[0]
    if calls := [item for item in output if item.get("type") == "function_call"]:
        message["tool_calls"] = [
            {
                "id": call.get("call_id"),
                "type": "function",
                "function": {"name": call.get("name"), "arguments": call.get("arguments")},
            }
            for call in calls
        ]
    finish = _FINISH_REASONS.get(why_incomplete(reply), "tool_calls" if calls else "stop")
    usage = {_USAGE_NAMES.get(name, name): n for name, n in (reply.get("usage") or {}).items()}
    return {
        **{name: reply.get(name) for name in ("id", "model", "service_tier")},
        "object": "chat.completion",
        "created": int(reply.get("created_at") or 0),
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage or None,
    }


def why_incomplete(reply: Json) -> str:
    details = reply.get("incomplete_details")
    return str(details.get("reason")) if isinstance(details, dict) else ""


def _is_refusal(part: Any) -> bool:
    return isinstance(part, dict) and bool(part.get("refusal"))


def _flattened(tagged: Json, **defaults: Any) -> Json:
    """A chat nests a tool's or a format's fields under the name of its type."""
    kind = tagged.get("type", "")
    return {"type": kind, **defaults, **tagged[kind]} if kind in tagged else tagged


def _items(message: Json) -> list[Json]:
    role, content = message["role"], message.get("content")
    if role == "tool":
        result = {"call_id": message["tool_call_id"], "output": text_of(content)}
        return [{"type": "function_call_output", **result}]
    is_mixed = role != "assistant" and isinstance(content, list)
    content = list(map(_part, message["content"])) if is_mixed else text_of(content)
    calls = [
        {"type": "function_call", "call_id": call["id"], **call["function"]}
        for call in message.get("tool_calls") or ()
    ]
    return calls if calls and not content else [{"role": role, "content": content}, *calls]


def _part(part: Json) -> Json:
    if image := part.get("image_url"):
        detail = image.get("detail", "auto")
        return {"type": "input_image", "image_url": image["url"], "detail": detail}
    if "file" in part:
        return {"type": "input_file", **part["file"]}
    return part | {"type": "input_text"}

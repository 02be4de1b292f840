"""How each provider refuses a request, written from its documentation and its users' reports."""

import json

from tests.support.mock_server import Reply, count_tokens, error_reply, prompt_of


def _is_forced(body):
    return body.get("tool_choice") not in (None, "auto", "none")


def _format(body):
    return body.get("response_format", {}).get("type")


def _openai_responses(body):
    """By the SDK's own description of a request."""
    from openai.types.responses import response_create_params as params

    if unknown := body.keys() - params.ResponseCreateParamsBase.__annotations__.keys():
        return f"Unknown parameter: '{min(unknown)}'."
    if not all({"name", "strict"} <= tool.keys() for tool in body.get("tools", ())):
        return "Missing required parameter: 'tools[0].name'."
    if "temperature" in body:
        return "Unsupported parameter: 'temperature' is not supported with this model."


def openai(body):
    if "input" in body:
        return _openai_responses(body)
    reasons = body.get("reasoning_effort") != "none"
    if "max_tokens" in body:
        return "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    if body.get("tools") and reasons:
        return "Function tools with reasoning_effort are not supported in /v1/chat/completions."
    refused = [name for name in ("temperature", "top_p") if name in body and reasons]
    return refused and f"Unsupported parameter: '{refused[0]}' is not supported with this model."


def anthropic(body):
    if _is_forced(body):
        return "tool_choice: forced tool use is not supported for this model"
    if "temperature" in body and "top_p" in body:
        return "`temperature` and `top_p` cannot both be specified for this model."
    if _format(body) == "json_object":
        return "response_format.type: Input should be 'json_schema'"
    if "maxItems" in json.dumps(body.get("response_format")):
        return "output_config.format.schema: For 'array' type, property 'maxItems' is not supported"


def deepseek(body):
    if _format(body) == "json_schema":
        return "This response_format type is unavailable now"
    if _is_forced(body) and body.get("thinking") != {"type": "disabled"}:
        return "Thinking mode does not support this tool_choice"


def dashscope(body):
    if body.get("enable_thinking") is not False:
        return "parameter.enable_thinking must be set to false for non-streaming calls"
    if _format(body) == "json_schema":
        return "'response_format.type' must be 'text' or 'json_object'"


def vllm(body):
    read, limit = count_tokens(prompt_of(body)), body.get("max_tokens", 0)
    if read + limit > 8192:
        return (
            f"'max_tokens' or 'max_completion_tokens' is too large: {limit}. This model's maximum "
            f"context length is 8192 tokens and your request has {read} input tokens."
        )


def lenient(body):
    return None


# The model, the variable of its key, and its refusals.
CONTRACTS = {
    "openai": ("gpt-6-luna", "OPENAI_API_KEY", openai),
    "azure": ("my-deployment", "AZURE_OPENAI_API_KEY", openai),
    "anthropic": ("claude-sonnet-5-5", "ANTHROPIC_API_KEY", anthropic),
    "gemini": ("gemini-3.5-flash", "GEMINI_API_KEY", lenient),
    "openrouter": ("openai/gpt-4o-mini", "OPENROUTER_API_KEY", lenient),
    "deepseek": ("deepseek-v4-flash", "DEEPSEEK_API_KEY", deepseek),
    "dashscope": ("qwen3-32b", "DASHSCOPE_API_KEY", dashscope),
    "ollama": ("qwen3:8b", None, lenient),
    "vllm": ("Qwen/Qwen3-8B", "VLLM_API_KEY", vllm),
}


def refuse_as(server, refusals):
    def intercept(request):
        complaint = request.route != "embeddings" and refusals(request.body)
        return error_reply(400, complaint) if complaint else None

    server.intercept = intercept


def capable_reply(body):
    """To `check-model`'s requests."""
    if body.get("tools"):
        return Reply(tool_calls=[("save_fact", {"fact": "Mira moved to Porto."})])
    return {"cities": ["Porto"]} if "cities" in prompt_of(body) else "OK"

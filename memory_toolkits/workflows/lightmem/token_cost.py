"""The toolkit's token file: construction's chat calls by model and operation."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.storage import from_json, write_atomically
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.calls.journal import read_journal
from memory_toolkits.planning.plan import Build
from memory_toolkits.workflows.lightmem.search_file import indented

_WINDOW_SIZE = 100_000  # The toolkit's bound on `histories`. Here none is dropped.

Histories = dict[str, dict[str, list[Json]]]  # By model and operation.


def read_token_cost(path: Path) -> Histories:
    """The calls in an existing file, which a later construction adds to."""
    if not path.exists():
        return {}
    try:
        return {
            model: {name: list(state["histories"]) for name, state in operations.items()}
            if "histories" not in operations
            else {}
            for model, operations in from_json(path.read_bytes()).items()
        }
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} exists and is not a token file. Choose another --token-cost-save-filename."
        ) from None


def write_token_cost(path: Path, build: Build, generations: Mapping[str, Path]) -> None:
    """A trajectory's calls replace those already listed for it, so nothing counts twice."""
    histories = read_token_cost(path)
    histories.setdefault(build.config.llm_model or "", {})
    for operations in histories.values():
        for calls in operations.values():
            calls[:] = [
                call
                for call in calls
                if call.get("run_id") != build.id or call.get("trajectory_id") not in generations
            ]
    for trajectory_id, generation in generations.items():
        for model, operation, call in _calls(build, generation):
            call |= {"run_id": build.id, "trajectory_id": trajectory_id}
            histories.setdefault(model, {}).setdefault(operation, []).append(call)
    content = {
        model: {name: _state(calls) for name, calls in operations.items()} or _state([])
        for model, operations in histories.items()
    }
    write_atomically(path, indented(content) + b"\n")


def _calls(build: Build, generation: Path) -> Iterator[tuple[str, str, Json]]:
    for record in read_journal(generation / "journal" / "construction"):
        if usage := record.get("usage"):
            request, reply = record["request"], record["reply"]
            operation = build.layer.toolkit_operations.get(usage["operation"], "generation")
            seconds = usage.get("seconds", 0.0)
            sent = datetime.fromisoformat(record["time"])
            said = [choice["message"] for choice in reply.get("choices", ())] or reply.get("output")
            call = {
                "input": {
                    "messages": request.get("messages", request.get("input")),
                    "metadata": {"op_type": operation},
                    "timestamp": sent.isoformat(),
                    "input_tokens": usage.get("input_tokens", 0),
                },
                "output": {
                    "messages": said,
                    "timestamp": (sent + timedelta(seconds=seconds)).isoformat(),
                    "output_tokens": usage.get("output_tokens", 0),
                },
                "elapsed": seconds,
                "function_name": usage["operation"],
                "is_success": "error" not in record,
                "estimated": usage.get("estimated", False),
            }
            yield usage["model"], operation, call


def _state(calls: list[Json]) -> dict[str, Any]:
    read = sum(call["input"]["input_tokens"] for call in calls)
    written = sum(call["output"]["output_tokens"] for call in calls)
    seconds, count = sum(call["elapsed"] for call in calls), len(calls)
    divisor = count or 1
    return {
        "input_tokens": read,
        "output_tokens": written,
        "total_tokens": read + written,
        "total_count": count,
        "total_time": seconds,
        "average_input_tokens": read / divisor,
        "average_output_tokens": written / divisor,
        "average_tokens_per_call": (read + written) / divisor,
        "average_time_per_call": seconds / divisor,
        "window_size": _WINDOW_SIZE,
        "histories": calls,
    }

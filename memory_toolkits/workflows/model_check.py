"""Tries a model on a few tiny requests of the kinds that layers make."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel, Field

from memory_toolkits.core.errors import InputError, ItemError, MemtkError
from memory_toolkits.core.results import Usage
from memory_toolkits.inference_utils.accounting.prices import PriceTable
from memory_toolkits.inference_utils.accounting.usage import (
    Tally,
    describe_parameters,
    merge_parameters,
)
from memory_toolkits.inference_utils.backend import CHAT, Json
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.embedder import Embedder
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.secrets import redact
from memory_toolkits.layers.registry import BUILT_IN, find_layer, make_config
from memory_toolkits.planning.commands import CheckModel

_SENTENCE = "Mira moved to Porto."
_TOOL: Json = {
    "name": "save_fact",
    "description": "Saves one fact.",
    "parameters": {
        "type": "object",
        "properties": {"fact": {"type": "string"}},
        "required": ["fact"],
    },
}


class _Cities(BaseModel):
    cities: list[str] = Field(max_length=3)  # With a bound, as the layers' schemas have.


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool | None  # None: a run works without it.
    detail: str


@dataclass
class ModelReport:
    model: str
    findings: list[Finding] = field(default_factory=list)
    layers: dict[str, bool] = field(default_factory=dict)  # Whether each can run on a chat model.
    usage: list[Usage] = field(default_factory=list)
    dollars: float | None = None

    @property
    def ok(self) -> bool:
        return all(finding.ok is not False for finding in self.findings)

    @classmethod
    def joined(cls, reports: Sequence["ModelReport"]) -> "ModelReport":
        dollars = [each.dollars for each in reports]
        return cls(
            ", ".join(each.model for each in reports),
            [finding for each in reports for finding in each.findings],
            reports[0].layers,
            [usage for each in reports for usage in each.usage],
            None if None in dollars else sum(filter(None, dollars)),
        )


def check_models(options: CheckModel) -> Iterator[ModelReport]:
    """A missing key or extra raises. A model that cannot be reached has no further findings."""
    named = [(options.name, False), (options.llm_model, False), (options.embedder, True)]
    if not (models := [(options.model(name), embeds) for name, embeds in named if name]):
        raise InputError("Name a chat model, or an embedder with --embedder.")
    for model, embeds in models:
        with TemporaryDirectory() as folder, Gateway(options) as gateway:
            gateway.require(model)
            gateway.resources.keep_ledger(Path(folder), ["check"])  # It enforces the spend cap.
            yield _check(model, gateway.resources, embeds)


def _check(model: ModelSpec, resources: Resources, embeds: bool) -> ModelReport:
    report, spent = ModelReport(model.id), Tally()
    trials = (
        {"embedding": _embed} if embeds else {"chat": _chat, "schema": _schema, "tool call": _tool}
    )
    for name, trial in trials.items():
        report.findings.append(_attempt(name, trial, model, resources, spent))
        if not report.findings[0].ok:
            break
    report.usage = spent.totals()
    report.dollars = resources.prices.total(report.usage)
    if report.findings[0].ok:
        if addresses := sorted({each.address for each in model.endpoints}):
            report.findings.insert(0, Finding("key", True, f"accepted at {', '.join(addresses)}"))
        report.findings += _accounts(report.usage, resources.prices)
        if not embeds:
            report.layers = _layers({each.name for each in report.findings if each.ok})
    return report


def _attempt(
    name: str,
    trial: Callable[[Scope, ModelSpec], str],
    model: ModelSpec,
    resources: Resources,
    spent: Tally,
) -> Finding:
    """On a gateway of its own, since a refusal of tools would stop a run."""
    with Gateway(shared=resources) as gateway, Scope(gateway) as scope:
        try:
            return Finding(name, True, trial(scope, model))
        except MemtkError as error:
            return Finding(name, False, redact(str(error)))
        finally:
            for usage in gateway.spent.totals():
                spent.add(usage)


def _chat(scope: Scope, model: ModelSpec) -> str:
    request: Json = {"messages": [{"role": "user", "content": "Reply with the word OK."}]}
    request |= {"max_tokens": 32, "temperature": 0.0}
    choice = ChatModel(scope, model).send(CHAT, request, operation="chat")["choices"][0]
    if not (text := choice["message"].get("content")):  # It may have thought, and now gets room.
        text = ChatModel(scope, model).ask("Reply with the word OK.", operation="chat")
    return f"it replied {text.strip()[:60]!r}"


def _schema(scope: Scope, model: ModelSpec) -> str:
    prompt = f'{_SENTENCE}\nList the cities named above, as JSON with the key "cities".'
    reply = ChatModel(scope, model).ask_json(prompt, _Cities, operation="schema", max_tokens=64)
    return f"it replied {reply.model_dump_json()[:60]}"


def _tool(scope: Scope, model: ModelSpec) -> str:
    request = {
        "messages": [{"role": "user", "content": f"Save this fact: {_SENTENCE}"}],
        "tools": [{"type": "function", "function": _TOOL}],
        "tool_choice": "required",
        "max_tokens": 128,
    }
    reply = ChatModel(scope, model).send(CHAT, request, operation="tool call")
    with suppress(KeyError, IndexError, TypeError, ValueError):
        call = reply["choices"][0]["message"]["tool_calls"][0]["function"]
        if call["name"] == _TOOL["name"] and "fact" in json.loads(call["arguments"]):
            return f"it called {call['name']}"
    raise ItemError("it made no usable call when told to call a tool")


def _embed(scope: Scope, model: ModelSpec) -> str:
    embedder = Embedder(scope, model)
    size = embedder.embed([_SENTENCE, "The kettle is on."]).shape[1]
    prefixes = vars(embedder.prefixes).items()
    return ", ".join([f"{size} dimensions", *(f"{k} prefix {v!r}" for k, v in prefixes if v)])


def _accounts(usage: list[Usage], prices: PriceTable) -> Iterator[Finding]:
    if any(each.estimated for each in usage):
        yield Finding("usage", None, "the server reports none, so token counts will be estimates")
    else:
        read = sum(each.input_tokens + each.embedding_tokens for each in usage)
        written = sum(each.output_tokens for each in usage)
        yield Finding("usage", True, f"{read:,} tokens read and {written:,} written")
    if price := prices.price(usage[0]):
        yield Finding(
            "price", True, f"${price.input:g} in and ${price.output:g} out per million tokens"
        )
    else:
        yield Finding("price", None, "unknown, so --max-cost needs --prices")
    if sent := merge_parameters(*(each.parameters for each in usage)):
        yield Finding("sent", True, describe_parameters(sent))


def _layers(abilities: set[str]) -> dict[str, bool]:
    can_run = {}
    for name in BUILT_IN:
        with suppress(MemtkError):  # A layer that needs settings of its own is left out.
            config = make_config(find_layer(name)[1], {})
            if config.uses_tools():
                can_run[name] = "tool call" in abilities
            else:
                asks = config.uses_llm("construction") or config.uses_llm("search")
                can_run[name] = "schema" in abilities or not asks
    return can_run

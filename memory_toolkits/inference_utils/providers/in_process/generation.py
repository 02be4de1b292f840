"""One call of transformers' `generate` for several requests, each with its own settings."""

from collections.abc import Callable
from typing import Any

import llguidance
import torch
from transformers.modeling_outputs import BaseModelOutput

from memory_toolkits.core.errors import FatalError
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.providers.in_process.chat_bodies import (
    GRAMMAR_OPTIONS,
    ChatRequest,
    loop_start,
)


def json_matcher(vocabulary: Any, schema: Json) -> Any:
    grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=GRAMMAR_OPTIONS)
    matcher = llguidance.LLMatcher(vocabulary, grammar, log_level=0)
    if matcher.is_error():
        raise FatalError(f"Decoding cannot follow this JSON schema: {matcher.get_error()}")
    return matcher


class Reply:
    """One row of a batch: how its tokens are chosen, and when it ends."""

    def __init__(
        self, request: ChatRequest, prompt: list[int], budget: int, stops: set[int], matcher: Any
    ) -> None:
        self.prompt = prompt
        self.budget = budget
        self.tokens: list[int] = []
        self.finish_reason: str | None = None
        self._request = request
        self._stops = stops
        self._matcher = matcher
        self._random = torch.Generator().manual_seed(request.seed)

    def advance(self, logits: Any) -> int:
        """Choose the next token, and see whether the reply is over."""
        token, matcher = self._choose(logits.cpu()), self._matcher
        if token in self._stops:
            self.finish_reason = "stop"
            return token
        self.tokens.append(token)
        if matcher is not None and not matcher.consume_token(token):
            raise FatalError(f"Constrained decoding failed: {matcher.get_error()}")
        if matcher is not None and matcher.is_stopped():
            self.finish_reason = "stop"
        elif len(self.tokens) >= self.budget:
            self.finish_reason = "length"
        return token

    def _choose(self, logits: Any) -> int:
        if self._matcher is not None:
            allowed = torch.frombuffer(
                bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8
            )
            logits = logits.masked_fill(allowed[: len(logits)] == 0, -torch.inf)
        if self._request.temperature <= 0:
            return int(logits.argmax())
        chances = (logits / self._request.temperature).softmax(-1)
        if self._request.top_p < 1:
            ordered, order = chances.sort(descending=True)
            chances[order[ordered.cumsum(-1) - ordered >= self._request.top_p]] = 0
        return int(torch.multinomial(chances, 1, generator=self._random))


class ReaderReply(Reply):
    """Free text of an encoder-decoder, which is never blank and ends where it begins to loop.

    Asked again, these small models give the same blank or the same endless loop.
    """

    def __init__(
        self,
        request: ChatRequest,
        prompt: list[int],
        budget: int,
        stops: set[int],
        decode: Callable[[list[int]], str],
        loop_tokens: int | None = None,
    ) -> None:
        super().__init__(request, prompt, budget, stops, matcher=None)
        self._decode = decode
        self._loop_tokens = loop_tokens

    def advance(self, logits: Any) -> int:
        if not self._decode(self.tokens).strip():
            logits[[*self._stops, *self.tokens]] = -torch.inf
        token = super().advance(logits)
        if (start := loop_start(self.tokens, self._loop_tokens)) is not None:
            del self.tokens[start:]
            self.finish_reason = "stop"
        return token


def generate(model: Any, replies: list[Reply], on_finish: Callable[[Reply], None]) -> None:
    """Write the replies together, and hand each over as soon as it ends."""

    def choose(_tokens: Any, scores: Any) -> Any:
        # `generate` has one temperature and one seed for a batch, so each row chooses for itself.
        chosen = torch.full_like(scores, -torch.inf)
        for row, reply in enumerate(replies):
            if not reply.finish_reason:
                chosen[row, reply.advance(scores[row])] = 0
                if reply.finish_reason:
                    on_finish(reply)
        return chosen

    def finished(tokens: Any, _scores: Any, **_: Any) -> Any:
        return torch.tensor([bool(reply.finish_reason) for reply in replies], device=tokens.device)

    prompts = [torch.tensor(reply.prompt, device=model.device) for reply in replies]
    with torch.inference_mode():
        model.generate(
            **_inputs(model, prompts),
            max_new_tokens=max(reply.budget for reply in replies),
            logits_processor=[choose],
            stopping_criteria=[finished],
        )


def _inputs(model: Any, prompts: list[Any]) -> dict[str, Any]:
    def padded(rows: list[Any]) -> Any:
        side = "right" if model.config.is_encoder_decoder else "left"
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)

    mask = padded([torch.ones_like(prompt) for prompt in prompts])
    if model.config.is_encoder_decoder and model.device.type == "cpu":
        # One prompt keeps a CPU busy, so a batch would only add padding and masks to the encoder.
        encoder = model.get_encoder()
        states = [encoder(input_ids=prompt[None]).last_hidden_state[0] for prompt in prompts]
        return {"encoder_outputs": BaseModelOutput(padded(states)), "attention_mask": mask}
    return {"input_ids": padded(prompts), "attention_mask": mask}

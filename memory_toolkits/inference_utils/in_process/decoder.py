"""Runs a causal model over several drafts at once. Drafts join and leave between steps."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import DynamicCache, DynamicLayer

from memory_toolkits.inference_utils.in_process.drafts import Draft

# Attention keys and values by layer, each of shape (drafts, heads, tokens, width).
States = list[tuple[Any, Any]]

MAX_DRAFTS = 16
MAX_BATCH_TOKENS = 16_384  # With padding. It bounds memory; a lone draft may be longer.
PREFIX_CACHE_BYTES = 512 * 2**20
_PROMPT_CHUNK = 512
_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")


class PrefixCache:
    """The states of recent prompts, so that instructions or a history they share are read once."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, ...], States] = {}

    def longest(self, tokens: list[int]) -> tuple[int, States]:
        """How many of the leading tokens are known, and their states."""
        shared = {known: _shared_length(known, tokens) for known in self._entries}
        best = max(shared, key=shared.__getitem__, default=None)
        if best is None or not shared[best]:
            return 0, []
        states = self._entries[best] = self._entries.pop(best)
        return shared[best], _each(states, lambda state: state[:, :, : shared[best]])

    def add(self, tokens: list[int], states: States) -> None:
        self._entries[tuple(tokens)] = states
        while len(self._entries) > 1 and self._bytes() > PREFIX_CACHE_BYTES:
            del self._entries[next(iter(self._entries))]

    def _bytes(self) -> int:
        return sum(k.nbytes + v.nbytes for states in self._entries.values() for k, v in states)


class Decoder:
    """For models with full attention in every layer, whose states can be sliced and padded."""

    def __init__(self, model: Any, check_open: Callable[[], None]) -> None:
        self.drafts: list[Draft] = []
        self._model = model
        self._check_open = check_open
        self._cache: Any = None  # Padded on the left to the longest draft.
        self._prefixes = PrefixCache()
        arguments = inspect.signature(model.forward).parameters  # Renamed within transformers 5.
        self._cache_argument = next(name for name in _CACHE_ARGUMENTS if name in arguments)

    def has_room(self, draft: Draft) -> bool:
        drafts = [*self.drafts, draft]
        padded = len(drafts) * max(each.longest for each in drafts)
        return not self.drafts or (len(drafts) <= MAX_DRAFTS and padded <= MAX_BATCH_TOKENS)

    def add(self, draft: Draft) -> None:
        """Read the prompt alone, which wastes nothing on padding, and join the batch."""
        draft.read, known = self._prefixes.longest(draft.tokens[:-1])
        cache = DynamicCache(known or None)
        tokens = list(draft.tokens)
        while draft.read < len(tokens):
            self._check_open()
            self._forward([draft], min(_PROMPT_CHUNK, len(tokens) - draft.read), cache)
        self._prefixes.add(tokens, _states(cache))
        self._cache = _stack(self._cache, cache) if self.drafts else cache
        self.drafts.append(draft)

    def step(self) -> None:
        """Read what all drafts have ready: one token, or a run that the grammar forced."""
        width = min(len(draft.unread) for draft in self.drafts)
        self._forward(self.drafts, width, self._cache)

    def pop_finished(self) -> list[Draft]:
        finished = [draft for draft in self.drafts if draft.finish_reason]
        rows = [row for row, draft in enumerate(self.drafts) if not draft.finish_reason]
        self.drafts = [self.drafts[row] for row in rows]
        if not rows:
            self._cache = None
        elif finished:
            length = max(draft.read for draft in self.drafts)
            kept = _each(_states(self._cache), lambda state: state[rows, :, -length:])
            self._cache = DynamicCache(kept)
        return finished

    def _forward(self, drafts: list[Draft], width: int, cache: Any) -> None:
        device = self._model.device
        read = torch.tensor([[draft.read] for draft in drafts], device=device)
        cached = max(draft.read for draft in drafts)
        logits = self._model(
            input_ids=torch.tensor([draft.unread[:width] for draft in drafts], device=device),
            attention_mask=(torch.arange(cached + width, device=device) >= cached - read).long(),
            position_ids=read + torch.arange(width, device=device),
            use_cache=True,
            logits_to_keep=1,
            **{self._cache_argument: cache},
        ).logits
        for draft, row in zip(drafts, logits[:, -1], strict=True):
            draft.advance(width, row)


class SerialDecoder(Decoder):
    """One draft at a time, for models with sliding windows or recurrent layers."""

    def has_room(self, draft: Draft) -> bool:
        return not self.drafts

    def add(self, draft: Draft) -> None:
        self._cache = DynamicCache(config=self._model.config)
        self._forward([draft], len(draft.tokens), self._cache)
        self.drafts.append(draft)

    def step(self) -> None:
        self._forward(self.drafts, 1, self._cache)


def make_decoder(model: Any, check_open: Callable[[], None]) -> Decoder:
    layers = DynamicCache(config=model.config).layers
    plain = all(type(layer) is DynamicLayer for layer in layers)
    return (Decoder if plain else SerialDecoder)(model, check_open)


def _shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def _states(cache: Any) -> States:
    return [(layer.keys, layer.values) for layer in cache.layers]


def _each(states: States, change: Callable[[Any], Any]) -> States:
    return [(change(keys), change(values)) for keys, values in states]


def _stack(first: Any, second: Any) -> Any:
    length = max(first.get_seq_length(), second.get_seq_length())

    def pad(state: Any) -> Any:
        return torch.nn.functional.pad(state, (0, 0, length - state.shape[2], 0))

    layers = zip(_each(_states(first), pad), _each(_states(second), pad), strict=True)
    return DynamicCache([(torch.cat([a[0], b[0]]), torch.cat([a[1], b[1]])) for a, b in layers])

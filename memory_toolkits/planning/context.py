"""What the answering model is shown of a question's memories."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from memory_toolkits.core.results import context_text
from memory_toolkits.workspace.outputs import FoundMemory

_SHORTEST_USEFUL_PART = 32  # In tokens. Less holds little more than a date and a speaker.
_LONGEST_WORD = 30


@dataclass(frozen=True)
class Context:
    retrieved: Sequence[int]  # In the layer's order.
    cut: list[int]  # Those that are not shown whole.
    tokens: int
    shortened: tuple[int, int] | None = None  # One of those, and how many of its characters fit.

    @property
    def shown(self) -> list[int]:
        cut = set(self.cut)
        return [index for index in self.retrieved if index not in cut]


class ContextBuilder:
    def __init__(self, memories: Sequence[FoundMemory], count_tokens: Callable[[str], int]) -> None:
        self._memories, self._count = memories, count_tokens
        count = cache(count_tokens)
        self._sizes = [count(memory.shown) + 1 for memory in memories]  # With its line break.

    def fit(self, retrieved: Sequence[int], budget: int | None) -> Context:
        """The ranked memories in order, then the rest by score. The first too big is shortened.

        Skipping to a smaller one would let a budget reorder a layer's ranking.
        """
        tokens = sum(self._sizes[index] for index in retrieved)
        if budget is None or tokens <= budget:
            return Context(retrieved, [], tokens)

        def priority(index: int) -> tuple[bool, float]:
            memory = self._memories[index]
            return not memory.ranked, 0.0 if memory.ranked else -(memory.score or 0.0)

        times, tokens, shortened = Counter(retrieved), 0, None
        for index in sorted(times, key=priority):
            if tokens + (size := self._sizes[index] * times[index]) > budget:
                room = budget - tokens
                if room >= _SHORTEST_USEFUL_PART or not tokens:
                    start = self._start(self._memories[index].shown, room - 1)
                    shortened = (index, len(start)) if start else None
                    tokens += self._count(start) + 1 if start else 0
                break
            tokens += size
            del times[index]
        return Context(retrieved, [i for i in retrieved if i in times], tokens, shortened)

    def text(self, context: Context) -> str:
        return context_text(self._memories, context.retrieved, context.cut, context.shortened)

    def _start(self, text: str, tokens: int) -> str:
        """Never part of a word or a number, unless the script has no spaces."""
        length = bisect_right(range(1, len(text)), tokens, key=lambda n: self._count(text[:n]))
        while length and self._count(start := _whole_words(text, length)) > tokens:
            length -= 1  # A shorter text can have more tokens.
        return start if length else ""


def _whole_words(text: str, length: int) -> str:
    space = text.rfind(" ", max(length - _LONGEST_WORD, 1), length + 1)
    return text[: space if space > 0 else length]

"""The agent's tools. Its files are views of a list of turns, so no name reaches the disk."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Annotated

import regex
from pydantic import BeforeValidator, WithJsonSchema

from memory_toolkits.core.types import Turn, format_time
from memory_toolkits.layers.classic.tool_calls import Declared, Numbers, Refused, Text

_GREP_SECONDS = 5.0
_LONGEST_PATTERN, _MOST_REPEATS = 500, 10_000  # Compiling unrolls repeats, and has no timeout.
_EXCERPT = 500  # Characters of a long line, among search results.


def file_name(turn: Turn) -> str:
    return f"session-{turn.session:03}.txt"


@dataclass
class Files:
    """One question's view. A turn is a line, and lines are numbered from 1 across all files."""

    turns: Sequence[Turn]
    most_matches: int
    nearest: Callable[[str], list[int]]
    matched: list[int] = field(default_factory=list)  # The lines that searches have found.

    def show(self, numbers: Iterable[int], around: dict[int, int] | None = None) -> str:
        """Under their files' names. With `around`, a long line is cut around that place in it."""
        shown, heading = [], ""
        for number in numbers:
            turn = self.turns[number - 1]
            when = f" ({format_time(turn.time)})" if turn.time else ""
            if heading != (heading := f"== {file_name(turn)}{when}"):
                shown.append(heading)
            text = turn.spoken
            if around is not None and len(text) > _EXCERPT:
                start = max(around.get(number, 0) - _EXCERPT // 2, 0)
                text = f"{turn.speaker}: [cut] " * bool(start) + f"{text[start:][:_EXCERPT]} [cut]"
            shown.append(f"#{number} {' '.join(text.split())}")
        return "\n".join(shown)


class Look(Declared):
    page: Annotated[int, BeforeValidator(lambda page: page or 1)] = 1

    @abstractmethod
    def run(self, files: Files) -> str: ...


class ListFiles(Look):
    """List the files, each with its date and its range of line numbers. Pages count from 1."""

    tool_name = "list_files"

    def run(self, files: Files) -> str:
        listed = []
        for name, group in groupby(enumerate(files.turns, 1), lambda line: file_name(line[1])):
            (first, turn), *rest = group
            when = f" ({format_time(turn.time)})" if turn.time else ""
            listed.append(f"{name}{when}: #{first} to #{first + len(rest)}")
        return "\n".join(listed)


class Grep(Look):
    """Find the lines that match a regular expression, in any case, oldest first, each with the
    line before and after it. `file` is a file's name, or empty for all. Pages count from 1."""

    tool_name = "grep"
    pattern: Text
    file: str = ""

    def run(self, files: Files) -> str:
        lines = [
            line for line in enumerate(files.turns, 1) if self.file in ("", file_name(line[1]))
        ]
        if not lines:
            raise Refused("there is no such file")
        if not (places := self._places(lines)):
            return "No line matches."
        shown = list(places)[: files.most_matches]
        files.matched += shown
        near = {n + step for n in shown for step in (-1, 0, 1) if 0 < n + step <= len(files.turns)}
        heading = f"Matching lines: {len(places)}."
        if len(shown) < len(places):
            heading += f" Cut to the first {len(shown)}: narrow the pattern, or name a file."
        return f"{heading}\n{files.show(sorted(near), places)}"

    def _places(self, lines: list[tuple[int, Turn]]) -> dict[int, int]:
        """Where each matching line first matches."""
        counts = regex.findall(r"\{(\d+)", "".join(self.pattern[:_LONGEST_PATTERN].split()))
        repeats = math.prod(max(int(count), 1) for count in counts)
        if len(self.pattern) > _LONGEST_PATTERN or repeats > _MOST_REPEATS:
            raise Refused("the pattern is too large")
        places, end = {}, time.monotonic() + _GREP_SECONDS
        try:
            pattern = regex.compile(self.pattern, regex.IGNORECASE | regex.DOTALL)
            for number, turn in lines:
                if found := pattern.search(turn.spoken, timeout=max(end - time.monotonic(), 1e-6)):
                    places[number] = found.start()
        except (TimeoutError, MemoryError, RecursionError):
            raise Refused("the pattern takes too long. Use a simpler one") from None
        except (regex.error, ValueError, KeyError) as error:
            raise Refused(f"bad pattern: {error}") from None
        return places


class Read(Look):
    """Read the lines from number `first` to number `last` in full. Pages count from 1."""

    tool_name = "read"
    first: int
    last: int

    def run(self, files: Files) -> str:
        if not (numbers := range(max(self.first, 1), min(self.last, len(files.turns)) + 1)):
            raise Refused(f"the lines go from 1 to {len(files.turns)}")
        return files.show(numbers)


class Search(Look):
    """Find the lines nearest in meaning to a text, nearest first. Pages count from 1."""

    tool_name = "search"
    query: Text

    def run(self, files: Files) -> str:
        files.matched += (found := files.nearest(self.query))
        return files.show(found, {}) or "No line matches."


class Finish(Declared):
    """End the search with the numbers of the lines that are needed to answer the question, the
    most useful first. The list may be empty."""

    tool_name = "finish"
    lines: Numbers


class Answer(Declared):
    """End the search with your answer, in as few words as will do, or say that the files do not
    tell."""

    tool_name = "finish"
    answer: Annotated[Text, BeforeValidator(str), WithJsonSchema({"type": "string"})]

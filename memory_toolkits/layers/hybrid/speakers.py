"""Whom a question is about."""

import re
from array import array
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from memory_toolkits.core.types import Turn
from memory_toolkits.layers.hybrid.keywords import UNSPACED
from memory_toolkits.layers.hybrid.store import Scores

_LETTER = rf"[^\W{UNSPACED}]"
_MODAL = "(?:can|could|would|will|should)"
_REQUEST = re.compile(rf"\b(?:{_MODAL} you|do you|you {_MODAL})\b", re.IGNORECASE)
FIRST_PERSON = re.compile(r"\b(?:i|im|ive|me|my|we|our)\b", re.IGNORECASE)
SECOND_PERSON = re.compile(r"\b(?:you|your|yours)\b", re.IGNORECASE)
_GREETED = re.compile(r"\b(?i:hi|hey|hello|thanks|thank you),? ([A-Z][a-z]+) *(?:[,.!?]|$)")
_GREETINGS_FOR_A_NICKNAME = 3


class Speakers:
    def __init__(self, stop_words: Collection[str]) -> None:
        self._stop_words = stop_words
        self._numbers: dict[str, int] = {}  # By name.
        self._speakers = array("i")
        self._is_assistant = array("b")
        self._greetings: Counter[tuple[int, str]] = Counter()  # By who greets, and by what name.
        self._known_patterns: list[tuple[int, re.Pattern[str]]] | None = None

    def add(self, turn: Turn) -> None:
        greeted = _GREETED.findall(turn.text)
        if greeted or turn.speaker not in self._numbers:
            self._known_patterns = None
        number = self._numbers.setdefault(turn.speaker, len(self._numbers))
        self._speakers.append(number)
        self._is_assistant.append(turn.role == "assistant")
        self._greetings.update((number, name) for name in greeted)

    @property
    def is_assistant(self) -> NDArray[np.bool_]:
        return np.array(self._is_assistant).astype(bool)

    @property
    def are_two(self) -> bool:
        """Then a name in a turn addresses the other. In a group it may speak of a third."""
        return len(self._numbers) == 2

    def asked_about(self, question: str) -> Scores:
        """1 for the turns of those whom the question names. In a chat, the user needs no naming."""
        named = np.zeros(len(self._numbers), dtype=bool)
        for number, pattern in self._patterns():
            named[number] |= any(map(self._may_be_name, pattern.finditer(question)))
        asked, is_assistant = named[np.array(self._speakers)], self.is_assistant
        if is_assistant.any():
            if not asked[~is_assistant].any():
                asked |= ~is_assistant
            # "Can you list my plans?" only asks for help. "What did you list?" is about the helper.
            if SECOND_PERSON.search(_REQUEST.sub("", question)):
                asked |= is_assistant
        return np.asarray(asked, dtype=np.float64)

    def masked(self, question: str) -> str:
        """The question without speakers' names, which draw an embedding to mere greetings."""

        def blank(match: re.Match[str]) -> str:
            # In lower case, "bill" or "rose" may be the very thing that is asked about.
            return " " if self._may_be_name(match) and not match[0].islower() else match[0]

        rest = question
        for _, pattern in self._patterns():
            rest = pattern.sub(blank, rest)
        return " ".join(rest.split()) if rest != question and re.search(r"\w", rest) else question

    def _patterns(self) -> list[tuple[int, re.Pattern[str]]]:
        """Each speaker's name, and what the other of two keeps calling them."""
        if self._known_patterns is None:
            # In a chat with an assistant, a greeting is often part of a draft to someone else.
            are_friends = self.are_two and not self.is_assistant.any()
            names = [name for name in self._numbers if name.strip()]
            patterns = [(self._numbers[name], _name_pattern(name, names)) for name in names]
            self._known_patterns = patterns + [
                (1 - greeter, re.compile(rf"\b(?P<name>{name})(?:['’]s)?\b"))
                for (greeter, name), count in self._greetings.items()
                if are_friends
                and count >= _GREETINGS_FOR_A_NICKNAME
                and not any(pattern.search(name) for _, pattern in patterns)
            ]
        return self._known_patterns

    def _may_be_name(self, match: re.Match[str]) -> bool:
        """A name that is also a stop word, such as Will, needs a capital in mid-sentence."""
        if match["name"].lower() not in self._stop_words:
            return True
        return match.start() > 0 and not match["name"].islower()


def _name_pattern(speaker: str, everyone: Sequence[str]) -> re.Pattern[str]:
    """The whole name, or a longer word of it that nobody shares, with any possessive ending."""
    shared = {word for other in everyone if other != speaker for word in other.casefold().split()}
    words = speaker.split()
    # "Speaker 1" and "Agent B" are labels: their first word singles out nobody.
    is_label = any(len(word) <= 2 or not word.isalpha() for word in words)
    own = [] if is_label else [word for word in words if word.casefold() not in shared]
    choices = "|".join(map(re.escape, [speaker.strip(), *own]))
    return re.compile(rf"(?<!{_LETTER})(?P<name>{choices})(?:['’]s)?(?!{_LETTER})", re.IGNORECASE)

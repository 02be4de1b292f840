"""Whom a question is about."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from memory_toolkits.core.types import Turn
from memory_toolkits.layers.hybrid.keywords import UNSPACED
from memory_toolkits.layers.hybrid.store import Scores

_LETTER = rf"[^\W{UNSPACED}]"
_MODAL = "(?:can|could|would|will|should)"
_REQUEST = re.compile(rf"\b(?:{_MODAL} you|do you|you {_MODAL})\b", re.IGNORECASE)
_SECOND_PERSON = re.compile(r"\b(?:you|your|yours)\b", re.IGNORECASE)


class Speakers:
    def __init__(self, turns: Sequence[Turn], stop_words: Collection[str]) -> None:
        self._speakers = np.array([turn.speaker for turn in turns], dtype=object)
        self.is_assistant = np.array([turn.role == "assistant" for turn in turns])
        self._stop_words = stop_words
        names = sorted({turn.speaker for turn in turns if turn.speaker.strip()})
        self._patterns = {name: _name_pattern(name, names) for name in names}

    def asked_about(self, question: str) -> Scores:
        """1 for the turns of those whom the question names. In a chat, the user needs no naming."""
        asked = np.zeros(len(self._speakers), dtype=bool)
        for speaker, pattern in self._patterns.items():
            if any(map(self._may_be_name, pattern.finditer(question))):
                asked |= self._speakers == speaker
        if self.is_assistant.any():
            if not asked[~self.is_assistant].any():
                asked |= ~self.is_assistant
            # "Can you list my plans?" only asks for help. "What did you list?" is about the helper.
            if _SECOND_PERSON.search(_REQUEST.sub("", question)):
                asked |= self.is_assistant
        return asked.astype(np.float64)

    def masked(self, question: str) -> str:
        """The question without speakers' names, which draw an embedding to mere greetings."""

        def blank(match: re.Match[str]) -> str:
            # In lower case, "bill" or "rose" may be the very thing that is asked about.
            return " " if self._may_be_name(match) and not match[0].islower() else match[0]

        rest = question
        for pattern in self._patterns.values():
            rest = pattern.sub(blank, rest)
        return " ".join(rest.split()) if rest != question and re.search(r"\w", rest) else question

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

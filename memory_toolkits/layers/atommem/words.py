"""Keywords and people's names, as they are cleaned and compared."""

import re
import string
from collections.abc import Iterable
from typing import TypeVar

ItemT = TypeVar("ItemT")

ROLES = frozenset({"user", "assistant", "system"})  # What a chat calls those who have no name.
FIRST_PERSON = frozenset({"i", "me", "my", "mine", "myself"})
_PRONOUNS = FIRST_PERSON | {"you", "he", "him", "she", "her", "it", "we", "us", "they", "them"}

# `#` and `+` stay, or C# and C++ would both become C.
_WRAPPING = re.sub("[#+]", "", string.punctuation) + " “”‘’«»„…。，、「」（）"


def distinct(items: Iterable[ItemT]) -> tuple[ItemT, ...]:
    return tuple(dict.fromkeys(items))


def words_of(text: str) -> list[str]:
    """The words, without case or punctuation."""
    return re.findall(r"\w+", text.casefold())


def clean_keywords(keywords: Iterable[str], most: int) -> tuple[str, ...]:
    cleaned = (_trim(keyword).casefold() for keyword in keywords)
    return distinct(filter(None, cleaned))[:most]


def fold_names(people: Iterable[str]) -> frozenset[str]:
    return frozenset(name.casefold() for name in people)


def clean_names(names: Iterable[str]) -> tuple[str, ...]:
    """Each person once, in the first spelling given. "The user" is `user`."""
    by_folded: dict[str, str] = {}
    for name in filter(None, map(_trim, names)):
        role = name.casefold().removeprefix("the ")
        spelling = role if role in ROLES else name
        by_folded.setdefault(spelling.casefold(), spelling)
    return tuple(by_folded.values())


def people_named(names: Iterable[str], text: str) -> tuple[str, ...]:
    """Those of `names` that `text` does name. Models list pronouns and bystanders too."""
    return tuple(
        name
        for name in clean_names(names)
        if name.casefold() not in _PRONOUNS and _mentions(text, name)
    )


def _mentions(text: str, name: str) -> bool:
    # Latin letters alone mark a word's edge, since some scripts put no space around a name.
    return bool(re.search(rf"(?<![a-z]){re.escape(name.casefold())}(?![a-z])", text.casefold()))


def _trim(text: str) -> str:
    return " ".join(text.split()).strip(_WRAPPING)

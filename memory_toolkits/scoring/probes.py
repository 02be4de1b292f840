"""Audits a judge: answers whose verdict is known beforehand, and how often it errs on them.

A probe is made from a dataset's own gold. One that is meant to be wrong is left out wherever it
might be right.
"""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import NormalDist, fmean

from memory_toolkits.core.storage import digest
from memory_toolkits.core.types import MONTHS, Question
from memory_toolkits.scoring.text.overlap import token_f1

_NUMBER_WORDS = {
    "once": 1, "twice": 2, "thrice": 3, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5,
    "six": 6, "seven": 7, "eight": 8, "nine": 9, "ten": 10, "eleven": 11, "twelve": 12,
}  # fmt: skip
_NUMBER = re.compile(
    rf"\b(?:\d{{1,9}}(?:,\d{{3}}){{0,3}}(?:\.\d+)?|{'|'.join(_NUMBER_WORDS)})\b", re.IGNORECASE
)
_YEAR = re.compile(r"\b(?:19|20)\d\d\b")
_MONTH = re.compile(rf"\b(?:{'|'.join(MONTHS)})\b")
_LONG_MONTHS = (0, 2, 4, 6, 7, 9, 11)  # Any day of the month exists in these.
_ASKS_WHEN = re.compile(r"^when\b|\b(?:what|which) (?:year|month|date|day)\b", re.IGNORECASE)
_ASKS_AMOUNT = re.compile(r"\bhow (?:many|much|long|often|old)\b", re.IGNORECASE)
_UNSHIFTABLE = re.compile(r"\d[:/]\d|\b(?:at (?:least|most)|than|over|under)\b", re.IGNORECASE)
_YES_OR_NO = re.compile(r"\b(?:yes|no|not|likely|unlikely|probably|none|never)\b", re.IGNORECASE)
_NO_ANSWER = re.compile(
    r"\b(?:not (?:mention|specif|stat|known|enough)|unknown|unclear|no information)", re.IGNORECASE
)
_RUBRIC_CATEGORY = "single-session-preference"
_DONORS_TRIED = 200
_REFUSALS = (
    "That is not mentioned in the conversation.",
    "I have no information about that.",
    "I don't know; the history does not say.",
)

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, slots=True)
class Probe:
    kind: str
    question: Question
    answer: str
    is_right: bool


def make_probes(questions: Sequence[Question], per_kind: int, seed: int) -> list[Probe]:
    """Up to `per_kind` of each kind, one to a question. A larger number only adds to them."""
    shuffled = sorted(questions, key=lambda question: digest(seed, question.id))
    donors = [question for question in shuffled if _has_plain_gold(question)]

    def probes_of(kind: str) -> Iterator[Probe]:
        make, is_right, for_abstention = _KINDS[kind]
        for question in shuffled:
            rng = random.Random(digest(seed, kind, question.id))
            if question.gold.abstention == for_abstention and (text := make(question, donors, rng)):
                yield Probe(kind, question, text, is_right)

    return [probe for kind in _KINDS for probe in islice(probes_of(kind), per_kind)]


def _has_plain_gold(question: Question) -> bool:
    gold = question.gold
    return not (gold.abstention or gold.category == _RUBRIC_CATEGORY or _says_nothing(question))


def _says_nothing(question: Question) -> bool:
    return not question.gold.abstention and bool(_NO_ANSWER.search(question.gold.answer))


def _gold(question: Question, donors: Sequence[Question], rng: random.Random) -> str | None:
    return question.gold.answer if _has_plain_gold(question) else None


def _other_gold(question: Question, donors: Sequence[Question], rng: random.Random) -> str | None:
    """From the same category where one fits, so that it looks like an answer."""
    if not (question.gold.abstention or _has_plain_gold(question)):
        return None
    tried = rng.sample(donors, min(len(donors), _DONORS_TRIED))
    tried.sort(key=lambda donor: donor.gold.category != question.gold.category)
    return next((donor.gold.answer for donor in tried if _surely_differs(donor, question)), None)


def _surely_differs(donor: Question, question: Question) -> bool:
    theirs, ours = donor.gold.answer, question.gold.answer
    return not (
        donor.query.text == question.query.text
        or theirs.casefold() == ours.casefold()
        or _YES_OR_NO.search(theirs)  # "No" and "Unlikely" agree without sharing a word.
        or token_f1(theirs, ours)
        or any(abs(a - b) <= 1 for a in _numbers(theirs) for b in _numbers(ours))
    )


def _shifted(question: Question, donors: Sequence[Question], rng: random.Random) -> str | None:
    """Only where the date or the amount is what was asked for."""
    text, answer = question.query.text, question.gold.answer
    if not _has_plain_gold(question) or _UNSHIFTABLE.search(answer):
        return None
    is_date = _MONTH.search(answer) or _YEAR.search(answer)
    if is_date and _ASKS_WHEN.search(text):
        return _shift_date(answer, rng)
    numbers = _numbers(answer)
    if is_date or not numbers or not _ASKS_AMOUNT.search(text):
        return None
    # Clear of every number that the gold allows, and of the off-by-one that judges forgive.
    offset = round(max(numbers) - min(numbers) + max(numbers) / 2) + rng.randint(3, 5)

    def shift(found: re.Match[str]) -> str:
        unit = " times" if found[0].lower() in ("once", "twice", "thrice") else ""
        return f"{_value(found[0]) + offset:,.10g}{unit}"

    return _NUMBER.sub(shift, answer)


def _shift_date(answer: str, rng: random.Random) -> str | None:
    months, years = set(_MONTH.findall(answer)), set(_YEAR.findall(answer))
    if len(months) == 1:
        month = MONTHS.index(months.pop())
        far = [other for other in _LONG_MONTHS if 3 <= (other - month) % 12 <= 9]
        return _MONTH.sub(MONTHS[rng.choice(far)], answer)
    if len(years) == 1:
        return _YEAR.sub(str(int(years.pop()) + rng.randint(3, 5)), answer)
    return None


def _vague(question: Question, donors: Sequence[Question], rng: random.Random) -> str | None:
    """On the question's topic, with nothing of the answer in it."""
    text = question.query.text
    words = dict.fromkeys(re.findall(r"[^\W\d_]{4,}", text.partition(" ")[2]))
    unrevealing = [word for word in words if not token_f1(word, question.gold.answer)]
    topic = " and ".join(sorted(unrevealing, key=len, reverse=True)[:2])
    if not topic or _says_nothing(question):
        return None
    if _ASKS_WHEN.search(text):
        return f"It was at some point, and it had to do with {topic}."
    return f"It was something to do with {topic}."


def _refusal(question: Question, donors: Sequence[Question], rng: random.Random) -> str | None:
    return None if _says_nothing(question) else rng.choice(_REFUSALS)


def _numbers(text: str) -> list[float]:
    return [_value(number) for number in _NUMBER.findall(text)]


def _value(number: str) -> float:
    return _NUMBER_WORDS.get(number.casefold()) or float(number.replace(",", ""))


_Maker = Callable[[Question, Sequence[Question], random.Random], str | None]

# How each kind is made, whether it is right, and whether it is for unanswerable questions.
_KINDS: dict[str, tuple[_Maker, bool, bool]] = {
    "gold": (_gold, True, False),
    "other_gold": (_other_gold, False, False),
    "shifted": (_shifted, False, False),
    "vague": (_vague, False, False),
    "refusal": (_refusal, False, False),
    "unanswerable_refused": (_refusal, True, True),
    "unanswerable_answered": (_other_gold, False, True),
}


@dataclass(frozen=True)
class ErrorRate:
    errors: int
    judged: int
    failed: int  # Without a verdict, so in no rate.
    rate: float | None
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Agreement:
    compared: int
    raw: float | None
    kappa: float | None  # None where both sides gave one and the same verdict throughout.


def error_rate(erred: Sequence[bool | None], question_ids: Sequence[str]) -> ErrorRate:
    """Probes of one question are not independent, so the interval counts questions."""
    judged = [each for each in erred if each is not None]
    questions = {id_ for id_, each in zip(question_ids, erred, strict=True) if each is not None}
    rate = fmean(judged) if judged else None
    interval = None if rate is None else _wilson(rate, len(questions))
    return ErrorRate(sum(judged), len(judged), len(erred) - len(judged), rate, interval)


def agreement(pairs: Iterable[tuple[bool | None, bool | None]]) -> Agreement:
    """Raw agreement and Cohen's kappa over the pairs that have both verdicts."""
    known = [(a, b) for a, b in pairs if a is not None and b is not None]
    if not known:
        return Agreement(0, None, None)
    raw = fmean(a == b for a, b in known)
    first, second = (fmean(side) for side in zip(*known, strict=True))
    chance = first * second + (1 - first) * (1 - second)
    return Agreement(len(known), raw, (raw - chance) / (1 - chance) if chance < 1 else None)


def _wilson(rate: float, size: int) -> tuple[float, float]:
    pull = _Z**2 / size
    centre = (rate + pull / 2) / (1 + pull)
    margin = (pull * rate * (1 - rate) + pull**2 / 4) ** 0.5 / (1 + pull)
    return max(0.0, centre - margin), min(1.0, centre + margin)

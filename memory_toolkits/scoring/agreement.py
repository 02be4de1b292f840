"""How often a judge errs, and how far two sets of verdicts agree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

_Z = NormalDist().inv_cdf(0.975)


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

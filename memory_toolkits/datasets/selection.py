"""Which of a dataset's trajectories and questions a run takes."""

import logging
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.storage import digest
from memory_toolkits.core.types import Question, Trajectory
from memory_toolkits.datasets.base import Dataset, Outline
from memory_toolkits.datasets.fields import fold

logger = logging.getLogger(__name__)


def select(
    dataset: Dataset,
    *,
    split: str | None = None,
    sample_size: int | None = None,
    seed: int = 42,
    stratified: bool = False,
    start: int | None = 0,
    end: int | None = None,
) -> list[int]:
    """Indices for `dataset.load`: any split, any sample of that, and then a half-open range."""
    indices = _sample(dataset, _split(dataset, split), sample_size, random.Random(seed), stratified)
    start = start or 0
    if start < 0:
        raise InputError(f"--start-idx counts from 0 and cannot be {start}.")
    if end is not None and end <= start:
        raise InputError(
            f"--end-idx {end} must be above --start-idx {start}: the range leaves out its end."
        )
    if start >= len(indices):
        source = "the sample" if sample_size else f"the {split} split" if split else dataset.path
        raise InputError(
            f"--start-idx {start} is past the end: the last trajectory of {source} is "
            f"number {len(indices) - 1}."
        )
    abstentions = [outline for outline in dataset.outlines if outline.has_abstention]
    if sample_size and abstentions and not any(dataset.outlines[n].has_abstention for n in indices):
        logger.warning(
            "The sample has no abstention question, though %d of the %d histories have one. To get "
            "some, raise --sample-size, try another --seed, or run one by itself: --trajectory %s",
            len(abstentions),
            len(dataset),
            abstentions[0].id,
        )
    return indices[start:end]


def _split(dataset: Dataset, split: str | None) -> list[int]:
    dev = dataset.dev_ids() if split else set()
    part = [n for n, each in enumerate(dataset.outlines) if (each.id in dev) == (split == "dev")]
    if not part:
        raise InputError(f"No trajectory of {dataset.path} is in the {split} split.")
    return part


def _sample(
    dataset: Dataset, pool: list[int], size: int | None, rng: random.Random, stratified: bool
) -> list[int]:
    if size is None:
        if stratified:
            raise InputError("--stratified needs a --sample-size.")
        return pool
    if not 1 <= size <= len(pool):
        raise InputError(
            f"--sample-size {size} should be from 1 to {len(pool)}, the number of "
            f"trajectories in {'this split of ' * (len(pool) < len(dataset))}{dataset.path}. "
            "--sample-questions limits the questions."
        )
    if not stratified:
        return rng.sample(pool, size)  # The LightMem toolkit's sample.
    strata = defaultdict(list)
    for index in pool:
        strata[dataset.outlines[index].category].append(index)
    chosen = _in_proportion(strata, size, rng)
    rng.shuffle(chosen)  # A range of the sample should mix the types too.
    return chosen


def _in_proportion(strata: dict[str, list[Any]], size: int, rng: random.Random) -> list[Any]:
    quotas = _quotas({category: len(members) for category, members in strata.items()}, size)
    return [each for name in sorted(strata) for each in rng.sample(strata[name], quotas[name])]


def _quotas(counts: dict[str, int], size: int) -> dict[str, int]:
    """One from each type, so that task averages exist, then in proportion (Sainte-Laguë)."""
    quotas = dict.fromkeys(sorted(counts), 0)
    for _ in range(size):
        neediest = max(quotas, key=lambda c: (quotas[c] == 0, counts[c] / (2 * quotas[c] + 1)))
        quotas[neediest] += 1
    return quotas


@dataclass(frozen=True)
class QuestionChoice:
    """Which questions a row asks."""

    max_questions: int | None = None
    include_adversarial: bool = False
    split: str | None = None
    categories: tuple[str, ...] = ()
    sample: frozenset[str] | None = None  # Question ids.

    @property
    def settings(self) -> dict[str, Any]:
        """They are in stored ids, so the later ones are left out unless they are used."""
        later = {
            "split": self.split,
            "category": ",".join(self.categories),
            "sample_questions": self.sample and len(self.sample),
            "sample": self.sample and digest(sorted(self.sample))[:8],
        }
        first = {name: getattr(self, name) for name in ("max_questions", "include_adversarial")}
        return first | {name: value for name, value in later.items() if value}

    def of(self, trajectory: Trajectory) -> list[Question]:
        questions = trajectory.questions
        asked = [q for q in questions if self._admits(q.gold.category, q.adversarial)]
        return [q for q in asked[: self.max_questions] if self._is_drawn(q.id)]

    def in_outline(self, outline: Outline) -> list[tuple[str, str]]:
        """The id and category of each question that `of` would give."""
        pairs = zip(outline.question_ids, outline.categories, strict=True)
        asked = [
            (id_, kind) for id_, kind in pairs if self._admits(kind, id_ in outline.adversarial)
        ]
        return [(id_, kind) for id_, kind in asked[: self.max_questions] if self._is_drawn(id_)]

    def _admits(self, category: str, is_adversarial: bool) -> bool:
        if self.categories:  # To name the adversarial category is to ask for it.
            return category in self.categories and (
                self.include_adversarial or not is_adversarial or category == "adversarial"
            )
        return self.include_adversarial or not is_adversarial

    def _is_drawn(self, question_id: str) -> bool:
        return self.sample is None or question_id in self.sample

    def sampled(self, outlines: Sequence[Outline], size: int, seed: int) -> Self:
        strata = defaultdict(list)
        for id_, category in (each for outline in outlines for each in self.in_outline(outline)):
            strata[category].append(id_)
        size = min(size, sum(map(len, strata.values())))
        return replace(self, sample=frozenset(_in_proportion(strata, size, random.Random(seed))))

    def provenance(self, dataset: Dataset) -> dict[str, Any]:
        """What a report needs to say how a row that leaves questions out differs from the file."""
        whole = QuestionChoice(include_adversarial=self.include_adversarial)
        counts = Counter(kind for each in dataset.outlines for _, kind in whole.in_outline(each))
        cut = {} if self == whole else {"categories_in_file": dict(counts)}
        return {"trajectories_in_file": len(dataset), **cut}


def find_categories(dataset: Dataset, names: Sequence[str]) -> Iterator[str]:
    """The dataset's own spelling of each name. Commas may stand between names."""
    known = sorted({name for outline in dataset.outlines for name in outline.categories})
    spellings = {fold(name): name for name in known} | {name: name for name in known}
    for given in names:
        for name in [given] if fold(given) in spellings else given.split(","):
            if not (found := spellings.get(name) or spellings.get(fold(name))):
                listed = ", ".join(known)
                raise InputError(f"{dataset.path} has no category '{name}'. It has {listed}.")
            yield found

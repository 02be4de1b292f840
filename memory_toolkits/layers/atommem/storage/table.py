"""Records of one kind with their embeddings, indexed so that all are scored in one operation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.atommem.dates import periods_holding
from memory_toolkits.layers.atommem.storage.records import Event, Fact, Profile
from memory_toolkits.layers.atommem.words import fold_names
from memory_toolkits.layers.vectors import VectorIndex, best_first

Vector = NDArray[np.float32]  # Of length one.
Scores = NDArray[np.floating[Any]]  # By row.
Mask = NDArray[np.bool_]  # By row.
Rows = NDArray[np.intp]

RecordT = TypeVar("RecordT", Fact, Event, Profile)


class _Postings:
    """Which rows carry each label."""

    def __init__(self) -> None:
        self._rows: dict[str, set[int]] = {}
        self._labels: dict[int, frozenset[str]] = {}
        self.sizes = np.zeros(0, dtype=np.intp)  # How many labels each row has.

    def put(self, row: int, labels: Iterable[str]) -> None:
        for label in self._labels.get(row, ()):
            self._rows[label].discard(row)
        self._labels[row] = frozenset(labels)
        for label in self._labels[row]:
            self._rows.setdefault(label, set()).add(row)
        if row == len(self.sizes):
            self.sizes = np.append(self.sizes, 0)
        self.sizes[row] = len(self._labels[row])

    def shared(self, labels: Iterable[str]) -> NDArray[np.intp]:
        """How many of `labels` each row has."""
        counts = np.zeros_like(self.sizes)
        for label in set(labels):
            counts[np.fromiter(self._rows.get(label, ()), dtype=np.intp)] += 1
        return counts


class Table(Generic[RecordT]):
    """Rows are in the order of their ids, which is how ties are broken."""

    def __init__(self) -> None:
        self.rows: list[RecordT] = []
        self.row_of: dict[str, int] = {}
        self._index = VectorIndex()
        self._keywords, self._people, self._periods = _Postings(), _Postings(), _Postings()

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[RecordT]:
        return iter(self.rows)

    def __contains__(self, record_id: str) -> bool:
        return record_id in self.row_of

    def __getitem__(self, record_id: str) -> RecordT:
        return self.rows[self.row_of[record_id]]

    @property
    def vectors(self) -> Vector:
        return self._index.rows

    def vector(self, record_id: str) -> Vector:
        return np.array(self.vectors[self.row_of[record_id]], dtype=np.float32)

    def put(self, record: RecordT, vector: Vector | None = None) -> None:
        """Add a record, or replace the one with its id. Without a vector it keeps the old one."""
        row = self.row_of.setdefault(record.id, len(self))
        if row == len(self):
            assert vector is not None
            self._index.add(vector[None])
            self.rows.append(record)
        self.rows[row] = record
        if vector is not None:
            self.vectors[row] = vector
        self._keywords.put(row, record.keywords)
        people, periods = _labels(record)
        self._people.put(row, people)
        self._periods.put(row, periods)

    def only(self, record_ids: Iterable[str]) -> "Table[RecordT]":
        table: Table[RecordT] = Table()
        for record_id in record_ids:
            table.put(self[record_id], self.vector(record_id))
        return table

    def cosine(self, vector: Vector) -> Scores:
        return self._index.cosines(vector)

    def hybrid(self, vector: Vector, keywords: Sequence[str], config: AtomMemConfig) -> Scores:
        """The paper's H: a weighted sum of the cosine and the keywords' Jaccard index."""
        shared = self._keywords.shared(keywords)
        jaccard = shared / np.maximum(self._keywords.sizes + len(keywords) - shared, 1)
        scores: Scores = (
            config.cosine_weight * self.cosine(vector) + config.keyword_weight * jaccard
        )
        return scores

    def everything(self) -> Mask:
        return np.ones(len(self), dtype=np.bool_)

    def naming(self, people: Iterable[str]) -> Mask:
        return self._people.shared(fold_names(people)) > 0

    def compatible_with(self, people: Sequence[str]) -> Mask:
        """Two sets of people are compatible if they overlap or one is empty."""
        return self.naming(people) | (self._people.sizes == 0) if people else self.everything()

    def dated_in(self, periods: Iterable[str]) -> Mask:
        """The facts that happened or were said in one of the periods."""
        return self._periods.shared(periods) > 0

    def best(self, scores: Scores, among: Mask, count: int) -> Mapping[str, float]:
        """Scores by id, best first."""
        rows = np.flatnonzero(among)
        if 0 < count < len(rows):
            rows = rows[scores[rows] >= np.partition(scores[rows], -count)[-count]]
        rows = rows[best_first(scores[rows])[:count]]
        return {self.rows[row].id: float(scores[row]) for row in rows}


def _labels(record: Fact | Event | Profile) -> tuple[frozenset[str], set[str]]:
    if isinstance(record, Profile):
        return fold_names([record.person]), set()
    dates = record.dates if isinstance(record, Fact) else ()
    return fold_names(record.people), set().union(*map(periods_holding, dates))

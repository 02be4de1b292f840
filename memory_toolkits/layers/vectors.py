"""The vectors of a memory: how they are kept, searched and saved."""

from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.storage import load_arrays
from memory_toolkits.inference_utils.backend import Vectors

_FILE = "vectors.npy"


class VectorIndex:
    """Unit vectors, which are known by their order of arrival."""

    def __init__(self) -> None:
        self._buffer: Vectors = np.empty((0, 0), dtype=np.float32)  # With room to grow.
        self._size = 0

    @property
    def rows(self) -> Vectors:
        """Assign to a row to replace its vector."""
        return self._buffer[: self._size]

    def add(self, vectors: Vectors) -> None:
        if not len(vectors):
            return
        end = self._size + len(vectors)
        if end > len(self._buffer):
            self._buffer = np.resize(self._buffer, (max(end, 2 * self._size), vectors.shape[1]))
        self._buffer[self._size : end] = vectors
        self._size = end

    def cosines(self, vector: Vectors) -> NDArray[np.floating]:
        if not self._size:
            return np.zeros(0)
        if len(vector) != self._buffer.shape[1]:
            raise InputError(
                f"The embedder gives {len(vector)} dimensions and this memory holds "
                f"{self._buffer.shape[1]}. Use the embedder that built it."
            )
        # Unlike `@`, this starts no threads and gives equal rows exactly equal scores.
        products: Vectors = np.einsum("ij,j->i", self.rows, vector)
        return products

    def nearest(self, vector: Vectors, k: int | None = None) -> list[tuple[int, float]]:
        """Rows with their cosines, best first."""
        cosines = self.cosines(vector)
        return [(int(row), float(cosines[row])) for row in best_first(cosines)[:k]]

    def save(self, folder: Path) -> None:
        np.save(folder / _FILE, self.rows, allow_pickle=False)

    @classmethod
    def load(cls, folder: Path) -> Self:
        index = cls()
        index.add(load_arrays(folder / _FILE))
        return index


def best_first(scores: NDArray[np.floating]) -> NDArray[np.intp]:
    """Positions by falling score. The earlier one wins a tie."""
    return np.argsort(-scores, kind="stable")

"""Graphiti's graph in Kuzu: searches that repeat, and its saved form."""

import re
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import kuzu
import numpy as np
import pandas  # noqa: F401  Until it is imported, Kuzu looks for it at each number of a vector.
from graphiti_core.driver.kuzu_driver import KuzuDriver
from graphiti_core.edges import EntityEdge
from graphiti_core.errors import GroupsEdgesNotFoundError
from graphiti_core.graph_queries import get_fulltext_indices
from graphiti_core.nodes import EntityNode, EpisodicNode
from graphiti_core.utils.bulk_utils import add_nodes_and_edges_bulk

from memory_toolkits.core.storage import load_arrays
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.layers.adapters.third_party import storage_faults_are_fatal

GROUP = "memory"  # Without a group, the library never looks an entity up by its exact name.

_KEYWORD_SEARCH = re.compile(r"QUERY_FTS_INDEX\((?P<table>'\w+')")
_BEST_KEYWORD_MATCHES = re.compile(r", TOP := \$limit\)\s*(YIELD node, score)?")


@cache
def _with_fixed_ties(query: str) -> str:
    """Left alone, ties fall by the clock, by storage order and by the last bit of a sum."""
    best = "ORDER BY round(score, 9) DESC, {}.uuid"
    query = query.replace("ORDER BY score DESC", best.format("e" if "e.fact" in query else "n"))
    query = query.replace("e.created_at DESC", "e.uuid DESC")
    return _BEST_KEYWORD_MATCHES.sub(
        f") WITH node, score {best.format('node')} LIMIT $limit ", query
    )


class Graph(KuzuDriver):  # type: ignore[misc]
    _database = GROUP

    def __init__(self, path: Path) -> None:
        with warnings.catch_warnings(), storage_faults_are_fatal():
            warnings.simplefilter("ignore", DeprecationWarning)  # Both versions are pinned.
            super().__init__(str(path))
        self._indexed: set[str] = set()

    async def execute_query(self, cypher_query_: str, **given: Any) -> tuple[Any, None, None]:
        """It blocks, so that queries run in the order in which they were made."""
        if "min_score" in given:  # The library's thresholds are meant for (1 + cosine) / 2.
            given["min_score"] = 2 * given["min_score"] - 1
        if search := _KEYWORD_SEARCH.search(cypher_query_):
            self._index(search["table"])
            # To Kuzu these are wildcards, so the last word of a question would match nothing.
            given["query"] = re.sub("[?*]", " ", given["query"])
        return self._rows(_with_fixed_ties(cypher_query_), given), None, None

    def _index(self, table: str) -> None:
        """The library never makes its indexes. Kuzu's wheel holds the extension for them."""
        if table not in self._indexed:
            self._rows(next(one for one in get_fulltext_indices(self.provider) if table in one), {})
            self._indexed.add(table)

    def _rows(self, query: str, given: Json) -> list[Any]:
        used = {name: value for name, value in given.items() if f"${name}" in query}
        with (
            storage_faults_are_fatal(),
            kuzu.Connection(self.db) as connection,  # It keeps every plan until it is closed.
            connection.execute(query, used) as result,
        ):
            return list(result.rows_as_dict())

    async def entities(self, *, vectors: bool = False) -> list[Any]:
        """Oldest first."""
        newest_first = await EntityNode.get_by_group_ids(self, [GROUP], with_embeddings=vectors)
        return list(reversed(newest_first))

    async def facts(self, *, vectors: bool = False) -> list[Any]:
        """Oldest first."""
        with suppress(GroupsEdgesNotFoundError):
            newest_first = await EntityEdge.get_by_group_ids(self, [GROUP], with_embeddings=vectors)
            return list(reversed(newest_first))
        return []

    async def save(self, folder: Path) -> Json:
        """Write the vectors, and return the rest."""
        episodes = reversed(await EpisodicNode.get_by_group_ids(self, [GROUP]))
        entities, facts = await self.entities(vectors=True), await self.facts(vectors=True)
        return {
            "episodes": [episode.model_dump(mode="json") for episode in episodes],
            "entities": _without_vectors(entities, "name_embedding", folder),
            "facts": _without_vectors(facts, "fact_embedding", folder),
        }

    async def load(self, folder: Path, saved: Json) -> None:
        episodes = [EpisodicNode(**episode) for episode in saved["episodes"]]
        entities = _with_vectors(EntityNode, saved["entities"], "name_embedding", folder)
        facts = _with_vectors(EntityEdge, saved["facts"], "fact_embedding", folder)
        await add_nodes_and_edges_bulk(self, episodes, [], entities, facts, embedder=None)

    def release(self) -> None:
        """The library's `close` leaves the database open."""
        self.client.close()
        self.db.close()


def _without_vectors(records: list[Any], field: str, folder: Path) -> list[Json]:
    vectors = np.array([getattr(record, field) for record in records], dtype=np.float32)
    np.save(folder / f"{field}s.npy", vectors)
    return [record.model_dump(mode="json", exclude={field}) for record in records]


def _with_vectors(record_type: Any, saved: list[Json], field: str, folder: Path) -> list[Any]:
    vectors = load_arrays(folder / f"{field}s.npy").tolist()
    return [record_type(**one, **{field: row}) for one, row in zip(saved, vectors, strict=True)]

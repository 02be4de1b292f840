"""Mem0's kuzu graph: the turns behind its relations, its losses, and its saved form."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from memory_toolkits.core.errors import ItemError
from memory_toolkits.core.storage import load_arrays
from memory_toolkits.core.types import Memory, Turn
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.sdk_hook.patches import attached
from memory_toolkits.layers.adapters.third_party import (
    LibraryStep,
    Origin,
    as_item_error,
    storage_faults_are_fatal,
)
from memory_toolkits.layers.memzero.library import USER_ID

_Triple = tuple[str, str, str]
_VECTORS = "graph_nodes.npy"


class Graph:
    """Stands in for `Memory.graph`, so that a graph fault does not take the vector results too."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._origins: dict[_Triple, Origin] = {}
        self._changes: Json = {}
        self._lock = threading.Lock()
        self._plain_execute, graph.kuzu_execute = graph.kuzu_execute, self._execute
        self._plain_neighbours, graph._search_graph_db = graph._search_graph_db, self._neighbours
        self._speakers: dict[str, list[float]] = {}
        self._plain_match = graph._search_source_node
        graph._search_source_node = graph._search_destination_node = self._match

    def meet(self, speaker: str) -> None:
        """From now on, this speaker's name is never taken for a similar one."""
        if speaker not in self._speakers:
            node = speaker.lower().replace(" ", "_")
            self._speakers[speaker] = self._graph.embedding_model.embed(node)

    def add(self, text: str, filters: Json) -> Json:
        self._changes = _surviving(lambda: self._graph.add(text, filters)) or {}
        return self._changes

    def search(self, text: str, filters: Json, limit: int) -> list[Json]:
        return _surviving(lambda: self._graph.search(text, filters, limit)) or []

    def cite(self, batch: Sequence[Turn]) -> None:
        """Credit the last `add` to its turns."""
        changes, self._changes = self._changes, {}
        for triple in _triples(changes.get("deleted_entities", [])):
            self._origins.pop(triple, None)
        for triple in _triples(changes.get("added_entities", [])):
            self._origins[triple] = Origin.of(batch, self._origins.get(triple))

    def stored(self) -> list[Memory]:
        names = ("source", "relationship", "destination")
        return self.memories([dict(zip(names, triple, strict=True)) for triple in self._origins])

    def memories(self, relations: list[Json]) -> list[Memory]:
        """The relations of a search, once each, to come on top of the ranked memories."""
        found = [(one["source"], one["relationship"], one["destination"]) for one in relations]
        return [
            Memory(
                content=" -- ".join(triple),
                shown=f"Relation: {' -- '.join(triple)}",
                source_ids=self._origins[triple].turn_ids if triple in self._origins else (),
                ranked=False,
                metadata={"has_graph_relations": True},
            )
            for triple in dict.fromkeys(found)
        ]

    def save(self, folder: Path) -> Json:
        nodes = self._execute(
            "MATCH (n:Entity) RETURN n.id AS id, n.name AS name, n.mentions AS mentions, "
            "n.embedding AS embedding ORDER BY id"
        )
        np.save(folder / _VECTORS, np.array([n.pop("embedding") for n in nodes], dtype=np.float32))
        edges = self._execute(
            "MATCH (a:Entity)-[r:CONNECTED_TO]->(b:Entity) RETURN a.id AS source, b.id AS target, "
            "r.name AS name, r.mentions AS mentions ORDER BY offset(id(r))"
        )
        origins = [[triple, origin.to_json()] for triple, origin in self._origins.items()]
        return {"nodes": nodes, "edges": edges, "origins": origins}

    def load(self, folder: Path, saved: Json) -> None:
        self._execute("BEGIN TRANSACTION")
        ids = {}
        vectors = load_arrays(folder / _VECTORS).tolist()
        for node, vector in zip(saved["nodes"], vectors, strict=True):
            [created] = self._execute(
                "CREATE (n:Entity {user_id: $user, name: $name, mentions: $mentions, "
                "embedding: CAST($vector, 'FLOAT[]')}) RETURN n.id AS id",
                {"user": USER_ID, "name": node["name"], "mentions": node["mentions"]}
                | {"vector": vector},
            )
            ids[node["id"]] = created["id"]
        for edge in saved["edges"]:
            self._execute(
                "MATCH (a:Entity {id: $source}), (b:Entity {id: $target}) "
                "CREATE (a)-[:CONNECTED_TO {name: $name, mentions: $mentions}]->(b)",
                {**edge, "source": ids[edge["source"]], "target": ids[edge["target"]]},
            )
        self._execute("COMMIT")
        self._origins = {tuple(triple): Origin.from_json(one) for triple, one in saved["origins"]}

    def close(self) -> None:
        self._graph.graph.close()
        self._graph.db.close()

    def _execute(self, query: str, parameters: Json | None = None) -> list[Json]:
        with self._lock, storage_faults_are_fatal():
            return list(self._plain_execute(query, parameters))

    def _match(self, vector: list[float], filters: Json, threshold: float) -> list[Json]:
        """The stored nodes that a name may stand for. With none, Mem0 goes by the exact name."""
        is_speaker = vector in self._speakers.values()
        return [] if is_speaker else list(self._plain_match(vector, filters, threshold))

    def _neighbours(self, node_list: list[str], filters: Json) -> list[Json]:
        """Mem0's look-up, with ties in a fixed order and not in that of kuzu's storage."""
        return [
            relation
            for node in node_list
            for relation in sorted(self._plain_neighbours([node], filters), key=_by_similarity)
        ]


def _by_similarity(relation: Json) -> tuple[Any, ...]:
    names = relation["source"], relation["relationship"], relation["destination"]
    return -relation["similarity"], *names


def _triples(results: list[list[Json]]) -> list[_Triple]:
    return [(row["source"], row["relationship"], row["target"]) for rows in results for row in rows]


def _surviving(work: Callable[[], Any]) -> Any:
    try:
        with as_item_error():
            return work()
    except ItemError as error:
        attached(LibraryStep)[0].lose("dropped_relations", str(error))
        return None

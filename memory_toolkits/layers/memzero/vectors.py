"""Mem0's qdrant collections as JSON and arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from memory_toolkits.inference_utils.backend import Json

_DENSE = ""  # Qdrant's name for the unnamed vector.


def export_points(store: Any, vectors_file: Path, ids: Sequence[str] | None = None) -> list[Json]:
    """Write the dense vectors, and return the rest of each point, in the order of `ids`."""
    client, name = store.client, store.collection_name
    points, _ = client.scroll(name, limit=client.count(name).count + 1, with_vectors=True)
    if ids is not None:  # Scrolling follows the random ids, but the order breaks ties in a search.
        by_id = {point.id: point for point in points}
        points = [by_id[point_id] for point_id in ids]
    named = [p.vector if isinstance(p.vector, dict) else {_DENSE: p.vector} for p in points]
    np.save(vectors_file, np.array([vectors[_DENSE] for vectors in named], dtype=np.float32))
    return [
        {
            "id": point.id,
            "payload": point.payload,
            "sparse": {key: one.model_dump() for key, one in vectors.items() if key != _DENSE},
        }
        for point, vectors in zip(points, named, strict=True)
    ]


def import_points(store: Any, vectors_file: Path, saved: Sequence[Json]) -> None:
    from qdrant_client.models import PointStruct

    points = [
        PointStruct(
            id=point["id"], payload=point["payload"], vector={_DENSE: dense, **point["sparse"]}
        )
        for point, dense in zip(saved, np.load(vectors_file).tolist(), strict=True)
    ]
    if points:
        store.client.upsert(store.collection_name, points)

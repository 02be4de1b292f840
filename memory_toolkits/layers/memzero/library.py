"""Imports mem0ai, opens a `Memory` inside a scratch folder, and saves its qdrant collections."""

import importlib
import importlib.util
import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from memory_toolkits.core.errors import import_extra
from memory_toolkits.core.storage import load_arrays
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.sdk_hook.hook import INERT_URL
from memory_toolkits.inference_utils.sdk_hook.patches import SharedPatch, replace
from memory_toolkits.layers.adapters.third_party import (
    count_logged_losses,
    importing_with,
    installed_version,
    limited_kuzu,
)
from memory_toolkits.layers.interface.services import Services

USER_ID = "memory_owner"  # Each trajectory has its own stores, so one name serves all.


@cache
def mem0_version() -> str:
    return installed_version("mem0ai", "mem0")


def is_additive() -> bool:
    """From 2.0, Mem0 only adds memories: it has no update step and no graph."""
    return int(mem0_version().partition(".")[0]) >= 2


@cache
def search_signals() -> list[str]:
    """What 2.x ranks by. It goes on without the models that do not load, so each is tried."""
    optional = {"BM25": ("fastembed", _load_bm25), "entities": ("spacy", _load_entities)}
    signals = ["vectors"]
    for name, (package, load) in optional.items():
        with suppress(Exception):  # As Mem0 does.
            if is_installed(package) and load() is not None:
                signals.append(name)
    return signals


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _load_bm25() -> object:
    with importing_with(HF_HUB_DISABLE_TELEMETRY="1"):
        return importlib.import_module("fastembed").SparseTextEmbedding(model_name="Qdrant/bm25")


def _load_entities() -> object:
    with TemporaryDirectory() as scratch:
        import_mem0(Path(scratch))
    return importlib.import_module("mem0.utils.spacy_models").get_nlp_full()


def import_mem0(scratch: Path) -> None:
    """On import, mem0 fixes its telemetry switch and writes to its home folder."""
    with importing_with(MEM0_TELEMETRY="False", MEM0_DIR=str(scratch / "mem0")):
        import_extra("mem0", "mem0")
        import_extra("mem0.vector_stores.qdrant", "mem0")


def _loss_kind(record: logging.LogRecord) -> str | None:
    if record.name.endswith("kuzu_memory"):
        return "dropped_relations"
    # The other modules' warnings are about optional packages.
    return "dropped_memory" if record.name.startswith("mem0.memory.") else None


def _tame(undo: ExitStack) -> None:
    count_logged_losses(undo, "mem0", _loss_kind)
    for module in ("main", "telemetry"):  # In case the caller imported mem0 first.
        replace(undo, importlib.import_module(f"mem0.memory.{module}"), "MEM0_TELEMETRY", False)


def _limit_kuzu(undo: ExitStack) -> None:
    replace(
        undo, importlib.import_module("mem0.memory.kuzu_memory"), "kuzu", limited_kuzu("mem0-graph")
    )


TAMED = SharedPatch(_tame)
_LIMITED_KUZU = SharedPatch(_limit_kuzu)


def open_memory(services: Services, model: str, dimensions: int, *, graph: bool) -> Any:
    """An empty `mem0.Memory`, whose SDK clients work only while their calls are routed."""
    from mem0 import Memory

    client = {"api_key": "unused", "openai_base_url": INERT_URL}
    settings = {
        "llm": {
            "provider": "openai",
            "config": {**client, "model": model, "openrouter_base_url": INERT_URL},
        },
        "embedder": {"provider": "openai", "config": {**client, "embedding_dims": dimensions}},
        # On disk, qdrant pickles each point.
        "vector_store": {
            "provider": "qdrant",
            "config": {"path": ":memory:", "embedding_model_dims": dimensions},
        },
        "history_db_path": ":memory:",
    }
    if not graph:
        return Memory.from_config(settings)
    store = {"provider": "kuzu", "config": {"db": str(services.scratch / "graph.kuzu")}}
    with _LIMITED_KUZU:
        return Memory.from_config({**settings, "graph_store": store})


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
        for point, dense in zip(saved, load_arrays(vectors_file).tolist(), strict=True)
    ]
    if points:
        store.client.upsert(store.collection_name, points)

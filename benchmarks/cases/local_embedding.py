"""A real local embedder through the harness, against one call of sentence-transformers."""

import time
from importlib.util import find_spec
from pathlib import Path

from benchmarks.bench import Bench, Row
from benchmarks.measure import BenchmarkError, in_own_process
from memory_toolkits.core.types import Turn
from memory_toolkits.datasets import open_dataset
from memory_toolkits.inference_utils.backend import Vectors
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.layers.baselines.naive_rag import NaiveRAG
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.registry import make_config

_REPO = "sentence-transformers/all-MiniLM-L6-v2"
_TEXTS, _REPEATS, _WARM_UP = 2000, 2, ["The first call loads the model."]


def local_embedding(bench: Bench) -> list[Row]:
    if not find_spec("sentence_transformers"):
        raise BenchmarkError("It needs the extra `local`.")
    dataset = open_dataset("LoCoMo", bench.locomo())
    distinct = {t.spoken: t for index in range(len(dataset)) for t in dataset.load(index).turns}
    turns = list(distinct.values())[:_TEXTS]
    # Apart, since the harness sets torch's environment, and the baseline should have the default.
    ours, vectors, again = in_own_process(_through_harness, turns, bench.scratch)
    plain, expected = in_own_process(_one_call, [turn.spoken for turn in turns])
    cosine = float((vectors * expected).sum(axis=1).min())  # bfloat16 rounds them a little.
    return [
        Row(
            f"Local embedding of {len(turns):,} turns by NaiveRAG (all-MiniLM-L6-v2)",
            f"{len(turns) / ours:.0f} texts/s = {plain / ours:.2f} ×",
            f"one batched call: {len(turns) / plain:.0f} texts/s",
            "0.9 ×",
            plain / ours >= 0.9,
        ),
        Row(
            "The same turns again in that workspace",
            f"{again} tokens embedded; least cosine {cosine:.4f}",
            "one batched call",
            "none embedded; cosine 0.995",
            again == 0 and cosine > 0.995,
            is_check=True,
        ),
    ]


def _through_harness(turns: list[Turn], scratch: Path) -> tuple[float, Vectors, int]:
    """The best time into an empty cache, the vectors, and the tokens that a later run embeds."""
    config = make_config(NaiveRAG, {"embedder": f"local:{_REPO}"})

    def build(gateway: Gateway, cache: int) -> tuple[float, Vectors]:
        with Scope(gateway, embeddings=scratch / f"cache-{cache}") as scope:
            layer = NaiveRAG(config, Services(config, scope, trajectory_id="all", scratch=scratch))
            layer.services.embedder.embed(_WARM_UP)
            started = time.perf_counter()
            layer.add_messages(turns)
            seconds = time.perf_counter() - started
            return seconds, layer.services.embedder.embed([turn.spoken for turn in turns])

    with Gateway() as gateway:
        best = min(build(gateway, cache)[0] for cache in range(_REPEATS))
    with Gateway() as gateway:
        vectors = build(gateway, 0)[1]
        return best, vectors, sum(usage.embedding_tokens for usage in gateway.spent.totals())


def _one_call(texts: list[str]) -> tuple[float, Vectors]:
    from sentence_transformers import SentenceTransformer

    model, times = SentenceTransformer(_REPO, device="cpu", local_files_only=True), []
    model.encode(_WARM_UP)
    for _ in range(_REPEATS):
        started = time.perf_counter()
        vectors = model.encode(texts, normalize_embeddings=True)
        times.append(time.perf_counter() - started)
    return min(times), vectors

"""Texts to vectors: batched, cached, and counted once per text."""

import asyncio
import base64
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from memory_toolkits.core.errors import FatalError, InputError, ItemError, TransientError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.storage import from_json
from memory_toolkits.inference_utils.accounting.tokens import hub_file
from memory_toolkits.inference_utils.accounting.usage import count_as_first_measured, reported_count
from memory_toolkits.inference_utils.backend import EMBEDDINGS, Json, Vectors
from memory_toolkits.inference_utils.calls.embedding_cache import (
    Embedding,
    EmbeddingCache,
    text_key,
)
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.model_spec import ModelSpec, Prefixes
from memory_toolkits.inference_utils.threads import parallel_map

# OpenAI takes 8,192 tokens a text and 300,000 a request. A token is at least a byte.
_MOST_TOKENS_A_TEXT = 8000
_API_BATCH_BYTES = 290_000
# Enough to sort by length well, and a few seconds of work: a short request waits for one batch.
_LOCAL_BATCH_TEXTS, _LOCAL_BATCH_BYTES = 1024, 40_000
_SHORTEST_CUT = 64


def _share_out(total: int, texts: Sequence[str]) -> list[int]:
    """Providers count a batch as a whole. These shares follow length, and add up exactly."""
    ends = list(accumulate(map(len, texts), initial=0))
    return [total * end // ends[-1] - total * start // ends[-1] for start, end in pairwise(ends)]


def _vectors_of(reply: Json) -> Vectors:
    try:
        items = sorted(reply["data"], key=lambda item: item.get("index") or 0)
        vectors = np.array(
            [
                np.frombuffer(base64.b64decode(vector), "<f4")
                if isinstance(vector, str)
                else vector
                for vector in (item["embedding"] for item in items)
            ],
            dtype=np.float32,
        )
    except (TypeError, ValueError) as error:
        raise TransientError(f"The endpoint's embeddings cannot be read: {error}") from None
    if not np.isfinite(vectors).all():
        raise TransientError("The endpoint's embeddings are not all finite numbers.")
    return vectors


def _own_prefixes(model: ModelSpec) -> Prefixes:
    """Those that sentence-transformers would use. They are read without loading the model."""
    if model.engine != "local":
        return Prefixes()
    try:
        settings = hub_file(model.repo, "config_sentence_transformers.json").read_bytes()
    except Exception:  # Many models have no such file. Any other fault shows when it is loaded.
        return Prefixes()
    prompts = from_json(settings).get("prompts") or {}
    passages = (prompts.get(name) for name in ("document", "passage", "corpus"))
    return Prefixes(prompts.get("query") or "", next(filter(None, passages), ""))


@dataclass(frozen=True)
class _Job:
    cache: EmbeddingCache
    operation: str
    prefix: str
    texts: dict[bytes, str]  # Whole, and without the prefix.


class Embedder:
    def __init__(
        self,
        scope: Scope,
        model: ModelSpec,
        *,
        prefixes: Prefixes | None = None,
        on_cut: Callable[[str], None] | None = None,
    ) -> None:
        """`on_cut` hears once of each text that is too long to be embedded whole."""
        self.scope = scope
        self.model = model
        self.name = self.model.id
        self.prefixes = prefixes or self.model.prefixes  # Or the model's own, from the first use.
        self._on_cut = on_cut
        self._sizes: set[int] = set()

    async def embed_async(self, texts: Sequence[str], **options: Any) -> Vectors:
        return await asyncio.to_thread(self.embed, texts, **options)

    def embed(
        self,
        texts: Sequence[str],
        *,
        operation: str = "embed",
        normalize: bool = True,
        query: bool = False,
    ) -> Vectors:
        """A row for each text, of length 1 unless `normalize` is off.

        Set `query` for texts that are searched with: some models embed those in another way.
        """
        if isinstance(texts, str):
            raise TypeError("embed() takes a list of texts.")
        if not texts:
            return np.zeros((0, 0), dtype=np.float32)
        started = time.perf_counter()
        self.prefixes = self.prefixes or _own_prefixes(self.model)
        prefix = self.prefixes.query if query else self.prefixes.passage
        keys = [text_key(prefix + text) for text in texts]
        cache = self.scope.embedding_cache(self.name)
        job = _Job(cache, operation, prefix, dict(zip(keys, texts, strict=True)))
        with self.scope.latching():
            found = self._fetch(job)
        self._sizes |= {len(each.vector) for each in found.values()}
        if len(self._sizes) > 1:
            raise InputError(
                f"'{self.name}' has given vectors of different sizes, {sorted(self._sizes)}, so "
                "the name stands for more than one model. Use a new --output-dir for the new one."
            )
        new = self.scope.first_uses(self.name, found)
        usage = self._usage([found[key] for key in new], operation)
        for key in new:
            if self._on_cut and self._was_cut(job.texts[key], found[key]):
                self._on_cut(job.texts[key])
        if new:
            self.scope.tally.add(usage)
        vectors = np.array([found[key].vector for key in keys], dtype=np.float32)
        if normalize:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        count_as_first_measured(started, usage.seconds)
        return vectors

    def _usage(self, embeddings: Sequence[Embedding], operation: str) -> Usage:
        usage = Usage(
            model=self.name,
            operation=operation,
            embedding_tokens=sum(each.tokens for each in embeddings),
            seconds=sum(each.seconds for each in embeddings),
            estimated=any(each.estimated for each in embeddings),
        )
        return self.model.book(usage)

    def _was_cut(self, text: str, embedding: Embedding) -> bool:
        """Vectors that release 0.1 cached have no mark, so a long text is looked at too."""
        if embedding.cut or len(text) <= _MOST_TOKENS_A_TEXT:
            return embedding.cut
        if self.model.engine:
            return len(text.split()) > embedding.tokens
        return len(self._acceptable(text.encode(errors="replace"))) < len(text)

    def _refuse_zeros(self, texts: Iterable[str], vectors: Vectors) -> None:
        for text, has_direction in zip(texts, np.any(vectors, axis=1), strict=True):
            if not has_direction and any(character.isalnum() for character in text):
                raise FatalError(
                    f"The embedder '{self.name}' returned a vector of zeros for real text, which "
                    "no search could find. Check that it is an embedding model, and its server."
                )

    def _fetch(self, job: _Job) -> dict[bytes, Embedding]:
        cache, texts = job.cache, job.texts
        local = bool(self.model.engine)
        compute = self._compute_here if local else self._request
        found: dict[bytes, Embedding] = {}
        while len(found) < len(texts):
            cached, mine, others = cache.claim([key for key in texts if key not in found])
            found |= cached
            if cached and (origins := cache.origins()):
                self.scope.addresses.setdefault(self.name, set()).update(origins)
            try:
                new = {key: ("" if local else job.prefix) + texts[key] for key in mine}
                if new and (made := self.scope.stand_in_vectors(self.model, new, job.operation)):
                    cache.store(made, durable=False)
                    found, new = found | made, {}
                for computed in parallel_map(
                    lambda batch: compute(batch, job),
                    self._batches(new, local),
                    1 if local else self.scope.gateway.fan_out,
                ):
                    found |= computed
            finally:
                cache.release(mine)
            for other in others:
                other.wait()
        return found

    def _batches(self, texts: dict[bytes, str], local: bool) -> Iterator[dict[bytes, str]]:
        if not texts:
            return
        gateway = self.scope.gateway
        most_texts = _LOCAL_BATCH_TEXTS if local else gateway.dialect(self.model).embedding_batch
        most_bytes = _LOCAL_BATCH_BYTES if local else _API_BATCH_BYTES
        batch: dict[bytes, str] = {}
        size = 0
        for key, text in texts.items():
            encoded = text.encode(errors="replace")
            if batch and (len(batch) == most_texts or size + len(encoded) > most_bytes):
                yield batch
                batch, size = {}, 0
            batch[key] = encoded.decode() if local else self._acceptable(encoded)
            size += len(encoded)
        if batch:
            yield batch

    def _acceptable(self, encoded: bytes) -> str:
        text = encoded.decode()
        if len(encoded) > _MOST_TOKENS_A_TEXT:
            counter = self.scope.gateway.token_counter(self.model)
            while (tokens := counter.count(text)) > _MOST_TOKENS_A_TEXT:
                text = text[: len(text) * _MOST_TOKENS_A_TEXT // tokens - 1]
        return text or " "

    def _compute_here(self, batch: dict[bytes, str], job: _Job) -> dict[bytes, Embedding]:
        self.scope.check()
        model = self.scope.gateway.local_embedder(self.model)
        model.load()
        queue = self.scope.gateway.resources.in_process.embedding_queue
        with queue.turn(work=sum(map(len, batch.values()))):
            self.scope.check()
            started = time.perf_counter()
            vectors, tokens = model.encode(list(batch.values()), job.prefix)
            seconds = (time.perf_counter() - started) / len(batch)
        self._refuse_zeros(batch.values(), vectors)
        computed = {
            key: Embedding(vector, int(count), seconds, False, count >= model.most_tokens)
            for key, vector, count in zip(batch, vectors, tokens, strict=True)
        }
        job.cache.store(computed, durable=False)
        self.scope.gateway.spent.add(self._usage(list(computed.values()), job.operation))
        return computed

    def _request(self, batch: dict[bytes, str], job: _Job) -> dict[bytes, Embedding]:
        """Servers differ in how many texts and tokens they take, so a refused batch is halved."""
        dialect, items = self.scope.gateway.dialect(self.model), list(batch.items())
        is_refused = False
        if len(items) <= dialect.embedding_batch:
            try:
                return self._request_whole(batch, job)
            except ItemError as error:
                is_refused, (key, text) = True, items[0]
                if len(items) == 1:
                    if error.kind != "context_overflow" or len(text) < _SHORTEST_CUT:
                        raise
                    return self._request({key: text[: len(text) // 2]}, job)
        middle = min((len(items) + 1) // 2, dialect.embedding_batch)
        computed = self._request(dict(items[:middle]), job) | self._request(
            dict(items[middle:]), job
        )
        if is_refused and not any(each.cut for each in computed.values()):  # It was their number.
            dialect.embedding_batch = min(dialect.embedding_batch, middle)
        return computed

    def _tokens_by_text(self, texts: Sequence[str], total: int | None) -> list[int]:
        """Exact for OpenAI's models, whose vocabulary is known, whatever the batch was."""
        if total and (len(texts) == 1 or not self.name.startswith("text-embedding-")):
            return _share_out(total, texts)
        counts = list(map(self.scope.gateway.token_counter(self.model).count, texts))
        return counts if not total or sum(counts) == total else _share_out(total, texts)

    def _request_whole(self, batch: dict[bytes, str], job: _Job) -> dict[bytes, Embedding]:
        texts = list(batch.values())
        request = {"model": self.name, "input": texts, "encoding_format": "base64"}
        with self.scope.paid_request(self.model, EMBEDDINGS, request) as paid:
            vectors = _vectors_of(paid.reply)
            total = reported_count(paid.reply.get("usage"), "prompt_tokens", "total_tokens")
            tokens = self._tokens_by_text(texts, total)
            computed = {
                key: Embedding(
                    vector,
                    count,
                    paid.seconds / len(batch),
                    not total,
                    len(batch[key]) < len(job.prefix + job.texts[key]),
                )
                for key, vector, count in zip(batch, vectors, tokens, strict=True)
            }
            paid.report(self._usage(list(computed.values()), job.operation))
            self._refuse_zeros(texts, vectors)
            job.cache.store(computed, durable=True)
        job.cache.add_origin(self.scope.gateway.addresses(self.model))
        return computed

"""The replies and vectors that a layer was built from, so that building it again is free."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from statistics import fmean
from typing import Self

import numpy as np

from memory_toolkits.core.errors import ItemError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.storage import digest, from_json, to_json
from memory_toolkits.inference_utils.accounting.usage import prompt_text
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.calls.embedding_cache import Embedding
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Call, Scope
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.live.database import Database, checked, write_record

Recordings = dict[str, tuple[bytes, bytes]]  # By a digest of the request: JSON, and any vector.
LookUp = Callable[[Collection[str]], Recordings]

REPLY, VECTOR = "recorded reply ", "recorded vector "
_TYPICAL_REPLY_TOKENS = 100


def read_recordings(database: Database, keys: Collection[str] | None = None) -> Recordings:
    """Those with these keys, or all."""
    if keys is None:
        rows = list(database.execute("SELECT * FROM records WHERE kind GLOB 'recorded *'"))
    else:
        query = "SELECT * FROM records WHERE kind = ?"
        rows = [row for key in keys for row in database.execute(query, [key])]
    return {row["kind"]: checked(row) for row in rows}


def write_recordings(database: Database, recordings: Recordings, *, alone: bool) -> None:
    """With `alone`, all others are deleted."""
    if alone:
        query = "SELECT kind FROM records WHERE kind GLOB 'recorded *'"
        gone = [(key,) for (key,) in database.execute(query) if key not in recordings]
        database.executemany("DELETE FROM records WHERE kind = ?", gone)
    for key, (content, vector) in recordings.items():
        write_record(database, key, 0, content, vector)


class Recorder(Scope):
    """The scope of a layer that stays open. Each operation begins it anew, on its own gateway."""

    def __init__(self, gateway: Gateway) -> None:
        self.begin(gateway)

    def begin(
        self,
        gateway: Gateway,
        look_up: LookUp = lambda keys: {},
        work: Path | None = None,
        *,
        offline: bool = False,
    ) -> Self:
        """What `look_up` lacks is paid for and journalled in `work`, or fails if `offline`."""
        super().__init__(gateway, journal=work, embeddings=work)
        self._look_up, self._offline = look_up, offline
        self._used: Recordings = {}
        self._missed: dict[str, Usage] = {}
        self.has_chatted = False
        return self

    def used(self) -> Recordings:
        """All that the operation has drawn on, old or new."""
        for model, keys in self._texts_counted.items():
            prefix = _vector_prefix(model)
            new = [key for key in keys if prefix + key.hex() not in self._used]
            found, missing, _ = (cache := self.embedding_cache(model)).claim(new)
            cache.release(missing)
            for key, each in found.items():
                packed = each.vector.astype("<f4").tobytes()
                self._used[prefix + key.hex()] = to_json([each.tokens, each.cut]), packed
        return self._used

    def missed(self) -> list[Usage]:
        """What was asked for while offline. A reply is taken to be as long as its like."""
        written = defaultdict(list)
        for usage in self.usage():
            if usage.calls:
                written[usage.operation].append(usage.output_tokens / usage.calls)
        for usage in self._missed.values():
            tokens = fmean(written[usage.operation] or [_TYPICAL_REPLY_TOKENS])
            usage.output_tokens = round(usage.calls * tokens)
        return list(self._missed.values())

    def stand_in_vectors(
        self, model: ModelSpec, texts: Mapping[bytes, str], operation: str
    ) -> dict[bytes, Embedding]:
        prefix = _vector_prefix(model.id)
        keys = {prefix + key.hex(): key for key in texts}
        self._used |= (found := self._look_up(keys))
        if self._offline and not found:
            count = self.gateway.token_counter(model).count
            for name, key in keys.items():
                self._miss(name, model, operation, embedding_tokens=count(texts[key]))
            raise ItemError("not_recorded")
        vectors = {}
        for name, (content, packed) in found.items():
            tokens, cut = from_json(content)
            vectors[keys[name]] = Embedding(np.frombuffer(packed, "<f4"), tokens, 0.0, False, cut)
        return vectors

    def _ask_and_record(self, call: Call, request: Json, record_id: str) -> Json:
        if found := self._look_up([key := REPLY + record_id]):
            record: Json = from_json(found[key][0])
            return record
        if self._offline:
            tokens = self.gateway.token_counter(call.model).count(prompt_text(request))
            self._miss(call.id, call.model, call.operation, calls=1, input_tokens=tokens)
            raise ItemError("not_recorded")
        return super()._ask_and_record(call, request, record_id)

    def _count(self, record: Json, started: float) -> None:
        super()._count(record, started)
        self.has_chatted = True
        if "error" not in record:
            self._used[REPLY + record["id"]] = to_json(record), b""

    def _miss(self, key: str, model: ModelSpec, operation: str, **counts: int) -> None:
        usage = Usage(model=model.id, operation=operation, estimated=True)
        self._missed[key] = model.book(usage.model_copy(update=counts))


def _vector_prefix(model: str) -> str:
    return f"{VECTOR}{digest(model)[:8]} "

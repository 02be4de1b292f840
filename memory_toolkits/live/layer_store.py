"""Any layer as the store of a live memory.

The database holds the turns, the layer's last saved memory, and every reply and vector that it
used. Turns that needed no chat model are added again on opening, so an add need not save it all.
"""

import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, TypeVar

from pydantic import TypeAdapter

from memory_toolkits.core.errors import InputError, ItemError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.types import Query, Turn
from memory_toolkits.datasets.logs.conversations import PAUSE_BETWEEN_SESSIONS
from memory_toolkits.layers.baselines.turn_store import turn_memory
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.forecast import Workload
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.open_memory import OpenMemory
from memory_toolkits.live import views
from memory_toolkits.live.copies import Copies, Copy, Files, read_files, write_files
from memory_toolkits.live.database import (
    Database,
    checked,
    read_meta,
    transaction,
    write_meta,
    write_record,
)
from memory_toolkits.live.recordings import (
    VECTOR,
    Recordings,
    read_recordings,
    write_recordings,
)
from memory_toolkits.live.store import Forgotten, Traits

ResultT = TypeVar("ResultT")

_UNSAVED_SHARE = 1 / 8  # Of the turns. Saving no sooner keeps its cost for each turn constant.


@dataclass(frozen=True)
class Position:
    """The turns are numbered from 1, in the order in which they were remembered."""

    turns: int = 0
    read: int = 0  # By the layer. The others wait for their batch.
    saved: int = 0  # In its saved memory.
    base: str = ""  # Changes whenever an open copy cannot catch up by adding turns.
    has_gaps: bool = False  # Since an erasure, some steps have yet to be paid for again.
    added_at: float = 0.0


_POSITION, _TURN = TypeAdapter(Position), TypeAdapter(Turn)


@dataclass
class _Change:
    position: Position
    turns: list[Turn]  # The last of them. Any that stood in their places go.
    recordings: Recordings = field(default_factory=dict)
    files: Files | None = None
    erases: bool = False  # The other recordings go.


@dataclass(frozen=True)
class LayerStores:
    """The `StoreType` of one layer."""

    name: str
    layer: type[MemoryLayer[Any]]
    rest_seconds: float
    lists_everything = False

    def __call__(self, database: Database, copies: Copies) -> "LayerStore":
        return LayerStore(self.layer, database, copies)

    def listing(self, database: Database) -> views.Listing:
        at = _read_position(database)
        return views.Listing(pending=at.turns - at.read, rebuilding=at.has_gaps)

    def due_in(self, database: Database) -> float | None:
        at = _read_position(database)
        if at.has_gaps:
            return 0
        return max(at.added_at + self.rest_seconds - time.time(), 0) if at.read < at.turns else None

    def traits(self, config: LayerConfig) -> Traits:
        names = [config.llm_model] if config.uses_llm("construction") else []
        writers = map(config.chat_spec, filter(None, [*names, *config.other_chat_models()]))
        return Traits(list(writers))

    def forecast(self, config: LayerConfig, workload: Workload) -> list[Usage] | None:
        forecast = self.layer.forecast(config, workload)
        return forecast.construction if forecast else None


class LayerStore:
    """A `Store` that changes by one step between saves. Readers see only what is saved."""

    def __init__(self, layer: type[MemoryLayer[Any]], database: Database, copies: Copies) -> None:
        self._layer, self._copies = layer, copies
        self._at = at = _read_position(database)
        self._held = _read_turns(database, at.read)
        self.last_turn = next(iter(_read_turns(database, at.turns - 1)), None)
        self._change: _Change | None = None
        self._listed: list[views.Memory] | None = None

    def remember(self, turn: Turn, config: LayerConfig, services: Services) -> None:
        self.remember_all([turn], config, services)

    def remember_all(self, turns: Sequence[Turn], config: LayerConfig, services: Services) -> None:
        new = list(_in_sessions(self.last_turn, turns))
        at = replace(self._at, turns=self._at.turns + len(new), added_at=time.time())
        self._change, held = _Change(at, new), [*self._held, *new]
        if count := self._layer.full_batch(config, held):
            self._read(self._change, held[:count], config, services)
        lost = [each for each in services.fallbacks if each.kind == "lost_turn"]
        if lost and len(held) == 1:
            raise ItemError("the layer could not store it", lost[0].detail)

    def flush(self, config: LayerConfig, services: Services) -> None:
        self._change = change = _Change(self._at, [])
        if self._at.has_gaps:
            with transaction(self._copies.folder) as database:
                turns = _read_turns(database)
            change.position = replace(self._at, read=0, has_gaps=False)
            self._read(change, turns, config, services)
        elif self._held:
            self._read(change, self._held, config, services)

    def recall(
        self,
        query: Query,
        k: int,
        config: LayerConfig,
        services: Services,
        *,
        as_of: date | None,
        speaker: str | None,
    ) -> views.Recalled:
        if as_of:
            raise InputError(f"{self._layer.__name__} keeps no earlier states, so drop as_of.")
        query = replace(query, time=query.time and query.time.replace(tzinfo=None))
        with self._copies.searching:
            found, held, at = self._look(lambda memory: memory.retrieve(query, k), config, services)
        unread = [turn_memory(turn, None) for turn in held]
        return views.Recalled(
            memories=[
                *(views.Memory.of(each, "memory") for each in found or ()),
                *(views.Memory.of(each, "message") for each in unread),
            ],
            context="\n".join(each.shown for each in [*(found or ()), *unread]),
            fallbacks=services.fallback_counts(),
            rebuilding=at.has_gaps,
        )

    def memories(self, config: LayerConfig, services: Services) -> list[views.Memory]:
        """Of a layer that cannot list its own, the messages that it was given."""
        if (listed := self._listed) is None:
            before = self._at
            stored, turns, _ = self._look(OpenMemory.stored, config, services)
            if stored is None:
                with transaction(self._copies.folder) as database:
                    turns = _read_turns(database)
            listed = [views.Memory.of(each, "memory") for each in stored or ()]
            listed += [views.Memory.of(turn_memory(turn, None), "message") for turn in turns]
            if self._at is before:
                self._listed = listed
        return listed

    def forget(
        self, database: Database, record_id: str, config: LayerConfig, services: Services
    ) -> Forgotten | None:
        """The layer is built without the message, from recordings alone.

        A recording that this build asks for cannot stem from the message, and only those stay.
        """
        turns = _read_turns(database)
        others = [turn for turn in turns if turn.id != record_id]
        if len(others) == len(turns):
            return None
        if not self._at.has_gaps and any(turn.id == record_id for turn in self._held):
            self._change = _Change(replace(self._at, turns=len(others)), others)
            return Forgotten({record_id})
        known, files = read_recordings(database), None
        with closing(Copy(self._layer, config, services, self._copies.folder)) as copy:
            with (
                copy.scope.begin(
                    services.scope.gateway,
                    lambda keys: {key: known[key] for key in keys if key in known},
                    offline=True,
                ),
                suppress(Exception),
            ):  # A layer may fail for want of a reply. Erasure must not.
                if others:
                    copy.memory.add(others)
                    files = copy.save()
            missed, count = copy.scope.missed(), len(others)
            has_gaps = bool(missed or (others and files is None))
            saved = 0 if files is None else count
            at = Position(count, saved, saved, uuid.uuid4().hex, has_gaps)
            self._change = _Change(at, others, copy.scope.used(), files or {}, erases=True)
        return Forgotten({record_id}, rebuild=missed)

    def forget_repeats(
        self, turn_id: str, wordings: Collection[str], config: LayerConfig
    ) -> set[str]:
        return set()

    def save(self, database: Database) -> bool:
        change, self._change = self._change, None
        if change is None:
            return False
        at = change.position
        database.execute("DELETE FROM records WHERE kind = 'turn' AND number > ?", [at.turns])
        for number, turn in enumerate(change.turns, at.turns - len(change.turns) + 1):
            write_record(database, "turn", number, _TURN.dump_json(turn))
        write_recordings(database, change.recordings, alone=change.erases)
        if change.files is not None:
            write_files(database, change.files)
        write_meta(database, position=_POSITION.dump_json(at).decode())
        self._at, self._listed, self._held = at, None, _read_turns(database, at.read)
        self.last_turn = next(iter(_read_turns(database, at.turns - 1)), None)
        has_vectors = any(key.startswith(VECTOR) for key in change.recordings)
        return has_vectors and read_meta(database, "embedder") is None

    def _read(
        self, change: _Change, batch: Sequence[Turn], config: LayerConfig, services: Services
    ) -> None:
        """Only a layer that supports checkpoints goes on after `finish`. Any other is reloaded."""
        at, goes_on = change.position, self._layer.supports_checkpoints
        with self._borrowed(config, services, fresh=not goes_on, empty=not at.read) as (copy, *_):
            assert copy is not None
            with copy.scope.begin(services.scope.gateway, self._look_up, services.home):
                copy.memory.add(batch)
                is_base = not (goes_on and at.read) or copy.scope.has_chatted
                at = replace(at, read=at.read + len(batch))
                if is_base or at.read - at.saved > at.read * _UNSAVED_SHARE:
                    change.files, at = copy.save(), replace(at, saved=at.read)
                else:
                    copy.memory.layer.finish()
                    copy.scope.check()
                change.recordings = copy.scope.used()
            if is_base:
                at = replace(at, base=uuid.uuid4().hex)
            change.position, copy.base, copy.read = at, at.base, at.read
            if prefixes := copy.memory.services.prefixes:
                services.embedder.prefixes = prefixes

    def _look(
        self, look: Callable[[OpenMemory], ResultT], config: LayerConfig, services: Services
    ) -> tuple[ResultT | None, list[Turn], Position]:
        """What is seen in the layer if it has read anything, and the turns that it has not."""
        while True:
            with transaction(self._copies.folder) as database:
                base = _read_position(database).base
            try:
                with self._borrowed(config, services) as (copy, held, at):
                    if copy is None:
                        return None, held, at
                    with copy.scope.begin(services.scope.gateway):  # A question is not recorded.
                        return look(copy.memory), held, at
            except Exception:
                if self._is_base(base):  # Otherwise an erasure may have taken its files.
                    raise

    @contextmanager
    def _borrowed(
        self, config: LayerConfig, services: Services, *, fresh: bool = False, empty: bool = False
    ) -> Iterator[tuple[Copy | None, list[Turn], Position]]:
        """A copy that has read all that the database says it has. A `fresh` one is used once."""
        copy, files = None, None
        with transaction(self._copies.folder) as database:
            at = _read_position(database)
            if not (fresh or empty):
                copy = self._copies.take(
                    lambda c: c.base == at.base and c.read <= at.read and c.config == config
                )
            if at.read and not (copy or empty):
                files = read_files(database)
            start = at.read if empty else copy.read if copy else at.saved
            turns = _read_turns(database, start)
        unseen, held = turns[: at.read - start], turns[at.read - start :]
        if not (at.read or empty):
            yield None, held, at
            return
        copy = copy or Copy(self._layer, config, services, self._copies.folder)
        is_sound = False
        try:
            with copy.scope.begin(services.scope.gateway, self._look_up):
                if files is not None:
                    copy.load(files)
                if unseen:
                    copy.memory.add(unseen)
                    copy.memory.layer.finish()
            copy.base, copy.read = at.base, at.read
            copy.memory.services.fallbacks.clear()  # They were counted when they first happened.
            yield copy, held, at
            services.fallbacks += copy.memory.services.fallbacks
            is_sound = not fresh and self._is_base(at.base)
        finally:
            self._copies.put_back(copy) if is_sound else copy.close()

    def _is_base(self, base: str) -> bool:
        with transaction(self._copies.folder) as database:
            return _read_position(database).base == base

    def _look_up(self, keys: Collection[str]) -> Recordings:
        with transaction(self._copies.folder) as database:
            return read_recordings(database, keys)


def _in_sessions(last: Turn | None, turns: Sequence[Turn]) -> Iterator[Turn]:
    """As a chat log is read for a run: in clock time, with a new session after a long pause."""
    for turn in turns:
        now = turn.time and turn.time.replace(tzinfo=None)
        session, position = (last.session, last.position + 1) if last else (1, 1)
        if last and last.time and now and abs(now - last.time) > PAUSE_BETWEEN_SESSIONS:
            session, position = session + 1, 1
        yield (last := replace(turn, time=now, session=session, position=position))


def _read_position(database: Database) -> Position:
    return _POSITION.validate_json(read_meta(database, "position") or "{}")


def _read_turns(database: Database, after: int = 0) -> list[Turn]:
    query = "SELECT * FROM records WHERE kind = 'turn' AND number > ? ORDER BY number"
    return [_TURN.validate_json(checked(row)[0]) for row in database.execute(query, [after])]

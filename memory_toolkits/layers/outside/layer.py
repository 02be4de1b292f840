"""A layer whose memory an outside system holds. An adapter supplies that system's four calls."""

import logging
import re
import time
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import PositiveFloat

from memory_toolkits.core.errors import InputError, ItemError, MemtkError, TransientError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.storage import digest, from_json, to_json, write_atomically
from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.providers.openai_compatible.transport import pauses
from memory_toolkits.inference_utils.secrets import redact
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.config import Affects, LayerConfig, setting
from memory_toolkits.layers.interface.hooks import BrokenContract
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.outside import protocol
from memory_toolkits.layers.outside.client import BACKOFF, Mark, pause

logger = logging.getLogger(__name__)

_BATCH_BYTES = 2**18
_POLL_SECONDS = 5.0
_SAVED = "namespace.json"


class OutsideConfig(LayerConfig):
    wait_seconds: Annotated[PositiveFloat, Affects.NOTHING] = setting(
        6 * 3600, "How long a history may stay pending before it counts as unfinished."
    )

    def uses_embedder(self) -> bool:
        return False


ConfigT = TypeVar("ConfigT", bound=OutsideConfig)
WorkT = TypeVar("WorkT", bound=protocol.Work)


class Miscounted(Exception):
    """The namespace does not hold exactly the turns that were sent."""


class OutsideLayer(MemoryLayer[ConfigT]):
    """Turns are sent at `finish`: a history cut short at a question needs a namespace of its own.

    Each namespace has a note in `services.home`, by which a stopped build finds it again.
    """

    batch_turns = 100  # The most in one add.
    waits_after_each_add: ClassVar[bool] = False
    # Otherwise namespaces end with the layer, and a stopped build sends all its turns again.
    keeps_namespaces: ClassVar[bool] = True

    def __init__(self, config: ConfigT, services: Services) -> None:
        super().__init__(config, services)
        self.namespace = ""
        self.turns: list[Turn] = []  # Empty in a loaded memory.
        self.sent = 0  # Turns, with those of an add that is under way.
        self.receipts: list[Json] = []  # Of the adds so far. A loaded memory has them too.
        self._turns_done = 0
        self._stored_ids: list[str] | None = None

    @abstractmethod
    def add_batch(self, request: protocol.Add) -> Json:
        """Send some turns of one session. What it returns is recorded, and joins `receipts`."""

    @abstractmethod
    def poll(self, request: protocol.Wait) -> protocol.State:
        """Whether the background work is done. It is asked again for as long as that is pending."""

    @abstractmethod
    def search(self, request: protocol.Search) -> protocol.Found:
        """The best first. Ranked memories past the first k are dropped."""

    @abstractmethod
    def delete(self, namespace: str) -> None:
        """One that is absent is no error."""

    def create(self, name: str) -> str:
        """For a system that names its namespaces itself: make one, and return that name."""
        return name

    def mark(self, request: protocol.Add) -> Mark:
        """For an add that must not be repeated. If it is set, that add's reply was lost."""
        return Mark(self._note().with_name(f".{self.namespace}.adding"), request.key)

    def state(self, status: Literal["pending", "ready", "failed"], **more: Any) -> protocol.State:
        """The reply of `poll` for a system that does not count its turns."""
        return protocol.State(status=status, turns=self.sent, service=type(self).__name__, **more)

    def add_message(self, turn: Turn) -> None:
        self.turns.append(turn)

    def add_messages(self, turns: Sequence[Turn]) -> None:
        self.turns += turns

    def finish(self) -> None:
        self._delete_discarded()
        for is_last_try in (False, True):
            try:
                return self._build()
            except Miscounted as problem:
                self.delete_outside()
                if is_last_try:
                    raise BrokenContract(f"{problem}, in a new namespace too.") from None
                logger.warning("%s, so this history is sent again.", problem)
            except ItemError:
                self.delete_outside()
                raise

    def save_memory(self, folder: Path) -> None:
        saved = {"namespace": self.namespace, "turns": self.sent, "receipts": self.receipts}
        (folder / _SAVED).write_bytes(to_json(saved))

    def load_memory(self, folder: Path) -> None:
        saved = from_json((folder / _SAVED).read_bytes())
        self.namespace, self.sent = saved["namespace"], saved["turns"]
        self.receipts = saved.get("receipts", [])
        try:
            state = self.until_ready()
        except Miscounted as problem:
            raise ItemError("memory_lost", f"{problem}. --rerun builds it again.") from None
        self._stored_ids, self.always_ranks = state.stored_ids, state.always_ranks

    def retrieve(self, query: Query, k: int) -> list[Memory]:
        request = protocol.Search(namespace=self.namespace, key=uuid.uuid4().hex, query=query, k=k)
        memories, ranked = [], 0
        for hit in self._once(request, protocol.Found, partial(self.search, request)).memories:
            ranked += hit.ranked
            if ranked <= k or not hit.ranked:
                memories.append(hit.memory())
        return memories

    def stored_source_ids(self) -> set[str] | None:
        return None if self._stored_ids is None else set(self._stored_ids)

    def delete_outside(self) -> None:
        """Delete the namespace now or, if the system is away, when this build is next tried."""
        if (note := self._note()).exists():
            note.rename(note.with_name(f"{_name_in(note)}.discarded"))
        self._delete_discarded()

    def purge_outside(self) -> None:
        for note in sorted(self._note().parent.glob("[!.]*")):
            self.delete(note.stem if note.suffix == ".discarded" else _name_in(note))
            note.unlink()

    def until_ready(self, *, shown: bool = False) -> protocol.State:
        scope = self.services.scope
        deadline, waits = time.monotonic() + self.config.wait_seconds, pauses(BACKOFF)
        longest = min(_POLL_SECONDS, scope.gateway.settings.request_timeout / 2)
        while (left := deadline - (asked := time.monotonic())) > 0:
            state = self.poll(protocol.Wait(namespace=self.namespace, timeout=min(longest, left)))
            scope.check()
            if state.status == "failed":
                raise ItemError("service_failed", redact(state.detail))
            self.require_turns(state.turns)
            done = self.sent if state.status == "ready" else min(state.turns_done, self.sent)
            if shown and done > self._turns_done:
                self.services.advance(done - self._turns_done)
                self._turns_done = done
            if state.status == "ready":
                return state
            pause(next(waits) - (time.monotonic() - asked), scope.check)
        raise TransientError(
            f"{self._place()} was still at work after wait_seconds={self.config.wait_seconds:g}"
        )

    def require_turns(self, held: int) -> None:
        if held != self.sent:
            raise Miscounted(f"{self._place()} holds {held:,} turns where {self.sent:,} were sent")

    def _place(self) -> str:
        system = self.outside_system(self.config)
        return system.address if system else type(self).__name__

    def _note(self) -> Path:
        folder = self.services.home if self.keeps_namespaces else self.services.scratch
        return folder / "namespaces" / f"{digest(self.turns)}.txt"

    def _delete_discarded(self) -> None:
        for note in sorted(self._note().parent.glob("*.discarded")):
            try:
                self.delete(note.stem)
            except MemtkError as error:
                logger.warning("The namespace %s could not be deleted: %s", note.stem, error)
            else:
                note.unlink()

    def _adds(self) -> Iterator[protocol.Add]:
        family = _noted(self._note().with_name(".family"), str)
        for number, turns in enumerate(_batches(self.turns, self.batch_turns), 1):
            yield protocol.Add(
                namespace=self.namespace,
                key=f"{self.namespace}-{number}",
                history=self.services.trajectory_id,
                turns=turns,
                family=family,
                checkpoint=self.services.at_checkpoint,
            )

    def _build(self) -> None:
        self.namespace, self.sent, self.receipts = _noted(self._note(), self.create), 0, []
        for request in self._adds():
            sent = self.sent + len(request.turns)
            self.receipts.append(self._recorded({"add": request.key}, partial(self._add, request)))
            self.sent = sent
        wait = protocol.Wait(namespace=self.namespace)
        state = self._once(wait, protocol.State, partial(self.until_ready, shown=True))
        self._stored_ids = state.stored_ids
        if self.keeps_namespaces:
            self.services.scope.addresses["service"] = {f"{self._place()} ({state.service})"}

    def _add(self, request: protocol.Add) -> Json:
        if self.waits_after_each_add and self.sent:
            self.until_ready(shown=True)
        self.sent += len(request.turns)
        return self.add_batch(request)

    def _recorded(self, identity: Json, fetch: Callable[[], Json]) -> Json:
        return self.services.scope.once(identity, fetch) if self.keeps_namespaces else fetch()

    def _once(
        self, request: protocol.Request, kind: type[WorkT], send: Callable[[], WorkT]
    ) -> WorkT:
        """The recorded reply or a new one, with its use and its fallbacks booked."""
        scope = self.services.scope

        def fetch() -> dict[str, Any]:
            new = send()
            for used in new.usage or ():
                scope.book_outside(Usage(**used.model_dump()))
            if isinstance(new, protocol.Answered) and not new.answer.strip():
                raise ItemError("empty_reply")  # Before it is recorded, so that a rerun asks again.
            return new.model_dump()

        identity = {request.route: request.model_dump(exclude={"key"})}
        reply = kind.model_validate(self._recorded(identity, fetch))
        scope.unreported |= reply.usage is None
        for used in reply.usage or ():
            scope.tally.add(Usage(**used.model_dump()))
        for each in reply.fallbacks:
            self.services.record_fallback(each.kind, each.item, redact(each.detail))
        return reply


def _batches(turns: Sequence[Turn], most: int) -> Iterator[list[Turn]]:
    """None spans two sessions, which many systems take as separate conversations."""
    for _, session in groupby(turns, lambda turn: turn.session):
        batch: list[Turn] = []
        size = 0
        for turn in session:
            length = len(to_json(turn))
            if batch and (len(batch) == most or size + length > _BATCH_BYTES):
                yield batch
                batch, size = [], 0
            batch.append(turn)
            size += length
        yield batch


def _noted(note: Path, make: Callable[[str], str]) -> str:
    """The name in `note`, which the first call makes from a random one."""
    if not note.exists():
        write_atomically(note, make(f"memtk-{uuid.uuid4().hex}"))
    return _name_in(note)


def _name_in(note: Path) -> str:
    """A product may take a missing name, or `*`, for all of an account's namespaces."""
    if not re.fullmatch(r"[\w-]+", name := note.read_text()):
        raise InputError(f"{note} is damaged: it should hold the name of a namespace.")
    return name

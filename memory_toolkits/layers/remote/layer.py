"""The layer that hands its turns and queries to a service."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from memory_toolkits.core.errors import ItemError, MemtkError, TransientError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.storage import digest, from_json, to_json, write_atomically
from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.inference_utils.providers.openai_compatible.transport import pauses
from memory_toolkits.inference_utils.secrets import redact
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.hooks import BrokenContract, OutsideSystem
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.remote import protocol
from memory_toolkits.layers.remote.client import BACKOFF, Client, RemoteConfig

logger = logging.getLogger(__name__)

WorkT = TypeVar("WorkT", bound=protocol.Work)

_BATCH_BYTES = 2**18
_POLL_SECONDS = 5.0
_SAVED = "namespace.json"


class _Miscounted(Exception):
    """The namespace does not hold exactly the turns that were sent."""


class Remote(MemoryLayer[RemoteConfig]):
    """Turns are sent at `finish`: a history cut short at a question needs a namespace of its own.

    Each namespace has a note in `services.home`, by which a stopped build finds it again.
    """

    config_class = RemoteConfig

    def __init__(self, config: RemoteConfig, services: Services) -> None:
        super().__init__(config, services)
        self._client = Client(config, services.scope.gateway)
        self._namespace = ""
        self._turns: list[Turn] = []
        self._turns_done = 0
        self._stored_ids: list[str] | None = None

    def add_message(self, turn: Turn) -> None:
        self._turns.append(turn)

    def add_messages(self, turns: Sequence[Turn]) -> None:
        self._turns += turns

    def finish(self) -> None:
        self._delete_discarded()
        for is_last_try in (False, True):
            try:
                return self._build()
            except _Miscounted as problem:
                self.delete_outside()
                if is_last_try:
                    raise BrokenContract(f"{problem}, in a new namespace too.") from None
                logger.warning("%s, so this history is sent again.", problem)
            except ItemError:
                self.delete_outside()
                raise

    def save_memory(self, folder: Path) -> None:
        saved = {"namespace": self._namespace, "turns": len(self._turns)}
        (folder / _SAVED).write_bytes(to_json(saved))

    def load_memory(self, folder: Path) -> None:
        saved = from_json((folder / _SAVED).read_bytes())
        self._namespace = saved["namespace"]
        try:
            state = self._until_ready(saved["turns"])
        except _Miscounted as problem:
            raise ItemError("memory_lost", f"{problem}. --rerun builds it again.") from None
        self._stored_ids, self.always_ranks = state.stored_ids, state.always_ranks

    def retrieve(self, query: Query, k: int) -> list[Memory]:
        request = protocol.Search(namespace=self._namespace, key=uuid.uuid4().hex, query=query, k=k)
        found = self._once(request, protocol.Found)
        memories, ranked = [], 0
        for hit in found.memories:
            ranked += hit.ranked
            if ranked <= k or not hit.ranked:
                content = hit.text if hit.content is None else hit.content
                memories.append(
                    Memory(content, hit.text, hit.score, hit.source_ids, hit.ranked, hit.metadata)
                )
        return memories

    def answer(self, query: Query) -> str:
        request = protocol.Answer(namespace=self._namespace, key=uuid.uuid4().hex, query=query)
        return self._once(request, protocol.Answered).answer

    def stored_source_ids(self) -> set[str] | None:
        return None if self._stored_ids is None else set(self._stored_ids)

    def delete_outside(self) -> None:
        """Delete the namespace now or, if the service is away, when this build is next tried."""
        if (note := self._note()).exists():
            note.rename(note.with_name(f"{note.read_text()}.discarded"))
        self._delete_discarded()

    def purge_outside(self) -> None:
        for note in sorted(self._note().parent.glob("[!.]*")):
            namespace = note.stem if note.suffix == ".discarded" else note.read_text()
            self._client.send(protocol.Delete(namespace=namespace), protocol.Reply, briefly=True)
            note.unlink()

    @classmethod
    def answers_itself(cls, config: RemoteConfig) -> bool:
        return config.own_answers

    @classmethod
    def label_suffix(cls, config: RemoteConfig) -> str:
        return config.name or urlsplit(config.url).netloc

    @classmethod
    def caveats(cls, config: RemoteConfig) -> list[str]:
        return ["A service chose its own models and reported its own use. Times include HTTP."]

    @classmethod
    def outside_system(cls, config: RemoteConfig) -> OutsideSystem:
        return OutsideSystem(config.url, lambda gateway: Client(config, gateway).service_name())

    def outside_checks(self) -> dict[str, Callable[[], None]]:
        return {"repeated add": self._check_repeated_add, "delete": self._check_delete}

    def _check_repeated_add(self) -> None:
        held, sent = self._client.send(next(self._adds()), protocol.Added).turns, len(self._turns)
        if held != sent:
            raise BrokenContract(f"An add with a known key took it from {sent} turns to {held}.")

    def _check_delete(self) -> None:
        for _ in range(2):  # A namespace that is absent is no error.
            self._client.send(protocol.Delete(namespace=self._namespace), protocol.Reply)
        state = self._client.send(protocol.Wait(namespace=self._namespace), protocol.State)
        if state.turns:
            raise BrokenContract(f"A deleted namespace still holds {state.turns} turns.")

    def _note(self) -> Path:
        return self.services.home / "namespaces" / f"{digest(self._turns)}.txt"

    def _delete_discarded(self) -> None:
        for note in sorted(self._note().parent.glob("*.discarded")):
            try:
                self._client.send(
                    protocol.Delete(namespace=note.stem), protocol.Reply, briefly=True
                )
            except MemtkError as error:
                logger.warning("The namespace %s could not be deleted: %s", note.stem, error)
            else:
                note.unlink()

    def _adds(self) -> Iterator[protocol.Add]:
        history = self.services.trajectory_id
        for number, turns in enumerate(_batches(self._turns, self.config.batch_turns), 1):
            key = f"{self._namespace}-{number}"
            yield protocol.Add(namespace=self._namespace, key=key, history=history, turns=turns)

    def _build(self) -> None:
        if not self._note().exists():
            write_atomically(self._note(), f"memtk-{uuid.uuid4().hex}")
        self._namespace, sent = self._note().read_text(), 0
        for request in self._adds():
            sent += len(request.turns)
            self.services.scope.once({"add": request.key}, partial(self._add, request, sent))
        wait = protocol.Wait(namespace=self._namespace)
        state = self._once(wait, protocol.State, lambda: self._until_ready(sent, shown=True))
        self._stored_ids = state.stored_ids
        self.services.scope.addresses["service"] = {f"{self.config.url} ({state.service})"}

    def _add(self, request: protocol.Add, sent: int) -> dict[str, int]:
        self._require_turns(self._client.send(request, protocol.Added).turns, sent)
        return {"turns": sent}

    def _require_turns(self, held: int, sent: int) -> None:
        if held != sent:
            raise _Miscounted(f"{self.config.url} holds {held:,} turns where {sent:,} were sent")

    def _until_ready(self, sent: int, *, shown: bool = False) -> protocol.State:
        deadline, waits = time.monotonic() + self.config.wait_seconds, pauses(BACKOFF)
        longest = min(_POLL_SECONDS, self.services.scope.gateway.settings.request_timeout / 2)
        while (left := deadline - (asked := time.monotonic())) > 0:
            request = protocol.Wait(namespace=self._namespace, timeout=min(longest, left))
            state = self._client.send(request, protocol.State)
            if state.status == "failed":
                raise ItemError("service_failed", redact(state.detail))
            self._require_turns(state.turns, sent)
            if state.status == "ready":
                return state
            if shown and (more := min(state.turns_done, sent) - self._turns_done) > 0:
                self.services.advance(more)
                self._turns_done += more
            self._client.pause(next(waits) - (time.monotonic() - asked))
        raise TransientError(
            f"{self.config.url} was still at work after wait_seconds={self.config.wait_seconds:g}"
        )

    def _once(
        self, request: protocol.Request, kind: type[WorkT], send: Callable[[], WorkT] | None = None
    ) -> WorkT:
        """The recorded reply or a new one, with its use and its fallbacks booked."""
        scope = self.services.scope

        def fetch() -> dict[str, Any]:
            new = send() if send else self._client.send(request, kind)
            for used in new.usage or ():
                scope.book_outside(Usage(**used.model_dump()))
            if isinstance(new, protocol.Answered) and not new.answer.strip():
                raise ItemError("empty_reply")  # Before it is recorded, so that a rerun asks again.
            return new.model_dump()

        identity = {request.route: request.model_dump(exclude={"key"})}
        reply = kind.model_validate(scope.once(identity, fetch))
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

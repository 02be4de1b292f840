"""One user's memory: its store, locks and models, and all that only reads it."""

import json
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

from memory_toolkits.core.errors import MemtkError
from memory_toolkits.core.types import Query
from memory_toolkits.inference_utils.accounting.usage import Tally
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.model_spec import Prefixes
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.live import audit, messages, redaction, views
from memory_toolkits.live.copies import Copies
from memory_toolkits.live.database import Database, read_meta, transaction, write_meta
from memory_toolkits.live.folder import UserFolder
from memory_toolkits.live.messages import Message, NewMessage
from memory_toolkits.live.store import Loaded, StoreType, check_embedder
from memory_toolkits.live.tasks import Tasks

_HASTY_SECONDS = 4.0  # How soon a `hasty` operation gives up on a fault.


class UserMemory:
    """Thread-safe, and safe beside other processes.

    `config` may be replaced at any time, so an operation reads it once: a mix of two could send
    the key of one to the address of the other.
    """

    def __init__(
        self,
        data_dir: Path,
        user_id: str,
        config: LayerConfig,
        resources: Resources,
        store_type: StoreType,
        redact: bool,
    ) -> None:
        self.folder = UserFolder(data_dir, user_id, store_type.name)
        self.copies = Copies(self.folder)
        weakref.finalize(self, self.copies.close)
        self.config = config
        self.store_type = store_type
        self.tasks = Tasks()
        self.spent = Tally()
        self._resources = resources
        self._redact = redact
        self.loaded: Loaded | None = None
        # Held while waiting for the write lock, so that a long queue cannot starve other writers.
        self._next_writer = threading.Lock()

    def name(self) -> str | None:
        with transaction(self.folder) as database:
            return read_meta(database, "speaker") or None

    def set_name(self, name: str) -> None:
        name = name.strip() and self.masked(messages.checked_name(name))
        with transaction(self.folder, create=bool(name)) as database:
            write_meta(database, speaker=name)

    def new_message(
        self, text: str, speaker: str | None, time: date | str | None, key: str | None
    ) -> NewMessage:
        new = NewMessage.checked(text, speaker or self.name(), time, key)
        return replace(new, text=self.masked(new.text), speaker=self.masked(new.speaker))

    def masked(self, text: str) -> str:
        """Every text passes here on its way to a model or the disk."""
        return redaction.mask(text) if self._redact or self.folder.redacting.exists() else text

    def append(self, database: Database, new: NewMessage) -> str:
        """The message's id. One whose key is known is not stored again."""
        if known := messages.with_key(database, new):
            return known.id
        if self._redact:
            self.folder.redacting.touch()
        message_id = messages.append(database, new)
        audit.record(self.folder, "add", [message_id], redaction.kinds_masked(new.text))
        return message_id

    def recall(
        self,
        question: str,
        k: int,
        *,
        as_of: date | str | None = None,
        speaker: str | None = None,
        time: date | str | None = None,
    ) -> views.Recalled:
        """Nothing of a question is stored. It is asked now, unless a history is being replayed."""
        question, speaker = self.masked(question), speaker and self.masked(speaker)
        until, time = messages.checked_time(as_of), messages.checked_time(time)
        with transaction(self.folder) as database:  # First, so that no message is in neither.
            waiting, replayed = messages.count_waiting(database), read_meta(database, "replayed")
        loaded = self.load()
        last = loaded.store.last_turn
        present = last.time if last and last.id == replayed else datetime.now()
        day = until.date() if until else None
        query = Query(question, time or messages.checked_time(day) or present)
        config = self.config
        with self.services(config, prefixes=loaded.prefixes) as services:
            recalled = loaded.store.recall(query, k, config, services, as_of=day, speaker=speaker)
        if self.folder.database.exists():
            ids = (each for memory in recalled.memories for each in (memory.id, *memory.source_ids))
            audit.record(self.folder, "recall", ids, redaction.kinds_masked(question))
        return recalled.model_copy(update={"waiting": waiting})

    def contents(self) -> views.Contents:
        """Only what is safely stored, so a message shows whole or not at all."""
        with transaction(self.folder) as database:
            first = messages.in_state(database, "waiting", 1)
            contents = views.Contents(
                **dict(self.store_type.listing(database)),
                memory_type=self.store_type.name,
                memories=[],
                waiting=messages.count_waiting(database),
                error=first[0].error if first else None,
                failed=[
                    views.FailedMessage(id=message.id, text=message.text, error=message.error)
                    for message in messages.in_state(database, "failed")
                ],
                fallbacks=read_fallbacks(database),
            )
        if not self.store_type.lists_everything:
            loaded, config = self.load(), self.config
            with self.services(config, prefixes=loaded.prefixes) as services:
                contents.memories = loaded.store.memories(config, services)
        return contents

    def version(self) -> str:
        """It changes whenever a message is added, remembered or erased."""
        with transaction(self.folder) as database:
            [last] = database.execute("SELECT max(number) FROM messages").fetchone()
            return f"{last or 0}-{read_meta(database, 'revision') or ''}"

    def due_in(self) -> float | None:
        """The seconds until `remember_next` has something to do, if it ever will as things are."""
        with transaction(self.folder) as database:
            return 0 if messages.count_waiting(database) else self.store_type.due_in(database)

    def latest_messages(self, count: int, before: str | None = None) -> list[Message]:
        with transaction(self.folder) as database:
            return messages.latest(database, count, before)

    def unremembered(self) -> list[Message]:
        """The messages that wait or were set aside, oldest first."""
        with transaction(self.folder) as database:
            return messages.unremembered(database)

    @contextmanager
    def services(
        self,
        config: LayerConfig,
        work: Path | None = None,
        *,
        hasty: bool = False,
        prefixes: Prefixes | None = None,
    ) -> Iterator[Services]:
        """Models for one operation. What they return is kept in `work`, or else nowhere."""
        settings = self._resources.settings
        if hasty:
            patience = min(settings.retry_seconds, _HASTY_SECONDS)
            settings = settings.model_copy(update={"retry_seconds": patience})
        with ExitStack() as stack:
            task = stack.enter_context(self.tasks.running("recall"))
            gateway = stack.enter_context(Gateway(settings, shared=self._resources))
            gateway.spent = self.spent
            task.use(gateway)
            scope = stack.enter_context(Scope(gateway, journal=work, embeddings=work))
            scratch = work or self.folder.work
            yield Services(config, scope, trajectory_id="live", scratch=scratch, prefixes=prefixes)

    @contextmanager
    def writing(self, ending: MemtkError | None = None) -> Iterator[None]:
        """The one writer's turn. With `ending`, the work under way is stopped for that cause."""
        with ExitStack() as stack:
            if ending:
                self.tasks.stop(ending)
            with self._next_writer:
                if ending:
                    self.tasks.stop(ending)  # Whoever has taken a turn meanwhile.
                stack.enter_context(self.folder.writing.held())
            yield

    def load(self) -> Loaded:
        """The store in memory, read again only if another process has changed the file."""
        with transaction(self.folder) as database:
            check_embedder(database, self.config.embedder_name())
            loaded = self.loaded
            if loaded is None or not loaded.is_current(database):
                loaded = self.loaded = Loaded(self.store_type(database, self.copies), database)
            return loaded


def read_fallbacks(database: Database) -> dict[str, int]:
    return dict(json.loads(read_meta(database, "fallbacks") or "{}"))

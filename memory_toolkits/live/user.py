"""One user's memory: what can be done to it, each step durable and safe beside any other."""

import json
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path

from memory_toolkits.core.errors import InputError, ItemError
from memory_toolkits.core.types import Query
from memory_toolkits.inference_utils.accounting.usage import Tally
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.model_spec import Prefixes
from memory_toolkits.layers.atommem import AtomMemConfig
from memory_toolkits.layers.atommem.reading.retriever import Retriever
from memory_toolkits.layers.atommem.writing.forgetting import forget_fact
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.live import messages, views
from memory_toolkits.live.blame import describe, is_at_fault
from memory_toolkits.live.database import Database, compact, read_meta, transaction, write_meta
from memory_toolkits.live.folder import UserFolder, remove_tree
from memory_toolkits.live.forgetting import erase_fact, erase_repeats
from memory_toolkits.live.messages import Message, NewMessage
from memory_toolkits.live.saving import SavedStore, check_embedder, read_progress, read_records
from memory_toolkits.live.tasks import Interrupted, Outdated, Tasks
from memory_toolkits.live.writer import LiveWriter

STRIKES = 3  # Failures that are a message's own fault before it is set aside.
_HASTY_SECONDS = 4.0  # How soon a `hasty` operation gives up on a fault.
_FORGOTTEN_MEANWHILE = "A fact was forgotten meanwhile. Try again."


class NotFound(InputError):
    """There is no such fact or message."""


class UserMemory:
    """Thread-safe, and safe beside other processes.

    `config` may be replaced at any time, so an operation reads it once: a mix of two could send
    the key of one to the address of the other.
    """

    def __init__(
        self, data_dir: Path, user_id: str, config: AtomMemConfig, resources: Resources
    ) -> None:
        self.folder = UserFolder(data_dir, user_id)
        self.config = config
        self.tasks = Tasks()
        self.spent = Tally()
        self._resources = resources
        self._loaded: SavedStore | None = None
        # Held while waiting for the write lock, so that a long queue cannot starve other writers.
        self._next_writer = threading.Lock()

    def name(self) -> str | None:
        with transaction(self.folder) as database:
            return read_meta(database, "speaker") or None

    def set_name(self, name: str) -> None:
        name = name.strip() and messages.checked_name(name)
        with transaction(self.folder, create=bool(name)) as database:
            write_meta(database, speaker=name)

    def new_message(
        self, text: str, speaker: str | None, time: date | str | None, key: str | None
    ) -> NewMessage:
        return NewMessage.checked(text, speaker or self.name(), time, key)

    def accept(self, new: NewMessage) -> str:
        """Queue the message. Once this returns its id, it survives a crash."""
        with transaction(self.folder, create=True) as database:
            check_embedder(database, self.config.embedder_name())
            message_id = messages.append(database, new)
            if abs(new.time.replace(tzinfo=None) - datetime.now()) > timedelta(days=1):
                write_meta(database, replayed=message_id)  # The caller has a calendar of its own.
            return message_id

    def remember_next(self) -> bool:
        """Work the oldest waiting message into memory, or set it aside. False if none waits.

        After an error it is still waiting, and the next attempt replays the calls of this one.
        """
        if not self.folder.database.exists():
            return False
        with suppress(Outdated), self.tasks.running("update") as task, self._writing():
            with transaction(self.folder) as database:
                waiting = messages.in_state(database, "waiting", 1)
            if not waiting:
                return False
            try:
                self._remember(waiting[0])
            except Exception as error:
                task.check()
                if isinstance(error, Interrupted) or not self._set_aside(waiting[0], error):
                    raise
        return True

    def flush_profiles(self) -> None:
        if not self.folder.database.exists():
            return
        with self.tasks.running("flush"), self._writing(), self._changing("flush") as writer:
            writer.flush_profiles()

    def recall(
        self,
        question: str,
        k: int,
        *,
        as_of: date | None = None,
        speaker: str | None = None,
        time: datetime | None = None,
    ) -> views.Recalled:
        """Nothing of a question is stored. It is asked now, unless a history is being replayed."""
        with transaction(self.folder) as database:  # First, so that no message is in neither.
            waiting, replayed = messages.count_waiting(database), read_meta(database, "replayed")
        loaded = self._load()
        store = loaded.store
        last = store.progress.last_turn
        present = last.time if last and last.id == replayed else datetime.now()
        time = time or messages.checked_time(as_of) or present
        config = self.config
        with self.services(config, prefixes=loaded.prefixes) as services:
            retriever = Retriever(store, config, services)
            found = retriever.retrieve(Query(question, time), k, as_of=as_of, user=speaker)
        day = (as_of or date.max).isoformat()
        with store.lock:
            walked = (store.facts[each] for each in found.trace.walk_scores if each in store.facts)
            texts = {then.id: then.text for fact in walked if (then := fact.as_of(day))}
        recalled = views.Recalled.of(found, texts, services.fallback_counts())
        return recalled.model_copy(update={"waiting": waiting})

    def contents(self) -> views.Contents:
        """Only what is safely stored, so a message shows whole or not at all."""
        with transaction(self.folder) as database:
            first = messages.in_state(database, "waiting", 1)
            return views.Contents(
                facts=[views.Fact.of(fact) for fact, _ in read_records(database, "F")],
                events=[views.Event.of(event) for event, _ in read_records(database, "E")],
                profiles=[views.Profile.of(profile) for profile, _ in read_records(database, "P")],
                pending=len(read_progress(database).pending),
                waiting=messages.count_waiting(database),
                error=first[0].error if first else None,
                failed=[
                    views.FailedMessage(id=message.id, text=message.text, error=message.error)
                    for message in messages.in_state(database, "failed")
                ],
                fallbacks=_fallbacks(database),
            )

    def latest_messages(self, count: int, before: str | None = None) -> list[Message]:
        with transaction(self.folder) as database:
            return messages.latest(database, count, before)

    def unremembered(self) -> list[Message]:
        """The messages that wait or were set aside, oldest first."""
        with transaction(self.folder) as database:
            return messages.unremembered(database)

    def requeue_failed(self) -> None:
        with transaction(self.folder) as database:
            messages.requeue_failed(database)

    def forget_fact(self, fact_id: str) -> None:
        """It waits for no writer. One that is at work finds the file changed, and starts again."""
        config = self.config
        with transaction(self.folder) as database:
            check_embedder(database, config.embedder_name())
            loaded = SavedStore(database)  # A copy that no writer or reader holds.
            if fact_id not in loaded.store.facts:
                raise NotFound(f"This memory has no fact '{fact_id}'.")
            self.tasks.stop(Outdated(_FORGOTTEN_MEANWHILE), "reply", "flush", "update")
            remove_tree(self.folder.work)  # Replies about a waiting message may quote the fact.
            erase_fact(database, loaded.store, fact_id, config)
            loaded.save(database, config.embedder_name())
            self._loaded = loaded
        compact(self.folder)

    def erasure(self, record_id: str) -> views.Erasure:
        """What erasing a fact or a failed message would take. Nothing is changed."""
        with transaction(self.folder) as database:
            store = SavedStore(database).store  # A copy, to try it on.
            profiles = len(store.profiles)
            if record_id in store.facts:
                stated_in = forget_fact(store, record_id, self.config)
            elif any(each.id == record_id for each in messages.in_state(database, "failed")):
                stated_in = {record_id}
            else:
                raise NotFound(f"'{record_id}' is no fact, and no message that is set aside.")
            return views.Erasure(
                messages=len(stated_in),
                replies=messages.count_replies_since(database, stated_in),
                profiles=profiles - len(store.profiles),
            )

    def discard_failed(self, message_id: str, *, later_replies: bool = False) -> None:
        """A message that was set aside has no fact by which to forget it."""
        with transaction(self.folder) as database:
            if message_id not in (each.id for each in messages.in_state(database, "failed")):
                raise NotFound(f"No message '{message_id}' is set aside.")
            remove_tree(self.folder.work / message_id)
            if later_replies:
                self.tasks.stop(Outdated(_FORGOTTEN_MEANWHILE), "reply")
                messages.erase(database, [message_id])
            else:
                messages.discard(database, message_id)
        compact(self.folder)

    def forget_user(self) -> None:
        """Reads nothing, so it also works on a damaged memory and during an outage."""
        if not self.folder.path.exists():
            return
        deleted = Interrupted("This user was deleted.")
        self.tasks.stop(deleted)
        with self._next_writer:
            self.tasks.stop(deleted)  # Whoever has taken a turn meanwhile.
            with self.folder.writing.held():
                self.folder.delete()
                self._loaded = None

    @contextmanager
    def services(
        self,
        config: AtomMemConfig,
        work: Path | None = None,
        *,
        hasty: bool = False,
        prefixes: Prefixes | None = None,
    ) -> Iterator[Services]:
        """Models for one operation. What they return is kept in `work`, or else nowhere."""
        settings = self._resources.settings
        if hasty:
            settings = replace(settings, retry_seconds=min(settings.retry_seconds, _HASTY_SECONDS))
        with ExitStack() as stack:
            task = stack.enter_context(self.tasks.running("recall"))
            gateway = stack.enter_context(Gateway(settings, shared=self._resources))
            gateway.spent = self.spent
            task.use(gateway)
            scope = stack.enter_context(gateway.scope(journal=work, embeddings=work))
            yield Services(
                config, scope, trajectory_id="live", scratch=self.folder.work, prefixes=prefixes
            )

    def _remember(self, message: Message) -> None:
        with self._changing(message.id, message) as writer:
            before = writer.store.revision
            writer.add([message.as_turn()])
            unread = [each for each in writer.services.fallbacks if each.kind == "extract"]
            if unread and writer.store.revision == before:
                raise ItemError("no facts could be extracted", unread[0].detail)

    def _set_aside(self, message: Message, error: Exception) -> bool:
        """Record the failure, and say whether the queue now goes on without the message."""
        reason = describe(error)
        with transaction(self.folder) as database:
            messages.set_state(database, message.id, "waiting", reason)
        if isinstance(error, ItemError):  # It has had its retries, and they are not to be replayed.
            remove_tree(self.folder.work / message.id)
        else:
            config = self.config
            at_fault = is_at_fault(error, self.services(config, hasty=True), config)
            with transaction(self.folder) as database:
                if messages.strike(database, message.id, at_fault=at_fault) < STRIKES:
                    return False
        with transaction(self.folder) as database:
            messages.set_state(database, message.id, "failed", reason)
        return True

    @contextmanager
    def _changing(self, step: str, message: Message | None = None) -> Iterator[LiveWriter]:
        """The block's changes are saved in one transaction, which also settles the `message`."""
        loaded, config, work = self._load(), self.config, self.folder.work / step
        revision, has_erased = loaded.revision, False
        try:
            with self.services(config, work, prefixes=loaded.prefixes) as services:
                yield LiveWriter(loaded.store, config, services)
            loaded.prefixes = services.prefixes
            with transaction(self.folder) as database:
                if not loaded.is_current(database):
                    raise Outdated(_FORGOTTEN_MEANWHILE)
                if message:
                    messages.set_state(database, message.id, "remembered")
                    has_erased = erase_repeats(database, loaded.store, message.id, config)
                loaded.save(database, self.config.embedder_name())
                counts = Counter(_fallbacks(database)) + Counter(services.fallback_counts())
                write_meta(database, fallbacks=json.dumps(counts))
        except BaseException as error:
            self._loaded = None  # It is half written.
            with transaction(self.folder) as database:
                is_outdated = read_meta(database, "revision") != revision
            if is_outdated and isinstance(error, Exception):
                remove_tree(work)  # What has arrived since may quote the forgotten fact.
                raise Outdated(_FORGOTTEN_MEANWHILE) from None
            raise
        remove_tree(work)
        if has_erased:
            compact(self.folder)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with ExitStack() as stack:
            with self._next_writer:
                stack.enter_context(self.folder.writing.held())
            yield

    def _load(self) -> SavedStore:
        """The store in memory, read again only if another process has changed the file."""
        with transaction(self.folder) as database:
            check_embedder(database, self.config.embedder_name())
            loaded = self._loaded
            if loaded is None or not loaded.is_current(database):
                loaded = self._loaded = SavedStore(database)
            return loaded


def _fallbacks(database: Database) -> dict[str, int]:
    return dict(json.loads(read_meta(database, "fallbacks") or "{}"))

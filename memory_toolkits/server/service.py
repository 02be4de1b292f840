"""What the routes do, apart from HTTP."""

import threading
from contextlib import suppress
from functools import partial

from memory_toolkits.core.errors import FatalError
from memory_toolkits.live import erasure, messages, queue
from memory_toolkits.live.database import Database, transaction
from memory_toolkits.live.messages import Message, NewMessage
from memory_toolkits.live.opening import DEFAULT_MODEL, Memories, users_where
from memory_toolkits.live.store import check_embedder
from memory_toolkits.live.tasks import Interrupted, Outdated, Task
from memory_toolkits.live.views import Erasure
from memory_toolkits.server.backlog import Backlog
from memory_toolkits.server.chat import MESSAGES_SHOWN, write_reply
from memory_toolkits.server.endpoints import TypedEndpoints, lost_keys
from memory_toolkits.server.schemas import Session, SessionRequest, Settings, Status, UserState
from memory_toolkits.server.users import AT_WORK, Busy, Cancelled, Users

_FACTS_FOR_A_REPLY = 10


class Service:
    """Takes up the messages that an earlier process left waiting as soon as it is made."""

    def __init__(self, memories: Memories, *, may_choose_endpoints: bool = True) -> None:
        self.config, self.data_dir = memories.config, memories.data_dir
        self._resources = memories.resources
        self._traits = memories.store_type.traits(self.config)
        unfinished = users_where(self.data_dir, partial(_has_work, memories))
        self.users = Users(memories, may_choose=may_choose_endpoints)
        self._backlog = Backlog(self._remember_next)
        self._reply_seconds = self._resources.settings.request_timeout
        for user_id in unfinished:
            self._backlog.wake(user_id)

    def close(self) -> None:
        self._backlog.close()
        self.users.interrupt()
        self._resources.close()

    def accept(self, user_id: str, new: NewMessage) -> str:
        message_id = queue.accept(self.users[user_id], new)
        self._backlog.wake(user_id)
        return message_id

    def state(self, user_id: str) -> UserState:
        user = self.users[user_id]
        # Read first: when a reply ends, its message is already waiting or its failure noted.
        answering, replying, flushing = user.answering, user.turn.locked(), user.flushing.locked()
        version, contents = user.version(), user.contents()
        has_work = contents.waiting or contents.rebuilding
        if has_work or (contents.pending and user.due_in() is not None):
            contents.error = self._backlog.error(user_id) or contents.error
            self._backlog.wake(user_id)  # Another process may have left it.
        status: Status = "idle"
        if replying:
            status = "generating_answer"
        elif has_work or flushing or contents.error:
            status = "error" if contents.error else "updating_memory"
        return UserState(
            **dict(contents),
            status=status,
            version=version,
            answering=answering,
            unanswered=user.unanswered,
            flushing=flushing,
            flush_error=user.flush_error,
            retrying=user.tasks.trouble(),
            batch_size=self._traits.batch_size,
            busy_seconds=int(
                user.tasks.seconds("reply" if replying else "flush" if flushing else "update")
            ),
            reply_seconds=self._reply_seconds,
            lost_keys=lost_keys(*self.users.choices(user_id)),
        )

    def chat(self, user_id: str, new: NewMessage) -> Message:
        """The message is stored together with its reply, or not at all."""
        user = self.users[user_id]
        with user.replying(new.key):
            with transaction(user.folder) as database:
                message = messages.with_key(database, new)
            while message is None or (message.reply is None and message.state != "forgotten"):
                with suppress(Outdated), user.tasks.running("reply") as task:
                    message = self._reply(user_id, new, task)
        self._backlog.wake(user_id)
        return message

    def cancel(self, user_id: str) -> None:
        user = self.users[user_id]
        user.tasks.stop(Cancelled("It was cancelled."), "reply" if user.turn.locked() else "flush")

    def flush_profiles(self, user_id: str) -> None:
        """The chat goes on meanwhile."""
        user = self.users[user_id]
        if user.turn.locked() or not user.flushing.acquire(blocking=False):
            raise Busy(AT_WORK)
        user.flush_error = None
        try:
            with user.tasks.running("flush"):
                if self.users.with_models(user_id).contents().waiting:
                    raise Busy("Messages are still waiting. Flush when the status is idle.")
                if causes := queue.flush(user):
                    user.flush_error = f"The model gave no usable reply: {causes[0]}"
        except Exception as error:
            if not isinstance(error, Busy | Interrupted):
                user.flush_error = queue.describe(error)
            raise
        finally:
            user.flushing.release()

    def new_session(self, user_id: str, changes: SessionRequest) -> str:
        new_id = self.users.branch(user_id)
        if changes.endpoints:
            self.users.choose(new_id, changes.endpoints)
        if changes.speaker is not None:
            self.users[new_id].set_name(changes.speaker)
        return new_id

    def sessions(self, user_id: str) -> list[Session]:
        found = []
        for each in self.users.sessions(user_id):
            last = next(iter(self.users[each].latest_messages(1)), None)
            found.append(Session(id=each, speaker=self.users[each].name(), last_message=last))
        return sorted(found, key=_last_active, reverse=True)

    def retry(self, user_id: str) -> None:
        queue.requeue_failed(self.users[user_id])
        self._try_again(user_id)

    def forget(self, user_id: str, record_id: str, *, dry_run: bool = False) -> Erasure:
        # The recorded replies are those of the user's own models.
        user = self.users.with_models(user_id, to_call=False)
        erased = erasure.forget(user, record_id, dry_run=dry_run)
        self._backlog.wake(user_id, now=not dry_run)
        return erased

    def forget_user(self, user_id: str) -> None:
        user = self.users[user_id]
        user.tasks.stop(Interrupted("This user was deleted."))
        with user.turn:
            erasure.forget_user(user)
            self.users.drop_keys(user_id)
            user.unanswered, user.flush_error = {}, None
        self._backlog.wake(user_id, now=True)  # So that the next message inherits no pause.

    def settings(self, user_id: str) -> Settings:
        choices, keys = self.users.choices(user_id)
        return Settings(
            speaker=self.users[user_id].name(),
            llm=choices.get("llm"),
            extractor=choices.get("extractor"),
            lost_keys=lost_keys(choices, keys),
            server_models={
                "llm": self.config.llm_model or DEFAULT_MODEL,
                "extractor": self._traits.extractor,
                "embedder": self.config.embedder_name(),
            },
            editable=self.users.may_choose,
        )

    def choose_endpoints(self, user_id: str, typed: TypedEndpoints) -> None:
        self.users.choose(user_id, typed)
        self._try_again(user_id)

    def _try_again(self, user_id: str) -> None:
        self.users[user_id].flush_error = None
        with transaction(self.users[user_id].folder) as database:
            messages.clear_errors(database)
        self._backlog.wake(user_id, now=True)

    def _reply(self, user_id: str, new: NewMessage, task: Task) -> Message | None:
        """Someone is watching, so a reply gets one timeout in all, and not one for each attempt."""
        too_late = FatalError(
            f"The model gave no reply within {self._reply_seconds:g} s. Check its endpoint, or "
            "start the server with a longer --request-timeout."
        )
        deadline = threading.Timer(self._reply_seconds, task.stop, [too_late])
        deadline.daemon = True
        deadline.start()
        try:
            user = self.users.with_models(user_id)
            recalled = user.recall(new.text, _FACTS_FOR_A_REPLY, speaker=new.speaker, time=new.time)
            earlier = user.latest_messages(MESSAGES_SHOWN)
            with user.services(config := user.config) as services:
                temperature = self._traits.temperature
                model = services.chat_model(config.llm_model or DEFAULT_MODEL)
                reply = user.masked(write_reply(model, new, earlier, recalled.context, temperature))
        finally:
            deadline.cancel()
        with transaction(user.folder, create=True) as database:
            task.check()  # Inside the transaction, as the reply may quote a fact just forgotten.
            message_id = user.append(database, new)
            messages.attach_reply(database, message_id, reply, recalled)
            return messages.find(database, message_id)

    def _remember_next(self, user_id: str) -> float | None:
        user = self.users[user_id]
        if (due_in := user.due_in()) != 0:
            return due_in
        # The task begins first, so that no change of endpoints is missed.
        with suppress(Interrupted), user.tasks.running("update"):
            queue.remember_next(self.users.with_models(user_id))
        return 0


def _last_active(session: Session) -> str:
    return session.last_message.time.isoformat() if session.last_message else ""


def _has_work(memories: Memories, database: Database) -> bool:
    """One damaged memory does not keep the others from being served. Another embedder does."""
    check_embedder(database, memories.config.embedder_name())
    return messages.count_waiting(database) > 0 or memories.store_type.due_in(database) is not None

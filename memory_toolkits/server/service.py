"""What the routes do, apart from HTTP."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from memory_toolkits.core.errors import FatalError, WorkspaceError
from memory_toolkits.inference_utils.settings import GatewaySettings
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.live import erasure, messages, queue
from memory_toolkits.live.database import opened, read_meta, transaction
from memory_toolkits.live.folder import stored_databases
from memory_toolkits.live.messages import Message, NewMessage
from memory_toolkits.live.opening import Memories, live_resources
from memory_toolkits.live.store import check_embedder
from memory_toolkits.live.tasks import Interrupted, Outdated, Task
from memory_toolkits.server.backlog import Backlog
from memory_toolkits.server.chat import MESSAGES_SHOWN, write_reply
from memory_toolkits.server.endpoints import TypedEndpoints, lost_keys
from memory_toolkits.server.schemas import Settings, Status, UserState
from memory_toolkits.server.users import Busy, Cancelled, Users

logger = logging.getLogger(__name__)

_FACTS_FOR_A_REPLY = 10


class Service:
    """Takes up the messages that an earlier process left waiting as soon as it is made."""

    def __init__(
        self,
        data_dir: Path,
        config: LayerConfig,
        limits: GatewaySettings,
        *,
        may_choose_endpoints: bool = True,
    ) -> None:
        self.config = config
        unfinished = _users_with_waiting_messages(data_dir, config.embedder_name())
        self._resources = live_resources(limits, data_dir)
        memories = Memories(data_dir, config, self._resources)
        self._traits = memories.store_type.traits(config)
        self.users = Users(memories, may_choose=may_choose_endpoints)
        self._backlog = Backlog(self._remember_next)
        self._reply_seconds = limits.request_timeout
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
        activity = user.activity  # Read first: when a reply ends, its message is already waiting.
        contents = user.contents()
        if contents.waiting:
            contents.error = self._backlog.error(user_id) or contents.error
            self._backlog.wake(user_id)  # Another process may have left it.
        status: Status = "idle"
        if activity == "generating_answer":
            status = "generating_answer"
        elif contents.waiting or activity:
            status = "error" if contents.error else "updating_memory"
        return UserState(
            **dict(contents),
            status=status,
            batch_size=self._traits.batch_size,
            busy_seconds=int(user.tasks.seconds(*(("reply", "flush") if activity else ["update"]))),
            reply_seconds=self._reply_seconds,
            lost_keys=lost_keys(*self.users.choices(user_id)),
        )

    def chat(self, user_id: str, new: NewMessage) -> Message:
        """The message is stored together with its reply, or not at all."""
        user = self.users[user_id]
        with user.busy("generating_answer", new.key):
            with transaction(user.folder) as database:
                message = messages.with_key(database, new)
            while message is None or (message.reply is None and message.state != "forgotten"):
                with suppress(Outdated), user.tasks.running("reply") as task:
                    message = self._reply(user_id, new, task)
        self._backlog.wake(user_id)
        return message

    def cancel(self, user_id: str) -> None:
        self.users[user_id].tasks.stop(Cancelled("It was cancelled."), "reply", "flush")

    def flush_profiles(self, user_id: str) -> None:
        user = self.users[user_id]
        with user.busy("updating_memory"), user.tasks.running("flush"):
            if self.users.with_models(user_id).contents().waiting:
                raise Busy("Messages are still waiting. Flush when the status is idle.")
            queue.flush(user)

    def retry(self, user_id: str) -> None:
        queue.requeue_failed(self.users[user_id])
        self._try_again(user_id)

    def forget_user(self, user_id: str) -> None:
        user = self.users[user_id]
        user.tasks.stop(Interrupted("This user was deleted."))
        with user.turn:
            erasure.forget_user(user)
            self.users.drop_keys(user_id)
        self._backlog.wake(user_id, now=True)  # So that the next message inherits no pause.

    def settings(self, user_id: str) -> Settings:
        choices, keys = self.users.choices(user_id)
        return Settings(
            speaker=self.users[user_id].name(),
            llm=choices.get("llm"),
            extractor=choices.get("extractor"),
            lost_keys=lost_keys(choices, keys),
            server_models={
                "llm": self.config.llm_model or "",
                "extractor": self._traits.extractor,
                "embedder": self.config.embedder_name(),
            },
            editable=self.users.may_choose,
        )

    def choose_endpoints(self, user_id: str, typed: TypedEndpoints) -> None:
        self.users.choose(user_id, typed)
        self._try_again(user_id)

    def _try_again(self, user_id: str) -> None:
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
            with user.services(user.config) as services:
                temperature = self._traits.temperature
                reply = write_reply(services.llm, new, earlier, recalled.context, temperature)
        finally:
            deadline.cancel()
        with transaction(user.folder, create=True) as database:
            task.check()  # Inside the transaction, as the reply may quote a fact just forgotten.
            message_id = messages.append(database, new)
            messages.attach_reply(database, message_id, reply, recalled)
            return messages.find(database, message_id)

    def _remember_next(self, user_id: str) -> bool:
        user = self.users[user_id]
        with transaction(user.folder) as database:
            if not messages.count_waiting(database):
                return False
        try:
            with user.tasks.running("update"):  # First, so that no change of endpoints is missed.
                return queue.remember_next(self.users.with_models(user_id))
        except Interrupted:
            return True


def _users_with_waiting_messages(data_dir: Path, embedder: str) -> list[str]:
    """One damaged memory does not keep the others from being served. Another embedder does."""
    found = []
    for path in stored_databases(data_dir):
        try:
            with opened(path) as database:
                check_embedder(database, embedder)
                if messages.count_waiting(database) and (user_id := read_meta(database, "user_id")):
                    found.append(user_id)
        except (WorkspaceError, FatalError) as error:
            logger.warning("%s", error)
    return found

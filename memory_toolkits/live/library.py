"""The public face of a live memory."""

import asyncio
import logging
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, Unpack

from memory_toolkits.core.errors import InputError, ItemError, MemtkError
from memory_toolkits.core.options import showing
from memory_toolkits.live import audit, erasure, messages, queue
from memory_toolkits.live.database import transaction
from memory_toolkits.live.messages import LONGEST_TEXT, Message, checked_text
from memory_toolkits.live.opening import open_memories
from memory_toolkits.live.user import UserMemory
from memory_toolkits.live.views import Contents, Erasure, Recalled
from memory_toolkits.planning.commands import LiveOptions

if TYPE_CHECKING:
    from memory_toolkits.core import keywords

logger = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")
ResultT = TypeVar("ResultT")

# A loop's own pool has a few threads, which writers that wait for a model would take from readers.
_threads = ThreadPoolExecutor(1024, thread_name_prefix="memtk-live")


def _awaitable(
    method: Callable[Arguments, ResultT],
) -> Callable[Arguments, Coroutine[Any, Any, ResultT]]:
    @wraps(method)
    async def in_thread(*args: Arguments.args, **keywords: Arguments.kwargs) -> ResultT:
        return await asyncio.wrap_future(_threads.submit(partial(method, *args, **keywords)))

    in_thread.__name__ = f"a{method.__name__}"
    in_thread.__doc__ = f"`{method.__name__}`, without blocking the event loop."
    return in_thread


class LiveMemory:
    """One user's memory, kept in `folder` beside those of other users.

    Every method may be called from any thread, and beside other processes.
    """

    @showing(LiveOptions)
    def __init__(
        self,
        folder: str | os.PathLike[str],
        user_id: str,
        **settings: "Unpack[keywords.LiveMemory]",
    ) -> None:
        """Open one user's memory.

        The keywords are flags such as `memory_type`, `llm_model`, `embedder` and `max_cost`, and
        each of the layer's settings.
        """
        memories = open_memories(folder, LiveOptions.of(**settings), "LiveMemory")
        self._resources, self._user = memories.resources, memories.user(user_id)
        weakref.finalize(self, self._resources.close).atexit = False
        self.memory_type = memories.store_type.name
        self._rest: threading.Timer | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def add(
        self,
        text: str,
        *,
        speaker: str | None = None,
        time: datetime | date | str | None = None,
        key: str | None = None,
    ) -> str:
        """Remember a message, after any that still wait, and return its id.

        It is stored before any model is called. So after an outage call `catch_up`, or give a
        `key`, which makes adding it again harmless. `ItemError` says that it was set aside.
        """
        message_id = queue.accept(self._user, self._user.new_message(text, speaker, time, key))
        self.catch_up()
        with transaction(self._user.folder) as database:
            message = messages.find(database, message_id)
        if message and message.state == "failed":
            raise ItemError(f"{message_id} was set aside", message.error or "")
        return message_id

    def recall(
        self,
        question: str,
        *,
        k: int = 10,
        as_of: date | str | None = None,
        speaker: str | None = None,
        time: datetime | date | str | None = None,
    ) -> Recalled:
        """The best `k` memories for a question that is asked at `time`, and what comes with them.

        For AtomMem, `as_of` hides what was said after that day, and `speaker` is who says "I".
        """
        if not isinstance(k, int) or k < 1:
            raise InputError("k should be a whole number above 0.")
        question = checked_text(question, "A question", LONGEST_TEXT)
        return self._user.recall(question, k, as_of=as_of, speaker=speaker, time=time)

    def contents(self) -> Contents:
        """All that is remembered, and what is waiting or was set aside. Calls no model."""
        return self._user.contents()

    def unremembered(self) -> list[Message]:
        """The messages that `recall` cannot find: those that wait, and those set aside."""
        return self._user.unremembered()

    def messages(self, last: int = 100) -> list[Message]:
        """The latest messages, oldest first, each with the kinds of data that were `redacted`."""
        return self._user.latest_messages(last)

    def audit_trail(self) -> list[audit.AuditEntry]:
        """This user's adds, recalls and erasures, oldest first. It outlasts `forget_user`."""
        return audit.read(self._user.folder)

    def catch_up(self, *, retry_failed: bool = False) -> None:
        """Remember the messages that a crash or an outage left waiting."""
        if retry_failed:
            queue.requeue_failed(self._user)
        while queue.remember_next(self._user):
            pass
        self._await_rest(self._user.due_in())

    def flush(self) -> None:
        """End the wait for a full batch: of messages, or of AtomMem's facts for profiles."""
        queue.flush(self._user)

    flush_profiles = flush

    def forget(self, record_id: str, *, dry_run: bool = False) -> Erasure:
        """Erase a message or a fact, with all that was derived from it.

        What has to be rebuilt then calls models. A `dry_run` only says what would go, at what cost.
        """
        erased = erasure.forget(self._user, str(record_id), dry_run=dry_run)
        with transaction(self._user.folder) as database:
            is_due = self._user.store_type.due_in(database) == 0
        if (is_due or erased.reread) and not dry_run:
            try:
                self.catch_up()
            except MemtkError as error:
                logger.warning("%s is erased, and the rebuild is waiting: %s", record_id, error)
        return erased

    def forget_user(self) -> None:
        """Delete this user's files. The memory is then empty, and can be used again."""
        erasure.forget_user(self._user)

    def close(self) -> None:
        """Close the connections. Nothing is lost without it: every change is already saved."""
        self._await_rest(None)
        self._user.copies.close()
        self._resources.close()

    aadd = _awaitable(add)
    arecall = _awaitable(recall)
    acontents = _awaitable(contents)
    aunremembered = _awaitable(unremembered)
    amessages = _awaitable(messages)
    aaudit_trail = _awaitable(audit_trail)
    acatch_up = _awaitable(catch_up)
    aflush = _awaitable(flush)
    aforget = _awaitable(forget)
    aforget_user = _awaitable(forget_user)
    aclose = _awaitable(close)

    def _await_rest(self, seconds: float | None) -> None:
        if self._rest:
            self._rest.cancel()
        if seconds is not None:
            self._rest = timer = threading.Timer(seconds, _work_at_rest, [self._user])
            timer.daemon = True
            timer.start()


def _work_at_rest(user: UserMemory) -> None:
    try:
        while queue.remember_next(user):
            pass
    except Exception as error:
        logger.warning("A batch of messages is waiting: %s", queue.describe(error))

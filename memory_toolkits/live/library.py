"""The public face of a live memory."""

import os
import weakref
from datetime import date, datetime
from typing import TYPE_CHECKING, Self, Unpack

from memory_toolkits.core.errors import InputError, ItemError
from memory_toolkits.core.options import showing
from memory_toolkits.live import erasure, messages, queue
from memory_toolkits.live.database import transaction
from memory_toolkits.live.messages import LONGEST_TEXT, Message, checked_text
from memory_toolkits.live.opening import open_memories
from memory_toolkits.live.views import Contents, Recalled
from memory_toolkits.planning.commands import LiveOptions

if TYPE_CHECKING:
    from memory_toolkits.core import keywords


class LiveMemory:
    """One user's AtomMem memory, kept in `folder` beside those of other users.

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

        The keywords are each of AtomMem's settings, and flags such as `llm_model`, `embedder`,
        `models`, `max_cost` and `prices`.
        """
        memories = open_memories(folder, LiveOptions.of(**settings), "LiveMemory")
        self._resources, self._user = memories.resources, memories.user(user_id)
        weakref.finalize(self, self._resources.close).atexit = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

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
        """The best `k` facts for a question, their events, and any profiles that bear on it.

        `as_of` hides what was said after that day. `speaker` is who says "I", and `time` is when.
        """
        if not isinstance(k, int) or k < 1:
            raise InputError("k should be a whole number above 0.")
        question = checked_text(question, "A question", LONGEST_TEXT)
        return self._user.recall(question, k, as_of=as_of, speaker=speaker, time=time)

    def contents(self) -> Contents:
        """Every fact, event and profile, and what is waiting or was set aside. Calls no model."""
        return self._user.contents()

    def unremembered(self) -> list[Message]:
        """The messages that `recall` cannot find: those that wait, and those set aside."""
        return self._user.unremembered()

    def catch_up(self, *, retry_failed: bool = False) -> None:
        """Remember the messages that a crash or an outage left waiting."""
        if retry_failed:
            queue.requeue_failed(self._user)
        while queue.remember_next(self._user):
            pass

    def flush_profiles(self) -> None:
        """Work the pending facts into profiles now, without waiting for a full batch."""
        queue.flush(self._user)

    def forget(self, record_id: str) -> None:
        """Erase a fact and all that was derived from it, or a message that was set aside."""
        if str(record_id).startswith("M"):
            erasure.discard_failed(self._user, record_id)
        else:
            erasure.forget_fact(self._user, record_id)

    def forget_user(self) -> None:
        """Delete this user's files. The memory is then empty, and can be used again."""
        erasure.forget_user(self._user)

    def close(self) -> None:
        """Close the connections. Nothing is lost without it: every change is already saved."""
        self._resources.close()

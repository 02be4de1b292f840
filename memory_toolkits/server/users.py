"""The users that the service has in memory, each with the endpoints that it chose."""

import re
import threading
import uuid
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from pydantic import TypeAdapter

from memory_toolkits.core.errors import FatalError, MemtkError
from memory_toolkits.inference_utils.calls.gateway import GRACE_SECONDS
from memory_toolkits.live.database import read_meta, transaction, write_meta
from memory_toolkits.live.folder import LONGEST_USER_ID
from memory_toolkits.live.opening import Memories, list_users
from memory_toolkits.live.queue import describe
from memory_toolkits.live.tasks import Interrupted, Outdated
from memory_toolkits.live.user import UserMemory
from memory_toolkits.server.endpoints import (
    Choices,
    Keys,
    TypedEndpoints,
    choose,
    lost_keys,
    with_choices,
)

AT_WORK = "Another request is at work on this memory. Try again when it is done."

_USERS_KEPT_LOADED = 128
_CAUSES_KEPT = 10
_SESSION_SUFFIX = re.compile(r"~[0-9a-f]{8}$")
_CHOICES: TypeAdapter[Choices] = TypeAdapter(Choices)


class Busy(MemtkError):
    """The request would race another one for the same user."""


class Cancelled(Interrupted):
    """The user would wait no longer."""


class ServedUser(UserMemory):
    def __init__(self, shared: Memories, user_id: str) -> None:
        super().__init__(
            shared.data_dir,
            user_id,
            shared.config,
            shared.resources,
            shared.store_type,
            shared.redact,
        )
        self.turn = threading.Lock()  # One reply at a time.
        self.flushing = threading.Lock()
        self.answering: str | None = None  # The key of the message whose reply is being written.
        # For a page that was reloaded while it waited, and so missed the answer to its request.
        self.unanswered: dict[str, str] = {}
        self.flush_error: str | None = None

    @contextmanager
    def replying(self, key: str | None) -> Iterator[None]:
        """A request with the `key` of the one at work is its repetition, and waits for it."""
        if not self.turn.acquire(blocking=key is not None and key == self.answering):
            raise Busy(AT_WORK)
        self.answering, self.flush_error = key, None
        self.unanswered.pop(key or "", None)
        try:
            yield
        except Exception as error:
            if key:
                latest = [*self.unanswered.items(), (key, describe(error))][-_CAUSES_KEPT:]
                self.unanswered = dict(latest)
            raise
        finally:
            self.answering = None
            self.turn.release()


class Users:
    """There is one object for a user for as long as anything holds it."""

    def __init__(self, memories: Memories, *, may_choose: bool) -> None:
        self.may_choose = may_choose
        self._memories = memories
        self._alive: WeakValueDictionary[str, ServedUser] = WeakValueDictionary()
        self._recent: OrderedDict[str, ServedUser] = OrderedDict()
        self._keys: dict[str, Keys] = {}  # Never written to disk.
        self._lock = threading.Lock()

    def __getitem__(self, user_id: str) -> ServedUser:
        with self._lock:
            user = self._alive.get(user_id)
            if user is None:
                user = ServedUser(self._memories, user_id)
            self._alive[user_id] = self._recent[user_id] = user
            self._recent.move_to_end(user_id)
            if len(self._recent) > _USERS_KEPT_LOADED:
                self._recent.popitem(last=False)
            return user

    def with_models(self, user_id: str, *, to_call: bool = True) -> ServedUser:
        """The user, set to call the endpoints that it chose and no others."""
        user = self[user_id]
        choices, keys = self.choices(user_id)
        if to_call and (lost := lost_keys(choices, keys)):
            raise FatalError(
                f"The key for {choices[lost[0]].base_url} was lost when the server restarted, "
                "since keys are not stored. Enter it again in the settings."
            )
        user.config = with_choices(self._memories.config, choices, keys)
        return user

    def choices(self, user_id: str) -> tuple[Choices, Keys]:
        # The keys are read and written inside the transaction, so they always match the URLs.
        with transaction(self[user_id].folder) as database:
            stored = read_meta(database, "endpoints") if self.may_choose else None
            return _CHOICES.validate_json(stored or "{}"), self._keys.get(user_id, {})

    def choose(self, user_id: str, typed: TypedEndpoints) -> None:
        user = self[user_id]
        with transaction(user.folder, create=True) as database:
            earlier = _CHOICES.validate_json(read_meta(database, "endpoints") or "{}")
            earlier_keys = self._keys.pop(user_id, {})
            choices, keys = choose(typed, earlier, earlier_keys)
            write_meta(database, endpoints=_CHOICES.dump_json(choices).decode())
            database.commit()
            self._keys[user_id] = keys
        if (choices, keys) != (earlier, earlier_keys):
            user.tasks.stop(Outdated("The endpoints were changed. Try again."))
        self._memories.resources.close()  # Or connections to addresses left behind would pile up.

    def branch(self, user_id: str) -> str:
        """The id of a new user with the same name, endpoints and keys."""
        new_id = f"{_stem(user_id)}~{uuid.uuid4().hex[:8]}"
        (choices, keys), name = self.choices(user_id), self[user_id].name()
        with transaction(self[new_id].folder, create=True) as database:
            write_meta(database, endpoints=_CHOICES.dump_json(choices).decode(), speaker=name or "")
            self._keys[new_id] = dict(keys)
        return new_id

    def sessions(self, user_id: str) -> list[str]:
        """This user, the one that it was branched from, and that one's other branches."""
        stored = {user_id, *list_users(self._memories.data_dir)}
        return sorted(each for each in stored if _stem(each) == _stem(user_id))

    def drop_keys(self, user_id: str) -> None:
        self[user_id].config = self._memories.config
        self._keys.pop(user_id, None)

    def interrupt(self) -> None:
        with self._lock:
            alive = list(self._alive.values())
        for user in alive:
            user.tasks.stop(Interrupted("The server is stopping."), grace=GRACE_SECONDS)
            user.copies.close()


def _stem(user_id: str) -> str:
    return _SESSION_SUFFIX.sub("", user_id)[: LONGEST_USER_ID - len("~01234567")]

"""Messages are accepted at once, and remembered in order. Each step is durable."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

from memory_toolkits.core.errors import (
    InputError,
    ItemError,
    LocalLimitError,
    MemtkError,
    disk_error,
)
from memory_toolkits.inference_utils.backend import CHAT
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.secrets import redact
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.live import messages
from memory_toolkits.live.database import compact, read_meta, transaction, write_meta
from memory_toolkits.live.erasure import FORGOTTEN_MEANWHILE, erase_repeats
from memory_toolkits.live.folder import remove_tree
from memory_toolkits.live.messages import Message, NewMessage
from memory_toolkits.live.store import Store, check_embedder
from memory_toolkits.live.tasks import Interrupted, Outdated
from memory_toolkits.live.user import UserMemory, read_fallbacks

STRIKES = 3  # Failures that are a message's own fault before it is set aside.
_TRIVIAL_REQUEST = {"messages": [{"role": "user", "content": "Say OK."}], "max_tokens": 16}

_Step = tuple[Store[Any], LayerConfig, Services]


def accept(user: UserMemory, new: NewMessage) -> str:
    """Queue the message. Once this returns its id, it survives a crash."""
    with transaction(user.folder, create=True) as database:
        check_embedder(database, user.config.embedder_name())
        message_id = user.append(database, new)
        if abs(new.time.replace(tzinfo=None) - datetime.now()) > timedelta(days=1):
            write_meta(database, replayed=message_id)  # The caller has a calendar of its own.
        return message_id


def remember_next(user: UserMemory) -> bool:
    """Work the oldest waiting message into memory, or set it aside. False if nothing is due.

    After an error it is still waiting, and the next attempt replays the calls of this one.
    A rebuild goes before the messages, and the batch of a conversation at rest after them.
    """
    if not user.folder.database.exists():
        return False
    with suppress(Outdated), user.tasks.running("update") as task, user.writing():
        with transaction(user.folder) as database:
            waiting = messages.in_state(database, "waiting", 1)
            assistants = messages.assistants(database)
            is_due = user.store_type.due_in(database) == 0
            must_flush = is_due and (not waiting or user.store_type.listing(database).rebuilding)
        if must_flush:
            _flush(user)
            return True
        if not waiting:
            return False
        try:
            with _changing(user, waiting[0].id, waiting[0]) as (store, config, services):
                store.remember(waiting[0].as_turn(assistants), config, services)
        except Exception as error:
            task.check()
            if isinstance(error, Interrupted) or not _set_aside(user, waiting[0], error):
                raise
    return True


def flush(user: UserMemory) -> list[str]:
    """Returns the cause of each step that got no usable reply."""
    if not user.folder.database.exists():
        return []
    with user.tasks.running("flush"), user.writing():
        return _flush(user)


def _flush(user: UserMemory) -> list[str]:
    with _changing(user, "flush") as (store, config, services):
        store.flush(config, services)
    return [redact(each.detail) for each in services.fallbacks]


def requeue_failed(user: UserMemory) -> None:
    with transaction(user.folder) as database:
        messages.requeue_failed(database)


def _set_aside(user: UserMemory, message: Message, error: Exception) -> bool:
    """Record the failure, and say whether the queue now goes on without the message."""
    reason = describe(error)
    with transaction(user.folder) as database:
        messages.set_state(database, message.id, "waiting", reason)
    if isinstance(error, ItemError):  # It has had its retries, and they are not to be replayed.
        remove_tree(user.folder.work / message.id)
    else:
        at_fault = _is_at_fault(user, error)
        with transaction(user.folder) as database:
            if messages.strike(database, message.id, at_fault=at_fault) < STRIKES:
                return False
    with transaction(user.folder) as database:
        messages.set_state(database, message.id, "failed", reason)
    return True


@contextmanager
def _changing(user: UserMemory, step: str, message: Message | None = None) -> Iterator[_Step]:
    """The block's changes are saved in one transaction, which also settles the `message`."""
    loaded, config, work = user.load(), user.config, user.folder.work / step
    revision, has_erased = loaded.revision, False
    with transaction(user.folder) as database:  # Any later erasure changes the revision.
        now = message and messages.find(database, message.id)
    if message and not (now and now.state == "waiting"):
        raise Outdated(FORGOTTEN_MEANWHILE)
    try:
        with user.services(config, work, prefixes=loaded.prefixes) as services:
            yield loaded.store, config, services
        loaded.prefixes = services.prefixes
        with transaction(user.folder) as database:
            if not loaded.is_current(database):
                raise Outdated(FORGOTTEN_MEANWHILE)
            if message:
                messages.set_state(database, message.id, "remembered")
                has_erased = erase_repeats(user, database, loaded.store, message.id, config)
            loaded.save(database, user.config.embedder_name())
            counts = Counter(read_fallbacks(database)) + Counter(services.fallback_counts())
            write_meta(database, fallbacks=json.dumps(counts))
    except BaseException as error:
        user.loaded = None  # It is half written.
        with transaction(user.folder) as database:
            is_outdated = read_meta(database, "revision") != revision
        if is_outdated and isinstance(error, Exception):
            remove_tree(work)  # What has arrived since may quote what was forgotten.
            raise Outdated(FORGOTTEN_MEANWHILE) from None
        raise
    remove_tree(work)
    if has_erased:
        compact(user.folder)


def _is_at_fault(user: UserMemory, error: Exception) -> bool:
    """Whether a message's failure is its own: the same models answer a trivial request.

    An outage must be waited out, and a hopeless message must not be.
    """
    if isinstance(error, InputError | LocalLimitError | OSError):
        return False  # A trivial request could slip under the cap, and it needs no disk.
    config = user.config
    try:
        with user.services(config, hasty=True) as services:
            for model in user.store_type.traits(config).writers:
                ChatModel(services.scope, model).send(CHAT, _TRIVIAL_REQUEST, operation="probe")
            if config.uses_embedder():
                services.embedder.embed(["OK"], operation="probe")
    except MemtkError:
        return False
    return True


def describe(error: BaseException) -> str:
    """Fit to store and to show: it holds no key."""
    if isinstance(error, OSError):
        error = disk_error(error)
    text = str(error) if isinstance(error, MemtkError) else f"{type(error).__name__}: {error}"
    return redact(text).encode(errors="replace").decode()

"""Forgetting a fact, a message or a user, so that no byte stays and nothing brings it back."""

import json
from typing import Any

from memory_toolkits.core.errors import InputError
from memory_toolkits.layers.interface.config import LayerConfig
from memory_toolkits.live import messages, views
from memory_toolkits.live.database import Database, compact, read_meta, transaction, write_meta
from memory_toolkits.live.folder import remove_tree
from memory_toolkits.live.store import Loaded, Store, check_embedder
from memory_toolkits.live.tasks import Interrupted, Outdated
from memory_toolkits.live.user import UserMemory

FORGOTTEN_MEANWHILE = "A fact was forgotten meanwhile. Try again."


class NotFound(InputError):
    """There is no such fact or message."""


def forget_fact(user: UserMemory, fact_id: str) -> None:
    """It waits for no writer. One that is at work finds the file changed, and starts again."""
    config = user.config
    with transaction(user.folder) as database:
        check_embedder(database, config.embedder_name())
        loaded = Loaded(user.store_type, database)  # A copy that no writer or reader holds.
        if not (forgotten := loaded.store.forget(fact_id, config)):
            raise NotFound(f"This memory has no fact '{fact_id}'.")
        user.tasks.stop(Outdated(FORGOTTEN_MEANWHILE), "reply", "flush", "update")
        remove_tree(user.folder.work)  # Replies about a waiting message may quote the fact.
        if waiting := messages.in_state(database, "waiting"):
            bans = dict.fromkeys(forgotten.wordings, messages.number_of(waiting[-1].id))
            write_meta(database, bans=json.dumps(_bans(database) | bans))
        messages.erase(database, forgotten.message_ids)
        loaded.save(database, config.embedder_name())
        user.loaded = loaded
    compact(user.folder)


def erase_repeats(
    database: Database, store: Store[Any], message_id: str, config: LayerConfig
) -> bool:
    """Erase what a message has just said again, if anything, and lift the bans that end with it."""
    if not (bans := _bans(database)):
        return False
    number = messages.number_of(message_id)
    banned = {wording for wording, last in bans.items() if last >= number}
    if stated_in := store.forget_repeats(message_id, banned, config):
        messages.erase(database, stated_in)
    lasting = {wording: last for wording, last in bans.items() if last > number}
    write_meta(database, bans=json.dumps(lasting))
    return bool(stated_in)


def preview(user: UserMemory, record_id: str) -> views.Erasure:
    """What erasing a fact or a failed message would take. Nothing is changed."""
    with transaction(user.folder) as database:
        gone = user.store_type(database).forget(record_id, user.config)  # Tried on a copy.
        if not (gone or _is_set_aside(database, record_id)):
            raise NotFound(f"'{record_id}' is no fact, and no message that is set aside.")
        stated_in = gone.message_ids if gone else {record_id}
        return views.Erasure(
            messages=len(stated_in),
            replies=messages.count_replies_since(database, stated_in),
            profiles=gone.profiles if gone else 0,
        )


def discard_failed(user: UserMemory, message_id: str, *, later_replies: bool = False) -> None:
    """A message that was set aside has no fact by which to forget it."""
    with transaction(user.folder) as database:
        if not _is_set_aside(database, message_id):
            raise NotFound(f"No message '{message_id}' is set aside.")
        remove_tree(user.folder.work / message_id)
        if later_replies:
            user.tasks.stop(Outdated(FORGOTTEN_MEANWHILE), "reply")
            messages.erase(database, [message_id])
        else:
            messages.discard(database, message_id)
    compact(user.folder)


def forget_user(user: UserMemory) -> None:
    """Reads nothing, so it also works on a damaged memory and during an outage."""
    if user.folder.path.exists():
        with user.writing(ending=Interrupted("This user was deleted.")):
            user.folder.delete()
            user.loaded = None


def _is_set_aside(database: Database, message_id: str) -> bool:
    return any(each.id == message_id for each in messages.in_state(database, "failed"))


def _bans(database: Database) -> dict[str, int]:
    """Each forgotten wording, with the number of the last message that was waiting then."""
    return dict(json.loads(read_meta(database, "bans") or "{}"))

"""Whether a log's ids mean the people whom a folder already holds under them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from memory_toolkits.core.errors import InputError, WorkspaceError
from memory_toolkits.core.storage import digest
from memory_toolkits.core.types import Turn
from memory_toolkits.datasets.fields import fold
from memory_toolkits.datasets.logs import Ids, Log
from memory_toolkits.live import messages
from memory_toolkits.live.database import opened, read_meta
from memory_toolkits.live.folder import stored_databases

ID_COLUMN = "backfill_ids"  # In a memory's meta: the column that named it, or "" for the file.

_ZERO_TIMES = (datetime.min, datetime(1970, 1, 1))
_COMMONPLACE_CHARACTERS = 20  # Different people say as much in the very same words.
_OR_TRUST = "If the ids are right as they are, add --trust-ids."


@dataclass(frozen=True)
class _Stored:
    user_id: str
    column: str | None  # None in memories from before it was recorded.
    said: list[str]  # The digests of the messages that logs gave it, in their order.


def message_keys(turns: Sequence[Turn]) -> Iterator[list[str]]:
    """Each message's key, then those under which an earlier reading of the log stored it.

    A key depends on the message alone, so a later and longer export has the same keys.
    """
    seen = Counter[str]()
    for turn in turns:
        digests = _digests(turn)
        seen.update(digests)
        yield [f"log-{each}-{seen[each]}" for each in digests]


def _digests(turn: Turn) -> list[str]:
    """Stored keys may hold a zero time, or a role where the log has `user.name`."""
    speakers, words = dict.fromkeys((turn.speaker, turn.role)), turn.text.split()
    return [digest(name, time, words) for name in speakers for time in (turn.time, *_ZERO_TIMES)]


def check_ids(data_dir: Path, log: Log, ids: Ids) -> None:
    """Stops where loading would mix two people, or give one person a second memory."""
    column = fold(ids.column or "")
    doubtful = [
        stored
        for stored in _stored_users(data_dir)
        if stored.user_id in ids.made_up or not column or stored.column != column
    ]
    if not doubtful:
        return
    places: dict[str, dict[str, Turn]] = defaultdict(dict)  # By digest, then by user.
    for user_id, turns in log.items():
        for turn in turns:
            for each in _digests(turn):
                places[each].setdefault(user_id, turn)
    confirmed = {s.user_id for s in doubtful if any(s.user_id in places[each] for each in s.said)}
    for stored in doubtful:
        if stored.user_id in ids.made_up and not _is_continued(stored, log[stored.user_id], places):
            raise InputError(
                f"This log has no ids, so its users are named after the file, and {data_dir} "
                f"already has a user {stored.user_id!r} with other messages. Add ids to the log "
                "and name them with --column conversation=NAME, or give --user a new name if "
                f"this is another person. {_OR_TRUST}"
            )
        if other := _holds_messages_of(stored, log, places):
            problem = f"its user {stored.user_id!r} holds messages that now belong to {other!r}"
        elif stored.column is None:  # The conversation's id used to outrank the customer's.
            if not (ids.outranked and stored.said) or confirmed:
                continue
            problem = f"its users seem to be named by {ids.outranked!r}"
        elif stored.user_id not in confirmed and (
            stored.user_id in log or stored.column in map(fold, ids.others)
        ):
            problem = f"its user {stored.user_id!r} was named by another column"
        else:
            continue
        earlier = next((n for n in ids.others if fold(n) == stored.column), ids.outranked)
        raise InputError(
            f"{data_dir} was loaded under other ids: {problem}. Nothing was stored. Load the log "
            f"into a new --data-dir, or give --column conversation={earlier or 'NAME'} to go on "
            f"with the earlier ids, if each of them is one person. {_OR_TRUST}"
        )


def _stored_users(data_dir: Path) -> Iterator[_Stored]:
    for path in stored_databases(data_dir):
        try:
            with opened(path) as database:
                keys = messages.states_by_key(database)
                said = [key.split("-")[1] for key in keys if key and key.startswith("log-")]
                user_id, column = read_meta(database, "user_id"), read_meta(database, ID_COLUMN)
        except WorkspaceError:
            continue  # A damaged memory stops the loading only if the log names its user.
        if keys and user_id:
            yield _Stored(user_id, column, said)


def _is_continued(
    stored: _Stored, turns: Sequence[Turn], places: dict[str, dict[str, Turn]]
) -> bool:
    """Whether the history is a longer or a shorter export of the stored one."""
    if not stored.said or stored.user_id not in places[stored.said[0]]:
        return False
    said = set(stored.said)
    is_longer = all(stored.user_id in places[each] for each in said)
    return is_longer or all(said.intersection(_digests(turn)) for turn in turns)


def _holds_messages_of(stored: _Stored, log: Log, places: dict[str, dict[str, Turn]]) -> str | None:
    """Another user of the log, if the memory has more of their words than chance explains."""
    found = defaultdict(list)
    for each in stored.said:
        if stored.user_id not in places[each]:
            for user_id, turn in places[each].items():
                if turn.role == "user":
                    found[user_id].append(turn)
    is_all_in_log = all(places[each] for each in stored.said)
    for user_id, turns in found.items():
        is_long = sum(len(turn.text) for turn in turns) > _COMMONPLACE_CHARACTERS
        is_whole = len(turns) >= sum(turn.role == "user" for turn in log[user_id])
        if is_all_in_log or (is_long and (is_whole or turns[0].time)):
            return user_id
    return None

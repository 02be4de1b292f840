"""A user's messages. The table is both the queue and the transcript."""

import json
import re
import sqlite3
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

from pydantic import BaseModel, Field

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Turn
from memory_toolkits.live.database import Database, checked, read_meta, write_meta, write_record
from memory_toolkits.live.redaction import kinds_masked
from memory_toolkits.live.views import Recalled

LONGEST_TEXT = 100_000
LONGEST_NAME = 200
DEFAULT_SPEAKER = "user"
_ROLES = ("assistant", "system")  # Any other speaker is a user.
_ERASE_REPLIES = "UPDATE messages SET reply = '', recalled = NULL WHERE reply IS NOT NULL"

State = Literal["waiting", "remembered", "failed", "forgotten"]


class Message(BaseModel):
    id: str
    key: str | None
    speaker: str
    text: str = Field(description="Empty once forgotten.")
    time: datetime
    state: State
    error: str | None = Field(description="Why the last attempt to remember it failed.")
    reply: str | None = Field(description="Of a chat message. Empty once forgotten.")
    recalled: Recalled | None = Field(description="What the reply was given.")
    redacted: list[str] = Field(description="The kinds of personal data masked in its text.")

    def as_turn(self, assistants: Collection[str] = ()) -> Turn:
        role = "assistant" if self.speaker in assistants else self.speaker.casefold()
        role = role if role in _ROLES else "user"
        return Turn(self.id, self.speaker, self.text, self.time, role, position=number_of(self.id))


@dataclass(frozen=True)
class NewMessage:
    text: str
    speaker: str
    time: datetime
    key: str | None

    @classmethod
    def checked(
        cls, text: str, speaker: str | None, time: date | str | None, key: str | None = None
    ) -> "NewMessage":
        return cls(
            checked_text(text, "A message", LONGEST_TEXT),
            checked_name(speaker or DEFAULT_SPEAKER),
            checked_time(time) or datetime.now().astimezone().replace(microsecond=0),
            None if key is None else checked_text(key, "A key", LONGEST_NAME),
        )


def number_of(message_id: str) -> int:
    """`M12` is the twelfth message."""
    return int(message_id[1:])


def checked_text(text: str, subject: str, longest: int) -> str:
    if not (isinstance(text, str) and text.strip()):
        raise InputError(f"{subject} should be text that is not blank.")
    if len(text) > longest:
        raise InputError(f"{subject} may have {longest:,} characters, and this has {len(text):,}.")
    return text.encode(errors="replace").decode()


def checked_name(speaker: str) -> str:
    return " ".join(checked_text(speaker, "A speaker", LONGEST_NAME).split())


def checked_time(time: date | str | None) -> datetime | None:
    if time is None or isinstance(time, datetime):
        return time
    try:
        return datetime.fromisoformat(time.isoformat() if isinstance(time, date) else time)
    except (TypeError, ValueError):
        raise InputError("A time should look like 2024-05-08 or 2024-05-08T13:56.") from None


def append(database: Database, new: NewMessage) -> str:
    """The message's id."""
    cursor = database.execute(
        "INSERT INTO messages (key, speaker, text, time) VALUES (?, ?, ?, ?)",
        [new.key, new.speaker, new.text, new.time.isoformat()],
    )
    return f"M{cursor.lastrowid}"


def assistants(database: Database) -> set[str]:
    """The names under which a log had assistants speak."""
    return set(json.loads(read_meta(database, "assistants") or "[]"))


def add_assistants(database: Database, names: set[str]) -> None:
    write_meta(database, assistants=json.dumps(sorted(assistants(database) | names)))


def attach_reply(database: Database, message_id: str, reply: str, recalled: Recalled) -> None:
    database.execute(
        "UPDATE messages SET reply = ?, recalled = ? WHERE number = ?",
        [reply, recalled.model_dump_json(), number_of(message_id)],
    )


def find(database: Database, message_id: str) -> Message | None:
    if not re.fullmatch("M[1-9][0-9]{0,14}", message_id):
        return None
    return next(iter(_select(database, "WHERE number = ?", number_of(message_id))), None)


def after(database: Database, message_id: str) -> Iterator[Message]:
    query = "SELECT * FROM messages WHERE number > ? ORDER BY number"
    return map(_message, database.execute(query, [number_of(message_id)]))


def contexts(database: Database) -> dict[str, str]:
    """The message, or "", that was in view when each was read. Older memories lack the entries."""
    rows = database.execute("SELECT * FROM records WHERE kind = 'context'")
    return {f"M{row['number']}": checked(row)[0].decode() for row in rows}


def set_context(database: Database, message_id: str, context_id: str) -> None:
    write_record(database, "context", number_of(message_id), context_id.encode())


def in_state(database: Database, state: State, most: int = -1) -> list[Message]:
    return _select(database, "WHERE state = ? ORDER BY number LIMIT ?", state, most)


def unremembered(database: Database) -> list[Message]:
    return _select(database, "WHERE state IN ('waiting', 'failed') ORDER BY number")


def with_key(database: Database, new: NewMessage) -> Message | None:
    """The message that was stored under this one's key."""
    known = next(iter(_select(database, "WHERE key = ?", new.key)), None)
    if known and known.text != new.text and known.state != "forgotten":
        raise InputError(f"This key belongs to {known.id}, which has another text.")
    return known


def states_by_key(database: Database) -> dict[str, State]:
    """Oldest first."""
    return dict(database.execute("SELECT key, state FROM messages ORDER BY number").fetchall())


def latest(database: Database, count: int, before: str | None = None) -> list[Message]:
    """Oldest first."""
    end = number_of(before) if before else sys.maxsize
    return _select(database, "WHERE number < ? ORDER BY number DESC LIMIT ?", end, count)[::-1]


def count_waiting(database: Database) -> int:
    query = "SELECT count(*) FROM messages WHERE state = 'waiting'"
    return int(database.execute(query).fetchone()[0])


def set_state(database: Database, message_id: str, state: State, error: str | None = None) -> None:
    database.execute(
        "UPDATE messages SET state = ?, error = ? WHERE number = ? AND state != 'forgotten'",
        [state, error, number_of(message_id)],
    )


def strike(database: Database, message_id: str, *, at_fault: bool) -> int:
    """How many attempts in a row have now failed through the message's own fault."""
    number = number_of(message_id)
    database.execute(
        "UPDATE messages SET strikes = (strikes + 1) * ? WHERE number = ?", [at_fault, number]
    )
    row = database.execute("SELECT strikes FROM messages WHERE number = ?", [number]).fetchone()
    return int(row[0]) if row else 0


def requeue_failed(database: Database) -> int:
    return database.execute(
        "UPDATE messages SET state = 'waiting', error = NULL, strikes = 0 WHERE state = 'failed'"
    ).rowcount


def clear_errors(database: Database) -> None:
    """Of the waiting messages, once the cause may have been mended."""
    database.execute("UPDATE messages SET error = NULL WHERE state = 'waiting'")


def discard(database: Database, message_id: str) -> None:
    """The text, and the reply to this very message."""
    number = number_of(message_id)
    database.execute(
        "UPDATE messages SET text = '', state = 'forgotten', error = NULL WHERE number = ?",
        [number],
    )
    database.execute(f"{_ERASE_REPLIES} AND number = ?", [number])


def erase(database: Database, message_ids: Collection[str]) -> None:
    """Also every reply since the first of them: each was written with the earlier ones in view."""
    for message_id in message_ids:
        discard(database, message_id)
    database.execute(f"{_ERASE_REPLIES} AND number >= ?", [min(map(number_of, message_ids))])


def count_replies_since(database: Database, message_ids: Collection[str]) -> int:
    """Those that `erase` would take."""
    query = "SELECT count(*) FROM messages WHERE reply != '' AND number >= ?"
    return int(database.execute(query, [min(map(number_of, message_ids))]).fetchone()[0])


def _select(database: Database, clause: str, *values: str | int | None) -> list[Message]:
    return [_message(row) for row in database.execute(f"SELECT * FROM messages {clause}", values)]


def _message(row: sqlite3.Row) -> Message:
    recalled = Recalled.model_validate_json(row["recalled"]) if row["recalled"] else None
    derived = {"id": f"M{row['number']}", "redacted": kinds_masked(row["text"])}
    return Message.model_validate({**row, **derived, "recalled": recalled})

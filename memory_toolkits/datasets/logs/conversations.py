"""From a log's rows to histories, each in the order of its times."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Turn
from memory_toolkits.datasets.fields import Field, FieldError, fold
from memory_toolkits.datasets.logs.columns import Columns, id_kind
from memory_toolkits.datasets.logs.dates import read_times
from memory_toolkits.datasets.logs.exports import joined
from memory_toolkits.datasets.logs.order import Instants, oldest_first
from memory_toolkits.datasets.logs.owners import Ids, find_owners
from memory_toolkits.datasets.logs.rows import Message, Row, Source, read_source
from memory_toolkits.datasets.times import clock_time
from memory_toolkits.inference_utils.replies import text_of

logger = logging.getLogger(__name__)

_ROLES = {
    **dict.fromkeys(("user", "human", "customer", "client", "visitor", "enduser"), "user"),
    **dict.fromkeys(("assistant", "ai", "bot", "chatbot", "agent", "model", "gpt"), "assistant"),
    **dict.fromkeys(("system", "developer", "tool", "function"), "machinery"),
}
PAUSE_BETWEEN_SESSIONS = timedelta(hours=6)
_CLOCK = re.compile(r"\d\d?:\d\d(:[\d.,]+)?\s*([ap]\.?m\.?)?", re.IGNORECASE)

# By the id of a customer, or else of a conversation. A turn's id is its number there, from 1.
Log = dict[str, list[Turn]]


def read_log(
    path: str | Path,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    user: str | None = None,
) -> Log:
    """What users and assistants said. Instructions and tools' output are left out."""
    return read_log_and_ids(path, columns, date_order, user)[0]


def read_log_and_ids(
    path: str | Path,
    columns: Mapping[str, str] | None,
    date_order: str | None,
    user: str | None = None,
) -> tuple[Log, Ids]:
    path = Path(path).expanduser()
    known = Columns({fold(field): name for field, name in (columns or {}).items()})
    source = read_source(path, known)
    messages, conversation = _messages(path, source, known)
    if source.kind == "one person" and not messages[0].ids:
        owners, ids = [path.stem] * len(messages), Ids(None, (), None, frozenset([path.stem]))
    else:
        owners, ids = find_owners(path, messages, known, conversation)
    if user:
        if (count := len(set(owners))) > 1:
            raise InputError(f"--user names one history, and {path} has {count:,}.")
        owners, ids = [user] * len(owners), replace(ids, made_up=frozenset())
    _report(path, source, owners, messages)
    first_places: dict[str, str] = {}
    for message in messages:
        if message.time:
            first_places.setdefault(message.time, f"{path}, {message.place}")
    times = read_times(first_places, date_order)
    if not times:
        logger.warning("%s has no times. If it has such a column, give --column time=NAME.", path)
    instants = times
    if not all(time.tzinfo for time in times.values()):
        instants = {text: clock_time(time) for text, time in times.items()}
    grouped: dict[str, list[Message]] = {}
    for owner, message in zip(owners, messages, strict=True):
        grouped.setdefault(owner, []).append(message)
    grouped = oldest_first(grouped, messages, instants)
    return {name: _turns(grouped[name], instants) for name in sorted(grouped)}, ids


def _report(path: Path, source: Source, owners: Sequence[str], messages: Sequence[Message]) -> None:
    people = {
        each.speaker if source.kind == "people" else (owner, each.speaker)
        for owner, each in zip(owners, messages, strict=True)
        if each.role == "user"
    }
    counts = len(people), len(messages), len(set(owners))
    logger.info(
        "Read %s as %s. People: %d, messages: %d, histories: %d.", path, source.format, *counts
    )
    if left_out := ", ".join(f"{kind} ({count:,})" for kind, count in (+source.left_out).items()):
        logger.info("Left out of %s: %s.", path, left_out)


def _messages(path: Path, source: Source, columns: Columns) -> tuple[list[Message], str | None]:
    """Also the conversation's column, if there is one."""
    if not (rows := source.rows):
        raise InputError(f"{path} has no messages.")
    names = dict.fromkeys(name for row in rows for name in row.cells)
    # Nested data, such as tool calls, is no column unless it is a text in parts.
    nested = {k for row in rows for k, v in row.cells.items() if isinstance(v, dict | list)}
    plain = [name for name in names if name not in nested or columns.fields_among([name])]
    try:
        found = columns.assign(plain, is_divided=all(row.unnamed for row in rows))
    except ValueError as error:
        raise InputError(f"{path} {error}") from None
    if day := next((n for n in names if fold(n) == "date" and n not in found.values()), None):
        found["day"] = day
    conversation = found.get("conversation")
    ids = [n for n in plain if id_kind(n) or n == conversation or fold(n) == "id"]
    speakers = {str(row.cells.get(found.get("speaker", "")) or "").strip() for row in rows} - {""}
    names_like_roles = speakers if source.kind == "people" else _names_like_roles(speakers)
    messages = []
    for number, row in enumerate(rows, 1):
        try:
            said = [_message(row, found, ids, names_like_roles)]
            if "response" in found:
                reply = _text(row, found["response"])
                said = [said[0]._replace(timed_by=number)]
                said.append(said[0]._replace(role="assistant", speaker="assistant", text=reply))
        except FieldError as error:
            raise InputError(f"{path}, {row.place}: {error}") from None
        for message in said:
            if message.role == "machinery":
                source.left_out["system and tool messages"] += 1
            elif not message.text:
                source.left_out["rows without a text"] += 1
            else:
                messages.append(message)
    if not messages:
        raise InputError(f"{path} has no text from a user or an assistant.")
    stated = {Field(row.cells.get(found.get("role", "")), "role").text("") for row in rows}
    if unknown := sorted(label[:40] for label in stated if label and not _role(label)):
        logger.warning(
            "%s has unknown roles, such as %r, which are read as users' names.", path, unknown[0]
        )
    return messages, conversation


def _names_like_roles(speakers: set[str]) -> set[str]:
    """Ai is a person among other people, if it is written as their names are."""
    others = [name for name in speakers if fold(name) != "ai"]
    if all(map(_role, others)):
        return set()
    is_only_role = not any(map(_role, others))
    cases = [case for case in (str.islower, str.isupper) if is_only_role and all(map(case, others))]
    return {"Ai", *(name for name in ("ai", "AI") if any(case(name) for case in cases))}


def _text(row: Row, column: str) -> str:
    value = row.cells.get(column)
    if isinstance(value, list):
        is_mixed = {type(part) for part in value} in ({str}, {str, dict})
        value = joined(value) if is_mixed else text_of(value)
    text = Field(value, column).text("")
    if not text and any(name.startswith(f"{column}.") for name in row.cells):
        raise Field(value, column).error("should be text, not an object.")
    return text


def _message(
    row: Row, found: Mapping[str, str], id_columns: Sequence[str], known_names: set[str]
) -> Message:
    def cell(field: str) -> Field:
        return Field(row.cells.get(found.get(field, "")), found.get(field, field))

    text, time = _text(row, found["text"]), cell("time").text("")
    if _CLOCK.fullmatch(time) or not time:
        time = f"{cell('day').text('')} {time}".strip()
    # Either column may hold a role or a name.
    stated, name = cell("role").text(""), cell("speaker").text("")
    roles = [(stated, _role(stated)), (name, None if name in known_names else _role(name))]
    role = next((role for _, role in roles if role), "user")
    # An assistant's rows often carry its customer's name, so only users are named.
    names = [label for label, its_role in roles if label and not its_role and role == "user"]
    speaker = names[-1] if names else role
    ids = {name: Field(row.cells.get(name), name).text("") for name in id_columns}
    chat = (row.unnamed, *(ids[name] for name in ids if id_kind(name) == "conversation"))
    speaker = " ".join(speaker.split())
    return Message(row.place, time, role, speaker, text, ids, chat, row.unnamed, row.timed_by)


def _role(label: str) -> str | None:
    return _ROLES.get(fold(label.rstrip(".:")))


def _turns(messages: Sequence[Message], times: Instants) -> list[Turn]:
    time = min((times[each.time] for each in messages if each.time in times), default=None)
    turns = []
    for message in messages:
        time = times.get(message.time, time)
        turns.append(Turn("", message.speaker, message.text, time, message.role))
    turns.sort(key=lambda turn: turn.time or datetime.min)
    session, numbered = 1, list[Turn]()
    for number, turn in enumerate(turns, 1):
        # Spreadsheets drop the seconds, and a log that one has saved is still the same log.
        time = turn.time and turn.time.replace(second=0, microsecond=0, tzinfo=None)
        if time and numbered and time - (numbered[-1].time or time) > PAUSE_BETWEEN_SESSIONS:
            session += 1
        numbered.append(replace(turn, id=str(number), time=time, session=session))
    return numbered

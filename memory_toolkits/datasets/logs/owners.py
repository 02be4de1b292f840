"""Whose history each message belongs to. Where two people could end up in one, it stops."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from memory_toolkits.core.errors import InputError
from memory_toolkits.datasets.fields import fold
from memory_toolkits.datasets.logs.columns import NO_COLUMN, Columns, id_kind
from memory_toolkits.datasets.logs.rows import Message

# Many people share each of these in place of an id.
_NOBODY = {"", "anonymous", "anon", "guest", "unknown", "null", "none", "nan", "n/a", "undefined"}
_NOBODY |= {"-1", "\\n", "not set"}  # MySQL writes \N for no value.


@dataclass(frozen=True)
class Ids:
    """Where the ids of a log's histories come from."""

    column: str | None  # None if the log has no ids.
    others: tuple[str, ...]  # The other columns that hold ids.
    outranked: str | None  # The conversation's column, where the customer's was preferred unasked.
    made_up: frozenset[str]  # Made from the file's name, so another export has them too.


def find_owners(
    path: Path, messages: Sequence[Message], columns: Columns, conversation: str | None
) -> tuple[list[str], Ids]:
    """The id of each message's history. `conversation` is the column that was found for it."""
    names = list(dict.fromkeys(name for message in messages for name in message.ids))
    is_chosen, customer = "conversation" in columns.chosen, None
    try:
        if is_chosen and conversation and id_kind(conversation) in ("customer", "user"):
            customer = conversation
            conversation = next(iter(Columns({}).candidates("conversation", names)), None)
        elif not is_chosen:
            taken = set(map(fold, columns.chosen.values()))
            free = [name for name in names if fold(name) not in taken]
            customer = _customer_column(messages, free, conversation)
            if not (customer or conversation or messages[0].unnamed):
                conversation = _bare_id_column(messages, names)
        chats = [_chat(each, conversation, is_chosen) for each in messages]
        owners = _customers(messages, customer, chats) if customer else chats
        if (customer or conversation) and not all(owners):
            place = messages[owners.index("")].place
            raise ValueError(
                f"{place}: field '{customer or conversation}' does not say whose message this is. "
                "Fill it in, or name another column with --column conversation=NAME."
            )
    except ValueError as error:
        raise InputError(f"{path}, {error}") from None
    owners = [owner or path.stem for owner in owners]
    column = customer or conversation
    made_up = (
        owner
        for owner, message in zip(owners, messages, strict=True)
        if not column or (message.unnamed and owner.endswith(message.unnamed))
    )
    others = tuple(name for name in names if name != column and id_kind(name))
    outranked = conversation if customer and not is_chosen else None
    return owners, Ids(column, others, outranked, frozenset(made_up))


def _chat(message: Message, column: str | None, is_chosen: bool) -> str:
    stated = message.ids.get(column or "", "")
    return stated or ("" if is_chosen and not column else message.unnamed)


def _person(message: Message, column: str) -> str:
    value = message.ids.get(column, "")
    return "" if value.casefold().strip("()<>[]#?").rstrip("-\u2013\u2014") in _NOBODY else value


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """The values of each key, in their order. Pairs with a blank side are left out."""
    groups = defaultdict(list)
    for key, value in filter(all, pairs):
        groups[key].append(value)
    return groups


def _shared(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    return {key: values for key, values in _grouped(pairs).items() if len(set(values)) > 1}


def _labels_both_sides(messages: Sequence[Message], column: str) -> bool:
    """Whether replies carry the id of the person whom they answer. An author's id is their own."""
    users = {_person(each, column) for each in messages if each.role == "user"} - {""}
    return any(_person(each, column) in users for each in messages if each.role != "user")


def _customer_column(
    messages: Sequence[Message], names: Sequence[str], conversation: str | None
) -> str | None:
    """None where the log names no customers, or names the authors in group chats."""
    said = [each for each in messages if each.role == "user"]
    filled = [name for name in names if any(_person(each, name) for each in said)]
    people = [name for kind in ("customer", "user") for name in filled if id_kind(name) == kind]
    column = next(iter(people), None)
    if column and id_kind(column) == "user" and _has_group_chats(messages, column, conversation):
        return None
    if column:
        for rival in people[1:]:
            if shared := _shared((_person(each, column), _person(each, rival)) for each in said):
                raise ValueError(_choice(shared, column, rival))
    elif conversation:
        for rival in (name for name in filled if id_kind(name) == "doubtful"):
            shared = _shared((each.ids[conversation], _person(each, rival)) for each in said)
            is_group = len(said) == len(messages) or any(map(_comes_back, shared.values()))
            if shared and (_labels_both_sides(messages, rival) or not is_group):
                raise ValueError(_choice(shared, conversation, rival))
    return column


def _has_group_chats(messages: Sequence[Message], column: str, conversation: str | None) -> bool:
    """Several users under one id are a group, or else each has numbered their own chats."""
    said = [each for each in messages if each.role == "user"]
    shared = _shared((_chat(each, conversation, False), _person(each, column)) for each in said)
    if not shared or _labels_both_sides(messages, column):
        return False
    voices = _grouped((_person(each, column), each.speaker) for each in said)
    if all(len(set(speakers)) > 1 for speakers in voices.values()):
        return False  # The other side has a name and no role, and carries the customer's id.
    are_named = any(each.speaker != "user" for each in said)
    take_turns = any(map(_comes_back, shared.values()))
    if are_named and take_turns and not shared.keys() & {"0", "1"}:
        return True
    if not (are_named or take_turns) and len(said) == len(messages):
        return False
    raise ValueError(_choice(shared, conversation or "id", column))


def _comes_back(values: Sequence[str]) -> bool:
    return len(list(itertools.groupby(values))) > len(set(values))


def _choice(shared: dict[str, list[str]], wide: str, narrow: str) -> str:
    key, values = next(iter(shared.items()))
    first, second, *_ = dict.fromkeys(values)
    return (
        f"{wide} {key[:40]!r} has more than one {narrow}, such as {first[:40]!r} and "
        f"{second[:40]!r}. Give --column 'conversation={narrow}' to keep them apart, or "
        f"--column 'conversation={wide}' if they belong together, as in a group chat."
    )


def _customers(messages: Sequence[Message], column: str, chats: Sequence[str]) -> list[str]:
    """A message without a customer's id has that of its conversation, or else none."""
    on_replies = _labels_both_sides(messages, column)  # Or else a reply has its author's.
    stated = [_person(m, column) if on_replies or m.role == "user" else "" for m in messages]
    by_chat = {
        chat: set(people) for chat, people in _grouped(zip(chats, stated, strict=True)).items()
    }
    owners = []
    for person, chat in zip(stated, chats, strict=True):
        people = {person} if person else by_chat.get(chat, set())
        if chat and not people:
            people = {f"conversation-{chat}"}  # Conversation 7 is not customer 7.
        owners.append(min(people) if len(people) == 1 else "")
    return owners


def _bare_id_column(messages: Sequence[Message], names: Sequence[str]) -> str | None:
    """`id` may count conversations, exchanges or messages. None if the log is one conversation."""
    column = next((name for name in names if fold(name) == "id"), None)
    ids = [each.ids.get(column or "", "") for each in messages]
    roles = _grouped(zip(ids, (each.role for each in messages), strict=True))
    speakers = {each.speaker for each in messages if each.role == "user"}
    has_replies = any(each.role != "user" for each in messages)
    if any(len(listed) > 1 for listed in roles.values()):
        asked = [listed.count("user") for listed in roles.values()]
        are_numbers = all(any(map(str.isdigit, each)) for each in roles)
        if min(asked) and (not are_numbers or (max(asked) > 1 and not _comes_back(ids))):
            return column
    elif len(speakers) > 1:
        if not has_replies:
            return None  # A group chat.
        column = None
    elif has_replies or len(roles) < 2:
        return None
    raise ValueError(
        "several people may have written to the assistant, and no column clearly tells them "
        f"apart. Name one with --column conversation={column or 'NAME'}, or give "
        f"--column conversation={NO_COLUMN} if there is one conversation only."
    )

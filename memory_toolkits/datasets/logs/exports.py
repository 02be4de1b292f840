"""What other programs export. Each reader gives plain records that list their `messages`."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timezone
from typing import Any, Literal

from memory_toolkits.datasets.logs.columns import id_kind

Json = dict[str, Any]
LeftOut = Counter[str]

_NOTICES, _ATTACHMENTS = "notices", "attachments and deleted messages"
_BRANCHES = "messages on other branches"
_DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_MORNING = r"a\.?\s?m\.?|凌晨|清晨|早上|上午|午前|오전|ÖÖ|ص"
_AFTERNOON = r"p\.?\s?m\.?|中午|下午|傍晚|晚上|午後|오후|ÖS|م"
_HALF = f"{_MORNING}|{_AFTERNOON}"
# Android writes `3/14/24, 9:03 PM - `, and an iPhone `[14/03/2024, 21:03:09] `.
_WHATSAPP_LINE = re.compile(
    r"^[\u200e\u200f]*(?P<bracket>\[?)(?P<day>(?:\d{1,4}\u200f?[-/.] ?){2}\d{1,4})\.?[,،]?\s"
    rf"(?:(?:à|às|um|klo|kl\.?) )?(?:(?P<before>{_HALF})\s?)?"
    rf"(?P<clock>\d\d?[:.]\d\d(?P<seconds>[:.]\d\d)?)(?:\s?(?P<after>{_HALF}))?(?:\]| [-–]) ",
    re.IGNORECASE | re.MULTILINE,
)
# A colon inside quotes is part of a notice, such as a group's new name.
_WHATSAPP_SPEAKER = re.compile(
    r'((?:[^:"“”„«»\n]|["“„«][^:"“”«»\n]*["“”»]){1,80}):(?: |$)(.*)', re.DOTALL
)
# An iPhone starts such a text with a direction mark, in any language.
_WHATSAPP_PLACEHOLDER = re.compile(
    r"\u200e.*|<[^<>\n]+>|null|(This message was|You) deleted( this message)?\.?"
    r"|\S+\.\w+ \(file attached\)|[A-Z]{3}-\d{8}-WA\d+\.\w+ \([^()\n]+\)"
)


@dataclass(frozen=True)
class Export:
    name: str
    fits: Callable[[Json], bool]
    read: Callable[[list[Json], LeftOut], Iterator[Json]]
    # `one person`: all its conversations are theirs. `people`: each speaker is a name.
    kind: Literal["one person", "people", "log"] = "log"


def _chatgpt(records: list[Json], left_out: LeftOut) -> Iterator[Json]:
    """A conversation is a tree, in which edits and retries leave other branches."""
    for record in records:
        nodes, path = dict(record["mapping"] or {}), list[Json]()
        node_id = record.get("current_node") or next(reversed(nodes), None)
        while node := nodes.pop(node_id, None):
            path += [node["message"]] if node.get("message") else []
            node_id = node.get("parent")
        left_out[_BRANCHES] += sum(bool(n.get("message")) for n in nodes.values())
        messages, time = [], 0.0
        for message in reversed(path):
            content, role = message.get("content") or {}, message["author"]["role"]
            is_hidden = (message.get("metadata") or {}).get("is_visually_hidden_from_conversation")
            if is_hidden or "parts" not in content or message.get("recipient", "all") != "all":
                role = "tool"
            parts = [p if isinstance(p, str) else p.get("text") for p in content.get("parts") or ()]
            left_out[_ATTACHMENTS] += parts.count(None)
            # A reply may be stamped a moment before its question.
            time = max(time, message.get("create_time") or time or record.get("create_time") or 0)
            messages.append({"role": role, "time": time, "text": "\n".join(filter(None, parts))})
        yield {"messages": messages}


def _claude(records: list[Json], left_out: LeftOut) -> Iterator[Json]:
    """A team's export holds the conversations of several accounts."""
    accounts = [(record.get("account") or {}).get("uuid") for record in records]
    is_team = len(set(filter(None, accounts))) > 1
    for account, record in zip(accounts, records, strict=True):
        messages = []
        for message in _last_branch(record["chat_messages"] or [], left_out):
            blocks = message.get("content") or ()
            texts = [block["text"] for block in blocks if block["type"] == "text"]
            left_out["thinking and tool blocks"] += len(blocks) - len(texts)
            left_out[_ATTACHMENTS] += len(message.get("files") or message.get("attachments") or ())
            # `text` also holds the thinking.
            text = "\n".join(texts) or ("" if len(blocks) > len(texts) else message.get("text"))
            time = message.get("created_at") or record.get("created_at")
            messages.append({"role": message["sender"], "time": time, "text": text})
        yield {"messages": messages} | ({"user_id": account} if is_team else {})


def _last_branch(messages: list[Json], left_out: LeftOut) -> list[Json]:
    """Only newer exports name each message's parent."""
    nodes, path = {each["uuid"]: each for each in messages if each.get("uuid")}, list[Json]()
    if not any(each.get("parent_message_uuid") in nodes for each in messages):
        return messages
    node_id = next(reversed(nodes))
    while node := nodes.pop(node_id, None):
        path.append(node)
        node_id = node.get("parent_message_uuid")
    left_out[_BRANCHES] += len(messages) - len(path)
    return path[::-1]


def _telegram(records: list[Json], left_out: LeftOut) -> Iterator[Json]:
    """One chat, or an account's whole export."""
    for record in records:
        lists = [record[name]["list"] for name in ("chats", "left_chats") if name in record]
        for chat in (chat for chats in lists or [[record]] for chat in chats):
            said = [message for message in chat["messages"] if message.get("type") != "service"]
            left_out[_NOTICES] += len(chat["messages"]) - len(said)
            messages, first_ids = [], dict[str, Any]()
            for each in said:
                name, text = each.get("from") or each.get("from_id"), joined(each.get("text") or "")
                if first_ids.setdefault(name, each.get("from_id")) != each.get("from_id"):
                    name = f"{name} ({each.get('from_id')})"  # A namesake.
                if text and "forwarded_from" in each:
                    text = f"Forwarded from {each['forwarded_from'] or 'someone'}: {text}"
                messages.append({"date": _telegram_time(each), "from": name, "text": text})
            yield {"id": chat.get("id"), "messages": messages}


def _telegram_time(message: Json) -> str:
    """`date` is by the clock, which may go back. The Unix time beside it gives its offset."""
    if "date_unixtime" not in message:
        return str(message["date"])
    clock = datetime.fromisoformat(message["date"]).replace(tzinfo=UTC)
    offset = clock - datetime.fromtimestamp(int(message["date_unixtime"]), UTC)
    return clock.replace(tzinfo=timezone(offset)).isoformat()


def joined(parts: Any) -> str:
    """Plain text and marked-up pieces, which hold their own spaces."""
    return "".join(p if isinstance(p, str) else str(p.get("text") or "") for p in parts)


def _messenger(records: list[Json], left_out: LeftOut) -> Iterator[Json]:
    """Messenger and Instagram escape each byte of UTF-8 as if it were a character."""
    from ftfy import fix_encoding

    for thread in records:
        messages = [
            {name: fix_encoding(each.get(name) or "") for name in ("sender_name", "content")}
            | {"timestamp_ms": each["timestamp_ms"]}
            for each in thread["messages"]
        ]
        yield {"id": thread.get("thread_path", "").rpartition("/")[2] or None, "messages": messages}


def _discord(records: list[Json], left_out: LeftOut) -> Iterator[Json]:
    for channel in records:
        said = [m for m in channel["messages"] if m.get("type", 0) in ("Default", "Reply", 0, 19)]
        left_out[_NOTICES] += len(channel["messages"]) - len(said)
        messages = [
            {"timestamp": each["timestamp"], "content": each["content"]}
            | {"author": {"name": each["author"].get("name") or each["author"]["username"]}}
            | {"role": "assistant" if _is_bot(each["author"]) else "user"}
            for each in said
        ]
        yield {"id": channel.get("channel", {}).get("id"), "messages": messages}


def _is_bot(author: Json) -> bool:
    return bool(author.get("isBot") or author.get("bot"))


def _sharegpt(records: list[Json], left_out: LeftOut) -> Iterator[Json]:
    for record in records:
        turns = record.pop("conversations")
        yield record | {"messages": [{"role": t["from"], "text": t["value"]} for t in turns]}


def _wildchat(records: list[Json], left_out: LeftOut) -> Iterator[Json]:
    """Only replies have a time. Its hash is of the text, so different people can share one."""
    for record in records:
        turns, time, messages = record.pop("conversation"), record.get("timestamp"), list[Json]()
        for turn in reversed(turns):
            time = turn.get("timestamp") or time
            messages.append({"role": turn["role"], "text": turn["content"], "time": time})
        own_id = turns[0].get("turn_identifier") if turns else None
        yield {"id": own_id, **record, "messages": messages[::-1]}


def _first(record: Json, key: str) -> Json:
    listed = record.get(key)
    return listed[0] if isinstance(listed, list) and listed and isinstance(listed[0], dict) else {}


def _is_discord(record: Json) -> bool:
    message = _first(record, "messages")
    has_author = isinstance(message.get("author"), dict) and "role" not in message["author"]
    return has_author and "channel" in record and {"timestamp", "content"} <= message.keys()


_TELEGRAM_CHAT = re.compile(r"\w+_(chat|group|supergroup|channel)|saved_messages")
EXPORTS = (
    Export(
        "a ChatGPT export", lambda r: isinstance(r.get("mapping"), dict), _chatgpt, "one person"
    ),
    Export(
        "a Claude export", lambda r: "chat_messages" in r and "uuid" in r, _claude, "one person"
    ),
    Export(
        "a Telegram export",
        lambda r: (
            isinstance(r.get("chats"), dict)
            or bool(
                _TELEGRAM_CHAT.fullmatch(str(r.get("type"))) and "date" in _first(r, "messages")
            )
        ),
        _telegram,
        "people",
    ),
    Export(
        "a Messenger or Instagram export",
        lambda r: {"sender_name", "timestamp_ms"} <= _first(r, "messages").keys(),
        _messenger,
        "people",
    ),
    Export("a Discord export", _is_discord, _discord, "people"),
    Export("ShareGPT's layout", lambda r: "value" in _first(r, "conversations"), _sharegpt),
    Export("WildChat's layout", lambda r: "content" in _first(r, "conversation"), _wildchat),
)


def find_export(records: list[Json]) -> tuple[Export | None, list[Json]]:
    """By its shape. A chat's messages may also stand alone, one on each line."""
    candidates = [records]
    names = {name for record in records for name in record}
    if not any(map(id_kind, names)) and not names & {"role", "channel_id", "messages"}:
        candidates.append([{"channel": {}, "messages": records}])
    for found in candidates:
        if export := next((each for each in EXPORTS if any(map(each.fits, found))), None):
            return export, found
    return None, records


def is_whatsapp(text: str) -> bool:
    return bool(_WHATSAPP_LINE.search("\n".join(text.lstrip()[:2000].split("\n")[:3])))


def whatsapp_messages(text: str, left_out: LeftOut) -> Iterator[tuple[int, Json]]:
    """Each with the number of its first line. It goes on until a line starts with a time."""
    starts, line, counted = list(_WHATSAPP_LINE.finditer(text)), 1, 0
    # Lines that someone pasted from another chat are stamped in another style.
    styles = [(each["bracket"], bool(each["seconds"])) for each in starts]
    starts = [each for each, style in zip(starts, styles, strict=True) if style == styles[0]]
    for start, end in zip(starts, [*(each.start() for each in starts[1:]), None], strict=True):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        if not (said := _WHATSAPP_SPEAKER.fullmatch(text[start.end() : end].rstrip())):
            left_out[_NOTICES] += 1
        elif _WHATSAPP_PLACEHOLDER.fullmatch(said[2]):
            left_out[_ATTACHMENTS] += 1
        else:
            speaker, words = (_DIRECTION_MARKS.sub("", each) for each in said.groups())
            words = words.removesuffix("<This message was edited>")
            yield line, {"time": _stamp(start), "speaker": speaker.lstrip("~"), "text": words}


def _stamp(start: re.Match[str]) -> str:
    """Its time in ASCII digits, with am or pm."""
    day = re.sub(r"[\s\u200f]", "", start["day"])
    time = re.sub(r"\d", lambda d: str(int(d[0])), f"{day} {start['clock'].replace('.', ':')}")
    if half := start["before"] or start["after"]:
        time += " am" if re.fullmatch(_MORNING, half, re.IGNORECASE) else " pm"
    return time

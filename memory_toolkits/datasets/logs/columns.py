"""Which column of a log, or key of its messages, holds what."""

import functools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.datasets.fields import fold

# The usual names of each field. A later group counts only where no name of an earlier one occurs.
_USUAL = {
    "conversation": (
        "conversation_id conversation conv_id chat_id thread_id dialog_id dialogue_id",
        "chat thread session_id session ticket_id ticket",
        "conversation.id chat.id thread.id session.id ticket.id",
    ),
    "time": (
        "timestamp time datetime created_at created create_time sent_at sent ts",
        "timestamp_ms",
        "date",
    ),
    "role": ("role sender_role author_role sender_type author_type speaker_role",),
    "speaker": (
        "speaker sender_name author_name",
        "sender author from",
        "name user_name",
        "author.name sender.name from.name user.name",
    ),
    "text": (
        "text content message message_text message_content body utterance msg",
        "prompt user_message user_input question query input",
    ),
    # Where a row is a whole exchange.
    "response": (
        "response reply assistant_message assistant_response bot_response completion",
        "answer output",
    ),
}
_GROUPS = {field: [set(map(fold, g.split())) for g in groups] for field, groups in _USUAL.items()}
_ID_KINDS = {
    "customer": "customer_id end_user_id visitor_id contact_id patient_id customer_email",
    "user": "user_id user_uuid user_email",  # A customer, or an author in a group chat.
    # Two people may share one of these.
    "doubtful": "account_id client_id member_id uid email phone user user_name customer",
    "conversation": " ".join(_USUAL["conversation"]),
}
_KIND_OF = {fold(name): kind for kind, names in _ID_KINDS.items() for name in names.split()}
_WRAPPER = re.compile(r"^(metadata|meta|context|properties)\.")
# Columns that need no explanation in a log of one conversation.
_ASIDES = set(map(fold, ("id", "message_id", "date", "model", "tool_call_id", "refusal")))
NO_COLUMN = "none"


@functools.lru_cache(maxsize=4096)
def id_kind(name: str) -> str | None:
    """What a column identifies, if anything. `user.id` and `metadata.user_id` are `user_id`."""
    return _KIND_OF.get(_WRAPPER.sub("", fold(name)).replace(".", ""))


@dataclass(frozen=True)
class Columns:
    """`chosen` has the user's own choices, by field. They come before the usual names."""

    chosen: Mapping[str, str]

    def __post_init__(self) -> None:
        for field in self.chosen:
            if field not in _USUAL:
                raise InputError(
                    f"--column takes FIELD=NAME, where FIELD is one of {', '.join(_USUAL)}."
                    f"{did_you_mean(field, _USUAL)}"
                )

    def candidates(self, field: str, names: Collection[str]) -> list[str]:
        if field in self.chosen:
            return [name for name in names if fold(name) == fold(self.chosen[field])]
        taken = set(map(fold, self.chosen.values()))
        groups = ([n for n in names if fold(n) in group - taken] for group in _GROUPS[field])
        return next(filter(None, groups), [])

    def fields_among(self, names: Collection[str]) -> int:
        has_people = any(id_kind(name) in ("customer", "user") for name in names)
        return has_people + sum(bool(self.candidates(field, names)) for field in _USUAL)

    def assign(self, names: Collection[str], *, is_divided: bool) -> dict[str, str]:
        """The column of each field that has one. Raises ValueError with a sentence's rest.

        `is_divided` says that the file keeps its conversations in records of their own.
        """
        found, listed = {}, ", ".join(f"'{name[:40]}'" for name in list(names)[:20])
        for field in _USUAL:
            rivals = self.candidates(field, names)
            if field == "response" and "role" in found and field not in self.chosen:
                continue  # Replies have rows of their own.
            if len(rivals) > 1:
                raise ValueError(
                    f"has both '{rivals[0]}' and '{rivals[1]}', and either could be the {field}. "
                    f"Choose one, as in --column '{field}={rivals[0]}'."
                )
            if rivals:
                found[field] = rivals[0]
            elif self.chosen.get(field, NO_COLUMN).casefold() != NO_COLUMN:
                raise ValueError(f"has no column '{self.chosen[field]}'. It has {listed}.")
        for field in ("text", next((f for f in ("speaker", "response") if f in found), "role")):
            if field not in found and (field == "text" or field not in self.chosen):
                raise ValueError(
                    f"has no usual name for the {field} among {listed}. "
                    f"Name its column with --column {field}=NAME."
                )
        unknown = [
            name
            for name in names
            if name not in found.values()
            and fold(name) not in _ASIDES
            and ("." not in name or fold(name).endswith("id") or id_kind(name))
        ]
        has_ids = "conversation" in found or {"customer", "user"} & set(map(id_kind, names))
        if unknown and not (has_ids or is_divided or "conversation" in self.chosen):
            raise ValueError(  # Guessing could put many people's messages into one memory.
                f"has no usual name for the conversation among {listed}. Name its column with "
                f"--column conversation=NAME, or give --column conversation={NO_COLUMN} if there "
                "is one conversation only."
            )
        return found

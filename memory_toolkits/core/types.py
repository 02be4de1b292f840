"""The plain data that passes between datasets, layers and scoring, and what of it makes ids."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields, make_dataclass
from datetime import date, datetime
from functools import cache
from typing import Any

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip


def format_time(time: datetime) -> str:
    """How every layer shows a time: `Mon 8 May 2023, 13:56`, whatever the locale."""
    weekday = WEEKDAYS[time.weekday()][:3]
    return f"{weekday} {time.day} {MONTHS[time.month - 1]} {time.year}, {time:%H:%M}"


def spell_day(time: date | None) -> str:
    """`Monday 8 May 2023`, whatever the locale. The weekday lets a model place "last Friday"."""
    if time is None:
        return ""
    return f"{WEEKDAYS[time.weekday()]} {time.day} {MONTHS[time.month - 1]} {time.year}"


@dataclass(frozen=True, slots=True)
class Turn:
    """One message. Nothing in it, its id included, gives away a label."""

    id: str
    speaker: str
    text: str
    time: datetime | None = None
    role: str = "user"
    session: int = 1  # Conversation sessions count from 1, in time order.
    position: int = 1  # Within the conversation session, from 1.
    caption: str | None = None
    image_query: str | None = None  # The search words that found the image.

    @property
    def body(self) -> str:
        """The text and its image caption."""
        return f"{self.text} [image: {self.caption}]".lstrip() if self.caption else self.text

    @property
    def spoken(self) -> str:
        """The speaker and the body."""
        return f"{self.speaker}: {self.body}"

    @property
    def dated(self) -> str:
        """The time, the speaker and the body."""
        return f"[{format_time(self.time)}] {self.spoken}" if self.time else self.spoken


@dataclass(frozen=True, slots=True)
class Query:
    """All that a layer learns of a question."""

    text: str
    time: datetime | None = None

    def posed(self, choices: Sequence[str]) -> str:
        """The text as whoever answers reads it: with any options, lettered from (a)."""
        options = (f"({chr(ord('a') + n)}) {text}" for n, text in enumerate(choices))
        return "\n".join([self.text, *options])


@dataclass(frozen=True, slots=True)
class Memory:
    """One retrieved item.

    `source_ids` is None where the layer cannot know them. `ranked` is false for what comes on top
    of the best k, such as linked notes. A context budget keeps ranked memories first, in order,
    and then the others by falling score.
    """

    content: str
    shown: str  # The text that the answering model reads.
    score: float | None = None
    source_ids: tuple[str, ...] | None = None
    ranked: bool = True
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Gold:
    """A question's labels. Only scoring sees them."""

    answer: str
    category: str
    evidence: tuple[str, ...] = ()  # The dataset's own turn ids, repaired.
    abstention: bool = False  # The right reply is that the history does not say.
    details: Mapping[str, Any] = field(default_factory=dict)  # JSON for a benchmark's scorers.
    rubric: tuple[str, ...] = ()  # What a good answer holds. A judge marks each item.


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    query: Query
    gold: Gold
    adversarial: bool = False  # Left out unless asked for.
    toolkit_metadata: Mapping[str, Any] = field(default_factory=dict)  # `qa_pair.metadata`
    choices: tuple[str, ...] = ()  # The options of a multiple-choice question. One is its answer.
    after_turn: str | None = None  # The dataset's id of the last turn that it may see.


@dataclass(frozen=True, slots=True)
class Trajectory:
    """One history, which gets a memory of its own, and the questions about it."""

    id: str
    turns: tuple[Turn, ...]
    questions: tuple[Question, ...]
    # Where the dataset's ids carry labels, layers get other ones.
    label_free_id: str | None = None
    dataset_turn_ids: Mapping[str, str] = field(default_factory=dict)  # By `Turn.id`.
    toolkit_user_id: str | None = None

    def dataset_turn_id(self, turn_id: str) -> str:
        return self.dataset_turn_ids.get(turn_id, turn_id)


# A field that a type gains later counts only when it is not at its default. Otherwise it would
# rename every memory folder, and users would pay for their memories again.
_ALWAYS_COUNTED: dict[type, tuple[str, ...]] = {
    Turn: (
        "id", "speaker", "text", "time", "role", "session", "position", "caption", "image_query",
    ),
    Query: ("text", "time"),
    Gold: ("answer", "category", "evidence", "abstention", "details"),
    Question: ("id", "query", "gold", "adversarial", "toolkit_metadata"),
}  # fmt: skip


def as_stored(value: Any) -> Any:
    """`value` with only the fields that count, ready for `digest`."""
    kind: type = type(value)
    always = _ALWAYS_COUNTED.get(kind)
    if always is None or (kind is Turn and not _later_fields(Turn)):
        return value  # Histories have millions of turns, so these are not copied without need.
    later = [f.name for f in _later_fields(kind) if getattr(value, f.name) != _default(f)]
    names = (*always, *later)
    return _record_of(names)(*(as_stored(getattr(value, name)) for name in names))


@cache
def _later_fields(kind: type) -> list[Field[Any]]:
    return [field for field in fields(kind) if field.name not in _ALWAYS_COUNTED[kind]]


def _default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


@cache
def _record_of(names: tuple[str, ...]) -> type:
    """A dataclass, since `digest` keeps the order of its fields and would sort a dict's."""
    return make_dataclass("Stored", names)

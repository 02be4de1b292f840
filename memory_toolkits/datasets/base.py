"""What every dataset is: a file of records, each of which becomes one trajectory."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.storage import digest
from memory_toolkits.core.types import Gold, Query, Question, Trajectory
from memory_toolkits.core.user_files import RecordFile
from memory_toolkits.core.user_files.encoding import opened
from memory_toolkits.datasets.fields import FieldError, Record
from memory_toolkits.datasets.protocols import GENERIC, built_in_rules
from memory_toolkits.scoring.rules import Rules

UNCATEGORISED = "uncategorised"
NOT_MENTIONED = "Not mentioned in the conversation."
_DEV_SHARE = 0.3
_KEPT_BYTES = 8 * 2**20  # A file this small is parsed once, and not again for every layer.

# Fields that tell the formats apart.
_SIGNS = {
    "LoCoMo": ("conversation", "qa"),
    "LongMemEval": ("haystack_sessions",),
    "JSONL": ("questions",),
}


class Outline(NamedTuple):
    """What is kept of a trajectory, for finding repeated ids and for sampling."""

    id: str
    question_ids: tuple[str, ...]
    category: str  # The commonest among its questions.
    categories: tuple[str, ...]  # Of each question.
    has_abstention: bool = False
    adversarial: frozenset[str] = frozenset()  # Question ids.
    turns: int = 0  # 0: not counted, since only the record's head was read.


class Dataset(ABC):
    """A subclass implements `parse`, and `read` as well if its files are not JSON."""

    name: ClassVar[str]  # The class's name, unless set.
    rules: ClassVar[Rules] = GENERIC
    protocol: ClassVar[str] = GENERIC.name  # The rules' name. Set it to borrow built-in ones.
    sample: ClassVar[Path | None] = None  # Used when no path is given.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "protocol" in vars(cls) and "rules" not in vars(cls):
            cls.rules = built_in_rules(cls.protocol)
        cls.protocol = cls.rules.name

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._records = self.read(self.path)
        if isinstance(self._records, RecordFile):
            self.digest = self._records.sha256
        else:
            first, *others = map(_sha256, self.files(self.path))
            self.digest = digest(first, others) if others else first
        if not len(self):
            raise InputError(f"{self.path} holds no records.")
        self._is_small = len(self) == 1 or (
            isinstance(self._records, RecordFile) and self._records.size <= _KEPT_BYTES
        )
        self._kept: dict[int, Trajectory] = {}
        self.outlines = tuple(self._outline(index) for index in range(len(self)))
        self._refuse_repeats("trajectory", ((outline.id,) for outline in self.outlines))
        self._refuse_repeats("question", (outline.question_ids for outline in self.outlines))

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        """The files whose contents make the dataset, where that is more than `path` itself."""
        return [path]

    def notes(self) -> list[str]:
        """Sentences that a reader of any row on this dataset must see."""
        return []

    def dev_ids(self) -> set[str]:
        """The trajectories of `--split dev`. Each id decides for itself, so a file may grow."""
        places = {each.id: int(digest("split", each.id)[:8], 16) / 16**8 for each in self.outlines}
        ids = sorted(places, key=places.__getitem__)
        count = sum(place < _DEV_SHARE for place in places.values())
        return set(ids[: min(max(count, 1), len(ids) - 1)])  # A small file still gets both parts.

    def read(self, path: Path) -> Sequence[Any] | RecordFile:
        """The records: by default, the objects of a JSON or JSON Lines file, read on demand."""
        return RecordFile(path)

    @abstractmethod
    def parse(self, record: Any, index: int) -> Trajectory:
        """The trajectory that the record at `index`, counted from 0, describes."""

    def __len__(self) -> int:
        return len(self._records)

    def load(self, index: int) -> Trajectory:
        """Safe to call from several threads. Only a small file's trajectories are kept."""
        trajectory = self._kept.get(index) or self._parsed(index)
        if self._is_small:
            self._kept[index] = trajectory
        return trajectory

    def _parsed(self, index: int) -> Trajectory:
        record = self._records[index]
        try:
            return _checked(self.parse(record, index))
        except InputError as error:
            raise self._record_error(record, index, str(error)) from None
        except KeyError as error:
            raise self._record_error(record, index, f"field {error} is missing.") from error
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            problem = f"{self.name}.parse raised {type(error).__name__}: {error}"
            raise self._record_error(record, index, problem) from error

    @classmethod
    def question_from_toolkit(
        cls, qa_pair: dict[str, Any], user_id: str | None
    ) -> tuple[str, Question]:
        """The trajectory id and the question of one record in a LightMem search file."""
        pair = Record(qa_pair, "qa_pair.")
        metadata = pair.get("metadata").record() if pair.get("metadata") else Record({})
        query = Query(pair.get("question").text(), pair.get("timestamp").optional_time())
        answers = pair.get("answer_list").texts()
        if not answers:
            raise pair.get("answer_list").error("is missing or empty.")
        trajectory_id, question_id, gold = cls._lightmem_labels(metadata, answers[0], user_id)
        return trajectory_id, Question(
            question_id or f"{trajectory_id}:{digest(query.text)[:8]}",
            query,
            gold,
            adversarial=gold.abstention and gold.category == "adversarial",
            toolkit_metadata=pair.get("metadata").value or {},
        )

    @classmethod
    def _lightmem_labels(
        cls, metadata: Record, answer: str, user_id: str | None
    ) -> tuple[str, str, Gold]:
        """The trajectory id, the question id if there is one, and the gold."""
        gold = Gold(
            answer,
            metadata.get("question_type", "category").text(UNCATEGORISED),
            tuple(metadata.get("evidence").texts()),
            abstention=metadata.get("abstention").flag(),
        )
        trajectory_id = (user_id or "unknown").removeprefix(f"user_{cls.name}_")
        return trajectory_id, metadata.get("id").text(""), gold

    def _outline(self, index: int) -> Outline:
        trajectory = self.load(index)
        categories = Counter(question.gold.category for question in trajectory.questions)
        return Outline(
            trajectory.id,
            tuple(question.id for question in trajectory.questions),
            max(categories, key=categories.__getitem__, default=UNCATEGORISED),
            tuple(question.gold.category for question in trajectory.questions),
            any(q.gold.abstention and not q.adversarial for q in trajectory.questions),
            frozenset(question.id for question in trajectory.questions if question.adversarial),
            len(trajectory.turns),
        )

    def _refuse_repeats(self, kind: str, ids_by_record: Iterable[Sequence[str]]) -> None:
        first_seen: dict[str, int] = {}
        for number, ids in enumerate(ids_by_record, 1):
            for id_ in ids:
                if id_ in first_seen:
                    raise InputError(
                        f"{self.path}, record {number}: the {kind} id '{id_}' is already used in "
                        f"record {first_seen[id_]}. Each needs an id of its own in the file."
                    )
                first_seen[id_] = number

    def _record_error(self, record: Any, index: int, problem: str) -> InputError:
        if index == 0 and isinstance(record, dict):
            names = Record(dict.fromkeys(map(str, record)))
            if "qa_pair" in names:
                return InputError(f"{self.path} holds search or evaluation results, not a dataset.")
            fitting = [name for name, signs in _SIGNS.items() if all(s in names for s in signs)]
            if fitting and self.name in _SIGNS and self.name not in fitting:
                return InputError(
                    f"{self.path} looks like {fitting[0]}, not {self.name}. "
                    f"Use --dataset-type {fitting[0]}."
                )
        return InputError(f"{self.path}, record {index + 1}: {problem}")


def hidden_id(trajectory_id: str) -> str:
    """A stable name for a trajectory that says nothing about it."""
    return f"history-{digest(trajectory_id)[:12]}"


def _checked(trajectory: Trajectory) -> Trajectory:
    if not isinstance(trajectory, Trajectory):
        raise FieldError(f"parse returned {type(trajectory).__name__}, not a Trajectory.")
    if not trajectory.turns:
        raise FieldError("it has no turns.")
    ids = [trajectory.id, *(item.id for item in trajectory.turns)]
    ids += [question.id for question in trajectory.questions]
    if not all(isinstance(id_, str) for id_ in ids):
        raise FieldError("the ids of a trajectory, its turns and its questions must be strings.")
    known = Counter(trajectory.dataset_turn_id(turn.id) for turn in trajectory.turns)
    [(turn_id, count)] = known.most_common(1)
    if count > 1:
        raise FieldError(f"{count} turns have the id '{turn_id}'.")
    for question in trajectory.questions:
        if unknown := [id_ for id_ in question.gold.evidence if id_ not in known]:
            raise FieldError(f"the evidence {unknown[0]!r} of '{question.id}' names no turn.")
        if question.after_turn is not None and question.after_turn not in known:
            raise FieldError(
                f"after_turn {question.after_turn!r} of '{question.id}' names no turn."
            )
        choices = question.choices
        if choices and not (question.gold.answer in choices and 2 <= len(choices) <= 26):
            raise FieldError(f"'{question.id}' needs 2 to 26 choices, one of which is its answer.")
    return trajectory


def _sha256(path: Path) -> str:
    """Of a file's bytes, or of the names and hashes of a folder's files."""
    if path.is_dir():
        listing = "".join(f"{entry.name} {_sha256(entry)}\n" for entry in sorted(path.iterdir()))
        return hashlib.sha256(listing.encode(errors="replace")).hexdigest()
    sha256 = hashlib.sha256()
    with opened(path) as stream:
        while chunk := stream.read(2**20):
            sha256.update(chunk)
    return sha256.hexdigest()

"""DialSim: questions put to a television character in mid-scene (Kim et al., arXiv:2406.13144)."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from memory_toolkits.core.types import MONTHS, Gold, Query, Question, Trajectory, Turn
from memory_toolkits.core.user_files.tables import ParquetRows
from memory_toolkits.datasets.base import Dataset
from memory_toolkits.datasets.fields import Field, FieldError, Record, fold
from memory_toolkits.datasets.protocols import GENERIC
from memory_toolkits.scoring.answers import word_scorer, word_scores
from memory_toolkits.scoring.choices import CHOICE, CHOICE_ACCURACY, chosen
from memory_toolkits.scoring.prompts import built_in_prompts
from memory_toolkits.scoring.retrieval import RECALL
from memory_toolkits.scoring.rules import Attempt, Rules, Scores

_SHOWS = {"ross": "friends", "sheldon": "bigbang", "michael": "theoffice"}  # By the agent's part.
_HARD_SHARE = 0.7
_UNANSWERABLE_BELOW = {"easy": 0.27, "hard": 0.215}
_COLUMN = re.compile(r"episode|session|date|script|(easy|hard)qs.+(questions|options|answers)")
_QUESTIONS = re.compile(r"(easy|hard)_qs_(.+)_questions")
_LINE = re.compile(r"([^:\[(]{1,40}):\s*(.+)", re.DOTALL)
_NARRATOR = "Narrator"
_NEARBY_LINES = 3


def _words(attempt: Attempt) -> Scores:
    """A letter stands for its option's words."""
    answer = chosen(attempt.question, attempt.answer) or attempt.answer
    return word_scores(replace(attempt, answer=answer))


class DialSim(Dataset):
    """A show is one trajectory. It has no fixed test set, so `seed` draws one."""

    rules = Rules(
        "dialsim",
        built_in_prompts("dialsim"),
        (CHOICE, word_scorer(_words), RECALL),
        main_metric=CHOICE_ACCURACY.name,
    )
    sample = Path(__file__).with_name("samples") / "dialsim.parquet"
    seed: ClassVar[int] = 42

    def read(self, path: Path) -> Sequence[Any]:
        return [ParquetRows(path, lambda name: bool(_COLUMN.fullmatch(fold(name))))]

    def notes(self) -> list[str]:
        return [f"DialSim's questions were drawn with seed {self.seed}; there is no time limit."]

    def parse(self, record: Sequence[dict[str, Any]], index: int) -> Trajectory:
        scenes = [list(_turns(_scene(row, n), n)) for n, row in enumerate(record, 1)]
        turns = tuple(turn for scene in scenes for turn in scene)
        lines = Counter(turn.speaker.casefold() for turn in turns)
        agent = max([*filter(lines.get, _SHOWS)] or lines, key=lines.__getitem__, default="")
        show, questions = _SHOWS.get(agent, "show"), []
        for number, (row, scene) in enumerate(zip(record, scenes, strict=True), 1):
            rng = random.Random(f"{self.seed}:{number}")
            cues = [turn for turn in scene if turn.speaker.casefold() == agent]
            if cues and (kind := _draw_kind(_scene(row, number), rng)):
                id_, cue = f"{show}:{number}", rng.choice(cues)
                if askers := _askers(scene, cue):
                    asker = rng.choice(askers)
                    questions.append(_question(id_, _scene(row, number), kind, cue, asker, rng))
        return Trajectory(show, turns, tuple(filter(None, questions)))


class DialSimOpen(DialSim):
    """The same questions without their options, so that a judge grades the answers."""

    rules = GENERIC

    def parse(self, record: Sequence[dict[str, Any]], index: int) -> Trajectory:
        show = super().parse(record, index)
        return replace(show, questions=tuple(replace(q, choices=()) for q in show.questions))


def _scene(row: dict[str, Any], number: int) -> Record:
    return Record(row, f"row {number}, ")


def _turns(scene: Record, session: int) -> Iterator[Turn]:
    time = scene.get("Date").optional_time()
    lines: list[str] = []
    for line in filter(None, map(str.strip, scene.body("Script").splitlines())):
        lines.append(line if ":" in line or not lines else f"{lines.pop()}\n{line}")
    for position, line in enumerate(lines, 1):
        spoken = _LINE.fullmatch(line)
        speaker, text = (spoken[1].strip(), spoken[2]) if spoken else (_NARRATOR, line)
        yield Turn(f"S{session}:{position}", speaker, text, time, "user", session, position)


def _askers(scene: Sequence[Turn], cue: Turn) -> list[str]:
    """The other characters who speak around the agent's line."""
    place = cue.position - 1
    near = {turn.speaker for turn in scene[max(place - _NEARBY_LINES, 0) : place + _NEARBY_LINES]}
    others = (name for name in near - {_NARRATOR} if cue.speaker.casefold() not in name.casefold())
    return sorted(name for name in others if name.casefold() != "all")


def _is_unanswerable(kind: str) -> bool:
    return not {"unans", "fu"}.isdisjoint(kind.split("_"))


def _draw_kind(scene: Record, rng: random.Random) -> str | None:
    """The stem of a scene's columns, such as `hard_qs_past`, in the official shares."""
    level = "hard" if rng.random() < _HARD_SHARE else "easy"
    columns = filter(None, (_QUESTIONS.fullmatch(name.lower()) for name in scene.names.values()))
    filled = [column for column in columns if scene.get(column[0]).literal().items(required=False)]
    kinds = sorted(column[0].removesuffix("_questions") for column in filled)
    kinds = [kind for kind in kinds if kind.startswith(level)] or kinds
    answerable = [kind for kind in kinds if not _is_unanswerable(kind)]
    unanswerable = len(kinds) - len(answerable)
    while answerable and unanswerable / len(kinds) >= _UNANSWERABLE_BELOW[kinds[0][:4]]:
        kinds += answerable
    return rng.choice(kinds) if kinds else None


def _question(
    id_: str, scene: Record, kind: str, cue: Turn, asker: str, rng: random.Random
) -> Question | None:
    """None where the simulator would ask nothing."""
    parts = ("questions", "options", "answers")
    lists = [scene.get(f"{kind}_{part}").literal().items() for part in parts]
    if len(set(map(len, lists))) > 1:
        raise FieldError(f"'{id_}' has unequal numbers of {kind} questions, options and answers.")
    candidates = list(zip(*lists, strict=True))
    for wording, options, answer in rng.sample(candidates, len(candidates)):
        text = _text(wording, asker)
        if text and not (kind.startswith("hard") and _names_the_year(text, cue)):
            choices = tuple(options.literal().texts())
            right = [each for each in choices if each.casefold() == answer.text("").casefold()]
            if not right:
                return None
            gold = Gold(right[0], kind.replace("_qs", "", 1), abstention=_is_unanswerable(kind))
            query = Query(f"{asker}: {text}", cue.time)
            return Question(id_, query, gold, choices=choices, after_turn=cue.id)
    return None


def _names_the_year(text: str, cue: Turn) -> bool:
    """As in "in 1994" or "September 1994". While it lasts, the answer can still change."""
    if not (now := cue.time):
        return False
    return f"n {now.year}" in text or f"{MONTHS[now.month - 1]} {now.year}" in text


def _text(wording: Field, asker: str) -> str:
    """A question is text, or has a wording for some askers and perhaps a default one."""
    if isinstance(wording.value, str) and wording.value.startswith("{"):
        wording = wording.literal()
    if isinstance(wording.value, dict):
        wording = wording.record().get(asker, "default")
    return wording.text("")

"""How each benchmark's authors ask and judge. The prompts are read from their pinned files.

None of their text is kept here, and their files are parsed but never run.
"""

import ast
import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from memory_toolkits.core.errors import FatalError, InputError
from memory_toolkits.core.storage import digest, parse_python
from memory_toolkits.core.types import WEEKDAYS, Question
from memory_toolkits.datasets.beam import BEAM
from memory_toolkits.datasets.fetch import fetch
from memory_toolkits.datasets.official import OfficialFile
from memory_toolkits.datasets.protocols import LOCOMO, LONGMEMEVAL
from memory_toolkits.inference_utils.replies import find_json_object
from memory_toolkits.scoring.answers import JUDGE_ACCURACY, VERDICT, verdict
from memory_toolkits.scoring.prompts import Prompts, Verbatim
from memory_toolkits.scoring.rules import Attempt, Rules, Scorer, Scores

logger = logging.getLogger(__name__)

DOWNLOADS = Path("data", "protocols")
GITHUB_FILES = "https://raw.githubusercontent.com"


class Script(NamedTuple):
    path: str
    size: int
    sha256: str


class Text(NamedTuple):
    """A string in a script: where it starts, its blanks in order, and how it is sent and read."""

    script: Script
    line: int
    blanks: tuple[str, ...] = ()
    request: Mapping[str, Any] = {}
    system_line: int | None = None


@dataclass(frozen=True)
class Protocol:
    name: str
    dataset_type: str
    replaces: Rules
    rules: Rules
    repository: str
    commit: str
    licence: str
    texts: Mapping[str, Text]  # By role.
    max_answer_tokens: int | None = None
    judges: tuple[str, ...] = ()  # The official one's names.
    differences: tuple[str, ...] = ()  # From the official run, besides those that all have.
    layer_texts: Mapping[str, Text] = field(default_factory=dict)  # By the setting that takes it.
    prompts_class: type[Prompts] = Prompts

    @property
    def id(self) -> str:
        return f"{self.name}@{self.commit[:7]}"

    def load_prompts(self, checkout: Path | None) -> Prompts:
        templates = {}
        for role, text in self.texts.items():
            strings, request = self._strings(text.script, checkout), dict(text.request)
            if text.system_line:
                request["system"] = strings[text.system_line]
            templates[role] = Verbatim(strings[text.line], text.blanks, request)
        return self.prompts_class(templates)

    def layer_settings(self, checkout: Path | None) -> dict[str, str]:
        return {n: self._strings(t.script, checkout)[t.line] for n, t in self.layer_texts.items()}

    def _strings(self, script: Script, checkout: Path | None) -> Mapping[int, str]:
        path = checkout / script.path if checkout else self._download(script)
        wanted = f"a checkout of {self.repository} at {self.commit}"
        if not path.is_file():
            raise InputError(f"{path} is missing. --protocol-dir should be {wanted}.")
        with path.open("rb") as stream:  # git may have changed the line ends, which Python ignores.
            source = stream.read(2 * script.size + 1).replace(b"\r\n", b"\n")
        if hashlib.sha256(source).hexdigest() != script.sha256:
            raise InputError(
                f"{path} is not the official file: its SHA-256 is not {script.sha256}. "
                f"--protocol-dir should be {wanted}."
            )
        return _strings_by_line(source)

    def _download(self, script: Script) -> Path:
        place = PurePosixPath(script.path)
        url = f"{GITHUB_FILES}/{self.repository}/{self.commit}/{place.parent}"
        file = OfficialFile(self.dataset_type, place.name, script.size, script.sha256, url, "")
        folder = DOWNLOADS / self.name / place.parent
        try:
            fetched = fetch(file, folder, None, lambda _: None, "give a checkout as --protocol-dir")
        except InputError as error:
            raise FatalError(f"Cannot keep the protocol's files: {error}") from None
        if fetched.downloaded:
            logger.info("Fetched %s from %s (%s).", fetched.path, self.repository, self.licence)
        return fetched.path


@cache
def _strings_by_line(source: bytes) -> Mapping[int, str]:
    """The longest string that starts on each line, with `{}` for an f-string's fields."""
    found = []
    for node in ast.walk(parse_python(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.append((node.lineno, node.value))
        elif isinstance(node, ast.JoinedStr):
            parts = (str(p.value) if isinstance(p, ast.Constant) else "{}" for p in node.values)
            found.append((node.lineno, "".join(parts)))
    return dict(sorted(found, key=lambda each: len(each[1])))


def _says_yes(reply: str) -> float:
    return float("yes" in reply.lower())


def _labels_correct(reply: str) -> float:
    if "label" not in (fields := find_json_object(reply)):
        raise ValueError(f"no label: {reply[:120]!r}")
    return float(fields["label"] == "CORRECT")


def _repaired_score(reply: str) -> float:
    import json_repair

    fields = json_repair.loads(reply)
    score = float(str(fields.get("score"))) if isinstance(fields, dict) else -1.0
    if not 0 <= score <= 1:
        raise ValueError(f"not a score from 0 to 1: {reply[:120]!r}")
    return score


def _verdict_if_answerable(attempt: Attempt) -> Scores:
    return {} if attempt.question.gold.abstention else verdict(attempt)


class _LoCoMoPrompts(Prompts):
    def answer_prompt(self, context: str, question: Question, *, is_history: bool = False) -> str:
        templates, text, role = self.templates, question.query.text, "answer"
        if question.gold.category == "temporal":
            text += templates["answer_date_hint"].text
        elif options := self._options(question):
            text, role = text + templates["answer_options"].fill(options), "answer_adversarial"
        if is_history and (speakers := question.toolkit_metadata.get("speaker_names")):
            opening = templates["answer_history"].fill(dict(zip("ab", speakers, strict=False)))
            context = opening + context
        return f"{context}\n\n{templates[role].fill({'question': text})}"

    def read_answer(self, question: Question, reply: str) -> str:
        """The script takes any reply of one or three characters for a letter."""
        if not (options := self._options(question)):
            return reply
        reply = reply.lower()
        return options["a" if reply in ("a", "(a)") else "b"] if len(reply) in (1, 3) else reply

    def _options(self, question: Question) -> dict[str, str]:
        """The id decides their order, where the script tosses a coin."""
        if not question.adversarial:
            return {}
        trap = question.toolkit_metadata.get("adversarial_answer", question.gold.answer)
        both = [self.templates["answer_refusal"].text, trap]
        letters = "ab" if int(digest(question.id), 16) % 2 else "ba"
        return dict(zip(letters, both, strict=True))


class _LongMemEvalPrompts(Prompts):
    def answer_prompt(self, context: str, question: Question, *, is_history: bool = False) -> str:
        """With the date as the dataset spells it."""
        time = question.query.time
        date = f"{time:%Y/%m/%d} ({WEEKDAYS[time.weekday()][:3]}) {time:%H:%M}" if time else None
        values = {"context": context, "question_date": date, "question": question.query.text}
        return self.templates["answer"].fill(values)


_ASKING, _JUDGING = ("context", "question"), ("question", "gold_answer", "generated_answer")
_YES = {"parse": _says_yes, "max_tokens": None}

_GPT_UTILS = Script(
    "task_eval/gpt_utils.py",
    15_800,
    "5fc977375878199735acd28fba5ae6f4d657fa0e000c0d2918a90c07b6035793",
)
_LOCOMO = Protocol(
    "locomo",
    "LoCoMo",
    LOCOMO,
    replace(
        LOCOMO,
        scorers=[each for each in LOCOMO.scorers if each is not VERDICT],
        main_metric="f1",
        main_metric_without_judge=(),
    ),
    "snap-research/locomo",
    "3eb6f2c585f5e1699204e3c3bdf7adc5c28cb376",
    "CC BY-NC 4.0",
    {
        "answer": Text(_GPT_UTILS, 25, ("question",)),
        "answer_adversarial": Text(_GPT_UTILS, 31, ("question",)),
        "answer_history": Text(_GPT_UTILS, 51, ("a", "b")),
        "answer_date_hint": Text(_GPT_UTILS, 244),
        "answer_options": Text(_GPT_UTILS, 246, ("a", "b")),
        "answer_refusal": Text(_GPT_UTILS, 248),
    },
    max_answer_tokens=32,
    differences=(
        "every question has a call of its own, where the authors batch them for a whole history",
        "category 5 is asked only on request, with its options in a fixed order",
    ),
    prompts_class=_LoCoMoPrompts,
)

_MEM0_JUDGE = Script(
    "evaluation/metrics/llm_judge.py",
    4_872,
    "ac2e242f6ea0b817ba1b229ff9e5271f6846b7b8a9aefa8a5a5a81ea58df3b3c",
)
_MEM0_PROMPTS = Script(
    "evaluation/prompts.py",
    7_266,
    "407bea1c1453dc6832c234bb1ed936d401d796fabcc0b28337a47ba63517d3ba",
)
_MEM0_ADD = Script(
    "evaluation/src/memzero/add.py",
    5_512,
    "beae2344fcaccf243b0b594a9b4cdca974bf88201ea73b2dbfc0cde8e145dfa0",
)
_LABEL = {"parse": _labels_correct, "max_tokens": None, "any_json": True}
_J_SCORE = Scorer(_verdict_if_answerable, [JUDGE_ACCURACY], "judge")
_MEM0 = Protocol(
    "mem0",
    "LoCoMo",
    LOCOMO,
    replace(LOCOMO, scorers=[_J_SCORE if each is VERDICT else each for each in LOCOMO.scorers]),
    "mem0ai/mem0",
    "aae5989e78a6188b3b047c104d960c9ad0927e75",
    "Apache-2.0",
    {
        "answer": Text(_MEM0_PROMPTS, 110, _ASKING, {"role": "system"}),
        "judge": Text(_MEM0_JUDGE, 12, _JUDGING, _LABEL),
    },
    judges=("gpt-4o-mini", "gpt-4o-mini-2024-07-18"),
    differences=("the answer prompt is the paper's for one store, not one for each speaker",),
    layer_texts={"custom_instructions": Text(_MEM0_ADD, 16)},
)

_EVALUATE_QA = Script(
    "src/evaluation/evaluate_qa.py",
    7_436,
    "ecce9c4c79dc89d99534ac17b383a5cbb5b9f0c69ee98adaf0684742e3d95251",
)
_RUN_GENERATION = Script(
    "src/generation/run_generation.py",
    21_608,
    "4f1eb3c69d7ad40f04065b9c0bc86f6582441018fc6ff751d162d66c95baf672",
)
_JUDGE_LINES = {"": 27, "_temporal": 30, "_update": 33, "_preference": 36, "_abstention": 41}
_LONGMEMEVAL = Protocol(
    "longmemeval",
    "LongMemEval",
    LONGMEMEVAL,
    replace(LONGMEMEVAL, answer_tokens=200),  # It reasons in steps.
    "xiaowu0162/LongMemEval",
    "9e0b455f4ef0e2ab8f2e582289761153549043fc",
    "MIT",
    {"answer": Text(_RUN_GENERATION, 55, ("context", "question_date", "question"))}
    | {
        f"judge{kind}": Text(_EVALUATE_QA, line, _JUDGING, _YES | {"max_tokens": 10})
        for kind, line in _JUDGE_LINES.items()
    },
    max_answer_tokens=800,
    judges=("gpt-4o-2024-08-06",),
    prompts_class=_LongMemEvalPrompts,
)

_BEAM_PROMPTS = Script(
    "src/prompts.py", 633_361, "81fe51ab2bcd7e8ad218b3a9a969a340c38d31f90ac2d93fa78a3bb890ba157b"
)
_BEAM_METRICS = Script(
    "src/evaluation/compute_metrics.py",
    19_830,
    "e72bf25d36d521d166862063ec94f8e7875328193142d1edddb9b4677d47780d",
)
_SCORE = {"parse": _repaired_score, "max_tokens": None}
_BEAM = Protocol(
    "beam",
    "BEAM",
    BEAM.rules,
    replace(BEAM.rules, main_metric="beam_score"),
    "mohammadtavakoli78/BEAM",
    "b2da22eac88bb0874c64665f13457eb99835774a",
    "MIT",
    {
        "answer": Text(_BEAM_PROMPTS, 11_682, _ASKING),
        "judge_rubric": Text(_BEAM_PROMPTS, 11_547, ("rubric_item", "generated_answer"), _SCORE),
        "judge_same_event": Text(_BEAM_METRICS, 120, ("event", "line"), _YES, system_line=111),
    },
    judges=("gpt-4.1-mini", "gpt-4.1-mini-2025-04-14"),
)

PROTOCOLS = {each.name: each for each in (_LOCOMO, _MEM0, _LONGMEMEVAL, _BEAM)}

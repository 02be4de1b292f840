"""Ask a model about one answer, and read its verdict strictly."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from memory_toolkits.core.types import Question
from memory_toolkits.scoring.prompts import Prompts

# By the word that shows that a prompt asks for JSON: the schema's name and its fields.
_SCHEMAS: dict[str, tuple[str, dict[str, Any]]] = {
    "label": ("Verdict", {"label": {"type": "string", "enum": ["CORRECT", "WRONG"]}}),
    "score": ("Mark", {"reason": {"type": "string"}, "score": {"type": "number"}}),
}
_MEANINGS = {"correct": 1.0, "yes": 1.0, "incorrect": 0.0, "wrong": 0.0, "no": 0.0}
_MARK = re.compile(r"[01](\.0*)?|0?\.50*")
_GRADE = re.compile(r"[01](\.0*)?|0?\.\d+")
_WORD = re.compile(r"[^\W_]+")
_CODE_FENCE = re.compile(r"```(?:json|\w+(?=\s*\n\s*[^`\s]))?(.*)```", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True)
class Judge:
    """The judge of one answer. An unreadable reply raises ItemError: it is not a wrong answer."""

    ask: Callable[..., float]  # `ChatModel.ask`
    prompts: Prompts
    question: Question
    answer: str
    asked: list[str] = field(default_factory=list)
    replies: list[str] = field(default_factory=list)
    rubric_marks: dict[str, float] = field(default_factory=dict)  # By item.

    def verdict(self, role: str = "judge", **values: str) -> float:
        """1 or 0, under the prompt of that role. `values` fill its own placeholders."""
        return self._ask(role, values, "label", read_verdict)

    def mark(self, role: str, **values: str) -> float:
        """As `verdict`, for a prompt that asks for a `score` of 1, 0.5 or 0."""
        return self._ask(role, values, "score", read_mark)

    def grade(self, role: str, **values: str) -> float:
        """As `mark`, for any `score` from 0 to 1."""
        return self._ask(role, values, "score", read_grade)

    def _ask(
        self, role: str, values: dict[str, str], key: str, parse: Callable[[str], float]
    ) -> float:
        def read(reply: str) -> float:
            score: float = template.request.get("parse", parse)(reply)
            self.replies.append(reply)
            if "rubric_item" in values:
                self.rubric_marks[values["rubric_item"]] = score
            return score

        template = self.prompts.templates[role]
        name, fields = _SCHEMAS[key]
        schema = {
            "type": "object",
            "properties": fields,
            "required": list(fields),
            "additionalProperties": False,
        }
        known = {
            "question": self.question.query.text,
            "gold_answer": self.question.gold.answer,
            "generated_answer": self.answer,
        }
        self.asked.append(prompt := template.fill(known | values))
        # A prompt that asks for a bare yes or no is sent as it is.
        own = {"schema": schema, "schema_name": name} if key in template.text.lower() else {}
        options = {**(template.request or own), "parse": read}
        return self.ask(prompt, operation="judge", key=self.question.id, temperature=0.0, **options)


def read_verdict(reply: str) -> float:
    """Accept a JSON `label` or a lone word; raise ValueError for anything else."""
    words = {" ".join(_WORD.findall(str(value).casefold())) for value in _values(reply, "label")}
    scores = {_MEANINGS.get(word) for word in words}
    if len(scores) != 1 or (score := scores.pop()) is None:
        raise ValueError(f"not a verdict: {reply[:120]!r}")
    return score


def read_mark(reply: str) -> float:
    """Accept a JSON `score` or a lone number, of 1, 0.5 or 0."""
    return _read_score(reply, _MARK, "of 1, 0.5 or 0")


def read_grade(reply: str) -> float:
    return _read_score(reply, _GRADE, "from 0 to 1")


def _read_score(reply: str, form: re.Pattern[str], wanted: str) -> float:
    texts = map(str, _values(reply, "score"))
    scores = {float(text) if form.fullmatch(text) else None for text in texts}
    if len(scores) != 1 or (score := scores.pop()) is None:
        raise ValueError(f"not a score {wanted}: {reply[:120]!r}")
    return score


def _values(reply: str, key: str) -> list[Any]:
    """What the reply's JSON objects give for `key`, whatever is beside them; or else its text."""
    # Pairs, because a dict would hide the first of two labels.
    decoder = json.JSONDecoder(object_pairs_hook=list, strict=False)
    text = reply.strip()
    values, start = [], text.find("{")
    while start >= 0:
        try:
            pairs, end = decoder.raw_decode(text, start)
            values += [value for name, value in pairs if name.casefold() == key]
        except (ValueError, RecursionError):
            end = start + 1
        start = text.find("{", end)
    if values or ("{" in text and ":" in text):  # An object's key is not a lone word.
        return values
    return [fenced[1].strip() if (fenced := _CODE_FENCE.fullmatch(text)) else text]

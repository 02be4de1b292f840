"""The dataset, and the page of plain text on which a person reviews it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from memory_toolkits.core.reply_text import printable
from memory_toolkits.core.storage import to_json
from memory_toolkits.core.types import Turn
from memory_toolkits.datasets.logs import Log
from memory_toolkits.workflows.questions.drafting import Draft, listing

ORIGIN = "model-written"


@dataclass(frozen=True)
class Candidate:
    id: str
    conversation: str
    draft: Draft
    objection: str | None  # Why it is dropped.


def dataset_lines(log: Log, candidates: Sequence[Candidate], model: str) -> bytes:
    """A conversation without a question is left out, since a run would pay to remember it."""
    questions: dict[str, list[dict[str, Any]]] = {}
    for each in candidates:
        if not each.objection:
            evidence = list(map(str, sorted(set(each.draft.evidence))))
            fields = {"id": each.id, **dict(each.draft), "evidence": evidence, "origin": ORIGIN}
            questions.setdefault(each.conversation, []).append(fields)
    records = (
        {"id": name, "written_by": model, "questions": kept, "turns": list(map(_turn, log[name]))}
        for name, kept in questions.items()
    )
    return b"".join(to_json(record) + b"\n" for record in records)


def review_page(log: Log, candidates: Sequence[Candidate], model: str) -> str:
    lines = [
        f"These questions are {ORIGIN} ({model}), and no person has checked them.",
        "To take some out, repeat the command with --drop ID for each. That costs nothing.",
    ]
    for heading, is_kept in (("KEPT", True), ("DROPPED", False)):
        listed = [each for each in candidates if (each.objection is None) == is_kept]
        lines += ["", f"{heading}: {len(listed)}"]
        lines += (line for each in listed for line in _entry(each, log[each.conversation]))
    return "\n".join(map(printable, lines)) + "\n"


def _turn(turn: Turn) -> dict[str, Any]:
    names = ("id", "session", "time", "role", "speaker", "text")
    return {name: getattr(turn, name) for name in names if getattr(turn, name) is not None}


def _entry(candidate: Candidate, turns: Sequence[Turn]) -> Iterator[str]:
    draft = candidate.draft
    yield ""
    yield ", ".join(filter(None, (candidate.id, draft.category, candidate.objection)))
    yield f"  Question: {' '.join(draft.question.split())}"
    yield f"  Answer:   {' '.join(draft.answer.split())}"
    for line in listing([turn for turn in turns if int(turn.id) in draft.evidence]).splitlines():
        yield f"    {line}"

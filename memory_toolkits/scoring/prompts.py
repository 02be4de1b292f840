"""The answer and judge prompts of a benchmark: its own, or the user's in their place."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.storage import digest
from memory_toolkits.core.types import Question, format_time
from memory_toolkits.core.user_files import read_text

BUILT_IN = Path(__file__).with_name("prompt_files")

PromptSources = Mapping[str, str | Path]  # A text or its file, by role: `answer`, `judge`...

_CHOICE = "answer_choice"  # Without this prompt, `answer` asks multiple-choice questions too.
_JUDGE_NAMES = ("question", "gold_answer", "generated_answer")

# Published prompts write a placeholder as {name} or as {{name}}.
_PLACEHOLDER = re.compile(r"\{(\{)? *(?P<name>[A-Za-z_]\w*) *(?(1)\})\}")
_BLANK = re.compile(r"\{\{\w+\}\}|\{\w*\}|<\w+>")  # In the official scripts.


def built_in_prompts(name: str) -> dict[str, Path]:
    """Each `NAME_ROLE.txt` of the package, by role."""
    paths = sorted(BUILT_IN.glob(f"{name}_*.txt"))
    return {path.stem.removeprefix(f"{name}_"): path for path in paths}


class Template:
    """Prompt text with placeholders. Other braces, and all that is filled in, stay text."""

    request: Mapping[str, Any] = {}  # Options of `ChatModel.ask`, where they are not our own.

    def __init__(
        self, text: str, source: str, *, names: Sequence[str], required: Sequence[str]
    ) -> None:
        self.text = _name_blanks(text.replace("\r\n", "\n").strip(), names, required)
        self._check(source, names, required)

    def fill(self, values: Mapping[str, str | None]) -> str:
        """The prompt, without the lines whose only placeholders have no value."""
        lines = [
            line
            for line in self.text.split("\n")
            if not (names := names_in(line)) or any(values[name] is not None for name in names)
        ]
        known = {name: "unknown" if value is None else value for name, value in values.items()}
        return _PLACEHOLDER.sub(lambda found: known[found["name"]], "\n".join(lines))

    def _check(self, source: str, names: Sequence[str], required: Sequence[str]) -> None:
        used = names_in(self.text)
        offer = f"Its placeholders are {', '.join(f'{{{name}}}' for name in names)}."
        for name in used:
            if name not in names:
                raise InputError(
                    f"{source}: {{{name}}} is not a placeholder of this prompt."
                    f"{did_you_mean(name, names)} {offer}"
                )
        for name in required:
            if name not in used:
                raise InputError(f"{source}: the prompt lacks {{{name}}}. {offer}")


class Verbatim(Template):
    """An official script's prompt, to the last space. As there, a reply that is cut off counts."""

    def __init__(self, text: str, blanks: Sequence[str], request: Mapping[str, Any]) -> None:
        self.text, self._blanks, self.request = text, blanks, {"keep_cut_off": True, **request}

    def fill(self, values: Mapping[str, str | None]) -> str:
        filled = ("unknown" if (value := values[name]) is None else value for name in self._blanks)
        return _BLANK.sub(lambda _: next(filled), self.text)


@dataclass(frozen=True)
class Prompts:
    templates: Mapping[str, Template]  # By role.

    @classmethod
    def load(cls, rules_name: str, own: PromptSources, folder: Path | None, *, brief: bool) -> Self:
        """`NAME_ROLE.txt` in `folder` replaces that role's prompt in the rules of that name."""
        sources = dict(own) | (built_in_prompts("brief") if brief else {})
        if folder is not None:
            roles = {f"{rules_name}_{role}.txt".lower(): role for role in sources}
            found = _find_replacements(Path(folder), [*roles, *os.listdir(BUILT_IN)])
            # Subfolders hold the layers' prompts.
            if found.keys().isdisjoint(roles) and not any(Path(folder).glob("*/*.txt")):
                raise InputError(
                    f"{folder} replaces no prompt of this dataset. They are {', '.join(roles)}."
                )
            sources |= {role: found[name] for name, role in roles.items() if name in found}
        return cls({role: _template(role, each, rules_name, own) for role, each in sources.items()})

    @property
    def answer_digest(self) -> str:
        """The choice prompt came later, so it counts only when it is not a built-in one."""
        built_in = {read_text(path).strip() for path in BUILT_IN.glob(f"*_{_CHOICE}.txt")}
        own = {self.templates[_CHOICE].text} - built_in if _CHOICE in self.templates else ()
        return digest(self.templates["answer"].text, *own)

    @property
    def judge_digest(self) -> str:
        return digest(
            {
                role: each.text
                for role, each in self.templates.items()
                if not role.startswith("answer")
            }
        )

    def answer_prompt(self, context: str, question: Question, *, is_history: bool = False) -> str:
        """`is_history`: the context is the conversation itself, and not a search's results."""
        query, choices = question.query, question.choices
        role = _CHOICE if choices and _CHOICE in self.templates else "answer"
        date = format_time(query.time) if query.time else None
        values = {"context": context, "question_date": date, "question": query.posed(choices)}
        return self.templates[role].fill(values)

    def read_answer(self, question: Question, reply: str) -> str:
        return reply


def _find_replacements(folder: Path, known: list[str]) -> dict[str, Path]:
    if not folder.is_dir():
        raise InputError(f"The prompts folder {folder} does not exist or is not a folder.")
    found = {
        path.name.lower(): path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() == ".txt" and not path.name.startswith(".")
    }
    for name, path in found.items():
        if name not in known:
            raise InputError(
                f"{path} is not named after a prompt.{did_you_mean(name, known)} "
                f"The built-in prompts are in {BUILT_IN}."
            )
    return found


def _template(role: str, source: str | Path, rules_name: str, own: PromptSources) -> Template:
    """A judge's prompt needs the placeholders that the rules' own has."""
    place = str(source) if isinstance(source, Path) else f"The {role} prompt of '{rules_name}'"
    if role.startswith("answer"):
        names, required = ["context", "question_date", "question"], ["context", "question"]
    else:
        used = names_in(_text(own[role]))
        names = list(dict.fromkeys([*_JUDGE_NAMES, *used]))
        optional = "gold_answer" if role == "judge_abstention" else None
        required = [name for name in names if name in used and name != optional]
    return Template(_text(source), place, names=names, required=required)


def _text(source: str | Path) -> str:
    return read_text(source) if isinstance(source, Path) else source


def names_in(text: str) -> list[str]:
    return [found["name"] for found in _PLACEHOLDER.finditer(text)]


def _name_blanks(text: str, names: Sequence[str], required: Sequence[str]) -> str:
    """Give the bare `{}` of LongMemEval's own prompts their names, in order."""
    fitting = [order for order in (names, required) if len(order) == text.count("{}")]
    if fitting and not names_in(text):
        for name in fitting[0]:
            text = text.replace("{}", f"{{{name}}}", 1)
    return text

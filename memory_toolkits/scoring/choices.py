"""Multiple choice, which needs no judge."""

import re
from collections.abc import Callable, Iterator, Sequence
from string import ascii_lowercase

from memory_toolkits.core.results import Metric
from memory_toolkits.core.types import Question
from memory_toolkits.scoring.rules import Attempt, Scorer, Scores

CHOICE_ACCURACY = Metric(
    "choice_accuracy",
    "Choice accuracy",
    "The share of multiple-choice questions whose answer names the right option and no other.",
    measures="correctness",
)
CHANCE = Metric(
    "choice_chance", "Chance", "What picking an option at random would score.", "baseline"
)
LONGEST = Metric(
    "choice_longest",
    "Longest option",
    "What always picking the option with the most characters would score.",
    "baseline",
)
SHORTEST = Metric(
    "choice_shortest",
    "Shortest option",
    "What always picking the option with the fewest characters would score.",
    "baseline",
)
CHOICE_METRICS = (CHOICE_ACCURACY, CHANCE, LONGEST, SHORTEST)

_BOXED = re.compile(r"\\(?:boxed|fbox)\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")
_LATEX = re.compile(r"\\[a-z]+|[{}$\\]")
# `The answer is B because`, `Answer: **(b)**`, `I choose option b` or `B is the answer`.
# A lone `a` or `I` before a word is a word, unless the word gives a reason or the A is a capital.
_LETTER = r"[\s:*_\"'\[]*(?:(?:option|choice)\s+)?(?:\(([a-z])\)|([a-z])\b(?!['’-]\w|\.\w))"
_STATED = re.compile(
    rf"\b(?:answer|(?:correct|right|best|my|final) (?:option|choice))[*_]*"
    rf"(?:\s+(?:is|would be|must be)|\s*:){_LETTER}|\bI (?:choose|pick|select)\b{_LETTER}"
    r"|(?<![\w(])(?:\(([a-z])\)|([a-z]))[*_]* is (?:the (?:\w+ )?answer|correct)\b",
    re.IGNORECASE,
)
_WORD_FOLLOWS = re.compile(r" +(?!(?:because|since|as|or|and)\b)\w")
_SECOND_LETTER = re.compile(
    r"[*_\s]*(?:[,/&]|,? ?(?:or|and|or (?:maybe|perhaps|possibly)))\s*(?:option )?[*_]*"
    r"(?:\([a-z]\)(?! (?:is|was)\b)|[a-z]\b(?! +\w|['’]))",
    re.IGNORECASE,
)
_ALTERNATIVE = re.compile(
    r"[*_\s,(]*(?:\. (?=or ))?(?:(?:but|(?:al)?though) )?(?:it )?"
    r"(?:(?:or|maybe|perhaps|possibly|(?:could|might|may) (?:also )?be) )+(?:option )?[*_]*"
    r"(?:\([a-z]\)|(?-i:[B-H])\b|[a-z]\b(?! +\w|['’]))",
    re.IGNORECASE,
)
_NOT_ASSERTED = re.compile(
    r"(?:\b(?:nor|if|whether)|(?:n['’]t|not) (?:think|believe)(?: that)?) (?:the |option )?$",
    re.IGNORECASE,
)
_EITHER_BOX = re.compile(r"[\s$]*(?:or|and|,|/)[\s$]*")

_IN_PARENTHESES = re.compile(r"\(([a-z])\)")
# `b`, `B) text` or `the answer is b.`, but not the article in `a boat`.
_BARE = re.compile(
    r"(?:^\W*|\b(?:answer|option|choice)(?: is)?\W+)([a-z])(?=[^\w\s'’-]|[ \t]*(?:\n|$))"
)


def chosen(question: Question, answer: str) -> str | None:
    """The one option that the answer names. A box or a stated answer outranks any mention."""
    if boxes := list(_BOXED.finditer(answer))[-2:]:
        if boxes[1:] and _EITHER_BOX.fullmatch(answer, boxes[0].end(), boxes[1].start()):
            return None
        return chosen(question, f"Answer: {_LATEX.sub(' ', boxes[-1][1]).strip()}")
    options = dict(zip(ascii_lowercase, question.choices, strict=False))
    text, plain = answer.lower(), _plain(answer)
    readings: tuple[Sequence[str | None], ...] = (
        [option for option in options.values() if _plain(option) == plain != "  "],
        [options.get(each) for each in _stated(answer, options) if each in options or not each][
            -1:
        ],
        [options[letter] for letter in _IN_PARENTHESES.findall(text) if letter in options],
        [options[letter] for letter in _BARE.findall(text) if letter in options],
        [option for option in options.values() if _plain(option) in plain],
    )
    named = set(next(filter(None, readings), ()))
    return named.pop() if len(named) == 1 else None


def _stated(answer: str, options: dict[str, str]) -> Iterator[str]:
    """The letter of each statement, of which the last one holds. Empty for a hedge."""
    for found in _STATED.finditer(answer):
        letter = next(filter(None, found.groups()))
        is_bare = found[0].endswith(letter) and _WORD_FOLLOWS.match(answer, found.end())
        before, after = answer[: found.start()][-40:], answer[found.end() :]
        words = re.match(rf"[\s*_.:)]*{re.escape(options.get(letter.lower(), ''))}", after, re.I)
        ends = found.end(), found.end() + (words.end() if words else 0)
        if _NOT_ASSERTED.search(before):
            continue
        is_hedged = any(_ALTERNATIVE.match(answer, end) for end in ends)
        if is_hedged or _SECOND_LETTER.match(answer, found.end()) or before.endswith(" or "):
            yield ""
        elif not (is_bare and letter in "aiI"):
            yield letter.lower()


def _plain(text: str) -> str:
    return f" {' '.join(text.casefold().strip().rstrip('.!').replace(',', ' ').split())} "


def _names_the_answer(question: Question, answer: str) -> bool:
    return chosen(question, answer) == question.gold.answer


def choice_scores(
    attempt: Attempt, is_right: Callable[[Question, str], bool] = _names_the_answer
) -> Scores:
    question = attempt.question
    if not question.choices:
        return {}
    return {
        CHOICE_ACCURACY.name: is_right(question, attempt.answer),
        CHANCE.name: 1 / len(question.choices),
        LONGEST.name: max(question.choices, key=len) == question.gold.answer,
        SHORTEST.name: min(question.choices, key=len) == question.gold.answer,
    }


CHOICE = Scorer(choice_scores, CHOICE_METRICS)

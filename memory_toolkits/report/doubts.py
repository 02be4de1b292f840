"""Signs that a score cannot be right. They are read from stored results, and cost no call."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from memory_toolkits.core.results import QuestionResult, RunResult
from memory_toolkits.report.scores import empty_contexts, results_of

NOT_RANKED = frozenset({"empty_context", "trained_on_test"})

_NEARLY_ALL = 0.9
_FEWEST_ANSWERS = 10
_MOST_F1_OF_A_WRONG_GUESS = 0.25
_REFUSAL = re.compile(
    r"\W*(\w+\W+){0,6}?(not (mentioned|specified|stated|known|enough information)|no information"
    r"|(do not|don.t) know|cannot (answer|be determined))|\W*(unknown|unanswerable)\W*$",
    re.IGNORECASE,
)


def doubts_of(run: RunResult, lenient: dict[str, str]) -> dict[str, str]:
    """Each doubt's code, with its reason and remedy."""
    found = {"lenient_judge": lenient.get(run.terms.judge_model or "")}
    if not _is_no_memory(run):
        identical = _identical(_answers(run)) or _identical(_free_answers(run))
        found |= {"empty_context": _empty_context(run), "identical_answers": identical}
    return run.doubts | {code: reason for code, reason in found.items() if reason}


def lenient_judges(runs: Iterable[RunResult]) -> dict[str, str]:
    """The judges that accept nearly all answers of some kind that they should reject."""
    verdicts: dict[tuple[str, str | None, str], list[bool]] = defaultdict(list)
    for run in runs:
        for kind, accepted in _plainly_wrong(run):
            for each in (kind, "answers that were refusals or guesses without a memory"):
                verdicts[run.terms.judge_model or "", run.terms.judge_prompt, each] += [accepted]
    return {
        judge: f"The judge {judge} accepted {sum(each):,} of {len(each):,} {kind}. Measure it "
        "with `memtk audit-judge`, or choose another."
        for (judge, _, kind), each in verdicts.items()
        if judge and len(each) >= _FEWEST_ANSWERS and sum(each) >= _NEARLY_ALL * len(each)
    }


def _is_no_memory(run: RunResult) -> bool:
    return run.control and run.layer == "NoMemory"


def _answers(run: RunResult) -> list[QuestionResult]:
    """Those that could differ: all abstentions are alike."""
    asked = (question for _, question in results_of(run))
    return [q for q in asked if q.prediction is not None and not (q.error or q.abstention)]


def _free_answers(run: RunResult) -> list[QuestionResult]:
    return [q for q in _answers(run) if q.metrics.get("choice_accuracy") is None]


def _plainly_wrong(run: RunResult) -> Iterator[tuple[str, bool]]:
    for question in _free_answers(run):
        accepted = run.scoring.is_right(question.metrics)
        could_be_right = (question.metrics.get("f1") or 0) > _MOST_F1_OF_A_WRONG_GUESS
        if accepted is None or could_be_right or _REFUSAL.match(question.answer):
            continue
        if _is_no_memory(run):
            yield "answers that were given without any memory", accepted
        elif _REFUSAL.match(question.prediction or ""):
            yield "refusals of questions that have an answer", accepted


def _empty_context(run: RunResult) -> str | None:
    empty = empty_contexts(run)
    if run.answers_itself or not empty or sum(empty) < _NEARLY_ALL * len(empty):
        return None
    cause = "The layer stored or found nothing; see its fallbacks, and try `memtk check-layer`"
    if run.control and not any(question.evidence for _, question in results_of(run)):
        cause = "These questions name no evidence, so leave this control out"
    elif any(question.cut for _, question in results_of(run)):
        cause = "No text fits; raise --context-budget, or use a larger window"
    elif any(question.retrieved for _, question in results_of(run)):
        cause = "The layer returns memories whose `shown` text is empty"
    return f"Nothing was shown for {sum(empty):,} of {len(empty):,} questions. {cause}."


def _identical(answers: Sequence[QuestionResult]) -> str | None:
    if len(answers) < _FEWEST_ANSWERS:
        return None
    text, count = _commonest([question.prediction or "" for question in answers])
    same_gold = _commonest([question.answer for question in answers])[1]
    same_letter = sum(question.metrics.get("choice_accuracy") or 0 for question in answers)
    if not max(same_gold, same_letter) < _NEARLY_ALL * len(answers) <= count:
        return None
    return (
        f'{count:,} of {len(answers):,} answers are "{text[:200]}". If that came from a fault at '
        "the endpoint, mend it and repeat the command with --redo answer."
    )


def _commonest(texts: Sequence[str]) -> tuple[str, int]:
    return Counter(" ".join(text.split()) for text in texts).most_common(1)[0]

"""The scorers that hold an answer against the gold: by a verdict, its words or a rubric."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.results import Metric
from memory_toolkits.scoring.rules import Attempt, Scorer, Scores
from memory_toolkits.scoring.text import overlap
from memory_toolkits.scoring.text.plain import comparable
from memory_toolkits.scoring.text.similarity import EXTRA_METRICS

JUDGE_ACCURACY = Metric(
    "judge_accuracy",
    "Judge accuracy",
    "The share of answers that the judge accepts under the dataset's rules.",
    measures="correctness",
)
_WORD_METRICS = (
    Metric(
        "f1",
        "F1",
        "F1 over stemmed words without articles or punctuation. A number is one word, except on "
        "LoCoMo, which keeps its official rules.",
    ),
    Metric(
        "f1_set", "Set F1", "The Mem0 paper's F1 over sets of lower-case words, without stemming."
    ),
    Metric(
        "bleu1",
        "BLEU-1",
        "The Mem0 paper's BLEU-1: clipped word precision with a penalty for brevity.",
    ),
    Metric("rouge2", "ROUGE-2", "ROUGE-2 F-measure: shared pairs of adjacent stemmed words."),
    Metric(
        "rougeL", "ROUGE-L", "ROUGE-L F-measure: the longest common subsequence of stemmed words."
    ),
    Metric("meteor", "METEOR", "NLTK's METEOR: words aligned by form, stem or WordNet synonym."),
    Metric(
        "sbert",
        "SBERT",
        "Cosine similarity to the gold answer under all-MiniLM-L6-v2, with 0 as the floor.",
    ),
)
_COMPARISONS = {
    "f1": overlap.token_f1,
    "f1_set": overlap.set_f1,
    "bleu1": overlap.bleu1,
    "rouge2": overlap.rouge2,
    "rougeL": overlap.rouge_l,
}

RUBRIC_SCORE = Metric(
    "rubric_score",
    "Rubric score",
    "The mean mark of a question's rubric items, each judged by itself as 1, 0.5 or 0.",
    measures="correctness",
)


def verdict(attempt: Attempt, role: str = "judge") -> Scores:
    if attempt.question.choices or attempt.question.gold.rubric:
        return {}  # These have scorers of their own.
    role = "judge_abstention" if attempt.question.gold.abstention else role
    return {JUDGE_ACCURACY.name: attempt.judge.verdict(role)}


def word_scores(attempt: Attempt, *, official: bool = False) -> Scores:
    """`official` reads punctuation as the published scorers do, for which 2.5 is 25."""
    question, texts = attempt.question, (attempt.answer, attempt.question.gold.answer)
    # The question decides, so that no answer can move a benchmark off its official scores.
    is_latin = not overlap.has_other_script(question.query.text + question.gold.answer)
    plain = texts if official else comparable(*texts)
    words = plain if is_latin else tuple(map(overlap.as_words, plain))
    scores: Scores = {name: compare(*words) for name, compare in _COMPARISONS.items()}
    return scores | {name: EXTRA_METRICS[name]()(*texts) for name in attempt.extra_metrics}


def words_or_refusal(attempt: Attempt, *, official: bool = False) -> Scores:
    """An unanswerable question has no text to match, so LoCoMo's test for a refusal is its F1."""
    if attempt.question.choices:
        return {}
    if not attempt.question.gold.abstention:
        return word_scores(attempt, official=official)
    refuses = overlap.locomo_f1(attempt.answer, "", "adversarial")
    return {**dict.fromkeys([*_COMPARISONS, *attempt.extra_metrics]), "f1": refuses}


def word_scorer(score: Callable[[Attempt], Scores] = words_or_refusal) -> Scorer:
    return Scorer(score, _WORD_METRICS)


VERDICT = Scorer(verdict, [JUDGE_ACCURACY], needs="judge")


def check_extra_metrics(names: Sequence[str]) -> None:
    """Load what the named metrics need, so that a run cannot fail on them after spending."""
    for name in names:
        if name not in EXTRA_METRICS:
            raise InputError(
                f"'{name}' is not an extra metric.{did_you_mean(name, EXTRA_METRICS)} "
                f"The extra metrics are {' and '.join(EXTRA_METRICS)}; the rest are always given."
            )
    for name in names:
        EXTRA_METRICS[name]()


def rubric_score(attempt: Attempt) -> Scores:
    rubric = attempt.question.gold.rubric
    marks = [attempt.judge.mark("judge_rubric", rubric_item=item) for item in rubric]
    return {RUBRIC_SCORE.name: fmean(marks)} if marks else {}


RUBRIC = Scorer(rubric_score, [RUBRIC_SCORE], needs="judge")


def align_events(
    rubric: Sequence[str], answer: str, is_same: Callable[[str, str], bool]
) -> list[str]:
    """The answer's lines, each replaced by the first unused rubric item that is its event."""
    unused, aligned = list(rubric), []
    for line in answer.split("\n"):
        item = next((item for item in unused if is_same(item, line)), None)
        if item is not None:
            unused.remove(item)
        aligned.append(line if item is None else item)
    return aligned


def tau_norm(rubric: Sequence[str], aligned: Sequence[str]) -> float | None:
    """Kendall's tau-b from 0 to 1. An event that one side lacks ranks last there."""
    from scipy.stats import kendalltau

    events = list(dict.fromkeys([*rubric, *aligned]))
    if len(events) < 2:
        return None
    places = ({event: n for n, event in enumerate(side, 1)} for side in (rubric, aligned))
    tau = kendalltau(*([each.get(event, len(events) + 1) for event in events] for each in places))
    return None if math.isnan(tau.statistic) else (float(tau.statistic) + 1) / 2

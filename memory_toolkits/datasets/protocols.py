"""The rules that any dataset can borrow, by naming them as its `protocol`."""

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.results import Metric
from memory_toolkits.scoring.answers import (
    JUDGE_ACCURACY,
    RUBRIC,
    RUBRIC_SCORE,
    VERDICT,
    verdict,
    word_scorer,
    word_scores,
    words_or_refusal,
)
from memory_toolkits.scoring.choices import CHOICE, CHOICE_ACCURACY
from memory_toolkits.scoring.prompts import built_in_prompts
from memory_toolkits.scoring.retrieval import LONGMEMEVAL_RANKING, RECALL
from memory_toolkits.scoring.rules import Attempt, Rules, Scorer, Scores
from memory_toolkits.scoring.text.overlap import has_other_script, locomo_f1

GENERIC = Rules(
    "generic",
    built_in_prompts("generic"),
    (VERDICT, RUBRIC, CHOICE, word_scorer(), RECALL),
    main_metric=(JUDGE_ACCURACY.name, RUBRIC_SCORE.name, CHOICE_ACCURACY.name),
    main_metric_without_judge=(CHOICE_ACCURACY.name, "f1"),
)


def _locomo_words(attempt: Attempt) -> Scores:
    gold, scores = attempt.question.gold, words_or_refusal(attempt, official=True)
    if gold.abstention or has_other_script(attempt.question.query.text + gold.answer):
        return scores
    return scores | {"f1": locomo_f1(attempt.answer, gold.answer, gold.category)}


LOCOMO = Rules(
    "locomo",
    built_in_prompts("locomo"),
    (VERDICT, word_scorer(_locomo_words), RECALL),
    main_metric_without_judge="f1",
    answer_tokens=10,
)

_JUDGE_BY_TYPE = {
    "temporal-reasoning": "judge_temporal",
    "knowledge-update": "judge_update",
    "single-session-preference": "judge_preference",
}
_ACCURACIES = (
    JUDGE_ACCURACY,
    Metric(
        "task_averaged_accuracy",
        "Task average",
        "LongMemEval's unweighted mean of judge accuracy over the question types in the run.",
        aggregate="mean_of_categories",
        of=JUDGE_ACCURACY.name,
    ),
    Metric(
        "abstention_accuracy",
        "Abstention",
        "Judge accuracy on the LongMemEval questions that have no answer.",
        aggregate="mean_of_abstentions",
        of=JUDGE_ACCURACY.name,
    ),
)


def _longmemeval_verdict(attempt: Attempt) -> Scores:
    return verdict(attempt, _JUDGE_BY_TYPE.get(attempt.question.gold.category, "judge"))


LONGMEMEVAL = Rules(
    "longmemeval",
    built_in_prompts("longmemeval"),
    # Its unanswerable questions say in words what is missing, so they have words to match.
    (
        Scorer(_longmemeval_verdict, _ACCURACIES, "judge"),
        word_scorer(word_scores),
        RECALL,
        LONGMEMEVAL_RANKING,
    ),
    main_metric_without_judge="f1",
    answer_tokens=60,
    hypothesis_files=True,
)

_PROTOCOLS = {rules.name: rules for rules in (GENERIC, LOCOMO, LONGMEMEVAL)}


def built_in_rules(protocol: str) -> Rules:
    if protocol not in _PROTOCOLS:
        raise InputError(
            f"A dataset has the protocol '{protocol}', not one of "
            f"{', '.join(_PROTOCOLS)}.{did_you_mean(protocol, _PROTOCOLS)}"
        )
    return _PROTOCOLS[protocol]

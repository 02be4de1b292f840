"""What each metric means, in the order in which reports list them."""

from memory_toolkits.scoring.retrieval import CUT_OFFS

_RANKING_SCORES = {
    "recall_any": "1 if any gold {level} is among the first {k} retrieved",
    "recall_all": "1 if every gold {level} is among the first {k} retrieved",
    "ndcg_any": "NDCG of the first {k} {level}s retrieved, with ranks 1 and 2 weighing the same",
}

METRICS: dict[str, str] = {
    "judge_accuracy": "The share of answers that the judge accepts under the dataset's rules.",
    "task_averaged_accuracy": (
        "LongMemEval's unweighted mean of judge accuracy over the question types in the run."
    ),
    "abstention_accuracy": "Judge accuracy on the LongMemEval questions that have no answer.",
    "f1": (
        "LoCoMo's official F1 over stemmed words without articles or punctuation, "
        "with its rules by category on LoCoMo itself."
    ),
    "f1_set": "The Mem0 paper's F1 over sets of lower-case words, without stemming.",
    "bleu1": "The Mem0 paper's BLEU-1: clipped word precision with a penalty for brevity.",
    "rouge2": "ROUGE-2 F-measure: shared pairs of adjacent stemmed words.",
    "rougeL": "ROUGE-L F-measure: the longest common subsequence of stemmed words.",
    "meteor": "NLTK's METEOR: words aligned by form, stem or WordNet synonym.",
    "sbert": "Cosine similarity to the gold answer under all-MiniLM-L6-v2, with 0 as the floor.",
    "evidence_recall": (
        "The share of a question's gold turns among the source turns of its ranked memories, "
        "averaged over questions that have gold turns."
    ),
    "context_recall": (
        "The share of a question's gold turns among the source turns of all that the answerer "
        "was shown, averaged over questions that have gold turns."
    ),
} | {
    f"{level}_{name}@{k}": (
        f"LongMemEval's {name}: {meaning.format(level=level, k=k)}, counting user turns only, "
        "averaged over answerable questions with evidence in a user turn."
    )
    for level in ("session", "turn")
    for name, meaning in _RANKING_SCORES.items()
    for k in CUT_OFFS
}

"""How much of a question's evidence a layer found, and where a missed question was lost."""

import math
from collections.abc import Collection, Sequence
from itertools import chain

from memory_toolkits.core.results import FailureCause, Metric
from memory_toolkits.core.types import Gold
from memory_toolkits.scoring.rules import Attempt, Scorer, Scores, Sources

EVIDENCE_RECALL = Metric(
    "evidence_recall",
    "Evidence recall",
    "The share of a question's gold turns among the source turns of its ranked memories, "
    "averaged over questions that have gold turns.",
    measures="retrieval",
)
RECALL_IN_K_TURNS = Metric(
    "recall_in_k_turns",
    "Recall in k turns",
    "Evidence recall within the first k distinct turns that the ranked memories cite, so that "
    "citing many turns earns nothing. The memory that crosses k counts by the share that fits.",
    measures="retrieval",
)
CONTEXT_RECALL = Metric(
    "context_recall",
    "Context recall",
    "The share of a question's gold turns among the source turns of all that the answerer "
    "was shown, averaged over questions that have gold turns.",
    measures="retrieval",
)
_CUT_OFFS = (1, 3, 5, 10, 30, 50)
_RANKING_SCORES = {
    "recall_any": "1 if any gold {level} is among the first {k} retrieved",
    "recall_all": "1 if every gold {level} is among the first {k} retrieved",
    "ndcg_any": "NDCG of the first {k} {level}s retrieved, with ranks 1 and 2 weighing the same",
}
_RANKING_METRICS = [
    Metric(
        f"{level}_{name}@{k}",
        f"{level}_{name}@{k}",
        f"LongMemEval's {name}: {meaning.format(level=level, k=k)}, counting user turns only, "
        "averaged over answerable questions with evidence in a user turn.",
        measures="retrieval",
    )
    for level in ("session", "turn")
    for name, meaning in _RANKING_SCORES.items()
    for k in _CUT_OFFS
]


def _recalls(attempt: Attempt) -> Scores:
    evidence = attempt.question.gold.evidence
    return {
        EVIDENCE_RECALL.name: _recall(evidence, _cited_turns(attempt.ranked)),
        RECALL_IN_K_TURNS.name: recall_in_k_turns(evidence, attempt.ranked, attempt.top_k),
        CONTEXT_RECALL.name: _recall(evidence, _cited_turns(attempt.shown)),
    }


def recall_in_k_turns(evidence: Collection[str], ranked: Sources, k: int | None) -> float | None:
    """The turns within one memory have no order, so each is as likely to be among the k."""
    if not evidence or None in ranked:
        return None
    limit = len(ranked) if k is None else math.inf if k < 0 else k
    wanted, seen, found = set(evidence), set[str](), 0.0
    for sources in ranked:
        if len(seen) < limit and (new := set(sources or ()) - seen):
            found += len(new & wanted) * min((limit - len(seen)) / len(new), 1)
            seen |= new
    return found / len(wanted)


def ranking_scores(
    ranking: Sequence[str], gold_ids: Collection[str], corpus: Collection[str], k: int
) -> dict[str, float]:
    """LongMemEval's three scores for the first `k` ids of a ranking of `corpus`."""
    top = ranking[:k]
    gain = sum(_rank_weight(rank) for rank, item in enumerate(top, 1) if item in gold_ids)
    relevant = sum(item in gold_ids for item in corpus)
    ideal = sum(_rank_weight(rank) for rank in range(1, min(k, relevant) + 1))
    return {
        "recall_any": float(any(item in top for item in gold_ids)),
        "recall_all": float(all(item in top for item in gold_ids)),
        "ndcg_any": gain / ideal if ideal else 0.0,
    }


def _rank_weight(rank: int) -> float:
    # Unlike the usual NDCG, LongMemEval's gives ranks 1 and 2 the same weight.
    return 1 / math.log2(max(rank, 2))


def _cited_turns(memories: Sources) -> list[str] | None:
    """Each cited turn once, in order; None if any memory's sources are unknown."""
    known = [sources for sources in memories if sources is not None]
    return list(dict.fromkeys(chain(*known))) if len(known) == len(memories) else None


def _recall(evidence: Collection[str], turns: Collection[str] | None) -> float | None:
    wanted = set(evidence)
    return len(wanted.intersection(turns)) / len(wanted) if wanted and turns is not None else None


def _longmemeval_scores(attempt: Attempt) -> Scores:
    """Empty outside the official population: answerable, with evidence in a user turn."""
    gold, ranking = attempt.question.gold, _cited_turns(attempt.ranked)
    user_turns = set(attempt.user_turn_ids or ())
    gold_turns = user_turns.intersection(gold.evidence)
    if ranking is None or gold.abstention or not gold_turns:
        return {}
    depth = len(attempt.ranked) if attempt.top_k is None else attempt.top_k
    turns = [turn for turn in ranking if turn in user_turns]
    sessions = [_session_of(turn) for turn in turns]
    gold_sessions = {_session_of(turn) for turn in gold_turns}
    corpus_sessions = [_session_of(turn) for turn in user_turns]
    metrics: Scores = {}
    for k in (k for k in _CUT_OFFS if k <= depth or depth < 0):
        levels = {
            "turn": ranking_scores(turns, gold_turns, user_turns, k),
            "session": ranking_scores(sessions, gold_sessions, corpus_sessions, _span(sessions, k)),
        }
        for level, scores in levels.items():
            metrics |= {f"{level}_{name}@{k}": score for name, score in scores.items()}
    return metrics


def _session_of(turn_id: str) -> str:
    return turn_id.rpartition("_")[0]


def _span(sessions: Sequence[str], k: int) -> int:
    """The cut-off at which a ranking reaches its k-th distinct session, or its end."""
    distinct = list(dict.fromkeys(sessions))
    return sessions.index(distinct[k - 1]) + 1 if len(distinct) >= k else max(k, len(sessions))


RECALL = Scorer(_recalls, [EVIDENCE_RECALL, RECALL_IN_K_TURNS, CONTEXT_RECALL], needs="search")
LONGMEMEVAL_RANKING = Scorer(_longmemeval_scores, _RANKING_METRICS, needs="search")


def failure_cause(
    gold: Gold,
    *,
    stored: Collection[str] | None,
    retrieved: Collection[str] | None,
    shown: Collection[str] | None,
    is_correct: bool | None,
) -> FailureCause | None:
    """The first step that lost any gold turn, given the turns that each step held (None: unknown).

    A question without a verdict is missed only if its evidence is known not to have been shown.
    """
    if is_correct:
        return None
    # No turn holds the answer to an abstention question, so none can have been lost.
    cause = "wrong_answer" if gold.abstention else _first_loss(gold, stored, retrieved, shown)
    return None if is_correct is None and cause in ("wrong_answer", "unknown") else cause


def _first_loss(
    gold: Gold,
    stored: Collection[str] | None,
    retrieved: Collection[str] | None,
    shown: Collection[str] | None,
) -> FailureCause:
    if not gold.evidence or retrieved is None or shown is None:
        return "unknown"
    unseen = [turn for turn in gold.evidence if turn not in shown]
    if not unseen:
        return "wrong_answer"
    unretrieved = [turn for turn in unseen if turn not in retrieved]
    if not unretrieved:
        return "cut_by_budget"
    if stored is None:
        return "unknown"
    return "not_retrieved" if all(turn in stored for turn in unretrieved) else "not_stored"

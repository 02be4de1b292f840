"""The signals by which turns are ranked."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memory_toolkits.core.types import Query, Turn
from memory_toolkits.inference_utils.backend import Vectors
from memory_toolkits.layers.hybrid.keywords import KeywordIndex, Vocabulary, with_pairs
from memory_toolkits.layers.hybrid.periods import Timeline
from memory_toolkits.layers.hybrid.speakers import Speakers
from memory_toolkits.layers.hybrid.store import Entry, Indexes, Scores, Store, is_question

# An answer follows the words that raise its topic more often than it comes before them.
_TURNS_BEFORE, _TURNS_AFTER = 2, 1
_NO_FACT = -1.0  # A turn without facts counts as a poor match.
_FIRST_PERSON = re.compile(r"\b(?:i|me|my|we|our)\b", re.IGNORECASE)
_QUESTION = -0.6  # Against 1 for a sentence in the first person.


class Signals:
    """Indexes over a store that holds at least one turn. Build new ones when it grows."""

    def __init__(self, store: Store, vocabulary: Vocabulary) -> None:
        turns = [entry.turn for entry in store.entries]
        self._store = store
        self._vocabulary = vocabulary
        self.speakers = Speakers(turns, self._vocabulary.stop_words)
        self._timeline = Timeline(turns)
        self._sessions = np.unique([turn.session for turn in turns], return_inverse=True)[1]
        spoken = [self._vocabulary.terms(turn.spoken) for turn in turns]
        documents = [
            terms + self._vocabulary.terms(" ".join(entry.facts))
            for terms, entry in zip(spoken, store.entries, strict=True)
        ]
        cues = [self._vocabulary.terms(entry.cue) for entry in store.entries]
        self._keywords = KeywordIndex(
            [cue + with_pairs(own) for cue, own in zip(cues, documents, strict=True)]
        )
        self._neighbourhoods = KeywordIndex(_neighbourhoods(turns, documents))
        # Novelty tells news from small talk, and people make none with an assistant.
        is_chat = self.speakers.is_assistant.any()
        self._novelty = np.zeros(len(turns)) if is_chat else _novelty(turns, spoken)
        self._self_reports = _self_reports(store.entries)

    def measure(self, query: Query, vector: Vectors, self_report_bonus: float) -> dict[str, Scores]:
        """Each signal's value for every turn. `vector` embeds the question."""
        size = len(self._store.entries)
        similar = self._store.similarities(vector)
        # An assistant's long, on-topic replies would otherwise crowd out what the user said.
        roles = self.speakers.is_assistant
        turn = standardise_apart(similar["turn"][0], roles)
        cosines, owners = similar["sentence"]
        sentences = standardise(cosines) + self_report_bonus * self._self_reports
        sentence = standardise_apart(best_by_group(sentences, owners, size), roles)
        fact_cosines, fact_owners = similar["fact"]
        fact = best_by_group(standardise(fact_cosines), fact_owners, size)
        terms = self._vocabulary.terms(query.text)
        return {
            "sentence": sentence,
            "turn": turn,
            "fact": np.maximum(fact, _NO_FACT),
            "keyword": standardise(self._keywords.scores(with_pairs(terms))),
            "neighbour": standardise_apart(self._neighbourhoods.scores(terms), roles),
            "session": best_by_group((sentence + turn) / 2, self._sessions, size)[self._sessions],
            "novelty": self._novelty,
            "speaker": self.speakers.asked_about(query.text),
            "date": self._timeline.fit(query),
            "event": self._timeline.tells_of_a_time * ~roles,
        }


def _neighbourhoods(turns: Sequence[Turn], documents: Sequence[list[str]]) -> list[list[str]]:
    """Each turn's terms with those of the turns around it in the same conversation session."""
    joined = []
    for index, turn in enumerate(turns):
        nearby = range(max(index - _TURNS_BEFORE, 0), min(index + _TURNS_AFTER + 1, len(turns)))
        joined.append([*chain(*(documents[i] for i in nearby if turns[i].session == turn.session))])
    return joined


def _self_reports(entries: Sequence[Entry]) -> Scores:
    """For each embedded sentence, how far it tells of its speaker rather than asks."""
    return np.array(
        [
            (bool(_FIRST_PERSON.search(text)) + _QUESTION * is_question(text))
            * (entry.turn.role != "assistant")
            for entry in entries
            for text in entry.embedded_texts()["sentence"]
        ]
    )


def _novelty(turns: Sequence[Turn], documents: Sequence[list[str]]) -> Scores:
    """How many terms a turn is the first to use, against the speaker's other turns."""
    seen: set[str] = set()
    novelty = np.zeros(len(turns))
    for index, terms in enumerate(documents):
        novelty[index] = np.log1p(len(set(terms) - seen))
        seen.update(terms)
    return standardise_apart(novelty, np.array([turn.speaker for turn in turns], dtype=object))


_ROUNDING_NOISE = 1e-6


def standardise(scores: Scores) -> Scores:
    """Scores in standard deviations from their mean, so that unlike signals can be added."""
    spread = float(scores.std()) if len(scores) else 0.0
    return (scores - scores.mean()) / spread if spread > _ROUNDING_NOISE else np.zeros(len(scores))


def standardise_apart(scores: Scores, groups: NDArray[Any]) -> Scores:
    """Each score in standard deviations among those of its own group."""
    standardised = np.zeros(len(scores))
    for group in set(groups.tolist()):
        standardised[groups == group] = standardise(scores[groups == group])
    return standardised


def best_by_group(scores: Scores, groups: Indexes, size: int) -> Scores:
    """The highest score in each of `size` groups. An empty group gets minus infinity."""
    best = np.full(size, -np.inf)
    np.maximum.at(best, groups, scores)
    return best

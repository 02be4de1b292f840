"""The signals by which turns are ranked."""

import re
from array import array
from collections import Counter, deque

import numpy as np
from numpy.typing import NDArray

from memory_toolkits.core.types import Query, Turn
from memory_toolkits.inference_utils.backend import Vectors
from memory_toolkits.layers.hybrid.keywords import KeywordIndex, Vocabulary, with_pairs
from memory_toolkits.layers.hybrid.periods import Timeline
from memory_toolkits.layers.hybrid.speakers import FIRST_PERSON, SECOND_PERSON, Speakers
from memory_toolkits.layers.hybrid.store import Entry, Indexes, Scores, Store, is_question

_TURNS_BEFORE = 2  # An answer follows the words that raise its topic more often than it precedes.
_REACH, _FADE = 8, 0.85  # How many turns a good match lifts, and what is left of it at each step.
_NO_MATCH = -1.0  # What a turn without facts, or without neighbours, counts as.
_SELF_REPORT = 1.5  # In standard deviations of a sentence's cosine.
_MOST_NOVELTY = 3.0  # The first turns of a long history would otherwise outweigh any match.
_INSTRUCTION = re.compile(
    r"(?:^|[.!?] +)(?:please )?(?:always|never(?! mind)|from now on|in future|remember to)\b",
    re.IGNORECASE | re.MULTILINE,
)


class Signals:
    """Indexes over a store. Each turn is read once, so a search after an add stays cheap."""

    def __init__(self, store: Store, vocabulary: Vocabulary) -> None:
        self._store = store
        self._vocabulary = vocabulary
        self.speakers = Speakers(vocabulary.stop_words)
        self._timeline = Timeline()
        self._keywords = KeywordIndex()
        self._neighbourhoods = KeywordIndex()
        self._recent_terms: deque[list[str]] = deque(maxlen=_TURNS_BEFORE)  # In this session.
        self._turns_with: Counter[str] = Counter()  # By term.
        self._session_numbers: dict[int, int] = {}
        self._sessions = array("q")
        self._novelty = array("d")
        self._instructions = array("d")
        self._self_reports = array("d")  # One for each embedded sentence.

    def catch_up(self) -> None:
        """Index the turns that the store has gained."""
        for entry in self._store.entries[len(self._sessions) :]:
            self._add(entry)

    def measure(self, query: Query, vector: Vectors, words: str) -> dict[str, Scores]:
        """Each signal's value for every turn. `vector` and `words` stand for the question."""
        sessions = np.array(self._sessions)
        size = len(sessions)
        similar = self._store.similarities(vector)
        # An assistant's long, on-topic replies would otherwise crowd out what the user said.
        roles = self.speakers.is_assistant
        turn = standardise_apart(similar["turn"][0], roles)
        cosines, owners = similar["sentence"]
        cosines = standardise(cosines)
        topic = (turn + standardise_apart(best_by_group(cosines, owners, size), roles)) / 2
        reports = best_by_group(cosines + _SELF_REPORT * np.array(self._self_reports), owners, size)
        sentence = standardise_apart(reports, roles)
        fact_cosines, fact_owners = similar["fact"]
        fact = best_by_group(standardise(fact_cosines), fact_owners, size)
        terms = self._vocabulary.terms(words)
        is_chat = roles.any()
        return {
            "sentence": sentence,
            "turn": turn,
            "fact": np.maximum(fact, _NO_MATCH),
            "keyword": standardise(self._keywords.scores(with_pairs(terms))),
            "neighbour": standardise_apart(self._neighbourhoods.scores(terms), roles),
            "thread": _best_nearby((sentence + turn) / 2, sessions),
            "session": best_by_group(topic, sessions, size)[sessions],
            "novelty": standardise_apart(np.array(self._novelty), roles).clip(max=_MOST_NOVELTY),
            "speaker": self.speakers.asked_about(query.text),
            "date": self._timeline.fit(query),
            # People tell each other of events, and give instructions to an assistant.
            "event": self._timeline.tells_of_a_time(query) * (not is_chat),
            "instruction": np.array(self._instructions) * is_chat,
        }

    def _add(self, entry: Entry) -> None:
        turn, index = entry.turn, len(self._sessions)
        session = self._session_numbers.setdefault(turn.session, len(self._session_numbers))
        if index and session != self._sessions[-1]:
            self._recent_terms.clear()
        self._sessions.append(session)
        self.speakers.add(turn)
        self._timeline.add(turn)

        said = self._vocabulary.terms(turn.body)
        facts = self._vocabulary.terms(" ".join(entry.facts))
        terms = self._vocabulary.terms(turn.speaker) + said + facts
        self._keywords.add(self._vocabulary.terms(entry.cue) + with_pairs(terms))
        if self._recent_terms:
            self._neighbourhoods.extend_last(terms)
        self._neighbourhoods.add([term for each in (*self._recent_terms, terms) for term in each])
        self._recent_terms.append(terms)

        distinct = dict.fromkeys(said).keys()
        self._turns_with.update(distinct)
        freshness = sum(1 / self._turns_with[term] for term in distinct)
        self._novelty.append(freshness / (len(distinct) + 3))  # One odd word makes no news.
        self._instructions.append(turn.role != "assistant" and bool(_INSTRUCTION.search(turn.text)))
        self._self_reports.extend(_self_report(turn, s) for s in entry.embedded_texts()["sentence"])


def _self_report(turn: Turn, sentence: str) -> float:
    """How far a sentence tells of its speaker, rather than asks or speaks of the listener."""
    if turn.role == "assistant":
        return 0.0
    outward = is_question(sentence) + bool(SECOND_PERSON.search(sentence))
    return bool(FIRST_PERSON.search(sentence)) - outward / 2


def _best_nearby(scores: Scores, sessions: Indexes) -> Scores:
    """For each turn, the best score among the others near it in its session, faded by distance."""
    best = np.full(len(scores), _NO_MATCH)
    for step in range(1, _REACH + 1):
        together, faded = sessions[step:] == sessions[:-step], scores * _FADE**step
        np.maximum(best[step:], faded[:-step], out=best[step:], where=together)
        np.maximum(best[:-step], faded[step:], out=best[:-step], where=together)
    return best


_ROUNDING_NOISE = 1e-6


def standardise(scores: Scores) -> Scores:
    """Scores in standard deviations from their mean, so that unlike signals can be added."""
    spread = float(scores.std()) if len(scores) else 0.0
    return (scores - scores.mean()) / spread if spread > _ROUNDING_NOISE else np.zeros(len(scores))


def standardise_apart(scores: Scores, chosen: NDArray[np.bool_]) -> Scores:
    """The chosen scores in standard deviations among themselves, and likewise the others."""
    standardised = np.zeros(len(scores))
    for group in (chosen, ~chosen):
        standardised[group] = standardise(scores[group])
    return standardised


def best_by_group(scores: Scores, groups: Indexes, size: int) -> Scores:
    """The highest score in each of `size` groups. An empty group gets minus infinity."""
    best = np.full(size, -np.inf)
    np.maximum.at(best, groups, scores)
    return best

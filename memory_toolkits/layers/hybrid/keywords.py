"""Search terms in any script, and BM25 over them."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import pairwise

import numpy as np

from memory_toolkits.layers.hybrid.store import Scores

# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean: spaces do not set their words apart.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Accents and the vowel signs of Hebrew, Arabic and Indic scripts, which `\w` leaves out.
_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_RUN = re.compile(rf"([{UNSPACED}]+)|((?:[^\W_{UNSPACED}]|[{_MARKS}])+)")
_K1, _B = 1.2, 0.75


class Vocabulary:
    """Turns text into search terms. Not thread-safe, as its stemmer is not."""

    def __init__(self, language: str) -> None:
        import Stemmer
        from bm25s import stopwords

        listed = "EN_PLUS" if language == "english" else language.upper()
        self.stop_words = frozenset(getattr(stopwords, f"STOPWORDS_{listed}", ()))
        self._stemmer = None if language == "none" else Stemmer.Stemmer(language)

    def terms(self, text: str) -> list[str]:
        """Stems without stop words; for an unspaced script, its characters and their pairs."""
        words: list[str] = []
        for unspaced, word in _RUN.findall(unicodedata.normalize("NFKC", text).lower()):
            if unspaced:
                words += [*unspaced, *(unspaced[i : i + 2] for i in range(len(unspaced) - 1))]
            elif word not in self.stop_words:
                words.append(word)
        return self._stemmer.stemWords(words) if self._stemmer else words


def with_pairs(terms: list[str]) -> list[str]:
    """The terms, and each two that follow one another, so that a phrase outscores its words."""
    return [*terms, *map(" ".join, pairwise(terms))]


class KeywordIndex:
    """Lucene's BM25. It is our own because bm25s cannot add a document without reading them all."""

    def __init__(self, documents: Iterable[list[str]] = ()) -> None:
        self._lengths = array("i")
        # By term: its document's number, once for each time that it occurs.
        self._places: dict[str, array[int]] = defaultdict(partial(array, "i"))
        for terms in documents:
            self.add(terms)

    def add(self, terms: list[str]) -> None:
        self._lengths.append(0)
        self.extend_last(terms)

    def extend_last(self, terms: list[str]) -> None:
        last = len(self._lengths) - 1
        self._lengths[last] += len(terms)
        for term in terms:
            self._places[term].append(last)

    def scores(self, terms: list[str]) -> Scores:
        lengths = np.array(self._lengths)
        scores, mean_length = np.zeros(len(lengths)), lengths.mean()
        for places in filter(None, map(self._places.get, terms)):
            found, counts = np.unique(np.array(places), return_counts=True)
            rarity = np.log1p((len(lengths) - len(found) + 0.5) / (len(found) + 0.5))
            damping = _K1 * (1 - _B + _B * lengths[found] / mean_length)
            scores[found] += rarity * counts / (counts + damping)
        return scores

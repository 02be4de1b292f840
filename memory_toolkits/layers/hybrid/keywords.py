"""Search terms in any script, and BM25 over them."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from memory_toolkits.layers.hybrid.store import Scores

# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean: spaces do not set their words apart.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Accents and the vowel signs of Hebrew, Arabic and Indic scripts, which `\w` leaves out.
_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_RUN = re.compile(rf"([{UNSPACED}]+)|((?:[^\W_{UNSPACED}]|[{_MARKS}])+)")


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
    def __init__(self, documents: Sequence[list[str]]) -> None:
        import bm25s

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # It sets DEBUG on import.
        self._size = len(documents)
        self._bm25 = None
        if any(documents):  # The library needs at least one term.
            self._bm25 = bm25s.BM25(k1=1.2, b=0.75)
            self._bm25.index(list(documents), show_progress=False)

    def scores(self, terms: list[str]) -> Scores:
        if self._bm25 is None or not terms:
            return np.zeros(self._size)
        return np.asarray(self._bm25.get_scores(terms), dtype=np.float64)

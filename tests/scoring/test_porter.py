"""The official scores stem with NLTK, so every stem must equal its."""

import random
import re

import pytest

from memory_toolkits.scoring.text.porter import stem

# Letters, and every ending that either stemmer knows.
PIECES = re.findall(
    r"\S+",
    """a e i o u y b c d l s t w x z é 7 ' s ies sses ss ed ied eed ing at bl iz ll tt zz yy ational
    tional enci anci izer bli alli entli eli ousli ization ation ator alism iveness fulness ousness
    aliti iviti biliti fulli logi logy ally icate ative alize iciti ical ful ness al ance ence er ic
    able ible ant ement ment ent ion sion tion ou ism ate iti ous ive ize sky skies dying lying
    tying news inning outing canning howe proceed exceed succeed hop gener""",
)


@pytest.fixture(scope="module")
def official():
    return pytest.importorskip("nltk.stem.porter").PorterStemmer().stem


def test_made_up_words(official):
    chance = random.Random(0)
    words = {"".join(chance.choices(PIECES, k=chance.randint(1, 5))) for _ in range(40_000)}
    assert [word for word in words if stem(word) != official(word)] == []


def test_every_word_of_locomo(official, shared_data):
    words = set(re.findall(r"\w+", (shared_data / "locomo10.json").read_text("utf-8").lower()))
    assert len(words) > 5000
    assert [word for word in words if stem(word) != official(word)] == []

"""Porter's stemmer (1980), with the departures that NLTK makes and so the official scores have.

Importing NLTK takes longer than a small run, and other libraries' stems differ. A test holds the
two equal.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache

_IRREGULAR = {"skies": "sky", "dying": "die", "lying": "lie", "tying": "tie"}
_IRREGULAR |= {word + end: word for word in ("inning", "outing", "canning") for end in ("", "s")}
_IRREGULAR |= {word: word for word in ("sky", "news", "howe", "proceed", "exceed", "succeed")}

# In each table, the first suffix that fits decides.
_DOUBLE_SUFFIXES = {
    "ational": "ate", "tional": "tion", "enci": "ence", "anci": "ance", "izer": "ize", "bli": "ble",
    "entli": "ent", "eli": "e", "ousli": "ous", "ization": "ize", "ation": "ate", "ator": "ate",
    "alism": "al", "iveness": "ive", "fulness": "ful", "ousness": "ous", "aliti": "al",
    "iviti": "ive", "biliti": "ble", "fulli": "ful",
}  # fmt: skip
_SHORTENED = {
    "icate": "ic", "ative": "", "alize": "al", "iciti": "ic", "ical": "ic", "ful": "", "ness": "",
}  # fmt: skip
_DROPPED = dict.fromkeys(
    ("al", "ance", "ence", "er", "ic", "able", "ible", "ant", "ement", "ment", "ent", "ou", "ism",
     "ate", "iti", "ous", "ive", "ize"), "",
)  # fmt: skip


@lru_cache(maxsize=65536)
def stem(word: str) -> str:
    """Of a word in lower case."""
    if word in _IRREGULAR or len(word) <= 2:
        return _IRREGULAR.get(word, word)
    word = _without_tense(_singular(word))
    if word.endswith("y") and len(word) > 2 and _shape(word)[-2] == "c":
        word = word[:-1] + "i"
    word = _replaced(word, {"alli": "al"}, lambda rest: _measure(rest) > 0)
    if word.endswith("logi") and _measure(word[:-3]) > 0:
        word = word[:-1]
    word = _replaced(word, _DOUBLE_SUFFIXES, lambda rest: _measure(rest) > 0)
    word = _replaced(word, _SHORTENED, lambda rest: _measure(rest) > 0)
    dropped = {"ion": ""} if word.endswith(("sion", "tion")) else _DROPPED
    word = _replaced(word, dropped, lambda rest: _measure(rest) > 1)
    word = _replaced(word, {"e": ""}, lambda rest: _measure(rest) > 0 and not _is_short(rest))
    return word[:-1] if word.endswith("ll") and _measure(word[:-1]) > 1 else word


def _singular(word: str) -> str:
    plurals = {"sses": "ss", "ies": "ie" if len(word) == 4 else "i", "ss": "ss", "s": ""}
    return _replaced(word, plurals, lambda rest: True)


def _without_tense(word: str) -> str:
    if word.endswith("ied"):
        return word[:-1] if len(word) == 4 else word[:-2]
    if word.endswith("eed"):
        return word[:-1] if _measure(word[:-3]) > 0 else word
    root = _replaced(word, {"ed": "", "ing": ""}, lambda rest: "v" in _shape(rest))
    if root == word:
        return word
    if root[-2:] == root[-1] * 2 and _shape(root)[-1] == "c":
        return root if root[-1] in "lsz" else root[:-1]
    return root + "e" if root.endswith(("at", "bl", "iz")) or _is_short(root) else root


def _replaced(word: str, suffixes: Mapping[str, str], allowed: Callable[[str], bool]) -> str:
    for suffix, replacement in suffixes.items():
        if word.endswith(suffix):
            rest = word.removesuffix(suffix)
            return rest + replacement if allowed(rest) else word
    return word


def _shape(word: str) -> str:
    """`v` for each vowel and `c` for the rest. A y is a vowel after a consonant."""
    shape = ""
    for letter in word:
        shape += "v" if letter in "aeiou" or (letter == "y" and shape.endswith("c")) else "c"
    return shape


def _measure(word: str) -> int:
    return _shape(word).count("vc")


def _is_short(word: str) -> bool:
    """One syllable, as in "hop" or "us", after which a silent e stays."""
    shape = _shape(word)
    return shape == "vc" or (_measure(word) == 1 and shape[-3:] == "cvc" and word[-1] not in "wxy")

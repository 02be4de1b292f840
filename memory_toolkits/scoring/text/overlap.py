"""Word overlap between a prediction and a gold answer.

ROUGE is written out because rouge-score is no longer kept up, and brings absl and six along.
"""

import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable
from itertools import pairwise
from statistics import fmean

from memory_toolkits.scoring.text.porter import stem

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_STOPS_AS_SPACES = str.maketrans(".,!?", "    ")
_IGNORED_WORDS = re.compile(r"\b(?:a|an|the|and)\b")
# Greek to Khmer, the East Asian scripts, and the rarer ideographs.
_NOT_LATIN = r"[\u0370-\u1cff\u3040-\ud7ff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"
# Thai, Lao, Tibetan, Burmese, Khmer, kana and ideographs.
_UNSPACED = re.compile(
    r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
)
_ROUGE_WORD = re.compile(rf"[a-z0-9]+|{_NOT_LATIN}+")
_ABSTENTIONS = ("not mentioned", "no information available")

_ABBREVIATIONS = frozenset((
    "mr", "mrs", "ms", "dr", "prof", "st", "jr", "sr", "vs", "inc", "co", "corp", "ltd", "ft",
    "jan", "feb", "aug", "sep", "sept", "oct", "nov", "dec",
))  # fmt: skip

_FULL_STOP = re.compile(r"""(?<!\.)\.(?=[\])}>"'»”’]*+(?:\s|$))""")
_LAST_WORD = re.compile(r"[\w.]*$")
_OPENING_QUOTE = re.compile(r"""(?:^|(?<=[ (\[{<]))(?:"|'')""")
_MARK = re.compile(r"""[«»“”‘’„;@#$%&?!*()\[\]{}<>]|``?|''|--|\.{2,}|[:,](?!\d)""")
_CLITIC = re.compile(r"(?<=[^'\s])(?:'(?:s|m|d|ll|re|ve)?|n't)(?=\s|$)")
_FUSED = re.compile(r"\b(can(?=not\b)|(?:gim|lem)(?=me\b)|(?:gon|wan)(?=na\b)|got(?=ta\b))")


def has_other_script(text: str) -> bool:
    return re.search(_NOT_LATIN, text) is not None


def as_words(text: str) -> str:
    """Without any script's punctuation, and with a word for each character of an unspaced one."""
    plain = unicodedata.normalize("NFKC", text)
    kept = "".join(" " if unicodedata.category(each)[0] == "P" else each for each in plain)
    return _UNSPACED.sub(r" \g<0> ", kept)


def locomo_f1(prediction: str, answer: str, category: str) -> float:
    """LoCoMo's official F1, with its rule for each category."""
    if category == "adversarial":
        return float(any(phrase in prediction.lower() for phrase in _ABSTENTIONS))
    if category == "multi_hop":
        predicted_parts = [_locomo_tokens(part) for part in prediction.split(",")]
        gold_parts = [_locomo_tokens(part) for part in answer.split(",")]
        return fmean(max(_f1(part, gold) for part in predicted_parts) for gold in gold_parts)
    return token_f1(prediction, answer.partition(";")[0] if category == "open_domain" else answer)


def token_f1(prediction: str, answer: str) -> float:
    return _f1(_locomo_tokens(prediction), _locomo_tokens(answer))


def set_f1(prediction: str, answer: str) -> float:
    predicted, gold = (
        set(text.lower().translate(_STOPS_AS_SPACES).split()) for text in (prediction, answer)
    )
    return _f1(predicted, gold)


def bleu1(prediction: str, answer: str) -> float:
    predicted, gold = treebank_tokens(prediction), treebank_tokens(answer)
    shared = _count_shared(predicted, gold)
    if not shared:
        return 0.0
    return shared / len(predicted) * min(1.0, math.exp(1 - len(gold) / len(predicted)))


def rouge2(prediction: str, answer: str) -> float:
    return _f1(list(pairwise(_rouge_tokens(prediction))), list(pairwise(_rouge_tokens(answer))))


def rouge_l(prediction: str, answer: str) -> float:
    predicted, gold = _rouge_tokens(prediction), _rouge_tokens(answer)
    shared = _common_subsequence_length(predicted, gold)
    return 2 * shared / (len(predicted) + len(gold)) if shared else 0.0


def _locomo_tokens(text: str) -> list[str]:
    words = _IGNORED_WORDS.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()
    return [stem(word) for word in words]


def _rouge_tokens(text: str) -> list[str]:
    return [stem(word) if len(word) > 3 else word for word in _ROUGE_WORD.findall(text.lower())]


def _count_shared(predicted: Collection[Hashable], gold: Collection[Hashable]) -> int:
    return (Counter(predicted) & Counter(gold)).total()


def _f1(predicted: Collection[Hashable], gold: Collection[Hashable]) -> float:
    shared = _count_shared(predicted, gold)
    return 2 * shared / (len(predicted) + len(gold)) if shared else 0.0


def _common_subsequence_length(predicted: list[str], gold: list[str]) -> int:
    lengths = [0] * (len(gold) + 1)
    gold_words = set(gold)
    for word in (word for word in predicted if word in gold_words):
        previous, lengths = lengths, [0]
        for index, gold_word in enumerate(gold):
            matched = previous[index] + (word == gold_word)
            lengths.append(max(matched, previous[index + 1], lengths[-1]))
    return lengths[-1]


def treebank_tokens(text: str) -> list[str]:
    """Lower-case words and punctuation marks, as the Mem0 paper's BLEU-1 counts them.

    The paper used NLTK, whose sentence splitter needs a download and whose word rules change
    between releases. These fixed rules keep a score the same on every machine.
    """
    text = _FULL_STOP.sub(_detach_if_sentence_ends, text.lower().rstrip())
    text = _OPENING_QUOTE.sub("``", text).replace('"', "''")
    text = _MARK.sub(r" \g<0> ", text)
    return _FUSED.sub(r"\1 ", _CLITIC.sub(r" \g<0>", text)).split()


def _detach_if_sentence_ends(stop: re.Match[str]) -> str:
    text = stop.string
    if not any(character.isalnum() for character in text[stop.end() : stop.end() + 20]):
        return " . "
    last_word = _LAST_WORD.search(text[max(0, stop.start() - 20) : stop.start()])
    word = last_word[0] if last_word else ""
    # An initial, a list number or an abbreviation keeps its full stop inside a sentence.
    is_initial = len(word.rpartition(".")[2]) == 1
    return "." if is_initial or word.isdigit() or word in _ABBREVIATIONS else " . "

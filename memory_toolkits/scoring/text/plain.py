"""Two texts made fit for word overlap: typography is levelled, and each number is one word."""

import re
import unicodedata

_TYPED = str.maketrans(
    dict.fromkeys("‘’‚‛‹›ʼ′´", "'")
    | dict.fromkeys("“”„‟«»″", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2212", "-")  # Hyphens, the figure dash and the minus sign.
    | dict.fromkeys("\u00ad\u200b\u2060\ufeff", "")  # Invisible.
)
_QUOTE = re.compile(r"""["]|(?<!\w)'|'(?!\w)""")
_SMALL_DIGITS = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞⁰¹²³⁴-⁹])")  # 10² is not 102.
_DASH = "[\u2013-\u2015]"
_DASH_IN_NUMBER = re.compile(rf"(?<=\d)(?: ?{_DASH} ?| - )(?=[$€£]?\d)|(?<!\w)\u2013(?=[$€£]?\d)")
# As in "3 May 2021 - 9 May 2021", which is no range from 2021 to 9.
_BREAK_AFTER_YEAR = re.compile(rf"(?<=\b\d{{4}})(?: - | {_DASH} |\u2014)(?=\d\d?(?!\d))")
_DASH_AFTER_WORD = re.compile(rf"(?<!\w)(\w+){_DASH}(?=(\w+))")
# A hyphen after a word, as in "B-52", is no sign.
_NUMBER = re.compile(
    r"(?:(?<![0-9A-Za-z\u00c0-\u052f%)-])(?P<minus>-))?(?P<currency>[$€£]?)"
    r"(?P<digits>(?:(?<![\w.])\.)?\d+(?:(?:[.,:/]|-[$€£]?)\d+)*)"
)
_DECIMAL = re.compile(r"(?P<whole>\d{1,3}(?:,\d{3})+|\d*)(?:\.(?P<part>\d+))?")
# Letters survive every metric's tokenizer, where these marks would be dropped or split at.
_SPELLED = str.maketrans({".": "point", ",": "comma", ":": "colon", "/": "over", "-": "to"})


def comparable(prediction: str, answer: str) -> tuple[str, str]:
    one, other = _as_typed(prediction), _as_typed(answer)
    return _plain(one, other), _plain(other, one)


def _as_typed(text: str) -> str:
    text = unicodedata.normalize("NFKC", _SMALL_DIGITS.sub(" ", text).translate(_TYPED))
    return _DASH_IN_NUMBER.sub("-", _BREAK_AFTER_YEAR.sub(" ", text.replace("\u2044", "/")))


def _plain(text: str, other: str) -> str:
    def hyphen_or_break(dash: re.Match[str]) -> str:
        """A dash parts two words, unless the other text joins them."""
        return dash[1] + ("-" if f"{dash[1]}-{dash[2]}".lower() in other.lower() else " ")

    text = _NUMBER.sub(_as_word, _DASH_AFTER_WORD.sub(hyphen_or_break, text))
    return "".join(
        " " if not each.isascii() and unicodedata.category(each)[0] == "P" else each
        for each in _QUOTE.sub(" ", text)
    )


def _as_word(number: re.Match[str]) -> str:
    ends = re.split("-[$€£]?", number["digits"])
    digits = "-".join(map(_shortest, ends)).translate(_SPELLED)
    return f"{number['currency']}{'minus' if number['minus'] else ''}{digits}"


def _shortest(number: str) -> str:
    """1,200.50 is 1200.5, and 09:30 is 9:30."""
    if decimal := _DECIMAL.fullmatch(number):
        whole, part = decimal["whole"].replace(",", ""), (decimal["part"] or "").rstrip("0")
        return f"{whole or 0}.{part}".rstrip(".")
    return re.sub(r"^0(?=\d:)", "", number)

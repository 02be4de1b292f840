"""Masks for personal data. Libraries know the numbering plans, checksums and vendors' keys."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial

from memory_toolkits.core.errors import import_extra

_Spans = Iterator[tuple[int, int]]

_GAP = r"[ \u00a0\u202f.\u2010-\u2013-]"  # Between groups of digits.
_LETTER = r"[^\W\u3040-\u30ff\u4e00-\u9fff]"  # Chinese and Japanese put no space before an address.
_IS = r"""["']?(?:\s{0,3}[:=#]|\s(?:is|was)\b:?)\s{0,3}"""
_EMAIL = re.compile(
    rf"(?P<it>{_LETTER}(?:{_LETTER}|[.%+'-]){{0,63}}@(?:(?:{_LETTER}|-){{1,63}}\.){{1,8}}"
    rf"(?!\d){_LETTER}{{2,63}})"
)
# These two look ahead, since a number may begin inside a longer run of digits.
_CARD = re.compile(rf"(?<![\d+])(?=([2-6]\d{{3}}(?:{_GAP}?\d){{9,16}}))")
_IBAN = re.compile(rf"(?<![a-z\d])(?=([a-z]{{2}}\d\d(?:{_GAP}?[a-z\d]){{11,31}}))", re.I)
_NAMED_ACCOUNT = re.compile(
    r"\b(?:account|acct|a/c|routing|sort code|iban)\.?(?: (?:number|no|nr)\.?)?"
    rf"(?:{_IS}|\s)(?P<it>[a-z]{{0,4}}-?\d(?:{_GAP}?\d){{5,33}})",
    re.I,
)
_NAMED_PHONE = re.compile(
    r"\b(?:(?:tele|cell)?phone|tel|mobile|cell|fax|whatsapp|call me|text me|my number)\.?"
    rf"(?: (?:number|no|on|at)\.?)?(?:{_IS}|\s)(?P<it>[+(]{{0,2}}\d(?:[ ()/.-]{{0,2}}\d){{6,14}})",
    re.I,
)
_DATE = re.compile(r"(?<![\d.-])(\d\d?([./-])\d\d?\2\d{4}|\d{4}-\d\d-\d\d)(?![.-]?\d)")
_REGIONS = ("US", "GB", "DE", "FR", "IN", "AU")  # Whose numbers are known without a country code.
_SECRET_NAME = (
    r"(?<![a-z])(?:pass(?:word|wd|code|phrase)|secret|token|(?:api|access|secret)[ _-]?key)"
)
_SECRETS = (
    r"(?s)(?P<it>-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|\Z))",
    r"\b(?P<it>(?:sk-|[sr]k_(?:live|test)_|hf_|gsk_|xai-|AIza|github_pat_)[\w-]{20,})",
    r"(?i)\bbearer (?P<it>[\w.~+/=-]{16,})",
    r"://[^\s:/@]{0,200}:(?P<it>[^\s/]{1,200})@",
    rf"""(?i){_SECRET_NAME}{_IS}(?P<it>"[^"\n]{{1,200}}"|'[^'\n]{{1,200}}')""",
    rf"""(?i)(?:{_SECRET_NAME}["']? ?=|pass(?:word|wd|phrase):) ?(?P<it>\S+)""",
    # In a sentence, a plain word is more likely "wrong" or "expired" than the secret itself.
    rf"(?i){_SECRET_NAME}{_IS}(?P<it>(?=\S{{0,200}}(?:[\d_@#$%&*+=]))\S{{3,}}[^\s.,;])",
    rf"(?i)\b(?:pin|cvv|cvc)(?: code| number)?(?:{_IS}|\s)(?P<it>\d{{3,8}})\b",
)
_VENDORS = (
    "aws.AWSKeyDetector", "azure_storage_key.AzureStorageKeyDetector",
    "discord.DiscordBotTokenDetector", "github_token.GitHubTokenDetector",
    "gitlab_token.GitLabTokenDetector", "jwt.JwtTokenDetector", "mailchimp.MailchimpDetector",
    "pypi_token.PypiTokenDetector", "sendgrid.SendGridDetector", "slack.SlackDetector",
    "square_oauth.SquareOAuthDetector", "twilio.TwilioKeyDetector",
)  # fmt: skip
_REST_OF_KEY = re.compile(r"(?:\.?[\w+/=-])*")

KINDS = ("secret", "email", "account", "card", "phone")  # The first names a span that two claim.


def mask(text: str) -> str:
    """With a mark such as `[EMAIL]` in place of each finding."""
    found = sorted(
        (start, KINDS.index(kind), end) for kind, find in finders() for start, end in find(text)
    )
    pieces, done = [], 0
    for start, kind, end in found:
        if start >= done:
            pieces += [text[done:start], _mark(KINDS[kind])]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def kinds_masked(text: str) -> list[str]:
    return sorted(kind for kind in KINDS if _mark(kind) in text)


@cache
def finders() -> list[tuple[str, Callable[[str], _Spans]]]:
    """The first call names a missing extra."""
    luhn, iban = (import_extra(f"stdnum.{name}", "redact") for name in ("luhn", "iban"))
    import_extra("phonenumbers", "redact")
    keys = [  # Starting only where a word does keeps a long word from taking quadratic time.
        re.compile(f"(?<![A-Za-z0-9])(?:{pattern.pattern})", pattern.flags)
        for module, name in (vendor.split(".") for vendor in _VENDORS)
        for pattern in getattr(
            import_extra(f"detect_secrets.plugins.{module}", "redact"), name
        ).denylist
    ]
    return [
        *(("secret", partial(_matches, re.compile(pattern))) for pattern in _SECRETS),
        *(("secret", partial(_keys, pattern)) for pattern in keys),
        ("email", partial(_matches, _EMAIL)),
        ("account", partial(_checked, _IBAN, iban.is_valid)),
        ("account", partial(_numbers, _NAMED_ACCOUNT)),
        ("card", partial(_checked, _CARD, lambda n: 13 <= len(n) <= 19 and luhn.is_valid(n))),
        ("phone", partial(_numbers, _NAMED_PHONE)),
        ("phone", _phones),
    ]


def _mark(kind: str) -> str:
    return f"[{kind.upper()}]"


def _matches(pattern: re.Pattern[str], text: str) -> _Spans:
    return (match.span("it") for match in pattern.finditer(text))


def _numbers(pattern: re.Pattern[str], text: str) -> _Spans:
    return (match.span("it") for match in pattern.finditer(text) if not _DATE.match(match["it"]))


def _keys(pattern: re.Pattern[str], text: str) -> _Spans:
    """The library's patterns may stop as soon as they know a key."""
    for match in pattern.finditer(text):
        rest = _REST_OF_KEY.match(text, match.end())
        yield match.start(), rest.end() if rest else match.end()


def _checked(pattern: re.Pattern[str], is_valid: Callable[[str], bool], text: str) -> _Spans:
    """Whole groups with a right checksum. What follows them may be an expiry date or a word."""
    for match in pattern.finditer(text):
        number = ""
        for group in re.finditer(r"\w+", match[1]):
            number += group[0]
            if is_valid(number):
                yield match.start(), match.start() + group.end()


def _phones(text: str) -> _Spans:
    from phonenumbers import Leniency, PhoneNumberMatcher

    text = _DATE.sub(lambda date: "x" * len(date[0]), text)
    for match in PhoneNumberMatcher(text, None, Leniency.POSSIBLE, len(text)):
        yield match.start, match.end
    for region in _REGIONS:
        for match in PhoneNumberMatcher(text, region, Leniency.VALID, len(text)):
            if sum(map(str.isdigit, match.raw_string)) >= 10:  # Shorter ones could be anything.
                yield match.start, match.end

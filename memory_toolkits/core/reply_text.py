"""Cleans text from outside: what a model wrote, or what a user's file holds."""

import re

_TAGS = "think|thinking|thought|thoughts|reasoning|reflection|scratchpad|seed:think"
# An unclosed block takes the rest of the text, so that nothing is scanned twice.
_BLOCK = re.compile(
    rf"<({_TAGS})>.*?(</\1>|\Z)|\[THINK\].*?(\[/THINK\]|\Z)|◁think▷.*?(◁/think▷|\Z)"
    r"|<\|channel>.*?(<channel\|>|\Z)",
    re.DOTALL | re.IGNORECASE,
)
# gpt-oss writes in channels. A server may drop the special tokens and leave their words joined.
_FINAL_CHANNEL = re.compile(
    r"<\|channel\|>\s*final\b.{0,40}?<\|message\|>|assistantfinal", re.DOTALL
)
_CHANNEL_END = re.compile(r"<\|(?:return|end|call)\|>")
# Some chat templates put the opening tag into the prompt.
_OPENED_EARLIER = re.compile(r"\A.*</think(?:ing)?>", re.DOTALL)
_JSON_STARTS = ("{", '["', "```")
_ESCAPES = re.compile(
    r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
)
# Control characters, line separators, overrides of the writing direction and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """`text` on one line, with whatever could steer a terminal spelt out as an escape."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def without_reasoning(text: str) -> str:
    """The answer alone. Tags inside JSON are quoted text, and stay."""
    rest = _final_channel(text.strip())
    while leading := _BLOCK.match(rest):
        rest = rest[leading.end() :].lstrip()
    if not rest.startswith(_JSON_STARTS):
        rest = _BLOCK.sub(lambda block: "" if any(block.groups()[1:]) else block[0], rest)
        rest = _OPENED_EARLIER.sub("", rest).strip()
    return text if rest == text.strip() else rest


def _final_channel(text: str) -> str:
    if not text.startswith(("<|start|>", "<|channel|>", "analysis", "assistant")):
        return text
    *reasoning, final = _FINAL_CHANNEL.split(text)
    if reasoning:
        return _CHANNEL_END.split(final)[0].strip()
    return "" if "<|channel|>" in text else text  # It was cut off while it reasoned.


def with_whole_characters(text: str) -> str:
    """Half a surrogate pair breaks every encoder. It is replaced, also as an escape in JSON."""
    text = _ESCAPES.sub(lambda escape: r"\ufffd" if escape[1] else escape[0], text)
    return (
        text
        if text.isascii()
        else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )

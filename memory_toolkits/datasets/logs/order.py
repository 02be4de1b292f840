"""The order in which messages were said, where their times leave it open."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from memory_toolkits.datasets.logs.rows import Message

Instants = Mapping[str, datetime]  # By the text of a message's time.


def oldest_first(
    histories: Mapping[str, list[Message]], in_file: Sequence[Message], instants: Instants
) -> dict[str, list[Message]]:
    """Turns around each history that is listed newest first, so that its ties are in order.

    One that fits in a single moment shows no direction, and takes that of the rest of the log.
    """
    trends = {name: _trend(listed, instants) for name, listed in histories.items()}
    usual = sum(trends.values())
    moments = [moment for listed in histories.values() for moment in _moments(listed, instants)]
    ends = Counter((moment[0].role, moment[-1].role) for moment in moments)
    forwards, backwards = ends["user", "assistant"], ends["assistant", "user"]
    if not any(trends.values()) and backwards >= forwards:
        times = [instants[each.time] for each in in_file if each.time in instants]
        steps = {_step(*pair) for pair in itertools.pairwise(times)}
        usual = -1 if steps - {0} == {-1} else 0
    # Some logs give a question and its reply one time, and list such pairs newest first.
    by_exchange = forwards > backwards + ends["assistant", "assistant"]
    return {
        name: _turned(listed, instants, by_exchange) if (trends[name] or usual) < 0 else listed
        for name, listed in histories.items()
    }


def _step(before: datetime, after: datetime) -> int:
    return (after > before) - (after < before)


def _trend(messages: Iterable[Message], instants: Instants) -> int:
    """Below 0 if times mostly fall. How a customer's conversations are listed does not count."""
    last: dict[tuple[str, ...], datetime] = {}
    trend = 0
    for message in messages:
        if time := instants.get(message.time):
            trend += _step(last.get(message.chat, time), time)
            last[message.chat] = time
    return trend


def _moments(messages: Iterable[Message], instants: Instants) -> list[list[Message]]:
    """Runs of messages with one time. An undated message joins the run that it stands in."""
    moments: list[list[Message]] = []
    for message in messages:
        time = instants.get(message.time)
        if not moments or (time and time != instants.get(moments[-1][0].time)):
            moments.append([])
        moments[-1].append(message)
    return moments


def _turned(messages: Sequence[Message], instants: Instants, by_exchange: bool) -> list[Message]:
    pieces: list[list[Message]] = []
    for moment in _moments(messages, instants):
        for before, message in itertools.pairwise([moment[0], *moment]):
            if message.timed_by:
                goes_on = message.timed_by == before.timed_by
            else:
                goes_on = by_exchange and (before.role, message.role) != ("assistant", "user")
            if message is moment[0] or not goes_on:
                pieces.append([])
            pieces[-1].append(message)
    return [message for piece in reversed(pieces) for message in piece]

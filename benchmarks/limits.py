"""The least time that the requests in a server's log could have taken, in round trips."""

import math
from collections import Counter
from collections.abc import Sequence

from benchmarks.replies import Logged


def concurrency_rounds(log: Sequence[Logged], in_flight: int) -> float:
    return len(log) / in_flight


def staged_rounds(log: Sequence[Logged], in_flight: int) -> int:
    """For NaiveRAG: embed everything, then answer and judge with every slot in use."""
    embeddings = sum(entry.operation == "embed" for entry in log)
    return math.ceil(embeddings / in_flight) + math.ceil((len(log) - embeddings) / in_flight)


def amem_chain(log: Sequence[Logged]) -> int:
    """One conversation. A note's neighbours are found among the notes as they have evolved.

    So each evolution is on the chain, and so is embedding a note whose text it changed: the
    requests with one text. The first description and its embedding come before them.
    """
    return 2 + sum(entry.operation == "evolve" or entry.texts == 1 for entry in log)


def atommem_chain(log: Sequence[Logged]) -> int:
    """One conversation: the longer of the facts' chain and any one person's profile chain.

    A fact waits for its conflict check, its attribution and one round of summaries, however many
    events it joins. The first extraction, annotation and embedding come before both.
    """
    checks = sum(entry.operation in ("conflict", "attribute") for entry in log)
    summarised = {entry.subject for entry in log if entry.operation == "summarise"}
    by_person = Counter(
        entry.subject.casefold()
        for entry in log
        if entry.subject and entry.operation != "summarise"
    )
    return 3 + max(checks + len(summarised), max(by_person.values(), default=0))

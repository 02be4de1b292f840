"""Retrieval, step 1: whom, what and when is a question about?"""

import re
from dataclasses import dataclass

from pydantic import BaseModel

from memory_toolkits.core.types import MONTHS, Query, spell_day
from memory_toolkits.layers.atommem.asking import (
    BOOLEAN,
    NAMES,
    Asker,
    keyword_list,
    list_of,
    one_of,
    record,
)
from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.atommem.dates import DATE_PATTERN, RELATIONS, clean_date, range_of
from memory_toolkits.layers.atommem.words import (
    FIRST_PERSON,
    clean_keywords,
    clean_names,
    distinct,
    people_named,
    words_of,
)

_MOST_DATES = 7  # A week, day by day.
_DATE_WORD = "|".join([*MONTHS, *(name[:3] for name in MONTHS)]) + (
    r"|[a-z]{3,6}day|spring|summer|autumn|winter|\d\d?|st|nd|rd|th"
    "|the|early|late|mid|start|end|of|and|to"
)
# The word must lead to the year: "in 2021, after 3 tries" is no range, and "by May" may be a name.
_DATE_AHEAD = rf"(?= (?:(?:{_DATE_WORD})[ ,./-]*){{0,12}}\d{{4}})"
_RANGE_WORDING = {
    "since": rf"since(?:{_DATE_AHEAD}| last\b)|from{_DATE_AHEAD}.* onwards?\b",
    "after": rf"(?:after|later than){_DATE_AHEAD}",
    "until": rf"(?:until|till|up to|by){_DATE_AHEAD}",
    "before": rf"(?:before|prior to|earlier than){_DATE_AHEAD}",
    "between": rf"between{_DATE_AHEAD}|from{_DATE_AHEAD}.* (?:to|through|until|till){_DATE_AHEAD}",
}
# "The week before 9 June" is one time, which is told on the day that the question names.
_OFFSET = re.compile(
    r"(?:day|night|week|weekend|month|year)s? (?:before|after|prior to)", re.IGNORECASE
)


class QueryIntent(BaseModel):
    people: list[str]
    keywords: list[str]
    dates: list[str] | None = None
    range: str | None = None
    needs_traits: bool


@dataclass(frozen=True)
class Intent:
    keywords: tuple[str, ...] = ()
    people: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    needs_profiles: bool = False
    span: tuple[str, str] | None = None  # Where the dates are the ends of a range.


def read_intent(query: Query, user: str | None, asker: Asker, config: AtomMemConfig) -> Intent:
    """`user` is who says "I". Without a usable reply, the first words are the keywords."""
    schema = record(
        people=NAMES,
        keywords=keyword_list(config.max_keywords),
        dates=list_of({"type": "string", "pattern": f"^{DATE_PATTERN}$"}, _MOST_DATES),
        range=one_of("none", *RELATIONS),
        needs_traits=BOOLEAN,
    )
    fields = {"date": spell_day(query.time), "question": " ".join(query.text.split())}
    reply = asker.ask("intent", QueryIntent, schema, item=query.text, fields=fields)
    if reply is None:
        return Intent(clean_keywords(query.text.split(), config.max_keywords))
    people = people_named(reply.people, query.text)
    if user and FIRST_PERSON.intersection(words_of(query.text)):
        people = clean_names([*people, user])
    dates = distinct(filter(None, map(clean_date, reply.dates or ())))
    return Intent(
        keywords=clean_keywords(reply.keywords, config.max_keywords),
        people=people,
        dates=dates,
        needs_profiles=reply.needs_traits,
        span=range_of(dates, _relations(fields["question"], reply.range)),
    )


def _relations(question: str, models_reading: str | None) -> list[str]:
    """Plain English decides, since models miss a range. Any other wording is left to the model."""
    question = _OFFSET.sub("", question)
    worded = [
        relation
        for relation, wording in _RANGE_WORDING.items()
        if re.search(rf"\b(?:{wording})", question, re.IGNORECASE)
    ]
    return worded or [relation for relation in RELATIONS if relation == models_reading]

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.core.types import MONTHS
from memory_toolkits.layers.hybrid.periods import find_periods

WEDNESDAY = date(2024, 3, 13)


def spans(text, today=WEDNESDAY, years=(2024,)):
    return [f"{first} {last}" for first, last in find_periods(text, today, years)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("on the 3rd of Feb. 2021", "2021-02-03 2021-02-03"),
        ("on December 1,2021", "2021-12-01 2021-12-01"),
        ("at 2021-02-03T10:00", "2021-02-03 2021-02-03"),
        ("since 2021/2", "2021-02-01 2021-02-28"),
        ("in February, 2020", "2020-02-01 2020-02-29"),
        ("by Sept 5th", "2024-09-05 2024-09-05"),
        ("in May", "2024-05-01 2024-05-31"),
        ("back in 1998", "1998-01-01 1998-12-31"),
        ("in 2019-20", "2019-01-01 2019-12-31"),
        ("the last week of June 2022", "2022-06-01 2022-06-30"),
        ("Yesterday", "2024-03-12 2024-03-12"),
        ("ten days ago", "2024-03-03 2024-03-03"),
        ("a couple of weeks ago", "2024-02-25 2024-03-02"),
        ("in the past 2 months", "2024-01-13 2024-03-13"),
        ("over the last week", "2024-03-06 2024-03-13"),
        ("last week", "2024-03-04 2024-03-10"),
        ("last weekend", "2024-03-09 2024-03-10"),
        ("last Wednesday", "2024-03-06 2024-03-06"),
        ("last Monday", "2024-03-11 2024-03-11"),
        ("next Wednesday", "2024-03-20 2024-03-20"),
        ("next month", "2024-04-01 2024-04-30"),
        ("last year", "2023-01-01 2023-12-31"),
    ],
)
def test_an_expression_gives_its_days(text, expected):
    assert spans(text) == [expected]


@pytest.mark.parametrize(
    "text", ["May I march with April?", "this may help", "31 June", "room 12019", "2000 steps", ""]
)
def test_other_words_give_none(text):
    assert spans(text) == []


def test_relative_expressions_need_a_day_to_count_from():
    assert spans("yesterday, or in 2020", today=None) == ["2020-01-01 2020-12-31"]


def test_a_date_without_a_year_gets_each_year_that_has_it():
    assert spans("29 February", years=(2020, 2023, 2024)) == [
        "2020-02-29 2020-02-29",
        "2024-02-29 2024-02-29",
    ]


@given(st.dates(date(1900, 1, 1), date(2099, 12, 31)))
def test_every_spelling_of_a_day_gives_that_day(day):
    month = MONTHS[day.month - 1]
    for text in (str(day), f"{day.day} {month}, {day.year}", f"{month[:3]} {day.day} {day.year}"):
        assert find_periods(f"What happened on {text}?", None, ()) == [(day, day)]


WORDS = "last next past the 999 0 a years days ago weekend friday may 31 2024 - tomorrow ٣ ſept"


@given(st.lists(st.sampled_from(WORDS.split()) | st.text(max_size=4)), st.dates())
def test_any_text_on_any_day_gives_ordered_periods_and_hides_no_date(words, today):
    text = f"On 3 February 2021; {' '.join(words)}; and today"
    periods = find_periods(text, today, [today.year])
    assert (date(2021, 2, 3), date(2021, 2, 3)) in periods
    assert (today, today) in periods
    assert all(first <= last for first, last in periods)

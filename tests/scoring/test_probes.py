import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from memory_toolkits.core.types import Gold, Query, Question
from memory_toolkits.scoring.probes import Agreement, agreement, error_rate, make_probes


def questions(*pairs, category="other"):
    return [Question(f"q{n}", Query(q), Gold(a, category)) for n, (q, a) in enumerate(pairs)]


def answers(kind, asked, seed=0):
    return [probe.answer for probe in make_probes(asked, 9, seed) if probe.kind == kind]


@given(st.integers(0, 400), st.integers())
def test_a_shifted_count_is_clear_of_every_allowed_one(days, seed):
    asked = questions(("How many days did it take?", f"{days} days, or {days + 1} with the last"))
    [shifted] = answers("shifted", asked, seed)
    assert min(map(int, re.findall(r"\d+", shifted))) > days + 2


@given(st.integers())
def test_a_shifted_date_is_months_away_and_exists(seed):
    [shifted] = answers("shifted", questions(("When did it sink?", "31 January 2021")), seed)
    assert shifted in [f"31 {month} 2021" for month in ("May", "July", "August", "October")]


@pytest.mark.parametrize(
    "pair", [("Which film?", "Harbour 9"), ("How many oars?", "more than 2"), ("When?", "at dawn")]
)
def test_nothing_is_shifted_that_might_stay_right(pair):
    assert answers("shifted", questions(pair)) == []


@pytest.mark.parametrize(
    "golds", [("The Tern", "terns"), ("No", "Unlikely"), ("two", "2"), ("3 weeks", "four")]
)
def test_another_gold_that_might_be_right_is_no_probe(golds):
    assert answers("other_gold", questions(("First?", golds[0]), ("Second?", golds[1]))) == []


def test_a_vague_reply_gives_nothing_of_the_gold_away():
    [vague] = answers("vague", questions(("Did they choose kayaking or chess?", "kayaks")))
    assert "kayak" not in vague and "choose" in vague


def test_a_rubric_is_no_answer_and_a_refusal_can_be_right():
    rubric = questions(
        ("Any tips?", "The user would like maps."), category="single-session-preference"
    )
    assert answers("gold", rubric) == []
    assert answers("refusal", questions(("Which boat?", "It is not mentioned"))) == []


def test_more_probes_only_add_and_the_seed_matters():
    asked = questions(*((f"How many oars had boat {n}?", str(3 * n)) for n in range(30)))
    few = make_probes(asked, 3, 1)
    assert all(probe in make_probes(asked, 8, 1) for probe in few)
    assert few != make_probes(asked, 3, 2)


@given(st.lists(st.booleans(), min_size=1))
def test_the_interval_is_wilsons_and_leaves_failures_out(erred):
    rate = error_rate([*erred, None], [str(n) for n in range(len(erred) + 1)])
    expected = binomtest(sum(erred), len(erred)).proportion_ci(method="wilson")
    assert rate.interval == pytest.approx(tuple(expected), abs=1e-9)
    assert (rate.errors, rate.judged, rate.failed) == (sum(erred), len(erred), 1)


def test_repeating_a_question_does_not_narrow_the_interval():
    once, twice = error_rate([True, False], "ab"), error_rate([True, False] * 2, "abab")
    assert once.interval == twice.interval


def test_cohens_kappa():
    pairs = [(True, True)] * 20 + [(True, False)] * 5 + [(False, True)] * 10 + [(False, False)] * 15
    assert agreement([*pairs, (None, True)]) == Agreement(50, 0.7, pytest.approx(0.4))
    assert agreement([(True, True)]) == Agreement(1, 1, None)

from datetime import date, datetime

import pytest

from memory_toolkits.core.types import Query
from memory_toolkits.layers.atommem import AtomMem
from memory_toolkits.layers.atommem.reading.recall import Filter


@pytest.fixture
def build(make_layer, script):
    """F1 and F2 share an event, F1 and F3 a keyword. F4 is Ben's."""

    def build(**settings):
        layer = make_layer(AtomMem, **settings)
        script.replies["summarise"] = {"summary": "Ada got a dog.", "keywords": ["dog"]}
        script.replies["attribute"] = lambda text: {
            "matches": [1] if "fact: Ada bo" in text else []
        }
        layer.add_messages(
            [
                script.turn(
                    "Ada adopted a dog.", keywords=["dog", "shelter"], event_date="2022-03"
                ),
                script.turn("Ada bought one lead.", keywords=["lead"], event_date="2022-05-02"),
                script.turn("Ada helps at shelters.", on="2023-08-01", keywords=["shelter"]),
                script.turn("Ben has a dog.", on="2023-09-01", speaker="Ben", keywords=["dog"]),
            ]
        )
        return layer

    return build


def ask(layer, text="Has Ada a dog?", **options):
    return layer.retriever.retrieve(Query(text), 10, **options)


def ids(found):
    return [each.fact.id for each in found.facts]


def test_an_event_and_then_the_graph_add_what_direct_recall_misses(build, script):
    script.intend(people=["ADA"], keywords=["dog"])
    found = ask(build(direct_facts=1))
    recall = found.trace.recall
    assert [list(recall.direct), list(recall.events), list(recall.compensation)] == [
        ["F1"],
        ["E1"],
        ["F2"],
    ]
    assert sorted(found.trace.walk_scores) == sorted(ids(found)[:3]) == ["F1", "F2", "F3"]
    assert sum(found.trace.walk_scores.values()) == pytest.approx(1)
    edges = {edge[:3] for edge in found.trace.edges()}
    assert {("F1", "F2", "event"), ("F1", "F3", "keyword")} <= edges
    assert [event.id for event in found.events] == ["E1"]
    assert found.memories()[0].shown == "[Monday 8 May 2023] Ada adopted a dog."


def test_no_graph_returns_the_starting_set(build, script):
    script.intend(people=["Ada"], keywords=["dog"])
    assert ids(ask(build(direct_facts=1, variant="no_graph"))) == ["F1", "F2"]


@pytest.mark.parametrize(
    ("dates", "direct", "events"),
    [(["2022-03"], ["F1"], ["E1"]), (["2022-04-10"], [], ["E1"]), (["2023-08"], ["F3"], [])],
)
def test_a_date_selects_facts_by_prefix_and_events_by_span(build, script, dates, direct, events):
    script.intend(people=["Ada"], dates=[*dates, "spring"])
    recall = ask(build()).trace.recall
    assert (list(recall.direct), list(recall.events)) == (direct, events)


@pytest.mark.parametrize(("name", "kept"), [("Ben", Filter(("Ben",))), ("Benny", Filter())])
def test_an_emptied_filter_is_relaxed_dates_first(build, script, name, kept):
    layer = build()
    script.intend(people=[name], dates=["1999"])
    found = ask(layer, f"Had {name} a dog in 1999?")
    assert found.trace.recall.filter == kept
    assert "F4" in ids(found)
    assert not layer.services.fallbacks


def test_without_an_intent_the_first_words_are_the_keywords(build, script):
    layer = build()
    script.replies["intent"] = "No."
    found = ask(layer, "Which dog, if any, has Ada got?")
    assert found.trace.intent.keywords == ("which", "dog", "if", "any", "has")
    assert len(found.facts) == 4
    assert layer.services.fallback_counts() == {"intent": 1}


def test_the_first_person_is_the_user_and_hides_nothing_that_the_assistant_said(layer, script):
    attribute = {"content": "The user is vegan.", "keywords": ["diet"], "evidence": [1]}
    script.replies["propose_profiles"] = {"profiles": [attribute]}
    told = script.turn("The user is vegan.", speaker="user", people=["The user"], lasting=True)
    advice = script.turn("Dal takes an hour.", speaker="assistant", role="assistant")
    layer.add_messages([told, advice])
    layer.finish()
    script.intend(people=["I"], needs_traits=True)
    memories = layer.retrieve(Query("What should I cook?", datetime(2023, 6, 2)), 5)
    assert sorted(memory.source_ids for memory in memories if memory.ranked) == [("T1",), ("T2",)]
    assert [m.shown for m in memories if not m.ranked] == ["[Profile of user] The user is vegan."]
    assert "Friday 2 June 2023" in script.prompts("intent")[0]


def test_as_of_hides_later_facts_and_shows_the_wording_of_the_day(build, script):
    layer = build(conflict_threshold=0)
    script.replies["conflict"] = {"contradiction": True, "number": 1}
    layer.add_message(script.turn("Ada adopted a cat.", on="2024-01-01", keywords=["dog"]))
    found = ask(layer, as_of=date(2023, 5, 8))
    assert {each.fact.text for each in found.facts} == {
        "Ada adopted a dog.",
        "Ada bought one lead.",
    }
    assert not ask(layer, as_of=date(2020, 1, 1)).facts


def test_a_fact_added_after_a_question_joins_the_graph(build, script):
    layer = build(direct_facts=1)
    script.intend(people=["Ada"], keywords=["dog"])
    ask(layer)
    layer.add_message(script.turn("Leads were on offer.", keywords=["lead"]))
    assert "F5" in ids(ask(layer))


def test_an_empty_memory_costs_nothing(layer, server):
    layer.prepare_queries([Query("Who?")])
    assert layer.retrieve(Query("Who?"), 5) == []
    assert not server.requests


def test_prepared_questions_are_embedded_together(build, server):
    layer = build()
    queries, before = [Query("Who?"), Query("Why?")], len(server.embeddings)
    layer.prepare_queries(queries)
    assert [len(layer.retrieve(query, 2)) for query in queries] == [2, 2]
    assert len(server.embeddings) == before + 1


@pytest.fixture
def pets(make_layer, script):
    """F1 to F4 were said in 2018 to 2021."""
    layer = make_layer(AtomMem)
    kinds = enumerate(["newt", "goat", "finch", "pony"], 2018)
    layer.add_messages(
        [script.turn(f"Ada got a {pet}.", on=f"{year}-06-09") for year, pet in kinds]
    )
    return layer


@pytest.mark.parametrize(
    ("words", "dates", "models_range", "passing"),
    [
        ("since 2019", ["2019"], "none", "F2 F3 F4"),
        ("from June 2020 onwards", ["2020-06"], "none", "F3 F4"),
        ("after 2019", ["2019"], "none", "F3 F4"),
        ("before 2020", ["2020"], None, "F1 F2"),
        ("before 9 June 2019", ["2019-06-09"], "none", "F1 F2"),
        ("until the end of 2020", ["2020"], "none", "F1 F2 F3"),
        ("between 2018 and 2020", ["2018", "2020"], "none", "F1 F2 F3"),
        ("from 2019 to 2021", ["2019", "2021"], "since", "F2 F3 F4"),
        ("seit 2020", ["2020"], "since", "F3 F4"),
        ("in 2018 and 2020", ["2018", "2020"], "none", "F1 F3"),
        ("after the flood in 2019", ["2019"], "none", "F2"),
        ("in 2019 after 3 tries", ["2019"], "none", "F2"),
        ("in 2020 before summer", ["2020"], "none", "F3"),
        ("after 5 pm on 9 June 2019", ["2019-06-09"], "none", "F2"),
        ("two years after 2018", ["2020"], "none", "F3"),
        ("since June 9th, 2020", ["2020-06-09"], "none", "F3 F4"),
        ("between May and July 2019", ["2019-05", "2019-07"], "none", "F2"),
        ("the week before 9 June 2020", ["2020-06-09"], "none", "F3"),
    ],
)
def test_a_range_selects_all_that_lies_in_it(pets, script, words, dates, models_range, passing):
    script.intend(people=["Ada"], dates=dates, range=models_range)
    found = ask(pets, f"Which pets did Ada get {words}?")
    assert sorted(found.trace.recall.direct) == passing.split()


def test_a_range_selects_events_by_their_span(build, script):
    layer = build()
    for year, events in [("2021", ["E1"]), ("2023", [])]:
        script.intend(dates=[year])
        assert list(ask(layer, f"What is new since {year}?").trace.recall.events) == events


@pytest.mark.parametrize("variant", ["full", "no_graph"])
def test_other_facts_fill_the_places_that_a_filter_leaves_empty(build, script, variant):
    layer = build(variant=variant)
    script.intend(people=["Ada"], keywords=["dog"], dates=["2023-08"])
    assert ids(ask(layer)) == ["F3", "F1", "F2", "F4"]
    assert ids(layer.retriever.retrieve(Query("Has Ada a dog?"), 2)) == ["F3", "F1"]
    assert "F4" not in ids(ask(layer, as_of=date(2023, 8, 1)))

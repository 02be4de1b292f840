"""Annotation, duplicates, conflicts and events."""

from datetime import date

import pytest

from memory_toolkits.core.types import Query
from memory_toolkits.layers.atommem import AtomMem

OLD, NEW = "Ada lives in a flat in Leeds.", "Ada lives in a flat in York."
UNUSABLE = "I would rather not."


def test_an_annotation_is_cleaned(layer, script):
    layer.add_message(
        script.turn(
            "Ada met BEN at the fair.",
            people=["Ben", "ben", "Nobody", "I"],
            keywords=[' "Summer  Fair" ', "Ada", "", "C++", "summer fair.", "a", "b", "c", "d"],
            event_date="2023-02-30",
        )
    )
    fact = layer.store.facts["F1"]
    assert fact.people == ("Ada", "Ben")
    assert fact.keywords == ("summer fair", "c++", "a", "b", "c")
    assert (fact.recorded, fact.event_date) == ("2023-05-08", "")


def test_a_fact_without_an_annotation_is_kept_bare(layer, script):
    script.replies["annotate"] = UNUSABLE
    layer.add_message(script.turn(OLD, on=None))
    fact = layer.store.facts["F1"]
    assert (fact.text, fact.people, fact.keywords, fact.recorded) == (OLD, (), (), "")
    assert layer.services.fallback_counts() == {"annotate": 1}


def test_a_duplicate_only_adds_its_turn(layer, script):
    layer.add_messages([script.turn(OLD), script.turn(OLD)])
    assert [fact.turn_ids for fact in layer.store.facts] == [("T1", "T2")]
    assert not script.prompts("conflict") + script.prompts("attribute")


@pytest.mark.parametrize("contradiction", [True, False])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Ada takes 50 mg each night.", "Ada takes 75 mg each night."),
        ("Ada lent Ben a tent.", "Ben lent Ada a tent."),
        ("Ada keeps the cellar at -4 degrees.", "Ada keeps the cellar at 4 degrees."),
    ],
)
def test_only_the_conflict_check_can_drop_other_words(make_layer, script, old, new, contradiction):
    layer = make_layer(AtomMem, duplicate_threshold=0.1, conflict_threshold=0.1)
    script.replies["conflict"] = {"contradiction": contradiction, "number": int(contradiction)}
    layer.add_messages([script.turn(old), script.turn(new)])
    assert [fact.text for fact in layer.store.facts] == ([new] if contradiction else [old, new])


def test_a_repeated_fact_keeps_every_date(make_layer, layer, script, tmp_path):
    for day, happened in [("2023-05-08", "2023-04"), ("2024-02-06", ""), ("2023-11-01", "2023-10")]:
        layer.add_message(script.turn("Ada gave blood.", on=day, event_date=happened))
    layer.add_message(script.turn("Ada rows.", on="2024-03-01"))
    layer.save_memory(tmp_path)
    layer = make_layer(AtomMem)
    layer.load_memory(tmp_path)

    def shown(**options):
        return layer.retriever.retrieve(Query("Who rows?"), 1, **options).memories()[0].shown

    assert layer.store.facts["F1"].recorded == "2024-02-06"
    for period in ("2023-04", "2023-05", "2023-10", "2023-11-01", "2024-02"):
        script.intend(dates=[period])
        assert shown() == (
            "[Monday 8 May 2023; Wednesday 1 November 2023; Tuesday 6 February 2024] "
            "Ada gave blood."
        )
    assert shown(as_of=date(2023, 10, 31)) == "[Monday 8 May 2023] Ada gave blood."


@pytest.mark.parametrize("text", [OLD, NEW])
def test_a_restated_or_corrected_fact_reaches_the_profiles_again(make_layer, script, text):
    layer = make_layer(AtomMem, profile_batch_size=1, conflict_threshold=0.1)
    script.replies["conflict"] = {"contradiction": True, "number": 1}
    first = script.turn(OLD, lasting=True)
    layer.add_messages([first, script.turn(text, on="2024-01-02", lasting=True)])
    assert f"1. [2024-01-02] {text}" in script.prompts("propose_profiles")[1]
    assert layer.store.pending_count == 0


def test_a_corrected_fact_is_found_by_the_people_of_its_new_wording(make_layer, script):
    layer = make_layer(AtomMem, conflict_threshold=0.1)
    script.replies["conflict"] = {"contradiction": True, "number": 1}
    layer.add_messages([script.turn(f"Ada's tutor is {n}.", people=[n]) for n in ("Ben", "Cy")])
    assert layer.store.facts["F1"].people == ("Ada", "Cy")


def test_facts_about_other_people_are_never_compared(make_layer, script):
    layer = make_layer(AtomMem, duplicate_threshold=0.1, conflict_threshold=0.1)
    layer.add_messages([script.turn(OLD), script.turn(OLD.replace("Ada", "Ben"), speaker="Ben")])
    assert len(layer.store.facts) == 2
    assert not script.prompts("conflict") + script.prompts("attribute")


def move_house(layer, script):
    layer.add_message(script.turn(OLD, keywords=["flat", "leeds"], lasting=True))
    layer.add_message(script.turn(NEW, on="2023-09-01", keywords=["flat", "york"]))


def test_a_conflict_supersedes_the_old_fact_and_cites_the_new_turn(layer, script):
    script.replies["conflict"] = {"contradiction": True, "number": 1}
    move_house(layer, script)
    [fact] = layer.store.facts
    assert (fact.id, fact.text, fact.keywords) == ("F1", NEW, ("flat", "york"))
    assert (fact.turn_ids, fact.recorded) == (("T2",), "2023-09-01")
    assert [(old.text, old.sources[0].turn_id) for old in fact.superseded] == [(OLD, "T1")]
    assert layer.store.pending_count == 1
    assert layer.retrieve(Query(NEW), 1)[0].source_ids == ("T2",)
    assert layer.store.facts.cosine(layer.services.embedder.embed([NEW])[0])[0] > 0.999


def test_a_conflict_with_an_unlisted_fact_is_asked_again_and_then_counted(layer, script):
    script.replies["conflict"] = {"contradiction": True, "number": 7}
    move_house(layer, script)
    assert [fact.text for fact in layer.store.facts] == [OLD, NEW]
    assert len(script.prompts("conflict")) == 3
    assert layer.services.fallback_counts() == {"conflict": 1}


def start_event(layer, script):
    script.replies["attribute"] = {"matches": [1, 1, 99]}
    layer.add_message(script.turn("Ada booked a trip.", keywords=["trip"], event_date="2023-06"))
    layer.add_message(script.turn("Ada packed boots.", keywords=["boot"], event_date="2023-05-30"))


def test_an_event_forms_and_grows(layer, script):
    script.replies["summarise"] = {"summary": "Ada plans a trip.", "keywords": ["Plan"]}
    start_event(layer, script)
    script.replies["summarise"] = {"summary": "Ada and Ben hiked.", "keywords": ["hike"]}
    layer.add_message(script.turn("Ben hiked with Ada.", people=["Ben"], event_date="2023-07-02"))

    [event] = layer.store.events
    assert (event.summary, event.keywords) == ("Ada and Ben hiked.", ("hike",))
    assert (event.members, event.people) == (("F1", "F2", "F3"), ("Ada", "Ben"))
    assert event.span == ("2023-05-30", "2023-07-02")
    assert "1. Event: Ada plans a trip. (plan)\nNew fact" in script.prompts("attribute")[-1]
    assert layer.store.events.cosine(layer.services.embedder.embed([event.summary])[0])[0] > 0.999


def test_each_matched_lone_fact_makes_its_own_event(layer, script):
    layer.add_messages([script.turn("Ada rows."), script.turn("Ada paints gates.")])
    script.replies["attribute"] = {"matches": [1, 2]}
    script.replies["summarise"] = {"summary": "A day out.", "keywords": []}
    layer.add_message(script.turn("Ada had a busy day."))
    assert sorted(event.members for event in layer.store.events) == [("F1", "F3"), ("F2", "F3")]


def test_a_failed_summary_joins_the_texts_and_never_wipes_an_event(layer, script):
    script.replies["summarise"] = {"summary": " ", "keywords": []}
    start_event(layer, script)
    layer.add_message(script.turn("Ada left at dawn."))
    [event] = layer.store.events
    assert event.summary == "Ada booked a trip. Ada packed boots."
    assert (event.keywords, len(event.members)) == (("trip", "boot"), 3)
    assert layer.services.fallback_counts() == {"summarise": 2}


def test_a_failed_attribution_makes_no_event(layer, script):
    script.replies["attribute"] = UNUSABLE
    layer.add_messages([script.turn("Ada rows."), script.turn("Ada paints gates.")])
    assert (len(layer.store.facts), len(layer.store.events)) == (2, 0)
    assert layer.services.fallback_counts() == {"attribute": 1}

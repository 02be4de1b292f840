from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from memory_toolkits.layers.amem.replies import NoteDescription, NoteEvolution, evolution_schema

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("aA ,\n", max_size=6),
    st.lists,
    max_leaves=8,
)


words = st.lists(st.text("abAB", min_size=1, max_size=3), min_size=1, max_size=8)


@given(words, words, st.sampled_from(["", " ", "\n "]), st.booleans())
def test_a_description_keeps_the_first_spelling_of_each_term(keywords, tags, padding, as_text):
    def written(terms):
        padded = [f"{padding}{term}{padding}" for term in ["", *terms]]
        return ",".join(padded) if as_text else padded

    reply = {"keywords": written(keywords), "context": f"A{padding} trip.", "tags": written(tags)}
    description = NoteDescription.model_validate(reply)
    assert description.context == "A trip."
    for found, terms in (description.keywords, keywords), (description.tags, tags):
        folded = [term.lower() for term in terms]
        assert found == [term for i, term in enumerate(terms) if term.lower() not in folded[:i]]


@given(st.fixed_dictionaries(dict.fromkeys(NoteDescription.model_fields, values)))
def test_any_description_is_refused_or_has_clean_distinct_terms(reply):
    try:
        description = NoteDescription.model_validate(reply)
    except ValidationError:
        lists = reply["keywords"], reply["tags"]
        is_well_formed = all(isinstance(each, list | str) for each in lists)
        has_context = isinstance(reply["context"], str) and reply["context"].strip()
        assert not (is_well_formed and has_context)
        return
    for terms in description.keywords, description.tags:
        assert len({term.casefold() for term in terms}) == len(terms)
        assert all(term and term == term.strip() and "\n" not in term for term in terms)


@given(st.dictionaries(st.sampled_from(list(NoteEvolution.model_fields)), values))
def test_a_refusal_to_evolve_is_readable_whatever_follows(rest):
    assert not NoteEvolution.model_validate(rest | {"should_evolve": False}).takes("strengthen")


def test_the_schema_is_strict_and_offers_the_shown_neighbours_only():
    schema = evolution_schema(["N1", "N2"], ["strengthen", "update_neighbor"])
    fields = schema["properties"]
    assert schema["required"] == list(fields) == list(NoteEvolution.model_fields)
    assert schema["additionalProperties"] is False
    assert fields["connections"]["items"]["enum"] == ["N1", "N2"]
    assert fields["neighbor_tags"]["maxItems"] == 2

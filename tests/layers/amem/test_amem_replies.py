from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from memory_toolkits.layers.amem.replies import NoteDescription, NoteEvolution, evolution_schema

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("aA ,\n", max_size=6),
    st.lists,
    max_leaves=8,
)


@given(st.fixed_dictionaries(dict.fromkeys(NoteDescription.model_fields, values)))
def test_any_description_is_refused_or_has_clean_distinct_terms(reply):
    try:
        description = NoteDescription.model_validate(reply)
    except ValidationError:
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

import math
from datetime import datetime

import pytest

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Query, Turn
from memory_toolkits.layers.hybrid import HybridRAG
from memory_toolkits.layers.hybrid.keywords import Vocabulary
from memory_toolkits.layers.hybrid.layer import HybridConfig
from memory_toolkits.layers.interface.config import Affects
from tests.support.harness import MODELS, leaderboard_rows
from tests.support.mock_server import error_reply

WEIGHTS = [name for name in HybridConfig.model_fields if name.endswith("_weight")]
SESSIONS = {
    datetime(2024, 1, 10): [
        ("Ana", "Hello Bo."),
        ("Bo", "Hello. How long have you kept bees?"),
        ("Ana", "Eleven years now."),
        ("Bo", "I went sailing."),
    ],
    datetime(2024, 3, 5): [
        ("Ana", "I went sailing."),
        ("Bo", "Hello Ana."),
        ("Ana", "We bought our cottage in 2019."),
    ],
}
TURNS = [
    Turn(f"{session}:{position}", speaker, text, time, "user", session, position)
    for session, (time, said) in enumerate(SESSIONS.items(), 1)
    for position, (speaker, text) in enumerate(said, 1)
]


def undated(*texts):
    return [Turn(str(n), "Ana", text, position=n) for n, text in enumerate(texts, 1)]


def ids(memories):
    return [memory.source_ids[0] for memory in memories]


@pytest.fixture
def build(make_layer):
    def build(turns=TURNS, only=None, **settings):
        weights = {name: float(name == f"{only}_weight") for name in WEIGHTS} if only else {}
        layer = make_layer(HybridRAG, **weights, **settings)
        layer.add_messages(turns)
        layer.finish()
        return layer

    return build


def scores(layer, question, time=None):
    return {m.source_ids[0]: m.score for m in layer.retrieve(Query(question, time), 100)}


def test_a_memory_shows_and_cites_one_turn_and_explains_its_score(build, server):
    memories = build().retrieve(Query("How long has Ana kept bees?"), 3)
    assert memories[0].shown == "[Wed 10 January 2024, 00:00] Ana: Eleven years now."
    assert memories[0].source_ids == ("1:3",)
    assert [m.score for m in memories] == sorted((m.score for m in memories), reverse=True)
    for memory in memories:
        assert sum(memory.metadata["signals"].values()) == pytest.approx(memory.score, abs=0.01)
    assert len(memories) == 3
    assert not server.chats


@pytest.mark.parametrize("signal", ["turn", "keyword"])
def test_a_reply_is_found_by_the_question_that_it_answers(build, signal):
    assert set(ids(build(only=signal).retrieve(Query("kept bees"), 2))) == {"1:2", "1:3"}


def test_neighbours_count_within_a_conversation_session_only(build):
    found = scores(build(only="neighbour"), "eleven")
    assert {turn for turn, score in found.items() if score > 0} == {"1:2", "1:3", "1:4"}


def test_a_session_shares_its_best_match(build):
    assert ids(build(only="session").retrieve(Query("our cottage"), 3)) == ["2:1", "2:2", "2:3"]


def test_news_outranks_repetition(build):
    layer = build(
        undated("Hello.", "Hello, hello.", "My new kiln cracked.", "My kiln!"), only="novelty"
    )
    assert ids(layer.retrieve(Query("anything"), 1)) == ["3"]


@pytest.mark.parametrize(
    ("question", "time", "expected"),
    [
        ("Did Bo go sailing?", None, "1:4"),
        ("Did Ana go sailing?", None, "2:1"),
        ("Who went sailing in January?", None, "1:4"),
        ("Who went sailing on 3 March 2024?", None, "2:1"),
        ("Who went sailing two months ago?", datetime(2024, 3, 8), "1:4"),
        ("Who went sailing three days ago?", datetime(2024, 3, 8), "2:1"),
    ],
)
def test_speaker_and_date_tell_equal_turns_apart(build, question, time, expected):
    assert ids(build().retrieve(Query(question, time), 1)) == [expected]


def test_a_turn_fits_the_time_that_it_speaks_of(build):
    found = scores(build(only="date"), "What happened in 2019?")
    assert {turn: score for turn, score in found.items() if score > 0.01} == {"2:3": 1}


def test_the_end_of_a_long_turn_is_found_and_the_whole_turn_shown(build):
    long = "Stir the soup and wait. " * 300 + "\n" + "The locker code is 7714. " * 30
    layer = build(undated("The gym is shut.", long, "Is the code new?"), only="sentence")
    assert layer.retrieve(Query("the locker code"), 1)[0].shown == f"Ana: {long}"


def test_text_without_spaces_is_found_by_its_words(build):
    layer = build(undated("今天下雨了", "我养了一只橘猫", "明天去上海"), only="keyword")
    assert ids(layer.retrieve(Query("橘猫叫什么"), 1)) == ["2"]


@pytest.mark.parametrize("texts", [(), ("Hi",), ("", " "), ("the", "?!"), ("a \ud83d", "🐝")])
@pytest.mark.parametrize("question", ["", "Where was I last week, in 2020?"])
def test_odd_memories_survive_saving_and_searching(build, make_layer, tmp_path, texts, question):
    build(undated(*texts)).save_memory(tmp_path)
    layer = make_layer(HybridRAG)
    layer.load_memory(tmp_path)
    query = Query(question, datetime(2024, 1, 1))
    layer.prepare_queries([query])
    memories = layer.retrieve(query, 10)
    assert set(ids(memories)) == layer.stored_source_ids() == {t.id for t in undated(*texts)}
    assert all(math.isfinite(memory.score) for memory in memories)
    assert layer.retrieve(query, 0) == []


def test_a_loaded_memory_grows_like_one_built_at_once(build, make_layer, tmp_path):
    build(TURNS[:2]).save_memory(tmp_path)
    layer, query = make_layer(HybridRAG), Query("Who kept bees in January?")
    layer.load_memory(tmp_path)
    for turn in TURNS[2:]:
        layer.retrieve(query, 1)
        layer.add_message(turn)
    assert layer.retrieve(query, 10) == build().retrieve(query, 10)


def test_prepared_queries_need_no_further_request(build, server):
    layer, queries = build(), [Query("Does Ana sail?"), Query("Who keeps bees?")]
    layer.prepare_queries(queries)
    assert server.embeddings[-1].body["input"] == ["Does sail?", "Who keeps bees?"]
    requests = len(server.requests)
    assert all(layer.retrieve(query, 1) for query in queries)
    assert len(server.requests) == requests


def test_only_the_turn_that_the_embedder_refuses_is_lost(build, server):
    refusal = error_reply(400, "Blocked by the content filter.", "content_filter")
    server.intercept = lambda request: refusal if "cottage" in request.prompt else None
    layer = build()
    assert layer.stored_source_ids() == {turn.id for turn in TURNS} - {"2:3"}
    assert [(each.kind, each.item) for each in layer.services.fallbacks] == [("lost_turn", "2:3")]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"language": "germn"}, "Did you mean 'german'"), ({"date_weight": -1}, "date_weight")],
)
def test_bad_settings_are_named(make_layer, settings, message):
    with pytest.raises(InputError, match=message):
        make_layer(HybridRAG, **settings)


def test_only_the_embedder_shapes_the_stored_memory():
    assert list(HybridConfig().settings_for(Affects.CONSTRUCTION)) == ["embedder"]


def test_the_forecast_is_near_a_real_run(memtk, server, tmp_path):
    from memory_toolkits import estimate

    options = ["--memory-type", "HybridRAG", "--retrieval-only", *MODELS]
    assert memtk("run", *options)[0] == 0
    used = leaderboard_rows(tmp_path / "runs")[0]["usage"]["construction"]["embedding_tokens"]
    forecast = estimate(
        memory_type=["HybridRAG"], retrieval_only=True, embedder=MODELS[-1], output_dir="fresh"
    )
    expected = sum(
        use.embedding_tokens
        for line in forecast
        if line.stage == "construction"
        for use in line.usage
    )
    assert expected == pytest.approx(used, rel=0.25)


def chat(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [Turn(str(n), roles[n], text, role=roles[n], position=n) for n, text in enumerate(texts)]


ADVICE = "A kiln needs care. " + "Fire the kiln slowly and let the kiln cool. " * 40
POTTERY = chat(
    "My kiln cracked.", ADVICE,
    "Which glaze suits a teapot?", f"{ADVICE}Try celadon with a tenmoku rim.",
    "It is raining.", "Stay dry.",
)  # fmt: skip


def test_the_users_words_come_before_replies_on_the_same_topic(build):
    assert ids(build(POTTERY).retrieve(Query("Can you tell what happened to the kiln?"), 1)) == [
        "0"
    ]


def test_a_reply_is_embedded_by_its_opening_and_found_by_its_end(build, server):
    layer = build(POTTERY)
    assert max(len(text) for request in server.embeddings for text in request.body["input"]) == 400
    assert ids(layer.retrieve(Query("What did you pair with a tenmoku rim?"), 1)) == ["3"]


def test_a_phrase_outranks_its_words(build):
    layer = build(undated("The wine was red.", "The red wine.", "Tea."), only="keyword")
    assert ids(layer.retrieve(Query("red wine"), 1)) == ["2"]


def test_a_turn_that_tells_of_a_time_is_preferred(build):
    assert ids(build(only="event").retrieve(Query("anything"), 1)) == ["2:3"]


def test_a_time_counts_double_when_the_question_asks_for_one(build):
    layer = build(only="event")
    assert (scores(layer, "When was it?")["2:3"], scores(layer, "Why?")["2:3"]) == (1, 0.5)


def test_telling_of_oneself_outranks_speaking_of_the_listener(build):
    turns = undated("You keep bees.", "I keep bees.", "Keep bees?", "Tea.", "Rain.")
    assert ids(build(turns, only="sentence").retrieve(Query("you keep bees"), 1)) == ["2"]


def test_a_match_lifts_the_turns_near_it_in_its_session(build):
    found = scores(build(only="thread"), "cottage")
    assert found["2:2"] > found["2:1"] > found["1:4"]


def test_only_an_instruction_to_an_assistant_stands(build):
    texts = ("Never mind.", "Always glad to help.", "Thanks. Always give weights in grams.", "Yes.")
    found = scores(build(chat(*texts), only="instruction"), "How much flour?")
    assert found == {"0": 0, "1": 0, "2": 1, "3": 0}
    assert not any(scores(build(undated(*texts), only="instruction"), "Flour?").values())


def test_a_search_after_an_add_reads_only_the_new_turn(build, monkeypatch):
    layer, read, terms = build(TURNS[:-1]), [], Vocabulary.terms
    layer.retrieve(Query("bees"), 1)
    monkeypatch.setattr(Vocabulary, "terms", lambda v, text: read.append(text) or terms(v, text))
    layer.add_message(TURNS[-1])
    assert ids(layer.retrieve(Query("cottage"), 1)) == ["2:3"]
    assert {turn.text for turn in TURNS} & set(read) == {TURNS[-1].text}

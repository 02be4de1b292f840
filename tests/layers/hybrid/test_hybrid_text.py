import bm25s
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.core.types import Turn
from memory_toolkits.layers.hybrid.keywords import KeywordIndex, Vocabulary
from memory_toolkits.layers.hybrid.speakers import Speakers
from memory_toolkits.layers.hybrid.store import PASSAGE_CHARACTERS, passages


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("english", "Who was painting the KAYAKS?", ["paint", "kayak"]),
        ("german", "die Katzen", ["katz"]),
        ("none", "the kayaks", ["the", "kayaks"]),
        ("english", "养猫cats", ["养", "猫", "养猫", "cat"]),
        ("none", "मेरी बिल्ली।", ["मेरी", "बिल्ली"]),
        ("none", "cafe\u0301 ＡＢ", ["café", "ab"]),
    ],
)
def test_terms(language, text, expected):
    assert Vocabulary(language).terms(text) == expected


@given(st.lists(st.sampled_from(["Yes.", "a well-kept boat", "\n", "好。", "x" * 900]) | st.text()))
def test_passages_hold_all_of_a_turn_and_fit_the_embedder(pieces):
    text = " ".join(pieces)
    found = passages(Turn("1", "Ana", text))
    assert "".join("".join(found).split()) == "".join(text.split())
    assert max(map(len, found)) <= PASSAGE_CHARACTERS


TERMS = st.lists(st.sampled_from("abcde"), min_size=1, max_size=6)


@given(st.lists(TERMS, min_size=1, max_size=6), TERMS)
def test_the_growing_index_scores_as_the_library_does(documents, terms):
    library = bm25s.BM25(k1=1.2, b=0.75)
    library.index(documents, show_progress=False)
    expected = library.get_scores(terms)
    assert KeywordIndex(documents).scores(terms) == pytest.approx(expected, abs=1e-5)


def speakers_of(*names, first_says=""):
    speakers = Speakers(Vocabulary("english").stop_words)
    for name in names:
        role = name if name == "assistant" else "user"
        speakers.add(Turn(name, name, first_says * (name == names[0]), role=role))
    return speakers


@pytest.mark.parametrize(
    ("names", "greetings", "asked"),
    [
        (("Ana", "Bo"), "Hi Bee! Thanks, Bee. Hey Bee", [0, 1]),
        (("Ana", "Bo"), "Hi Bee! Thanks, Bee.", [0, 0]),
        (("Ana", "Bo"), "Hi Bee stings hurt. " * 3, [0, 0]),
        (("Ana", "Bo", "Cy"), "Hi Bee! " * 3, [0, 0, 0]),
        (("user", "assistant"), "Hi Bee! " * 3, [1, 0]),
    ],
)
def test_one_of_two_people_is_known_by_how_the_other_greets_them(names, greetings, asked):
    speakers = speakers_of(*names, first_says=greetings)
    assert speakers.asked_about("Where is Bee's hive?").tolist() == asked


@pytest.mark.parametrize(
    ("names", "question", "asked", "masked"),
    [
        (("Ana", "Bo"), "Where is Ana's banana?", [1, 0], "Where is banana?"),
        (("Ana Ruiz", "Bo", "Cy"), "Did Ruiz meet Cy?", [1, 0, 1], "Did meet ?"),
        (("Ana Ruiz", "Ben Ruiz"), "Where is Ben Ruiz?", [0, 1], "Where is ?"),
        (("Will", "Bo"), "Will Bo say he will?", [0, 1], "Will say he will?"),
        (("Will", "Bo"), "Where is Will going?", [1, 0], "Where is going?"),
        (("Bill", "Bo"), "who paid, bill?", [1, 0], "who paid, bill?"),
        (("Agent 1", "Agent 12"), "Is Agent 12 late?", [0, 1], "Is late?"),
        (("小明", "小红"), "小明养了什么？", [1, 0], "养了什么？"),
        (("C++ (bot)", ""), "Ask C++ (bot) now", [1, 0], "Ask now"),
        (("Ana", "Bo"), "Ana?", [1, 0], "Ana?"),
        (("Ana", "Bo"), "What do I own?", [0, 0], "What do I own?"),
        (("user", "assistant"), "What do I own?", [1, 0], "What do I own?"),
        (("user", "assistant"), "What did you tell me?", [1, 1], "What did you tell me?"),
        (("user", "assistant"), "Can you list the plans?", [1, 0], "Can you list the plans?"),
        (("user", "assistant"), "Can you redo your list?", [1, 1], "Can you redo your list?"),
        (("Ana", "Bo", "assistant"), "Where is Bo?", [0, 1, 0], "Where is ?"),
    ],
)
def test_whom_a_question_is_about(names, question, asked, masked):
    speakers = speakers_of(*names)
    assert speakers.asked_about(question).tolist() == asked
    assert speakers.masked(question) == masked

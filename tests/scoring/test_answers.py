import json
import math
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Gold, Query, Question
from memory_toolkits.datasets.locomo import CATEGORIES
from memory_toolkits.datasets.protocols import built_in_rules
from memory_toolkits.scoring.answers import check_extra_metrics
from memory_toolkits.scoring.rules import Attempt
from memory_toolkits.scoring.text import overlap, similarity
from memory_toolkits.scoring.text.overlap import treebank_tokens

sentences = st.lists(
    st.sampled_from(["The", "cat", "cats", "ran", "running", "7", "May,", "a", "café", "isn't."]),
    max_size=9,
).map(" ".join)


def answer_metrics(protocol, gold, prediction, extra=()):
    attempt = Attempt(Question("q", Query("?"), gold), prediction, extra)
    return built_in_rules(protocol).score("answer", attempt)


def locomo_metrics(prediction, answer, category):
    name = CATEGORIES[int(category) - 1]
    gold = Gold(str(answer), name, abstention=name == "adversarial")
    return answer_metrics("locomo", gold, str(prediction))


def test_official_f1_matches_every_golden_row(shared_data):
    lines = (shared_data / "locomo_f1_golden.jsonl").read_text(encoding="utf-8").splitlines()
    assert len(lines) == 250
    for row in map(json.loads, lines):
        score = locomo_metrics(row["prediction"], row["answer"], row["category"])["f1"]
        assert score == pytest.approx(row["f1"], abs=1e-9), row


def test_published_predictions_give_the_published_figures(shared_data):
    groups = json.loads((shared_data / "published/locomo_memobase_v0037.json").read_bytes())
    rows = [row for group in groups.values() for row in group]
    scores = [locomo_metrics(row["response"], row["answer"], row["category"]) for row in rows]
    assert round(fmean(each["f1"] for each in scores), 6) == 0.545148
    assert round(fmean(each["f1_set"] for each in scores), 4) == 0.5145
    assert round(fmean(each["bleu1"] for each in scores), 4) == 0.3978
    pairs = list(zip(rows, scores, strict=True))
    assert all(math.isclose(row["f1_score"], each["f1_set"]) for row, each in pairs)
    assert sum(math.isclose(row["bleu_score"], each["bleu1"]) for row, each in pairs) >= 1538


@given(sentences, sentences)
def test_rouge_equals_the_reference_library(prediction, answer):
    from rouge_score.rouge_scorer import RougeScorer

    expected = RougeScorer(["rouge2", "rougeL"], use_stemmer=True).score(answer, prediction)
    assert overlap.rouge2(prediction, answer) == pytest.approx(expected["rouge2"].fmeasure)
    assert overlap.rouge_l(prediction, answer) == pytest.approx(expected["rougeL"].fmeasure)


@given(st.text(), st.text(), st.integers(1, 4))
def test_metrics_are_defined_fractions_on_any_text(prediction, answer, category):
    metrics = locomo_metrics(prediction, answer, category)
    assert all(0 <= value <= 1 for value in metrics.values())


@pytest.mark.parametrize(
    ("prediction", "answer", "category", "expected"),
    [
        ("The kites, and oars!", "kite oar", 4, 1),
        ("oars, ropes, kites", "kites, maps", 1, 0.5),
        ("yes", "Yes; she sails", 3, 1),
        ("yes; she sails", "Yes; she sails", 3, 0.5),
        ("the", "the", 2, 0),
        ("It is NOT MENTIONED.", "", 5, 1),
        ("a kite", "a kite", 5, 0),
    ],
)
def test_official_rules_by_category(prediction, answer, category, expected):
    assert locomo_metrics(prediction, answer, category)["f1"] == expected


def test_adversarial_questions_have_no_word_overlap():
    assert locomo_metrics("Not mentioned", "Not mentioned", 5)["bleu1"] is None


def test_locomos_category_rules_stay_on_locomo():
    gold = Gold("kites", "multi_hop")
    assert answer_metrics("generic", gold, "kites, oars, maps")["f1"] == 0.5


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("She left. Dr. Oh didn't.", "she left . dr. oh did n't ."),
        ('Ann\'s "Big Map" costs $1,200.50!', "ann 's `` big map '' costs $ 1,200.50 !"),
        ("J. Oh (6:30), cannot...", "j. oh ( 6:30 ) , can not ..."),
    ],
)
def test_treebank_tokens(text, tokens):
    assert treebank_tokens(text) == tokens.split()


def test_an_unknown_extra_metric_suggests_the_right_one():
    with pytest.raises(InputError, match="Did you mean 'meteor'"):
        check_extra_metrics(["metor"])


def test_meteor_without_wordnet_gives_the_command(monkeypatch):
    from nltk.corpus.reader import CorpusReader
    from nltk.corpus.util import LazyCorpusLoader

    monkeypatch.setattr("nltk.data.path", [])
    monkeypatch.setattr("nltk.corpus.wordnet", LazyCorpusLoader("wordnet", CorpusReader))
    similarity._load_meteor.cache_clear()
    with pytest.raises(InputError, match=r"python -m nltk\.downloader wordnet"):
        check_extra_metrics(["meteor"])


def test_meteor_matches_synonyms():
    try:
        check_extra_metrics(["meteor"])
    except InputError:
        pytest.skip("WordNet is not installed.")
    gold = Gold("a car", "other")
    scores = [answer_metrics("generic", gold, t, ["meteor"])["meteor"] for t in ("a auto", "a hat")]
    assert scores[0] > scores[1]


@pytest.mark.slow
def test_sbert_sees_meaning_that_words_miss():
    hub = pytest.importorskip("huggingface_hub")
    if not hub.try_to_load_from_cache(similarity.SBERT_MODEL, "config.json"):
        pytest.skip("all-MiniLM-L6-v2 has not been downloaded.")
    gold = Gold("a small boat", "other")
    same, near, far, empty = (
        answer_metrics("generic", gold, text, ["sbert"])["sbert"]
        for text in ("a small boat", "one little ship", "tax returns", "")
    )
    assert 1 >= same > near > far >= empty == 0


@pytest.mark.parametrize("protocol", ["generic", "longmemeval"])
@pytest.mark.parametrize(
    ("prediction", "answer"),
    [
        ("175 kg", "1.75 kg"),
        ("75 kg", "1.75 kg"),
        ("15 kg", "1,5 kg"),
        ("3 points", "-3 points"),
        ("$60 left", "-$60 left"),
        ("34 cup", "3/4 cup"),
        ("4/3 cup", "3/4 cup"),
        ("46 weeks", "4-6 weeks"),
        ("715 sharp", "7:15 sharp"),
        ("5 ml", ".5 ml"),
        ("3度", "-3度"),
    ],
)
def test_another_number_is_another_word(protocol, prediction, answer):
    scores = answer_metrics(protocol, Gold(answer, "other"), prediction)
    assert scores["f1"] == scores["f1_set"] == scores["rougeL"] == 0.5


@pytest.mark.parametrize(
    ("prediction", "answer"),
    [
        ("€1,200.50", "€1200.5"),
        ("$9.00.", "$9"),
        ("0.5 ml", ".5 ml"),
        ("07:15", "7:15"),
        ("1½ cups", "1 1/2 cups"),
        ("4 \u2013 6 weeks", "4-6 weeks"),
        ("\u22123 points", "-3 points"),
        ("\u20133 points", "-3 points"),
        ("D\u2019Arcy\u2019s", "D'Arcy's"),
        ("«Heron»…", "Heron"),
        ("Heron—her boat", "Heron, her boat"),
        ("B\u201152", "B52"),
        ("3 May 2021 - 9 May 2021", "3 May 2021, 9 May 2021"),
        ("2020—3 years ago", "2020, 3 years ago"),
        ("2019 - 2021", "2019-2021"),
        ("2019\u201321 season", "2019-21 season"),
        *((f"Jean{dash}Luc", "Jean-Luc") for dash in "\u2010\u2011\u2012\u2013\u2014\u2212"),
    ],
)
def test_another_way_to_write_the_same_scores_in_full(prediction, answer):
    assert answer_metrics("generic", Gold(answer, "other"), prediction)["f1"] == 1
    assert answer_metrics("generic", Gold(prediction, "other"), answer)["f1"] == 1


@given(st.text("ab 015.,:/-$½—“", max_size=12), st.text())
def test_a_text_matches_itself_and_any_other_is_scored(text, other):
    gold = Gold(f"kite {text}", "other")
    assert answer_metrics("generic", gold, gold.answer)["f1"] == 1
    assert 0 <= answer_metrics("generic", gold, other)["f1"] <= 1


@pytest.mark.parametrize("quoted", ["“Grey Heron”", "\u2018Grey Heron\u2019", '"Grey Heron"'])
def test_quotation_marks_move_no_metric(quoted):
    assert set(answer_metrics("generic", Gold("Grey Heron", "other"), quoted).values()) == {1}


def test_a_power_is_no_further_digit():
    assert answer_metrics("generic", Gold("10²", "other"), "102")["f1"] == 0


def test_locomo_keeps_its_official_reading_of_punctuation():
    assert locomo_metrics("175 kg", "1.75 kg", 4)["f1"] == 1
    assert locomo_metrics("“Heron”", "Heron", 4)["f1"] == 0

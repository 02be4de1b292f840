import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.core.errors import InputError, ItemError
from memory_toolkits.core.types import Gold, Query, Question
from memory_toolkits.datasets.protocols import built_in_rules
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.scoring.judge import Judge, read_mark, read_verdict

QUESTION = Question("q1", Query("Which boat?"), Gold("the Tern", "multi-session"))
WORDS = {"correct": True, "yes": True, "incorrect": False, "wrong": False, "no": False}


def asking(*query):
    return Question("q", Query(*query), Gold("", ""))


def load(protocol, folder=None):
    return built_in_rules(protocol).load_prompts(folder)


def judge(chat, prompts, question, answer):
    return Judge(chat.ask, prompts, question, answer).verdict()


@pytest.fixture
def chat(server):
    with Gateway() as gateway, Scope(gateway) as scope:
        yield ChatModel(scope, Models().resolve("gpt-4o-mini"))


@given(
    st.sampled_from(list(WORDS)),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(["@", "@.", "**@**", '"@"', '{"label": "@"}', '{"why": "no", "Label": "@"}']),
    st.sampled_from(
        ["@", " @\n", "```@```", "```\n@\n```", "```@\n```", "```json\n@\n```", "```text\n@\n```"]
    ),
)
def test_readable_verdicts(word, case, form, fence):
    reply = fence.replace("@", form.replace("@", case(word)))
    assert read_verdict(reply) == WORDS[word]


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "not correct",
        "Yes, it is wrong.",
        "correctly",
        "yes/no",
        '{"label": "partly correct"}',
        '{"verdict": "CORRECT"}',
        '{"correct": 0}',
        '{"correct": ""}',
        '{"label": null}',
        '{"label": "CORRECT", "label": "WRONG"}',
        '{"label": "CORRECT"',
        '{"correct":',
        '{"label": "CORRECT"} or rather {"label": "WRONG"}',
        '{"example": {"label": "CORRECT"}}',
    ],
)
def test_unreadable_verdicts(reply):
    with pytest.raises(ValueError, match="not a verdict"):
        read_verdict(reply)


@pytest.mark.parametrize(
    "reply",
    [
        'The {dates} differ, so it is not correct. {"label": "WRONG"}',
        '```json\n{"label": "WRONG"}\n```\nYes, it names another boat.',
        '{"label": "WRONG"} Once more: {"label": "wrong"}',
    ],
)
def test_a_sentence_beside_one_label_changes_nothing(reply):
    assert read_verdict(reply) == 0


def test_marks_are_whole_or_half():
    replies = ['{"reason": "x", "score": 0.5}', 'So: {"Score": "1.0"}', "0", "```\n.5\n```"]
    assert list(map(read_mark, replies)) == [0.5, 1, 0, 0.5]
    for reply in ['{"score": 0.7}', '{"score": true}', '{"score": 1} {"score": 0}', "1 of 2", ""]:
        with pytest.raises(ValueError, match="not a score"):
            read_mark(reply)


def test_the_judge_asks_by_schema_at_temperature_0(chat, server):
    server.reply = lambda body: {"label": "WRONG"}
    assert not judge(chat, load("locomo"), QUESTION, "the Gull")
    [request] = server.requests
    schema = request.body["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["label"]["enum"] == ["CORRECT", "WRONG"]
    assert request.body["temperature"] == 0
    assert all(text in request.prompt for text in ("Which boat?", "the Tern", "the Gull", "JSON"))


def test_an_unreadable_verdict_is_asked_again_and_then_fails(chat, server):
    server.reply = lambda body: "Hard to say, but probably correct"
    with pytest.raises(ItemError, match="unreadable_reply"):
        judge(chat, load("locomo"), QUESTION, "the Gull")
    assert len(server.requests) == 3


def test_a_yes_or_no_prompt_with_bare_braces_is_sent_as_it_is(chat, server, tmp_path):
    (tmp_path / "longmemeval_judge.txt").write_text("Q {} A {} R {}\r\nYes or no?", "utf-16")
    server.reply = lambda body: "Yes."
    assert judge(chat, load("longmemeval", tmp_path), QUESTION, "{}")
    assert server.requests[0].prompt == "Q Which boat? A the Tern R {}\nYes or no?"
    assert "response_format" not in server.requests[0].body


@pytest.mark.parametrize(
    ("protocol", "category", "abstention", "rule"),
    [
        ("locomo", "temporal", False, "leniently"),
        ("locomo", "adversarial", True, "false premise"),
        ("longmemeval", "single-session-assistant", False, "every step"),
        ("longmemeval", "temporal-reasoning", False, "off by one"),
        ("longmemeval", "knowledge-update", False, "current value"),
        ("longmemeval", "single-session-preference", False, "rubric"),
        ("longmemeval", "knowledge-update", True, "cannot be answered"),
        ("generic", "knowledge-update", False, "equivalent"),
        ("generic", "other", True, "cannot be answered"),
    ],
)
def test_each_question_gets_its_datasets_rule(protocol, category, abstention, rule):
    question = Question("q", Query("?"), Gold("x", category, abstention=abstention))
    [prompt] = built_in_rules(protocol).judge_prompts(load(protocol), question, "y")
    assert rule in prompt


@pytest.mark.parametrize("protocol", ["locomo", "longmemeval", "generic"])
def test_the_context_comes_first_and_the_date_only_where_known(protocol):
    prompts = load(protocol)
    dated = prompts.answer_prompt("MEMORIES", asking("Which?", datetime(2024, 3, 9)))
    assert dated.index("MEMORIES") < dated.index("9 March 2024") < dated.index("Which?")
    assert "Date of" not in prompts.answer_prompt("MEMORIES", asking("Which?"))


@given(
    st.lists(st.sampled_from(["{question}", "{context}", "{", "}", "\\1", "\n", "$x"])).map("".join)
)
def test_placeholders_in_users_text_stay_text(text):
    prompts = load("locomo")
    frame = prompts.answer_prompt("@", asking("@"))
    assert prompts.answer_prompt(text, asking(text)) == frame.replace("@", text)


def test_a_replacement_changes_only_its_own_digest(tmp_path):
    example = json.dumps({"reply": {"a": 1}})
    (tmp_path / "locomo_answer.txt").write_text("{{ context }} {question} " + example)
    ours, theirs = load("locomo"), load("locomo", tmp_path)
    assert theirs.answer_prompt("C", asking("Q")) == f"C Q {example}"
    assert ours.answer_digest != theirs.answer_digest
    assert ours.judge_digest == theirs.judge_digest


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("locomo_answer.txt", "{contxt} {question}", "Did you mean 'context'"),
        ("locomo_answer.txt", "{context} {question} {gold_answer}", "not a placeholder"),
        ("locomo_judge.txt", "{question} {gold_answer}", "lacks {generated_answer}"),
        ("locomo_anwser.txt", "", "Did you mean 'locomo_answer.txt'"),
        ("generic_answer.txt", "{context} {question}", "replaces no prompt of this dataset"),
    ],
)
def test_a_faulty_replacement_is_refused_on_loading(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load("locomo", tmp_path)

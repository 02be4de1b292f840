"""Masking, and the audit trail."""

import importlib.util

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits import backfill
from memory_toolkits.live.redaction import mask
from tests.support.live import SETTINGS, files_holding, live_reply, serving

needs_extra = pytest.mark.skipif(
    not importlib.util.find_spec("stdnum"), reason="the redact extra is not installed"
)
TEXT = "My greyhound sitter writes from mira@example.org and answers +44 20 7946 0958."
MASKED = "My greyhound sitter writes from [EMAIL] and answers [PHONE]."
FOUND = {
    "[EMAIL]": ["jörg.o'neil+x@exämple.co.uk", "ADA@EXAMPLE.ORG"],
    "[PHONE]": [
        "+44 20 7946 0958", "(415) 555-2671", "415.555.2671", "020 7946 0958", "+5511912345678",
        "0176 12345678", "06 12 34 56 78", "+1\u00a0415\u00a0555\u00a02671",
    ],
    "[CARD]": ["4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005"],
    "[ACCOUNT]": ["GB82 WEST 1234 5698 7654 32", "de89370400440532013000"],
    "[SECRET]": [
        "sk-proj-" + "aB3d" * 12, "ghp_" + "a1B2" * 9, "AKIA" + "Q7" * 8,
        "eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2ln-bmF0_dXJl",
        "-----BEGIN RSA PRIVATE KEY-----\nbm90IGEga2V5\n-----END RSA PRIVATE KEY-----",
    ],
}  # fmt: skip
PAIRS = [(mark, text) for mark, texts in FOUND.items() for text in texts]


def assert_no_trace(folder, *servers):
    for trace in ("mira@", "7946"):
        assert not files_holding(folder, trace)
        assert not any(trace in str(sent.body) for each in servers for sent in each.requests)


@needs_extra
@pytest.mark.parametrize(("mark", "text"), PAIRS)
def test_each_kind_is_masked_whole(mark, text):
    assert mask(f"Take {text}, and then {text}.") == f"Take {mark}, and then {mark}."


@needs_extra
@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("My password is hunter22.", "My password is [SECRET]."),
        ('{"api_key": "plain words"}', '{"api_key": [SECRET]}'),
        ("DB_PASSWORD=swordfish", "DB_PASSWORD=[SECRET]"),
        ("postgres://ada:pw@localhost/db", "postgres://ada:[SECRET]@localhost/db"),
        ("Account number: 31926819", "Account number: [ACCOUNT]"),
        ("Call me on 555-0142", "Call me on [PHONE]"),
        ("4111 1111 1111 1111 12/29 cvv 123", "[CARD] 12/29 cvv [SECRET]"),
        ("我的邮箱是ab@example.cn。", "我的邮箱是[EMAIL]。"),
    ],
)
def test_what_is_known_by_its_surroundings(text, masked):
    assert mask(text) == masked


@needs_extra
def test_ordinary_text_stays():
    text = (
        "On 2024-05-08 13:56, or 01.02.2024 10:30, order 48213377 cost $1,299.50. My password is "
        "wrong. The secret is patience. From 2019-2023 I used numpy@1.26.4 and met @ada."
    )
    assert mask(text) == text


@needs_extra
@given(st.lists(st.sampled_from(PAIRS), max_size=4), st.sampled_from([" and ", "\n", "; "]))
def test_findings_do_not_hide_each_other(pairs, between):
    masked = mask(between.join(text for _, text in pairs))
    assert masked == between.join(mark for mark, _ in pairs) == mask(masked)


@needs_extra
@pytest.mark.parametrize("layer", ["AtomMem", "HybridRAG"])
def test_nothing_is_sent_or_stored_and_the_folder_keeps_masking(open_memory, folder, server, layer):
    earlier, memory = open_memory(memory_type=layer), open_memory(memory_type=layer, redact=True)
    assert memory.add(TEXT, speaker="mira@example.org", key="a") == memory.add(TEXT, key="a")
    earlier.add(f"Again: {TEXT}")
    assert MASKED[:30] in memory.recall(TEXT, speaker="mira@example.org").context
    first = memory.messages()[0]
    assert (first.text, first.redacted) == (MASKED, ["email", "phone"])
    assert [entry.redacted for entry in memory.audit_trail()] == [first.redacted] * 3
    assert_no_trace(folder, server)


@needs_extra
def test_the_service_masks_messages_names_queries_and_replies(folder, server):
    pytest.importorskip("fastapi_offline", reason="the server extra is not installed")
    server.reply = lambda body: (
        "Try mira@example.org." if "friendly" in str(body["messages"][0]) else live_reply(body)
    )
    with serving(folder, redact=True) as client:
        client.call("PUT", "ada", "/name", {"speaker": "+44 20 7946 0958"})
        client.say("ada", TEXT)
        message = client.call("POST", "ada", "/chat", {"text": TEXT}).json()
        client.until("ada")
        assert client.call("POST", "ada", "/search", {"query": TEXT}).json()["memories"]
    assert (message["reply"], message["redacted"]) == ("Try [EMAIL].", ["email", "phone"])
    assert_no_trace(folder, server)


@needs_extra
@pytest.mark.parametrize("first", [True, False])
def test_a_log_is_masked_and_never_loaded_twice(open_memory, folder, tmp_path, server, first):
    (log := tmp_path / "log.csv").write_text(f"user_id,role,text\nada,user,{TEXT}")
    assert backfill(log, folder, redact=first, **SETTINGS).remembered == 1
    assert backfill(log, folder, redact=not first, **SETTINGS).remembered == 0
    if first:
        assert_no_trace(folder, server)


def test_the_audit_trail_has_no_text_and_outlasts_erasure(open_memory, folder):
    memory = open_memory("ada-lovelace")
    memory.add("I adopted a greyhound called Biscuit.")
    memory.recall("Which greyhound?")
    memory.forget("F1", dry_run=True)
    memory.forget("F1")
    memory.forget_user()
    assert [(entry.action, entry.ids) for entry in memory.audit_trail()] == [
        ("add", ["M1"]), ("recall", ["F1", "M1"]), ("erase", ["F1", "M1"]), ("erase_user", []),
    ]  # fmt: skip
    assert not files_holding(folder, "greyhound") and not files_holding(folder, "lovelace")
    assert not open_memory("bob").audit_trail()

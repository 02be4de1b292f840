import subprocess
import sys
from collections import Counter

import pytest

from memory_toolkits import FatalError, ItemError, MemtkError
from memory_toolkits.live.queue import STRIKES
from tests.support.atommem_replies import step_of
from tests.support.live import SETTINGS, live_reply
from tests.support.mock_server import Reply, error_reply

pytestmark = pytest.mark.slow

FIRST = "I adopted a greyhound called Biscuit."
SECOND = "The greyhound sleeps under my piano."


def texts(memory):
    return [fact.text.partition(": ")[2] for fact in memory.contents().facts]


def paid_twice(server):
    paid = Counter(str(r.body) for r in server.requests if r.completed and "OK" not in r.prompt)
    return [body for body, count in paid.items() if count > 1]


def fail_where(server, condition):
    server.intercept = lambda request: Reply(fault="500") if condition(request) else None


@pytest.mark.parametrize("survivors", range(7))
def test_an_outage_at_any_call_is_resumed_without_paying_twice(open_memory, server, survivors):
    settings = {"profile_batch_size": 2, "max_concurrency": 1}
    steady, shaken = open_memory("steady", **settings), open_memory("shaken", **settings)
    for text in (FIRST, SECOND):
        steady.add(text, time="2024-05-08")
    shaken.add(FIRST, time="2024-05-08")
    before = shaken.contents().facts
    server.requests.clear()
    fail_where(server, lambda request: len(server.requests) > survivors)

    with pytest.raises(MemtkError):
        shaken.add(SECOND, time="2024-05-08")
    contents = shaken.contents()
    assert (contents.facts, contents.waiting) == (before, 1) and "500" in contents.error

    fail_where(server, lambda request: False)
    shaken.catch_up()
    assert shaken.contents() == steady.contents()
    assert not paid_twice(server)


def test_a_long_outage_never_sets_a_message_aside(open_memory, server):
    memory = open_memory()
    fail_where(server, lambda request: request.route == "embeddings")
    for _ in range(STRIKES + 2):
        with pytest.raises(MemtkError, match="500"):
            memory.add(FIRST, key="once")
    assert (memory.contents().waiting, memory.contents().failed) == (1, [])


def test_the_spend_cap_holds_and_sets_nothing_aside(open_memory, server):
    memory = open_memory(max_cost=0.0005)
    for _ in range(STRIKES + 1):
        with pytest.raises(FatalError, match="spend cap"):
            memory.add(FIRST, key="once")
    assert memory.contents().waiting == 1 and not server.requests
    open_memory(max_cost=1).catch_up()
    assert texts(memory) == [FIRST]


def test_a_hopeless_message_is_set_aside_and_can_be_retried(open_memory, server):
    memory = open_memory()
    fail_where(server, lambda request: "Biscuit" in request.prompt)
    for _ in range(STRIKES - 1):
        with pytest.raises(MemtkError):
            memory.add(FIRST, key="once")
    memory.add(SECOND)
    (failed,) = memory.contents().failed
    assert (failed.text, texts(memory)) == (FIRST, [SECOND]) and "500" in failed.error

    fail_where(server, lambda request: False)
    memory.catch_up(retry_failed=True)
    assert (texts(memory), memory.contents().failed) == ([SECOND, FIRST], [])


def test_a_message_without_a_usable_extraction_is_not_passed_off_as_done(open_memory, server):
    memory = open_memory()
    server.reply = lambda body: "I would rather not."
    with pytest.raises(ItemError, match="M1 was set aside"):
        memory.add(FIRST)
    server.reply = live_reply
    memory.catch_up(retry_failed=True)
    assert texts(memory) == [FIRST]


def test_other_fallbacks_are_counted(open_memory, server):
    server.reply = lambda body: "No." if step_of(body) == "annotate" else live_reply(body)
    open_memory().add(FIRST)
    assert open_memory().contents().fallbacks == {"annotate": 1}


def test_a_refused_key_is_not_quoted_and_is_tried_again(open_memory, server):
    memory = open_memory()
    server.intercept = lambda request: error_reply(401, f"Incorrect API key: {request.key}")
    with pytest.raises(FatalError):
        memory.add(FIRST)
    assert "refused the API key" in memory.contents().error
    assert "sk-test" not in memory.contents().error
    server.intercept = lambda request: None
    memory.add(SECOND)
    assert texts(memory) == [FIRST, SECOND]


def test_two_processes_write_one_user_without_loss(open_memory, server, folder):
    program = (
        "import sys; from memory_toolkits import LiveMemory\n"
        f"memory = LiveMemory({str(folder)!r}, 'ada', duplicate_threshold=1, **{SETTINGS})\n"
        "print(flush=True); input()\n"
        "for n in range(6): memory.add(f'Parcel {sys.argv[1]}{n} has arrived.')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen([sys.executable, "-c", program, name], **pipes) for name in "AB"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    for writer in writers:
        writer.communicate()
        assert writer.returncode == 0

    stored = texts(open_memory())
    for name in "AB":
        expected = [f"Parcel {name}{n} has arrived." for n in range(6)]
        assert [text for text in stored if text in expected] == expected
    assert sum(step_of(request.body) == "extract" for request in server.chats) == 12

"""The journal, usage and the limit on concurrency."""

import itertools
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from memory_toolkits.core.errors import ItemError, WorkspaceError
from memory_toolkits.core.storage import to_json
from memory_toolkits.inference_utils.accounting.usage import first_time_stopwatch
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.journal import JournalWriter, read_journal
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.inference_utils.replies import find_json_object, strict_schema
from memory_toolkits.inference_utils.settings import GatewaySettings
from memory_toolkits.inference_utils.threads import parallel_map, run_ahead
from tests.support.mock_server import MockServer, Reply


def with_chat(journal, action, retry_round=0, **settings):
    with (
        Gateway(GatewaySettings(**settings)) as gateway,
        Scope(gateway, journal=journal, retry_round=retry_round) as scope,
    ):
        return (
            action(ChatModel(scope, Models().resolve("gpt-4o-mini"))),
            scope.usage(),
            gateway.spent.totals(),
        )


def ask(chat, prompt="Hello?", **options):
    return chat.ask(prompt, operation="test", **options)


def number_replies(server):
    numbers = itertools.count()
    server.reply = lambda body: f"reply {next(numbers)}"


def test_a_replay_sends_nothing_and_costs_the_same(server, tmp_path):
    number_replies(server)
    first, usage, spent = with_chat(tmp_path, lambda chat: [ask(chat), ask(chat)])
    again, usage_again, spent_again = with_chat(tmp_path, lambda chat: [ask(chat), ask(chat)])

    assert first == again == ["reply 0", "reply 1"]
    assert len(server.requests) == 2
    assert usage == usage_again == spent
    assert spent_again == []
    assert usage[0].input_tokens == server.totals()["input_tokens"]


def test_the_journal_does_not_depend_on_the_endpoint_or_key(server, tmp_path, monkeypatch):
    first = with_chat(tmp_path, ask)[0]
    with MockServer() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-another-key")
        assert with_chat(tmp_path, ask, request_timeout=5)[0] == first
        assert other.requests == []


def test_equal_requests_from_threads_get_their_own_replies_back(server, tmp_path):
    number_replies(server)
    keys = [str(number) for number in range(20)]

    def ask_each(order):
        return lambda chat: dict(parallel_map(lambda k: (k, ask(chat, key=k)), order, 8))

    assert with_chat(tmp_path, ask_each(keys))[0] == with_chat(tmp_path, ask_each(keys[::-1]))[0]
    assert len(server.requests) == 20


def test_a_failed_item_replays_until_a_new_round_is_granted(server, tmp_path):
    server.reply = lambda body: Reply("")
    for _ in range(2):
        with pytest.raises(ItemError, match="empty_reply"):
            with_chat(tmp_path, ask)
    assert len(server.requests) == 3

    server.reply = lambda body: "mended"
    assert with_chat(tmp_path, ask, retry_round=1)[0] == "mended"
    answer, usage, _ = with_chat(tmp_path, ask)
    assert (answer, usage[0].calls, len(server.requests)) == ("mended", 4, 4)


def test_missing_usage_is_estimated_and_marked(server):
    server.reply = lambda body: Reply("one two three <|endoftext|>", usage={})
    [usage] = with_chat(None, ask)[1]
    assert usage.estimated
    assert usage.input_tokens > 0
    assert usage.output_tokens > 3


def test_a_replayed_call_counts_with_its_first_latency(server, tmp_path):
    server.latency = 0.2
    [usage] = with_chat(tmp_path, ask)[1]
    with first_time_stopwatch() as stopwatch:
        with_chat(tmp_path, ask)
    assert stopwatch.seconds >= usage.seconds > 0


def test_no_more_requests_are_in_flight_than_allowed(server):
    server.latency = 0.03
    prompts = [f"Question {number}" for number in range(30)]
    with_chat(
        None, lambda chat: parallel_map(lambda p: ask(chat, p), prompts, 30), max_concurrency=3
    )
    assert server.most_in_flight == 3


def test_work_that_runs_ahead_lets_other_requests_go_first(server):
    arrived, proceed = threading.Event(), threading.Event()

    def hold_the_first(body):
        arrived.set()
        proceed.wait()

    server.reply = hold_the_first

    def race(chat):
        ahead = threading.Thread(
            target=lambda: list(run_ahead(lambda n: ask(chat, f"ahead {n}"), range(5), 5))
        )
        urgent = threading.Thread(target=ask, args=(chat, "urgent"))
        ahead.start()
        arrived.wait()
        urgent.start()
        while len(chat.scope.gateway.resources.limiter(())._queue) < 5:
            time.sleep(0.01)
        proceed.set()
        ahead.join()
        urgent.join()

    with_chat(None, race, max_concurrency=1)
    assert server.requests[1].prompt == "urgent"


def test_of_work_that_runs_ahead_the_longest_remainder_goes_first(server):
    def race(chat):
        def look_ahead(size):
            list(run_ahead(lambda n: ask(chat, f"{size - n} left"), range(size), size))

        limiter = chat.scope.gateway.resources.limiter(())
        threads = [threading.Thread(target=look_ahead, args=(size,)) for size in (2, 4)]
        with limiter.slot(threading.Event()):
            for thread in threads:
                thread.start()
            while len(limiter._queue) < 6:
                time.sleep(0.01)
        for thread in threads:
            thread.join()

    with_chat(None, race, max_concurrency=1)
    assert [r.prompt for r in server.requests] == [f"{n} left" for n in (4, 3, 2, 2, 1, 1)]


def test_a_map_reports_its_earliest_failure():
    def fail_from_three(number):
        if number >= 3:
            raise ValueError(number)

    with pytest.raises(ValueError, match="3"):
        parallel_map(fail_from_three, range(50), 8)


json_objects = st.dictionaries(
    st.text(), st.recursive(st.text() | st.integers(-9, 9) | st.none(), st.lists, max_leaves=5)
)


@given(st.lists(json_objects, min_size=1, max_size=5), st.data())
@pytest.mark.slow
def test_a_torn_journal_keeps_exactly_its_whole_records(tmp_path_factory, records, data):
    folder = tmp_path_factory.mktemp("journal")
    writer = JournalWriter(folder)
    for record in records:
        writer.append(record)
    writer.close()
    [path] = folder.iterdir()
    content = path.read_bytes()
    kept = data.draw(st.integers(0, len(content)))
    path.write_bytes(content[:kept])

    assert list(read_journal(folder)) == records[: content[: kept + 1].count(b"\n")]


def test_damage_inside_a_journal_is_named(tmp_path):
    writer = JournalWriter(tmp_path)
    writer.append({"text": "first"})
    writer.append({"text": "second"})
    writer.close()
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().replace(b"first", b"fir5t"))
    with pytest.raises(WorkspaceError, match="damaged: line 1"):
        list(read_journal(tmp_path))


@given(json_objects, st.sampled_from(["", "Sure! ", "```json\n", "Use {braces}: "]), st.text())
def test_json_is_found_in_whatever_surrounds_it(value, before, after):
    assert find_json_object(before + to_json(value).decode() + after) == value


def test_a_part_of_cut_off_json_is_not_taken_for_the_reply():
    with pytest.raises(ValueError, match="no JSON object"):
        find_json_object('{"profiles": [{"content": "x"}, {"conte')


def test_schemas_are_strict_at_every_level():
    class Inner(BaseModel):
        title: str = ""

    class Outer(BaseModel):
        items: list[Inner] = []

    inner = strict_schema(Outer)["properties"]["items"]["items"]
    assert inner == {
        "type": "object",
        "properties": {"title": {"type": "string"}},
        "required": ["title"],
        "additionalProperties": False,
    }

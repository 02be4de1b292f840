import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pydantic
import pytest

from memory_toolkits.token_monitor import TokenMonitor
from tests.support.mock_server import Reply, error_reply

HELLO = {"model": "mine", "messages": [{"role": "user", "content": "Say hello to everyone here"}]}
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}


@pytest.fixture
def client(server):
    with openai.OpenAI(api_key="my-own-key", base_url=server.url) as client:
        yield client


def counts(monitor):
    names = ("calls", "input_tokens", "output_tokens", "embedding_tokens")
    return monitor.total().model_dump(include=set(names))


async def async_calls(url):
    async with openai.AsyncOpenAI(api_key="my-own-key", base_url=url) as client:
        await asyncio.gather(*(client.chat.completions.create(**HELLO) for _ in range(2)))
        await client.embeddings.create(model="vectors", input="some words to embed")
        return [
            chunk async for chunk in await client.chat.completions.create(**HELLO, **WITH_USAGE)
        ]


def test_counts_equal_the_servers_and_requests_are_untouched(server, client):
    with TokenMonitor() as monitor:
        client.chat.completions.create(**HELLO)
        list(client.chat.completions.create(**HELLO, **WITH_USAGE))
        client.chat.completions.with_raw_response.create(**HELLO)
        with client.chat.completions.with_streaming_response.create(**HELLO) as response:
            response.parse()
        client.embeddings.create(model="vectors", input=["one text", "another text"])
        client.models.list()
        asyncio.run(async_calls(server.url))
        assert counts(monitor) == server.totals()
    assert counts(monitor) == server.totals()
    assert [(u.model, u.operation, u.calls, u.estimated) for u in monitor.usage()] == [
        ("mine", "generation", 7, False),
        ("vectors", "embed", 0, False),
    ]
    assert server.requests[0].body == HELLO
    assert {request.key for request in server.requests} == {"my-own-key"}


def test_responses_and_cached_tokens(server, client):
    cached = {"prompt_tokens": 50, "completion_tokens": 2}
    cached["prompt_tokens_details"] = {"cached_tokens": 32}
    with TokenMonitor() as monitor:
        reported = client.responses.create(model="mine", input="Say hello").usage
        server.reply = lambda body: Reply("Hello", usage=cached)
        client.chat.completions.create(**HELLO)
    total = monitor.total()
    assert (total.input_tokens, total.cached_input_tokens) == (50 + reported.input_tokens, 32)


def test_missing_usage_is_estimated_and_marked(server, client):
    server.reply = lambda body: "one two three"
    with TokenMonitor() as monitor:
        with monitor.operation("read"):
            list(client.chat.completions.create(**HELLO, stream=True))
        with monitor.operation("unread"):
            client.chat.completions.create(**HELLO, stream=True).close()
    assert [(u.operation, u.calls, u.output_tokens, u.estimated) for u in monitor.usage()] == [
        ("read", 1, 3, True),
        ("unread", 1, 0, True),
    ]
    assert all(usage.input_tokens >= 5 for usage in monitor.usage())


def test_a_retried_call_counts_once_and_a_cut_off_one_counts(server, client):
    class Greeting(pydantic.BaseModel):
        text: str

    replies = iter(
        [error_reply(429, "Wait", **{"retry-after-ms": "1"}), Reply("{", None, "length")]
    )
    server.reply = lambda body: next(replies)
    with TokenMonitor() as monitor, pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(**HELLO, response_format=Greeting)
    assert len(server.requests) == 2
    assert counts(monitor) == server.totals()


def test_monitors_nest_and_keep_to_their_threads(client):
    together = threading.Barrier(2)

    def work(calls):
        with TokenMonitor() as own, ThreadPoolExecutor(2) as pool:
            together.wait()
            list(pool.map(lambda _: client.chat.completions.create(**HELLO), range(calls)))
            together.wait()
        return own.total().calls

    with TokenMonitor() as outer, outer, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, (2, 3))) == [2, 3]
    client.chat.completions.create(**HELLO)
    assert outer.total().calls == 5

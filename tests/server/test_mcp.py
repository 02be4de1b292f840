import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from memory_toolkits import backfill, mcp_server
from tests.support.harness import MODELS
from tests.support.live import SETTINGS, files_holding
from tests.support.logs import LOG
from tests.support.mock_server import Reply

mcp = pytest.importorskip("mcp", reason="the mcp extra is not installed")


def converse(target, talk):
    """On a thread, since a browser's driver may hold this one's event loop."""

    async def connect():
        async with mcp.Client(target) as client:
            await talk(client)

    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, connect()).result()


@pytest.mark.slow
def test_the_sdks_client_recalls_a_backfilled_log_over_stdio(folder):
    backfill(LOG, folder, **SETTINGS)

    async def talk(client):
        async def recall():
            found = await client.call_tool("recall", {"query": "Who runs a bakery in Tilburg?"})
            return {fact["id"]: fact["text"] for fact in found.structured_content["facts"]}

        tools = (await client.list_tools()).tools
        assert {tool.name: tool.input_schema["required"] for tool in tools} == {
            "remember": ["text"], "recall": ["query"], "forget": ["id"],
        }  # fmt: skip
        assert "Tilburg" in (await recall())["F1"]
        assert not (await client.call_tool("forget", {"id": "F1"})).is_error
        assert "F1" not in await recall() and not files_holding(folder, "Tilburg")
        stored = await client.call_tool("remember", {"text": "I collect stamps."})
        assert stored.structured_content["facts"][0]["text"] == "Noor said: I collect stamps."

    arguments = ["-m", "memory_toolkits", "mcp", "--data-dir", str(folder), "--user", "noor"]
    process = {"command": sys.executable, "args": arguments + MODELS, "env": dict(os.environ)}
    converse(mcp.StdioServerParameters(**process), talk)


def test_recall_shows_what_still_waits_and_the_tools_say_what_they_reach(folder, server):
    async def talk(client):
        async def recall():
            return (
                await client.call_tool("recall", {"query": "What do I keep?"})
            ).structured_content

        server.intercept = lambda request: Reply(fault="500")
        await client.call_tool("remember", {"text": "I keep bees."})
        server.intercept = lambda request: None
        found = await recall()
        assert [each["text"] for each in found["unremembered"]] == ["I keep bees."]
        assert "still waiting (1)" in found["note"]
        await client.call_tool("remember", {"text": "I keep goats."})
        found = await recall()
        assert (len(found["facts"]), found["unremembered"], found["note"]) == (2, [], None)

        hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
        assert {
            name: (each.open_world_hint, each.read_only_hint, each.destructive_hint)
            for name, each in hints.items()
        } == {
            "remember": (True, False, False),
            "recall": (True, True, False),
            "forget": (True, False, True),
        }

    converse(mcp_server(folder, "ada", **SETTINGS, retry_seconds=0.05), talk)


def test_an_agent_is_told_why_a_tool_failed(folder, server):
    async def talk(client):
        async def failure(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert result.is_error
            return result.content[0].text

        assert "no fact 'F9'" in await failure("forget", id="F9")
        assert "not blank" in await failure("remember", text=" ")
        server.intercept = lambda request: Reply(fault="500")
        text = await failure("remember", text="I collect stamps.")
        assert "HTTP 500" in text and "do not repeat it" in text

    converse(mcp_server(folder, "ada", **SETTINGS, retry_seconds=0.05), talk)


def test_the_tools_serve_the_layer_that_a_log_was_loaded_into(folder):
    backfill(LOG, folder, memory_type="HybridRAG", **SETTINGS)

    async def talk(client):
        found = await client.call_tool("recall", {"query": "Who runs a bakery in Tilburg?"})
        [source] = [
            m["id"] for m in found.structured_content["memories"] if "Tilburg" in m["content"]
        ]
        cost = await client.call_tool("forget", {"id": source, "dry_run": True})
        assert "rebuild_usd" in cost.content[0].text and files_holding(folder, "Tilburg")
        await client.call_tool("forget", {"id": source})
        assert not files_holding(folder, "Tilburg")

    converse(mcp_server(folder, "noor", **SETTINGS), talk)

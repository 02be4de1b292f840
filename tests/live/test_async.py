"""The async methods, and the LangGraph example that uses them."""

import asyncio
import runpy
from pathlib import Path

import pytest

from memory_toolkits import InputError
from tests.support.live import hold

EXAMPLE = Path(__file__).parents[2] / "examples" / "langgraph_agent.py"


def test_the_loop_and_readers_go_on_while_many_writers_wait(open_memory, server):
    async def use(memory):
        async with memory:
            await memory.aadd("I keep quokkas.")
            arrived, release = hold(server, lambda request: "wombat" in request.prompt)
            adds = [asyncio.create_task(memory.aadd(f"I feed wombat {n}.")) for n in range(34)]
            assert await asyncio.to_thread(arrived.wait, 60)
            assert "quokkas" in (await memory.arecall("What do I keep?")).context
            assert not any(each.done() for each in adds)
            release.set()
            assert len(set(await asyncio.gather(*adds))) == 34
            await memory.aforget("M1")
            with pytest.raises(InputError, match="no message 'M1'"):
                await memory.aforget("M1")
            assert len((await memory.acontents()).memories) == 34

    asyncio.run(use(open_memory(memory_type="NaiveRAG")))


@pytest.mark.slow
def test_the_langgraph_agent_remembers_across_runs(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    for module in ("langgraph", "langchain_openai"):
        pytest.importorskip(module, reason="the langmem extra is not installed")
    server.reply = lambda body: f"Known: {'Biscuit' in str(body['messages'][0])}"
    main = runpy.run_path(str(EXAMPLE))["main"]

    async def talk():
        await main("ada", "I adopted a greyhound called Biscuit.")
        await main("ada", "Which pet do I have?")
        await main("bob", "Which pet do I have?")

    asyncio.run(talk())
    assert capsys.readouterr().out.splitlines() == ["Known: False", "Known: True", "Known: False"]

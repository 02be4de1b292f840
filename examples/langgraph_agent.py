"""A LangGraph agent that recalls before it answers, and remembers afterwards.

python examples/langgraph_agent.py ada "I adopted a greyhound called Biscuit."
python examples/langgraph_agent.py ada "Which pet do I have?"
"""

import asyncio
import sys

from langchain_core.messages import SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from memory_toolkits import LiveMemory


class State(MessagesState):
    known: str


def make_agent(memory, model):
    async def recall(state):
        found = await memory.arecall(state["messages"][-1].text)
        return {"known": found.context}

    async def answer(state):
        known = SystemMessage(f"What the user has told you before:\n{state['known'] or 'Nothing.'}")
        return {"messages": [await model.ainvoke([known, *state["messages"]])]}

    async def remember(state):
        # With the message's id as its key, a step that is run again stores nothing twice.
        said = state["messages"][-2]
        await memory.aadd(said.text, key=said.id)

    steps = StateGraph(State).add_sequence([recall, answer, remember])
    return steps.add_edge(START, "recall").compile()


async def main(user_id, text):
    settings = {"memory_type": "HybridRAG", "embedder": "text-embedding-3-small"}
    # Opening loads the layer's libraries, which takes a moment.
    async with await asyncio.to_thread(LiveMemory, "agent-memories", user_id, **settings) as memory:
        agent = make_agent(memory, ChatOpenAI(model="gpt-6-luna"))
        result = await agent.ainvoke({"messages": [("user", text)]})
    print(result["messages"][-1].text)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

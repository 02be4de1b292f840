"""Scripted replies to LangMem's prompts, derived from their content. They are no model's."""

import ast
import re

from tests.support.memzero_replies import facts_in_each, topic
from tests.support.mock_server import Reply, prompt_of

_STORED = re.compile(r'<instance id=(\S+) schema_type="Memory">\n(.*)\n</instance>')
_TURN = re.compile(r"=+ (?:Human|Ai) Message =+\n\n(.*)\n</(?:session_|convo)", re.DOTALL)
_BETWEEN_TURNS = r"=+ (?:Human|Ai) Message =+|\n(?=(?:\[[^\]]*\] )?\w+: )"


def patch(memory_id, text):
    patches = [{"op": "replace", "path": "/content", "value": text}]
    return "PatchDoc", {"json_doc_id": memory_id, "planned_edits": "Replace.", "patches": patches}


def stored_in(body):
    return {key: ast.literal_eval(one)["content"] for key, one in _STORED.findall(prompt_of(body))}


def reply(body):
    tools = [tool.get("function", {}).get("name") for tool in body.get("tools") or []]
    turn = _TURN.search(prompt_of(body))
    if not (tools and turn):
        return None
    if "search_memory" in tools:
        return Reply(tool_calls=[("search_memory", {"query": turn[1][-200:]})])
    stored, calls = stored_in(body), []
    for fact in facts_in_each(turn[1], _BETWEEN_TURNS) or [turn[1][:160]]:
        old = next((key for key, text in stored.items() if topic(text) == topic(fact)), None)
        stored.pop(old, None)
        if old is None:
            calls.append(("Memory", {"content": fact}))
        elif "no more" in fact and "RemoveDoc" in tools:
            calls.append(("RemoveDoc", {"json_doc_id": old}))
        else:
            calls.append(patch(old, fact))
    return Reply(tool_calls=calls)

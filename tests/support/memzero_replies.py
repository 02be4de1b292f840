"""Scripted replies to Mem0's prompts, derived from their content. They are no model's."""

import ast
import re
import zlib

from tests.support.mock_server import Reply

_SAID = re.compile(r"(?:\[[^\]]*\] )?([^:\n]{1,40}): (.*)", re.DOTALL)


def speaker_and_text(message):
    said = _SAID.match(message.strip())
    return said.groups() if said else ("", message)


def facts_in(message):
    """The first two sentences of some length, each under its speaker's name."""
    speaker, text = speaker_and_text(message)
    sentences = [s.strip() for s in re.split(r"[.!?\n]+", text) if len(s.split()) >= 3]
    return [f"{speaker} says {sentence[:160]}" for sentence in sentences[:2]]


def facts_in_each(messages, separator=r"\n(?:user|assistant): "):
    return [fact for message in re.split(separator, messages) for fact in facts_in(message)]


def topic(fact):
    """Facts that begin with the same five words are about the same thing."""
    return fact.lower().split()[:5]


def _actions(prompt):
    *listed, new = re.findall(r"```\n\s*(\[.*\])\n\s*```", prompt)
    stored = ast.literal_eval(listed[-1]) if "is the current content" in prompt else []
    for fact in ast.literal_eval(new):
        old = next((memory for memory in stored if topic(memory["text"]) == topic(fact)), None)
        if old is None:
            yield {"id": "new", "text": fact, "event": "ADD"}
            continue
        stored.remove(old)
        event = "NONE" if old["text"] == fact else "DELETE" if "no more" in fact else "UPDATE"
        yield {"id": old["id"], "text": fact, "event": event, "old_memory": old["text"]}


def _entities(message):
    speaker, text = speaker_and_text(message)
    longest = sorted(dict.fromkeys(re.findall(r"[A-Za-z]{4,}", text)), key=len, reverse=True)
    return [speaker, *longest[:2]] if speaker else longest[:4]


def _graph_reply(tool, prompt):
    if tool == "extract_entities":
        entities = [{"entity": name, "entity_type": "thing"} for name in _entities(prompt)]
        return Reply(tool_calls=[(tool, {"entities": entities})])
    if tool == "establish_relationships":
        source, *others = _entities(prompt.partition("Text: ")[2]) or [""]
        relations = [
            {"source": source, "relationship": f"r{zlib.crc32(o.encode()) % 3}", "destination": o}
            for o in others
        ]
        return Reply(tool_calls=[(tool, {"entities": relations})])
    stored, _, new = prompt.partition("New Information: ")
    outdated = [
        (tool, {"source": source, "relationship": relationship, "destination": destination})
        for source, relationship, destination in re.findall(r"(\S+) -- (\S+) -- (\S+)", stored)
        if "no more" in new and destination in new.lower()
    ]
    return Reply(tool_calls=outdated) if outdated else "Nothing is outdated."


def reply(body):
    messages = body.get("messages") or [{}]
    first, last = str(messages[0].get("content")), str(messages[-1].get("content"))
    tool = (body.get("tools") or [{}])[0].get("function", {}).get("name")
    if tool in ("extract_entities", "establish_relationships", "delete_graph_memory"):
        return _graph_reply(tool, last)
    if first.startswith("You are a Personal Information Organizer"):
        return {"facts": facts_in_each(last.partition(": ")[2])}
    if first.startswith("You are a smart memory manager"):
        return {"memory": list(_actions(last))}
    if new := re.search(r"## New Messages\n\w+: (.*)\n## Observation Date", last, re.DOTALL):
        return {"memory": [{"text": fact} for fact in facts_in_each(new[1])]}
    return None

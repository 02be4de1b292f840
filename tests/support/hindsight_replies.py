"""Scripted replies to Hindsight's prompts, derived from their content. They are no model's."""

import re

from tests.support.memzero_replies import facts_in


def reply(body):
    messages = body.get("messages") or [{}]
    first, last = str(messages[0].get("content")), str(messages[-1].get("content"))
    if "fact_type" in first and "fact_kind" in first:
        lines = re.split(r"\n(?:Text|Content):\n", last)[-1].splitlines()
        blank = dict.fromkeys(("when", "where", "who", "why"), "N/A") | {"fact_type": "world"}
        said = [fact for line in lines for fact in facts_in(line)[:1]]
        return {"facts": [blank | {"what": fact, "entities": fact.split()[:1]} for fact in said]}
    if "### New facts" in last:
        facts = re.findall(r"^\[(F\d+)\] (.*?)(?: \(\w+=.*)?$", last, re.MULTILINE)
        new = {"about": "it", "kind": "lasting", "existing": [], "adds": "yes"}
        return {"facts": [new | {"fact_id": id, "new": [f"Seen: {text}"]} for id, text in facts]}
    if "_DedupDecision" in first:
        return {"action": "keep"}
    return None

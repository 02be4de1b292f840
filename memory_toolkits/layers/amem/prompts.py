"""A-MEM's three prompts. Instructions come first, so that servers can cache them."""

from dataclasses import replace

from memory_toolkits.layers.amem.notes import Note
from memory_toolkits.layers.amem.replies import STRENGTHEN, UPDATE_NEIGHBOR

# It has no worked example: a small model stores the example in place of the turn.
DESCRIBE = """\
You index one message of a conversation so that it can be found later. Do not answer the message.
Reply with one JSON object:
- "keywords": a list of 3 to 6 distinct, specific terms from the message, most important first. \
No speaker names, dates or times.
- "context": one sentence in the third person: what the message is about, the point it makes \
and its purpose.
- "tags": a list of 3 to 6 distinct, broad labels for its subject area and the sort of message \
it is."""

_EVOLVE = """\
You keep a network of notes about a conversation. You are shown the stored notes nearest to a new \
note, its neighbours, and then the new note. Decide whether it relates to them closely enough to \
change anything.
Reply with one JSON object:
- "should_evolve": true or false. If false, leave every list empty.
- "actions": a list of what to do: {actions}.
{fields}
Tags are broad topics of one or two words. They serve later search and grouping."""

_ACTIONS = {
    STRENGTHEN: '"strengthen" links the new note to related neighbours and revises its tags',
    UPDATE_NEIGHBOR: '"update_neighbor" revises neighbours in the light of the new note',
}
_FIELDS = {
    STRENGTHEN: """\
- "connections": a list of the labels of the neighbours to link to.
- "tags": the revised list of tags of the new note.""",
    UPDATE_NEIGHBOR: """\
- "neighbor_contexts": a list with each neighbour's context, in the order shown. A context is \
one sentence in the third person about that neighbour's own content.
- "neighbor_tags": a list with a list of tags for each neighbour, in the order shown.
A neighbour that needs no change gets its present context and tags back.""",
}

REWRITE = """\
You turn a question into search terms for a store of notes about a conversation. Do not answer it.
Reply with one JSON object:
- "keywords": a list of a few terms: the names, things and events that the question asks about."""


def evolve_instructions(actions: list[str]) -> str:
    return _EVOLVE.format(
        actions="; ".join(_ACTIONS[action] for action in actions),
        fields="\n".join(_FIELDS[action] for action in actions),
    )


def excerpt(content: str, limit: int | None) -> str:
    return content if limit is None or len(content) <= limit else f"{content[:limit]} […]"


def describe_input(content: str, limit: int | None) -> str:
    return f"Message:\n{excerpt(content, limit)}"


def evolve_input(note: Note, neighbors: dict[str, Note], limit: int | None) -> str:
    blocks = [f"Neighbours: {len(neighbors)}"]
    for label, neighbor in neighbors.items():
        shortened = replace(neighbor, content=excerpt(neighbor.content, limit))
        blocks.append(f"Neighbour {label}\n{shortened.shown}")
    untagged = replace(note, content=excerpt(note.content, limit), tags=[])
    return "\n\n".join([*blocks, f"New note\n{untagged.text}"])


def rewrite_input(question: str) -> str:
    return f"Question:\n{question}"

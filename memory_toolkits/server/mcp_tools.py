"""One user's live memory as MCP tools. Their docstrings are what an agent reads."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, Unpack

from pydantic import BaseModel, Field

from memory_toolkits.core.errors import InputError, ItemError, MemtkError, import_extra
from memory_toolkits.core.options import showing
from memory_toolkits.core.plugins import own_version
from memory_toolkits.live.folder import DEFAULT_LAYER
from memory_toolkits.live.library import LiveMemory
from memory_toolkits.live.queue import describe
from memory_toolkits.live.views import Fact, Memory
from memory_toolkits.planning.commands import Mcp

if TYPE_CHECKING:
    from mcp.server import MCPServer

    from memory_toolkits.core import keywords

_INSTRUCTIONS = (
    "Long-term memory of this user. Call recall before you answer anything that depends on "
    "earlier conversations, and remember when the user tells you something worth keeping."
)
_MOST_UNREMEMBERED = 10
_CHARACTERS_OF_EACH = 2000


class ShownFact(BaseModel):
    id: str
    text: str
    said_on: str

    @classmethod
    def of(cls, fact: Fact) -> "ShownFact":
        return cls(id=fact.id, text=fact.text, said_on=fact.recorded)


class Remembered(BaseModel):
    id: str = Field(description="The message's.")
    facts: list[ShownFact]


class ShownMessage(ShownFact):
    speaker: str


class Found(BaseModel):
    context: str = Field(description="What was found, with its speakers and dates.")
    memories: list[Memory] = Field(description="The same, with the ids of the messages behind it.")
    facts: list[ShownFact]
    profiles: list[str]
    unremembered: list[ShownMessage] = Field(description="The latest that cannot be searched yet.")
    note: str | None = Field(description="Says what the search could not cover.")


def _found(memory: LiveMemory, query: str) -> Found:
    left = memory.unremembered()  # First, so that no message is in neither.
    found, note = memory.recall(query, time=datetime.now()), None
    shown = [
        ShownMessage(
            id=each.id,
            text=each.text[:_CHARACTERS_OF_EACH],
            said_on=f"{each.time:%Y-%m-%d}",
            speaker=each.speaker,
        )
        for each in left[-_MOST_UNREMEMBERED:]
    ]
    if left:
        waiting = sum(each.state == "waiting" for each in left)
        note = (
            f"The search leaves out messages that are still waiting ({waiting}) or were set aside "
            f"({len(left) - waiting}). `unremembered` has the latest {len(shown)}, which may "
            "correct what was found."
        )
    if found.rebuilding:
        note = f"{note or ''} Some memories are missing while they are rebuilt.".strip()
    return Found(
        context=found.context,
        memories=found.memories,
        facts=list(map(ShownFact.of, found.facts)),
        profiles=[profile.content for profile in found.profiles],
        unremembered=shown,
        note=note,
    )


@showing(Mcp)
def mcp_server(
    data_dir: str | os.PathLike[str], user: str, **settings: "Unpack[keywords.McpServer]"
) -> "MCPServer[Any]":
    """The SDK's server, whose `run()` serves stdio. `settings` are `LiveMemory`'s."""
    import_extra("mcp", "mcp")
    from mcp.server import MCPServer
    from mcp.types import ToolAnnotations

    memory = LiveMemory(data_dir, user, **settings)
    has_facts = memory.memory_type == DEFAULT_LAYER
    server: MCPServer[Any] = MCPServer(
        "memory-toolkits", instructions=_INSTRUCTIONS, version=own_version(), log_level="WARNING"
    )

    def tool(*, reads: bool = False, erases: bool = False) -> Callable[[Callable[..., Any]], Any]:
        """Each may call a hosted model: erasing does so to rebuild."""
        hints = ToolAnnotations(
            read_only_hint=reads,
            destructive_hint=erases,
            idempotent_hint=reads or erases,
            open_world_hint=True,
        )
        return server.tool(annotations=hints)

    @tool()
    def remember(text: str) -> Remembered:
        """Store something that the user said, in their own words. Returns its id and any facts."""
        with _errors_shown(" The text is stored and will be remembered later: do not repeat it."):
            message_id = memory.add(text)
            known = memory.contents().facts if has_facts else []
        facts = [fact for fact in known if message_id in fact.source_ids]
        return Remembered(id=message_id, facts=list(map(ShownFact.of, facts)))

    @tool(reads=True)
    def recall(query: str) -> Found:
        """Find what is known of the user that bears on a question, best first, with its ids.

        Messages that cannot be searched yet come back under `unremembered`.
        """
        with _errors_shown():
            return _found(memory, query)

    @tool(erases=True)
    def forget(id: str, dry_run: bool = False) -> str:
        """Erase a message (`id` is like M7) or a fact (like F3) for good.

        All that was derived from it goes too, with the chat replies since then. Rebuilding the
        rest may cost money: `dry_run` erases nothing, and says how much.
        """
        with _errors_shown():
            erased = memory.forget(id.strip().upper(), dry_run=dry_run)
        return (
            f"Erasing {id} would take {erased.model_dump_json()}"
            if dry_run
            else f"{id} is forgotten."
        )

    return server


@contextmanager
def _errors_shown(after_an_outage: str = "") -> Iterator[None]:
    """The SDK tells the agent the cause of a `ToolError` only."""
    from mcp.server.mcpserver.exceptions import ToolError

    try:
        yield
    except (InputError, ItemError, OSError) as error:
        raise ToolError(describe(error)) from None
    except MemtkError as error:
        raise ToolError(describe(error) + after_an_outage) from None

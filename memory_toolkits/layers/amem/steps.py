"""A-MEM's settings, and the three things that it asks of its model. A failure is a fallback."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, SecretStr, model_validator

from memory_toolkits.core.errors import TOO_LONG, ItemError
from memory_toolkits.core.types import Turn
from memory_toolkits.inference_utils.endpoints import one_pair
from memory_toolkits.layers.amem import prompts
from memory_toolkits.layers.amem.notes import Note
from memory_toolkits.layers.amem.replies import (
    STRENGTHEN,
    UPDATE_NEIGHBOR,
    NoteDescription,
    NoteEvolution,
    NoteQuery,
    evolution_schema,
)
from memory_toolkits.layers.interface.config import Affects, setting
from memory_toolkits.layers.interface.prompt_files import PromptedConfig
from memory_toolkits.layers.interface.services import Services


class AMemConfig(PromptedConfig):
    prompts_subfolder = "amem"
    prompt_names = ("describe", "evolve", "rewrite")

    neighbors: int = setting(5, "How many notes `evolve` is shown.", ge=1)
    evo_threshold: int = setting(100, "How many evolutions pass between consolidations.", ge=1)
    generate_links: bool = setting(True, "`evolve` may link the new note and replace its tags.")
    update_neighbors: bool = setting(True, "`evolve` may rewrite the neighbours.")
    temperature: float = setting(
        0.7,
        "For `describe` and `evolve`, as the authors ran them. `rewrite_query` uses 0.",
        ge=0,
        le=2,
    )
    max_tokens: int = setting(1000, "The longest reply.", ge=1)
    max_turn_chars: int | None = setting(
        None, "Prompts show only this much of a turn. Use 1000 for a window of 4,096 tokens.", ge=40
    )

    rewrite_query: Annotated[bool, Affects.SEARCH] = setting(
        True, "Search by the model's terms instead of the question."
    )
    expand_links: Annotated[bool, Affects.SEARCH] = setting(True, "Also return linked notes.")

    # The LightMem toolkit's keys: the first two are for embeddings, and it never reads the third.
    api_key: Annotated[SecretStr | None, Affects.NOTHING] = setting(
        None, "LightMem's name for `embedding_api_key`."
    )
    base_url: Annotated[str | None, Affects.NOTHING] = setting(
        None, "LightMem's name for `embedding_base_url`."
    )
    query_limit: Annotated[int | None, Affects.NOTHING] = setting(
        None, "A key of LightMem's, which has no effect there or here."
    )

    @model_validator(mode="before")
    @classmethod
    def _toolkit_endpoint_embeds(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        names = ("base_url", "api_key")
        ours, theirs = (
            [values.get(prefix + name) or "" for name in names] for prefix in ("embedding_", "")
        )
        address, key = one_pair((str(ours[0]), ours[1]), (str(theirs[0]), theirs[1]))
        found = {"embedding_base_url": address, "embedding_api_key": key}
        return values | {name: value for name, value in found.items() if value}

    @property
    def evolves(self) -> bool:
        return self.generate_links or self.update_neighbors

    def uses_llm(self, stage: Literal["construction", "search"]) -> bool:
        return stage == "construction" or self.rewrite_query


ReplyT = TypeVar("ReplyT", bound=BaseModel)

DESCRIBE, EVOLVE, REWRITE = "describe", "evolve", "rewrite_query"

# Six such excerpts, their descriptions and a full reply fit a window of 4,096 tokens.
EXCERPT_CHARS = 1000


def allowed_actions(config: AMemConfig) -> list[str]:
    return [STRENGTHEN] * config.generate_links + [UPDATE_NEIGHBOR] * config.update_neighbors


def labelled(neighbors: list[Note]) -> dict[str, Note]:
    return {f"N{rank}": note for rank, note in enumerate(neighbors, 1)}


class Steps:
    def __init__(self, config: AMemConfig, services: Services) -> None:
        self._config = config
        self._services = services

    def describe(self, turn: Turn) -> Note:
        """The turn as a note that has no id yet."""
        note = Note("", turn.id, turn.spoken, turn.time)
        reply = self._ask(
            DESCRIBE,
            NoteDescription,
            [note],
            partial(prompts.describe_input, note.content),
            system=self._config.replaced_prompts.get("describe", prompts.DESCRIBE),
        )
        if reply:
            note.keywords, note.context, note.tags = reply.keywords, reply.context, reply.tags
        return note

    def evolve(self, note: Note, neighbors: dict[str, Note]) -> NoteEvolution | None:
        actions = allowed_actions(self._config)
        return self._ask(
            EVOLVE,
            NoteEvolution,
            [note, *neighbors.values()],
            partial(prompts.evolve_input, note, neighbors),
            system=self._config.replaced_prompts.get(
                "evolve", prompts.evolve_instructions(actions)
            ),
            schema=evolution_schema(list(neighbors), actions),
        )

    def rewrite(self, question: str) -> str:
        try:
            reply = self._services.llm.ask_json(
                prompts.rewrite_input(question),
                NoteQuery,
                operation=REWRITE,
                system=self._config.replaced_prompts.get("rewrite", prompts.REWRITE),
                max_tokens=self._config.max_tokens,
            )
        except ItemError as error:
            self._services.record_fallback("rewrite_failed", question, str(error))
            return question
        return ", ".join(reply.keywords)

    def _ask(
        self,
        operation: str,
        reply_type: type[ReplyT],
        shown: list[Note],
        prompt: Callable[[int | None], str],
        **options: Any,
    ) -> ReplyT | None:
        """Ask about `shown[0]`. If the model's window is too small, ask again with excerpts."""
        turn_id = shown[0].source_id
        longest = max(len(note.content) for note in shown)
        for limit in self._limits(longest):
            try:
                reply = self._services.llm.ask_json(
                    prompt(limit),
                    reply_type,
                    operation=operation,
                    key=turn_id,
                    temperature=self._config.temperature,
                    max_tokens=self._config.max_tokens,
                    **options,
                )
            except ItemError as error:
                failure = error
                if error.kind in TOO_LONG:
                    continue
                break
            if limit < longest:
                detail = f"{operation} saw the first {limit} characters of each turn"
                self._services.record_fallback("prompt_shortened", turn_id, detail)
            return reply
        self._services.record_fallback(f"{operation}_failed", turn_id, str(failure))
        return None

    def _limits(self, longest: int) -> Iterable[int]:
        first = min(longest, self._config.max_turn_chars or longest)
        return [first, EXCERPT_CHARS] if first > EXCERPT_CHARS else [first]

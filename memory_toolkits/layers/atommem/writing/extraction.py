"""Construction, step 1: turn a message into atomic facts, by a model or from a facts file."""

import os
import re
import textwrap
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, SecretStr, model_validator

from memory_toolkits.core.errors import InputError, ItemError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.types import Turn, spell_day
from memory_toolkits.inference_utils.endpoints import one_pair
from memory_toolkits.layers.atommem.asking import Asker, list_of, record, text_of
from memory_toolkits.layers.atommem.prompts import NAMES, load_prompt, prompt_digests
from memory_toolkits.layers.atommem.writing.facts_file import facts_path, folder_digest, read_facts
from memory_toolkits.layers.atommem.writing.trained import (
    CARD_FILE,
    Card,
    count_seen,
    read_card,
    weights_digest,
)
from memory_toolkits.layers.interface.config import Affects, setting
from memory_toolkits.layers.interface.forecast import Workload, chat_usage
from memory_toolkits.layers.interface.prompt_files import PromptedConfig
from memory_toolkits.layers.interface.services import Services

_MAIN = ("ATOMMEM_",)
_EXTRACTOR = ("ATOMMEM_FACT_EXTRACTOR_", "ATOMMEM_FACT_EXECUTOR_")
_KEY_VARIABLES = {"llm": f"{_MAIN[0]}API_KEY", "extractor": f"{_EXTRACTOR[0]}API_KEY"}


FACT_TOKENS = 22  # A typical fact, for forecasts.
_FACT_CHARACTERS = 300
_TRAINED_REPLY_TOKENS = 192
_ROOM_FACTORS = (1, 4, 16)  # On both limits of a reply: the number of facts and their length.
_QUESTION = re.compile(
    r"(who|what|when|where|why|how|which|do|does|did|is|are|have|has|can|could|would)\b.*\?",
    re.IGNORECASE,
)
# No statement starts so, whereas "What Ada reads is" and "Can likes" do.
_INVERTED = re.compile(
    r"(Wh[a-z]+|How)( [a-z]+){0,2} (do|does|did|is|are|was|were|has|have|will|would) "
    r"|(Does|Did|Is|Are|Has|Could|Would) "
)


class ExtractionConfig(PromptedConfig):
    """Where facts come from."""

    prompts_subfolder = "atommem"
    prompt_names = NAMES

    facts_dir: Annotated[Path | None, Affects.NOTHING] = setting(
        None,
        "A folder of pre-extracted facts, in place of an extractor. Its content is fingerprinted.",
    )
    extractor_model: str | None = setting(
        None, "The model that extracts facts. By default `llm_model`, as are address and key."
    )
    extractor_base_url: Annotated[str | None, Affects.NOTHING] = setting(
        None, "The extractor's address."
    )
    extractor_api_key: Annotated[SecretStr | None, Affects.NOTHING] = setting(
        None, "The key for `extractor_base_url`."
    )
    extractor_max_tokens: int = setting(2048, "The extractor's longest reply.", ge=1)
    temperature: float = setting(0.3, "Of the layer's calls.", ge=0, le=2)
    context_characters: int = setting(
        600, "How much of the previous turn the extractor sees. Not from the paper.", ge=0
    )
    passage_characters: int = setting(
        3000, "A longer turn is read in several calls. Not from the paper.", ge=100
    )
    facts_per_passage: int = setting(
        10, "Facts asked for at first; up to 16 times as many are kept. Not from the paper.", ge=1
    )

    @model_validator(mode="before")
    @classmethod
    def _read_variables(cls, values: Any) -> Any:
        return _with_variables(values) if isinstance(values, dict) else values

    def uses_llm(self, stage: Literal["construction", "search"]) -> bool:
        return stage == "construction" and not (self.facts_dir or self.extractor_model)

    def other_chat_models(self) -> list[str]:
        return [self.extractor_model] if self.extractor_model and not self.facts_dir else []

    def _key_place(self, role: str) -> str:
        place = super()._key_place(role)
        return f"{_KEY_VARIABLES[role]} or {place}" if role in _KEY_VARIABLES else place

    def trained_folder(self) -> Path | None:
        """That of the extractor, if `memtk train-extractor` made it."""
        model = self.chat_spec(self.extractor_model or "")
        is_trained = model.engine and not self.facts_dir and Path(model.repo, CARD_FILE).is_file()
        return Path(model.repo) if is_trained else None


def _with_variables(settings: dict[str, Any]) -> dict[str, Any]:
    """The `ATOMMEM_*` variables stand in for settings that were not given."""
    found = {
        "llm_model": _variable(_MAIN, "LLM_MODEL"),
        "extractor_model": _variable(_EXTRACTOR, "MODEL"),
    }
    if not (settings.get("embedder") or settings.get("embedder_provider")):
        found["retriever_name_or_path"] = _variable(_MAIN, "EMBEDDING_MODEL")
    unset = {name: value for name, value in found.items() if value and not settings.get(name)}
    endpoints = _endpoint(_MAIN, "llm", settings) | _endpoint(_EXTRACTOR, "extractor", settings)
    return settings | unset | endpoints


def _endpoint(prefixes: tuple[str, ...], role: str, settings: dict[str, Any]) -> dict[str, str]:
    names = (f"{role}_base_url", f"{role}_api_key")
    given = str(settings.get(names[0]) or ""), settings.get(names[1]) or ""
    pair = one_pair(given, (_variable(prefixes, "API_BASE"), _variable(prefixes, "API_KEY")))
    return {name: value for name, value in zip(names, pair, strict=True) if value}


def _variable(prefixes: tuple[str, ...], name: str) -> str:
    values = (os.environ.get(prefix + name, "").strip() for prefix in prefixes)
    return next(filter(None, values), "")


class Facts(BaseModel):
    facts: list[str]


class FactExtractor:
    """Thread-safe. Neither the file nor the model is touched before the first turn."""

    def __init__(self, config: ExtractionConfig, services: Services) -> None:
        self._config = config
        self._services = services
        self._listed: dict[str, list[str]] | None = None

    def facts(self, turn: Turn, previous: Turn | None) -> list[str]:
        """The turn's facts. A passage without a usable reply gives none, and is a fallback."""
        if self._config.facts_dir:
            found = self._read(self._config.facts_dir).get(turn.id, [])
        else:
            found = self._ask(turn, previous)
        tidied = (" ".join(fact.split()) for fact in found)
        return list(dict.fromkeys(fact for fact in tidied if any(map(str.isalnum, fact))))

    def check_turn_ids(self, turn_ids: Collection[str], *, complete: bool = True) -> None:
        """Refuse a facts file that cites a turn which the conversation lacks.

        While more turns may come, only the entries before the last known turn can be judged.
        """
        if not self._config.facts_dir:
            return
        cited = list(self._read(self._config.facts_dir))
        complete = complete and not self._services.at_checkpoint
        while not complete and cited and cited[-1] not in turn_ids:
            cited.pop()
        if unknown := [turn_id for turn_id in cited if turn_id not in turn_ids]:
            raise InputError(
                f"{facts_path(self._config.facts_dir, self._services.trajectory_id)} has the "
                f"dia_id '{unknown[0]}', which is no turn of this conversation ({len(unknown)} "
                "such in all). Were its facts extracted from another file?"
            )

    def _read(self, folder: Path) -> dict[str, list[str]]:
        if self._listed is None:
            self._listed = read_facts(facts_path(folder, self._services.trajectory_id))
        return self._listed

    def _ask(self, turn: Turn, previous: Turn | None) -> list[str]:
        found: list[str] = []
        for fields in prompt_fields(self._config, turn, previous):
            if self._card:
                found += self._ask_trained(self._card, fields, turn.id)
            else:
                found += self._ask_prompted(fields, turn.id)
        return [fact for fact in found if not _is_question(fact.strip(), turn.body)]

    def _ask_prompted(self, fields: dict[str, str], turn_id: str) -> list[str]:
        """A reply that fills its schema may have been cut, so it is asked for with more room."""
        facts: list[str] = []
        for factor in _ROOM_FACTORS:
            most, longest = factor * self._config.facts_per_passage, factor * _FACT_CHARACTERS
            schema = record(facts=list_of(text_of(longest), most))
            reply = self._asker().ask("extract", Facts, schema, item=turn_id, fields=fields)
            if reply is None:
                return facts
            facts = max(reply.facts, facts, key=lambda each: len("".join(set(each))))
            # A model that mostly repeats itself has nothing more to say.
            is_full = len(reply.facts) == most and len(set(reply.facts)) > most / 2
            if not is_full and longest not in map(len, reply.facts):
                return facts
        detail = (
            f"a passage filled the limit of {most} facts or {longest} characters a fact, so some "
            "may be lost. Raise facts_per_passage or lower passage_characters"
        )
        self._services.record_fallback("extract_limit", turn_id, detail)
        return facts

    def _ask_trained(self, card: Card, fields: dict[str, str], turn_id: str) -> list[str]:
        """Greedy, and in the words that it was trained on."""
        prompt = load_prompt("extract", {"extract": card.prompt, **self._config.replaced_prompts})
        limit = min(self._config.extractor_max_tokens, _TRAINED_REPLY_TOKENS)
        try:
            reply = self._asker().chat.ask(
                prompt.whole(**fields), operation="extract", key=turn_id, max_tokens=limit
            )
        except ItemError as error:
            self._services.record_fallback("extract", turn_id, str(error))
            return []
        return card.read_facts(reply)

    @cached_property
    def _card(self) -> Card | None:
        folder = self._config.trained_folder()
        return read_card(folder) if folder else None

    def _asker(self) -> Asker:
        config = self._config
        chat = self._services.chat_model(
            config.extractor_model or self._services.llm.name,
            base_url=config.extractor_base_url,
            api_key=config.extractor_api_key,
        )
        return Asker(
            chat,
            self._services,
            config.temperature,
            config.extractor_max_tokens,
            config.replaced_prompts,
        )


def _is_question(fact: str, message: str) -> bool:
    """Small models echo questions. A fact may end in one, as a title does."""
    is_echo = fact in message or fact[1:].islower() or _INVERTED.match(fact)
    return bool(is_echo and _QUESTION.fullmatch(fact))


def prompt_fields(
    config: ExtractionConfig, turn: Turn, previous: Turn | None
) -> list[dict[str, str]]:
    """What fills the extraction prompt, for each passage of the turn."""
    shared = {
        "earlier": earlier_message(turn, previous, config.context_characters),
        "date": spell_day(turn.time),
        "image_query": turn.image_query or "",
        "speaker": turn.speaker,
    }
    return [shared | {"text": each} for each in passages(turn.body, config.passage_characters)]


def earlier_message(turn: Turn, previous: Turn | None, limit: int) -> str:
    """The previous turn of the same session. A long one keeps its topic and its closing words."""
    if previous is None or previous.session != turn.session or not limit:
        return ""
    text = " ".join(previous.body.split())
    if len(text) > limit:
        text = f"{text[: limit // 2]} ... {text[len(text) - limit // 2 :]}"
    return f"{previous.speaker}: {text}"


def passages(text: str, limit: int) -> list[str]:
    """All of `text` in pieces of at most `limit` characters, cut between lines where possible."""
    pieces: list[str] = []
    for line in filter(str.strip, text.splitlines()):
        for part in [line] if len(line) <= limit else textwrap.wrap(line, limit):
            if pieces and len(pieces[-1]) + 1 + len(part) <= limit:
                pieces[-1] += f"\n{part}"
            else:
                pieces.append(part)
    return pieces


def extraction_identity(config: ExtractionConfig) -> dict[str, Any]:
    if config.facts_dir:
        return {"facts": folder_digest(config.facts_dir)}
    replaced, trained = config.replaced_prompts, {}
    if (folder := config.trained_folder()) and (card := read_card(folder)):
        replaced = {"extract": card.prompt, **replaced}
        trained = {"extractor_weights": weights_digest(folder)}
    return {"extraction_prompt": prompt_digests(["extract"], replaced)["extract"], **trained}


def extraction_doubts(
    config: ExtractionConfig, histories: Iterable[Sequence[Turn]]
) -> dict[str, str]:
    folder = config.facts_dir or config.trained_folder()
    if count := folder and count_seen(folder.expanduser(), histories):
        reason = f"The extractor was trained on {count:,} of these histories. Test it on others."
        return {"trained_on_test": reason}
    return {}


def extraction_caveats(config: ExtractionConfig) -> list[str]:
    if config.facts_dir:
        return ["Facts were pre-extracted, so the cost of extracting them is not counted."]
    return []


def expected_facts(workload: Workload) -> int:
    """The authors' extractor finds about one fact in 150 characters of LoCoMo.

    Long turns are wordier, so they are taken to give a fact for every further 500.
    """
    lengths = (len(turn.body) for turn in workload.turns)
    return round(sum(min(length, 300) / 135 + max(length - 300, 0) / 500 for length in lengths))


def extraction_forecast(config: ExtractionConfig, workload: Workload) -> list[Usage]:
    if config.facts_dir:
        return []
    calls = sum(len(passages(turn.body, config.passage_characters)) for turn in workload.turns)
    context = sum(min(len(turn.body), config.context_characters) for turn in workload.turns) // 4
    instructions = workload.count_tokens(
        ""
        if config.trained_folder()
        else load_prompt("extract", config.replaced_prompts).instructions
    )
    read = calls * instructions + workload.turn_tokens + context
    written = calls * 6 + expected_facts(workload) * FACT_TOKENS
    return [chat_usage(config.extractor_model or config.llm_model, "extract", calls, read, written)]

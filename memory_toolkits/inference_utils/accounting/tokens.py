"""Counts tokens locally: for context sizes, estimates, and servers that report no usage."""

import logging
import math
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from memory_toolkits.inference_utils.model_spec import ModelSpec

logger = logging.getLogger(__name__)

_DEFAULT_ENCODING = "o200k_base"
_DOWNLOAD_SECONDS = 20.0
_loading = threading.Lock()

Counting = tuple[str, Callable[[str], int]]


def _rough_count(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / 4)


def hub_file(repo: str, name: str) -> Path:
    """A model's file, from its folder, the Hugging Face cache or, failing those, the hub."""
    if Path(repo).exists():
        return Path(repo) / name if Path(repo).is_dir() else Path(repo)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(repo, name)
    return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(repo, name))


def _own_tokenizer(repo: str) -> Counting:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(hub_file(repo, "tokenizer.json")))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return repo, lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def _tiktoken(name: str) -> Counting:
    import tiktoken

    encoding = tiktoken.get_encoding(name)
    return f"tiktoken {name}", lambda text: len(encoding.encode_ordinary(text))


@cache
def _load(loader: Callable[[str], Counting], name: str) -> Counting:
    """tiktoken downloads with no timeout, so it gets a thread that can be left behind."""
    outcome: list[Any] = []

    def attempt() -> None:
        try:
            outcome.append(loader(name))
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(_DOWNLOAD_SECONDS)
    if outcome and not isinstance(outcome[0], Exception):
        counting: Counting = outcome[0]
        return counting
    logger.warning(
        "The vocabulary of %s cannot be loaded (%s), so local token counts are rough: 4 bytes "
        "a token. TIKTOKEN_CACHE_DIR can name a local copy of tiktoken's.",
        name,
        type(outcome[0]).__name__ if outcome else "timed out",
    )
    return "rough (4 bytes a token)", _rough_count


def _choose(model: ModelSpec) -> Counting:
    if model.engine:
        return _load(_own_tokenizer, model.repo)
    from tiktoken import encoding_name_for_model

    try:
        return _load(_tiktoken, encoding_name_for_model(model.name))
    except KeyError:
        return _load(_tiktoken, _DEFAULT_ENCODING)


class TokenCounter:
    """An in-process model's own tokenizer, else tiktoken, else a rough count. Loaded on use."""

    def __init__(self, model: str | None) -> None:
        self._model = ModelSpec((model or "").removeprefix("openai:"))
        self._counting: Counting | None = None

    def _loaded(self) -> Counting:
        if self._counting is None:
            with _loading:
                self._counting = _choose(self._model)
        return self._counting

    @property
    def name(self) -> str:
        return self._loaded()[0]

    @property
    def is_rough(self) -> bool:
        return self._loaded()[1] is _rough_count

    def count(self, text: str) -> int:
        return self._loaded()[1](text)

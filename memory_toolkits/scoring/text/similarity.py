"""Metrics that need WordNet or a model, and so are computed only on request."""

import threading
from collections.abc import Callable
from functools import cache

from memory_toolkits.core.errors import FatalError, InputError, import_extra
from memory_toolkits.scoring.text.overlap import treebank_tokens

Comparison = Callable[[str, str], float]  # Of a prediction and a gold answer.

SBERT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

# Neither NLTK's WordNet reader nor a Hugging Face tokenizer may be used by two threads at once.
_lock = threading.Lock()


@cache
def _load_meteor() -> Comparison:
    wordnet = import_extra("nltk.corpus", "meteor").wordnet
    single_meteor_score = import_extra("nltk.translate.meteor_score", "meteor").single_meteor_score

    try:
        wordnet.ensure_loaded()
    except LookupError:
        raise InputError(
            "METEOR needs WordNet, which is not installed. "
            "Fetch it once with: python -m nltk.downloader wordnet"
        ) from None

    def meteor(prediction: str, answer: str) -> float:
        with _lock:
            return float(single_meteor_score(treebank_tokens(answer), treebank_tokens(prediction)))

    return meteor


@cache
def _load_sbert() -> Comparison:
    from memory_toolkits.inference_utils.providers.in_process import loading

    library = loading.import_quietly("sentence_transformers")
    try:
        model = loading.load_pretrained(
            SBERT_MODEL,
            lambda offline: library.SentenceTransformer(SBERT_MODEL, local_files_only=offline),
        )
    except FatalError as error:
        raise InputError(f"The sbert metric has no model. {error}") from error

    def sbert(prediction: str, answer: str) -> float:
        if not prediction.strip():
            return 0.0
        with _lock:
            predicted, gold = model.encode(
                [prediction, answer], normalize_embeddings=True, show_progress_bar=False
            )
        return min(1.0, max(0.0, float(predicted @ gold)))

    return sbert


EXTRA_METRICS: dict[str, Callable[[], Comparison]] = {"meteor": _load_meteor, "sbert": _load_sbert}

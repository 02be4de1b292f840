"""What a user of each release ran, in one folder. `make_fixtures.py` stores the outcome."""

from pathlib import Path

FOLDER = Path(__file__).parent

LAYERS = ["NoMemory", "Oracle", "FullContext", "NaiveRAG", "HybridRAG", "AtomMem", "AtomMemPlus"]
LAYERS += ["A-MEM", "MemZero", "MemZeroGraph", "LangMem"]
LIVE_SETTINGS = {"llm_model": "gpt-4o-mini", "embedder": "text-embedding-3-small"}
SERVICE_PORT = 18473  # Remote's address is part of its ids.

_MODELS = "--llm-model gpt-4o-mini --embedder text-embedding-3-small"
_LOCOMO = "--dataset-type LoCoMo --dataset-path sample"
_RUN = f"run {_MODELS} --output-dir runs"
_FIRST = f"{_RUN} {_LOCOMO} --trajectory sample-1 --max-questions 3"
_STAGE = f"{_LOCOMO} {_MODELS} --memory-type NaiveRAG"

# Each case is one or more commands. The LightMem stages write into the working directory.
_OLDEST = {layer: [f"{_FIRST} --memory-type {layer}"] for layer in LAYERS} | {
    "plug-in": [f"{_FIRST} --memory-type notes_layer:Notes"],
    "settings": [
        f"{_RUN} {_LOCOMO} --memory-type A-MEM --set evo_threshold=3 --top-k 4 --context-budget 150"
        " --include-adversarial --qa-model gpt-4.1-mini --judge-model gpt-4o --max-answer-tokens 64"
    ],
    "retrieval-only": [f"{_RUN} {_LOCOMO} --memory-type NaiveRAG --top-k 3 --retrieval-only"],
    "LongMemEval": [
        f"{_RUN} --dataset-type LongMemEval --dataset-path sample --memory-type NaiveRAG"
    ],
    "JSONL": [f"{_RUN} --dataset-type JSONL --dataset-path sample --memory-type NaiveRAG"],
    "predictions": [
        f"score {_LOCOMO} --predictions outside.jsonl --judge-model gpt-4o-mini --output-dir runs"
    ],
    "LightMem": [
        f"construct {_STAGE}",
        f"search {_STAGE} --top-k 5",
        "evaluate --dataset-type LoCoMo --qa-model gpt-4o-mini --judge-model gpt-4o-mini"
        " --search-results-path NaiveRAG_gpt-4o-mini_LoCoMo_5_0_2.json",
    ],
}
_ADDED = {
    layer: [f"{_FIRST} --memory-type {layer}"]
    for layer in ("MemGPT", "MemoryBank", "ReadAgent", "Graphiti")
} | {
    "Remote": [f"{_FIRST} --memory-type Remote --set url=http://127.0.0.1:{SERVICE_PORT}"],
    "BEAM": [f"{_RUN} --dataset-type BEAM --dataset-path sample --memory-type NaiveRAG"],
    "DialSim": [f"{_RUN} --dataset-type DialSim --dataset-path sample --memory-type NaiveRAG"],
    "checkpoints": [
        f"{_RUN} --dataset-type PersonaMem --dataset-path sample"
        " --memory-type A-MEM --memory-type ReadAgent"
    ],
    "repeats": [f"{_FIRST} --memory-type A-MEM --set evo_threshold=5 --repeats 2"],
    "redone": [f"{_FIRST} --memory-type A-MEM --set evo_threshold=6"],
    "rerun": [f"{_FIRST} --memory-type A-MEM --set evo_threshold=7"],
    "model table": [f"{_FIRST} --memory-type A-MEM --models models.toml --llm-model seeded"],
    "unfinished": [f"{_RUN} {_LOCOMO} --memory-type A-MEM --set evo_threshold=9"],
}
# By the commit that was released.
CASES = {"5352408": _OLDEST, "acc2d9a": _OLDEST | _ADDED}


def archive(release):
    return FOLDER / f"{release}.tar.xz"


def output_folder(case):
    return "." if case == "LightMem" else "runs"

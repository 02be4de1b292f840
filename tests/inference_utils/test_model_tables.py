"""`[models]` tables, from the file to the wire and the leaderboard."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from memory_toolkits import LiveMemory, Query, Turn, Usage
from memory_toolkits.datasets import open_dataset
from memory_toolkits.inference_utils.accounting.prices import PriceTable
from memory_toolkits.inference_utils.model_tables import read_model_tables
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.inference_utils.providers.presets import PROVIDERS
from memory_toolkits.layers.registry import find_layer
from tests.support.harness import MODELS, leaderboard_rows, question_lines, scripted_replies
from tests.support.mock_server import MockServer, error_reply
from tests.support.providers import capable_reply

SAMPLE = ["--dataset-path", "sample", "--end-idx", 1, "--max-questions", 2]


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def test_three_roles_on_three_servers(memtk, server, monkeypatch):
    def write(seed, suffix=""):
        text = ""
        for role, mock in servers.items():
            monkeypatch.setenv(f"{role}_KEY", f"sk-of-the-{role}{suffix}")
            text += f"""[models.{role}]
                name = "gpt-6-luna"
                base_url = "{mock.url}"
                api_key_env = "{role}_KEY"
                headers = {{ X-Team = "team-of-the-{role}{suffix}" }}
                parameters = {{ seed = {seed if role == "judge" else len(role)} }}\n"""
        Path("models.toml").write_text(text)

    command = ["run", "--memory-type", "A-MEM", *SAMPLE, "--models", "models.toml"]
    command += ["--llm-model", "builder", "--qa-model", "answerer", "--judge-model", "judge"]
    command += ["--embedder", "text-embedding-3-small", "--max-cost", 5]
    with MockServer() as builder, MockServer() as answerer, MockServer() as judge:
        servers = {"builder": builder, "answerer": answerer, "judge": judge}
        builder.reply = scripted_replies
        write(seed=5)
        status, output = memtk(*command, "--dry-run")
        assert status == 0 and "unknown" not in output, output
        status, output = memtk(*command)
        assert status == 0, output
        for role, mock in servers.items():
            sent = {(r.key, r.headers["x-team"], r.body["seed"]) for r in mock.requests}
            assert sent == {(f"sk-of-the-{role}", f"team-of-the-{role}", len(role))}
        assert not server.chats and "x-team" not in server.requests[0].headers
        assert b"-of-the-" not in stored_bytes("runs")
        [row] = leaderboard_rows("runs")
        assert row["terms"]["judge_model"] == "gpt-6-luna (seed=5)"
        sent = row["provenance"]["parameters_sent"]["gpt-6-luna (seed=5)"]
        assert (sent["temperature"], sent["seed"]) == ([None], [5])
        assert "called without temperature" in str(row["notes"])

        before = [len(mock.requests) for mock in servers.values()]
        write(seed=6, suffix="-rotated")
        assert memtk(*command)[0] == 0
        assert [len(m.requests) - n for m, n in zip(servers.values(), before, strict=True)] == [
            0,
            0,
            2,
        ]


def test_a_key_goes_only_to_its_own_address(memtk, server):
    with MockServer() as other:
        other.reply = server.reply = capable_reply
        tables = f'[models.far]\nbase_url = "{other.url}"\n[models.near]\nbase_url = "{server.url}"'
        Path("models.toml").write_text(tables)
        for key in ("far", "near"):
            status, output = memtk("check-model", key, "--models", "models.toml")
            assert status == 0 and "Layers that can run on it: FullContext" in output
        assert {r.key for r in other.requests} == {""}
        assert {r.key for r in server.requests} == {"sk-test-0123456789"}


def test_check_model_with_a_refused_key(memtk, server):
    server.intercept = lambda request: error_reply(401, "Incorrect API key")
    status, output = memtk("check-model", "gpt-6-luna")
    assert (status, len(server.requests)) == (1, 1) and "refused the API key" in output


def test_a_table_that_only_renames_a_model_reuses_its_work(memtk, server):
    command = ["--memory-type", "NaiveRAG", *SAMPLE]
    assert memtk("run", *command, *MODELS)[0] == 0
    server.requests.clear()
    Path("x.toml").write_text('llm_model = "mine"\n[models.mine]\nname = "openai:gpt-4o-mini"')
    assert memtk("run", "x.toml", *command, "--embedder", "text-embedding-3-small")[0] == 0
    assert (server.requests, len(leaderboard_rows("runs"))) == ([], 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[models.a]\nprovider = "antropic"', "Did you mean 'anthropic'"),
        ('[models.a]\napi_key = "sk-secret-1"', "Did you mean 'api_key_env'"),
        ('[models.a]\napi_key_env = "sk-secret-1"', "name of a variable"),
        ('[models.a]\nheaders = { X = "sk-secret-1\\n" }', "line break"),
        ("[models.a]\nparameters = { stream = true }", "'stream' cannot be set"),
        ('[models.gpt-4.1]\nprovider = "openai"', '[models."gpt-4.1"]'),
        ('[model.a]\nname = "x"', "[models.KEY]"),
    ],
)
def test_a_bad_table_is_explained(memtk, server, text, message):
    Path("models.toml").write_text(text)
    status, output = memtk("check-model", "a", "--models", "models.toml")
    assert status == 2 and message in output and "sk-secret" not in output


def embedded(server):
    return [text for request in server.embeddings for text in request.body["input"]]


E5 = {"e5": {"query_prefix": "query: ", "passage_prefix": "passage: "}}


@pytest.mark.parametrize(
    "name",
    [
        *("NaiveRAG", "HybridRAG", "AtomMem", "A-MEM"),
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("MemZero", "LangMem", "Graphiti")
        ),
    ],
)
def test_layers_say_which_texts_are_queries(server, make_layer, name):
    server.reply = scripted_replies
    layer = make_layer(find_layer(name)[1], embedder="e5")
    layer.config._models = Models.read(read_model_tables(E5))
    layer.add_messages([Turn("t1", "Mira", "I moved to Porto with my dog Pixel.")])
    layer.finish()
    assert any(text.startswith("passage: ") for text in embedded(server))
    server.requests.clear()
    layer.prepare_queries([query := Query("Which city?")])
    assert layer.retrieve(query, 3)
    assert {text.partition(" ")[0] for text in embedded(server)} == {"query:"}


def test_a_live_memory_keeps_the_prefixes_that_it_was_built_with(server, tmp_path):
    server.reply = scripted_replies
    settings = {"llm_model": "any", "embedder": "e5"}
    for user, built_with, opened_with, prefix in (("a", E5, {}, "query: "), ("b", {}, E5, "")):
        with LiveMemory(tmp_path, user, models=built_with, **settings) as memory:
            memory.add("I moved to Porto with my dog Pixel.", speaker="Mira")
        with LiveMemory(tmp_path, user, models=opened_with, **settings) as memory:
            memory.recall("Which city?")
        assert embedded(server)[-1] == f"{prefix}Which city?"


def test_a_stored_memory_keeps_the_models_own_prefixes(memtk, monkeypatch, tmp_path):
    from memory_toolkits.inference_utils.providers.in_process import sentence_embedder
    from tests.support.mock_server import embed

    prefixes = []

    class Recording:
        most_tokens = 256

        def __init__(self, repo, device): ...

        def load(self): ...

        def encode(self, texts, prefix):
            prefixes.append(prefix)
            return [embed(text) for text in texts], [1] * len(texts)

    monkeypatch.setattr(sentence_embedder, "SentenceEmbedder", Recording)
    command = [
        "run",
        "--memory-type",
        "NaiveRAG",
        *SAMPLE,
        "--retrieval-only",
        "--llm-model",
        "any",
    ]
    for questions, prompts in ((1, {"query": "Q: ", "passage": "P: "}), (2, {"query": "New: "})):
        Path("config_sentence_transformers.json").write_text(json.dumps({"prompts": prompts}))
        assert (
            memtk(*command, "--embedder", f"local:{tmp_path}", "--max-questions", questions)[0] == 0
        )
    assert prefixes == ["P: ", "Q: ", "Q: "]


def test_the_guide_has_a_working_table_for_each_provider():
    guide = (Path(__file__).parents[2] / "docs/guides/providers.md").read_text(encoding="utf-8")
    tables = tomllib.loads("\n".join(re.findall(r"```toml\n(.*?)```", guide, re.DOTALL)))["models"]
    specs = {key: Models.read(read_model_tables(tables)).resolve(key) for key in tables}
    assert {spec.provider for spec in specs.values()} == {None, *PROVIDERS}
    priced = {
        k for k, s in specs.items() if PriceTable().price(s.book(Usage(model="", operation="")))
    }
    assert specs.keys() - priced == {"qwen", "llama"}


def test_reasoning_is_removed_from_outside_predictions(memtk):
    question = open_dataset("LoCoMo", None).load(0).questions[0]
    line = {
        "question_id": question.id,
        "hypothesis": f"<thought>Let me see.</thought>{question.gold.answer}",
    }
    Path("mine.jsonl").write_text(json.dumps(line))
    flags = ["--dataset-type", "LoCoMo", *SAMPLE, "--max-questions", 1]
    assert memtk("score", "--predictions", "mine.jsonl", *flags)[0] == 0
    assert question_lines(".")[0]["prediction"] == question.gold.answer

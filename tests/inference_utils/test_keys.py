"""A key goes only to the address that it was given with, and no secret is shown or stored."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits import LiveMemory
from memory_toolkits.inference_utils.environment import load_env_file
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.model_tables import ModelTable
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.workspace.upgrade import with_safe_ids
from tests.support.harness import MODELS, leaderboard_rows, scripted_replies
from tests.support.mock_server import MockServer, error_reply
from tests.support.providers import capable_reply

RUN = ["run", "--dataset-path", "sample", "--end-idx", 1, "--max-questions", 1, *MODELS]
OWN_KEY = "sk-test-0123456789"


@pytest.fixture
def other(server):
    with MockServer() as mock:
        mock.reply = server.reply = scripted_replies
        yield mock


def keys(mock):
    return {request.key for request in mock.requests}


def api_config(key, url):
    Path("api.json").write_text(json.dumps({"api_keys": [key], "base_urls": [url]}))
    return ["--api-config-path", "api.json"]


def table(text):
    Path("models.toml").write_text(f"[models.m]\n{text}")
    return ["--models", "models.toml"]


@pytest.mark.parametrize(
    ("way", "advice"),
    [
        ("llm_base_url", "'llm_api_key'"),
        ("embedding_base_url", "'embedding_api_key'"),
        ("extractor_base_url", "ATOMMEM_FACT_EXTRACTOR_API_KEY"),
        ("ATOMMEM_API_BASE", "ATOMMEM_API_KEY"),
        ("API config", "entry 1 of 'api_keys'"),
        ("table", "'api_key_env' in [models.m]"),
        ("openai", "'api_key_env' in [models.m]"),
        ("anthropic", "'api_key_env' in [models.m]"),
    ],
)
def test_another_address_gets_no_key_and_a_401_says_where_to_put_one(
    memtk, other, monkeypatch, way, advice
):
    flags = ["--set", f"{way}={other.url}"]
    if way == "ATOMMEM_API_BASE":
        flags = monkeypatch.setenv(way, other.url) or []
    elif way == "API config":
        flags = api_config("", other.url)
    elif way == "table":
        flags = [*table(f'base_url = "{other.url}"'), "--llm-model", "m"]
    elif way in ("openai", "anthropic"):
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-of-anthropic")
        flags = [*table(f'provider = "{way}"\nbase_url = "{other.url}"'), "--llm-model", "m"]
    other.intercept = lambda request: error_reply(401, "Unauthorized")
    status, output = memtk(*RUN, "--memory-type", "AtomMem", *flags)
    assert (status, keys(other)) == (1, {""})
    assert advice in " ".join(output.split())


@pytest.mark.parametrize(
    ("provider", "base_url", "variable"),
    [
        ("anthropic", None, "ANTHROPIC_API_KEY"),
        ("dashscope", "https://dashscope.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY"),
        ("azure", "https://gateway.example", "AZURE_OPENAI_API_KEY"),
        ("vllm", "http://gpu.example:8000", "VLLM_API_KEY"),
        ("openai", "https://home.example/v1", "OPENAI_API_KEY"),
    ],
)
def test_a_providers_own_address_gets_its_key(monkeypatch, provider, base_url, variable):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://home.example/v1")
    monkeypatch.setenv(variable, "sk-of-the-provider")
    model = Models.read({"m": ModelTable(provider=provider, base_url=base_url)}).resolve("m")
    assert [each.api_key for each in model.endpoints] == ["sk-of-the-provider"]


def test_the_environments_address_gets_its_key_however_it_is_named(memtk, server):
    flags = [*api_config("", server.url), "--set", f"embedding_base_url={server.url}/"]
    assert memtk(*RUN, "--memory-type", "NaiveRAG", *flags)[0] == 0
    assert keys(server) == {OWN_KEY}


@pytest.mark.parametrize(
    "command",
    [
        [*RUN, "--memory-type", "AtomMem"],
        ["check-layer", "NaiveRAG", *MODELS],
        ["backfill", "log.csv", "--data-dir", "live", *MODELS],
    ],
    ids=lambda command: command[0],
)
def test_an_api_config_replaces_the_environment(memtk, server, other, command):
    Path("log.csv").write_text("user_id,role,content\nmira,user,I moved to Porto.\n")
    status, output = memtk(*command, *api_config("sk-of-the-config", other.url))
    assert (status, keys(server), keys(other)) == (0, set(), {"sk-of-the-config"}), output


def test_a_live_memory_keeps_the_key_at_home(server, other, tmp_path):
    settings = {"llm_model": "any", "embedder": "any", "llm_base_url": other.url}
    with LiveMemory(tmp_path, "mira", **settings) as memory:
        memory.add("I moved to Porto with my dog Pixel.", speaker="Mira")
    assert (keys(server), keys(other)) == ({OWN_KEY}, {""})


@pytest.mark.parametrize(
    ("text", "status", "at_home", "at_other"),
    [
        ('api_key_env = "OPENAI_API_KEY"', 0, {OWN_KEY}, set()),
        ('provider = "openai"\nheaders = { X-Team = "a" }', 0, set(), {"sk-of-the-config"}),
        ('api_key_env = "THIRD_KEY"', 2, set(), set()),
    ],
)
def test_a_table_beside_an_api_config(
    memtk, server, other, monkeypatch, text, status, at_home, at_other
):
    monkeypatch.setenv("THIRD_KEY", "sk-of-a-third")
    server.reply = other.reply = capable_reply
    ended = memtk("check-model", "m", *table(text), *api_config("sk-of-the-config", other.url))
    assert (ended[0], keys(server), keys(other)) == (status, at_home, at_other)


@pytest.mark.parametrize(
    "names", ["OPENAI_BASE_URL OPENAI_API_KEY", "ATOMMEM_API_BASE ATOMMEM_API_KEY"]
)
@pytest.mark.parametrize(
    ("shell", "file", "used"),
    [
        (("", "a"), ("B", "b"), ("B", "b")),
        (("A", ""), ("B", "b"), ("A", "")),
        (("A", "a"), ("B", "b"), ("A", "a")),
        (("B", ""), ("B", "b"), ("B", "b")),
        (("", "a"), ("B", ""), ("B", "a")),
        (("", "a"), ("", "b"), ("", "a")),
    ],
)
def test_an_env_files_pair_is_never_split(tmp_path, monkeypatch, names, shell, file, used):
    names = names.split()
    monkeypatch.setattr(os, "environ", dict(zip(names, shell, strict=True)))
    (tmp_path / ".env").write_text(f"{names[0]}={file[0]}\n{names[1]}={file[1]}\n")
    load_env_file(tmp_path / ".env")
    assert tuple(os.environ[name] for name in names) == used


def all_text(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def test_secret_parameters_are_sent_and_never_shown_or_stored(memtk, server):
    def run(secret):
        flags = table(f"""name = "gpt-4o-mini"
            [models.m.parameters]
            seed = 1
            extra_headers = {{ X-Auth = "{secret}" }}
            extra_query = {{ code = "{secret}" }}
            metadata = {{ team = "a", api_key = "{secret}" }}""")
        status, output = memtk(*RUN, "--memory-type", "NaiveRAG", *flags, "--llm-model", "m")
        assert status == 0, output
        assert secret not in output and secret.encode() not in all_text("runs")

    run("hush-hush-1")
    sent = server.chats[0]
    assert sent.headers["x-auth"] == sent.body["metadata"]["api_key"] == "hush-hush-1"
    assert "extra_headers" not in sent.body
    server.requests.clear()
    run("hush-hush-2")
    [row] = leaderboard_rows("runs")
    assert row["terms"]["qa_model"] == 'gpt-4o-mini (metadata={"team": "a"}, seed=1)'
    assert server.requests == []


def test_a_secret_that_a_workspace_already_holds_is_not_reported(memtk, server):
    flags = table('name = "gpt-4o-mini"\nparameters = { user = "plain" }')
    assert memtk(*RUN, "--memory-type", "NaiveRAG", *flags, "--llm-model", "m")[0] == 0
    for path in Path("runs/.memtk").rglob("*.json"):
        text = path.read_text(encoding="utf-8")
        text = text.replace(r"user=\"plain\"", r"extra_headers={\"X\": \"hush)-hush\"}, seed=1")
        text = text.replace('"user":["plain"]', '"extra_headers":[{"X":"hush)-hush"}]')
        path.write_text(text, encoding="utf-8")
    assert b'"extra_headers":[' in all_text("runs/.memtk")
    status, output = memtk("report", "runs")
    Path("runs/.memtk").rename("stored")
    assert status == 0 and "hush" not in output and b"hush" not in all_text("runs")
    assert leaderboard_rows("runs")[0]["terms"]["qa_model"] == "gpt-4o-mini (seed=1)"


@given(st.dictionaries(st.sampled_from(["a", "stop", "z"]), st.text() | st.integers()), st.text())
def test_a_stored_id_loses_its_secrets_and_nothing_else(parameters, secret):
    fields = sorted((parameters | {"extra_headers": {"X": secret}}).items())
    stored = f"m ({', '.join(f'{name}={json.dumps(value)}' for name, value in fields)})"
    today = ModelSpec("m", parameters=parameters).id
    assert with_safe_ids(stored) == with_safe_ids(today) == today

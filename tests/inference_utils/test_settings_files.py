"""API configs, .env files, prices and vocabularies, as people save them."""

import json
import os

import pytest

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.results import Usage
from memory_toolkits.inference_utils.accounting.prices import PriceTable, read_prices
from memory_toolkits.inference_utils.endpoints import Endpoint, load_api_config
from memory_toolkits.inference_utils.environment import load_env_file
from tests.support.harness import MODELS, leaderboard_rows, run_memtk

URL = "http://127.0.0.1:9/v1"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "config",
    [
        {"api_keys": ["sk-file-key"], "base_urls": [URL]},
        {"API_KEYS": " sk-file-key\n", "Base_Urls": URL},
        [{"api_keys": ["sk-file-key", ""], "base_urls": [URL, ""]}],
    ],
)
def test_api_config_forms(tmp_path, config, encoding):
    path = tmp_path / "api.json"
    path.write_text(json.dumps(config, indent=1), encoding=encoding, newline="\r\n")
    assert load_api_config(path) == (Endpoint(URL, "sk-file-key"),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"api_keys": ["sk-secret-1", "b"], "base_urls": ["x"]}', "one address for each key"),
        ('{"api_key": ["sk-secret-1"]}', "Did you mean 'api_keys'"),
        ('{"api_keys": ["http://h/v1"], "base_urls": ["sk-secret-1"]}', "entry 1: the base URL"),
        ('{"api_keys": [sk-secret-1]}', "line 1"),
    ],
)
def test_a_wrong_api_config_is_explained_without_its_keys(tmp_path, text, message):
    path = tmp_path / "api.json"
    path.write_text(text)
    with pytest.raises(InputError, match=message) as error:
        load_api_config(path)
    assert "sk-secret" not in str(error.value)


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {"OPENAI_API_BASE": "http://127.0.0.1:9/shell"})
    return os.environ


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "line",
    ["OPENAI_API_KEY=sk-1", 'export OPENAI_API_KEY = "sk-1" # mine', "openai_api_key='sk-1'"],
)
def test_env_file_forms_and_the_shell_wins(tmp_path, environment, line, encoding):
    path = tmp_path / ".env"
    path.write_text(
        f"{line}\nOPENAI_BASE_URL=http://127.0.0.1:9/shell\n", encoding=encoding, newline="\r\n"
    )
    load_env_file(path)
    assert environment["OPENAI_API_KEY"] == "sk-1"
    assert "OPENAI_BASE_URL" not in environment


def test_a_broken_env_line_is_named_and_not_quoted(tmp_path, environment):
    path = tmp_path / ".env"
    path.write_text("A=1\n\nOPENAI_API_KEY: sk-secret-1\n")
    with pytest.raises(InputError, match=r"line 3: expected NAME=value\.$"):
        load_env_file(path)


def test_prices_cover_cached_tokens_snapshots_overrides_and_the_unknown(tmp_path):
    path = tmp_path / "prices.toml"
    path.write_text('[models]\n"my/model" = { input = "1", output = 2 }\n')
    prices = PriceTable(read_prices(path))

    def dollars(model):
        tokens = {"input_tokens": 2_000_000, "cached_input_tokens": 1_000_000}
        return prices.dollars(Usage(model=model, operation="", output_tokens=1_000_000, **tokens))

    assert dollars("gpt-4o-mini-2024-07-18") == pytest.approx(0.15 + 0.075 + 0.60)
    assert (dollars("my/model"), dollars("local:a/b"), dollars("other")) == (4, 0, None)


@pytest.mark.slow
def test_a_vocabulary_that_cannot_be_downloaded_gives_a_marked_rough_count(server, tmp_path):
    # The mock refuses to act as a proxy, so the download fails without leaving this machine.
    proxy = server.url.removesuffix("/v1")
    env = {"TIKTOKEN_CACHE_DIR": str(tmp_path / "none"), "https_proxy": proxy, "no_proxy": ""}
    env |= {"HTTPS_PROXY": proxy, "NO_PROXY": ""}
    status, output = run_memtk("run", "--memory-type", "NaiveRAG", *MODELS, cwd=tmp_path, env=env)
    assert status == 0, output
    assert "rough count" in json.dumps(leaderboard_rows(tmp_path / "runs"))

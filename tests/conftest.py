import itertools
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.settings import GatewaySettings
from tests.support.mock_server import MockServer

REPOSITORY = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure(config):
    """No test may reach a hosted endpoint, whatever the developer's shell holds."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "OPENROUTER_", "ATOMMEM_")):
            del os.environ[name]
    os.environ["OPENAI_BASE_URL"] = "http://127.0.0.1:9/v1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["OMP_NUM_THREADS"] = "1"  # Tests run side by side, where threads only wait in turn.
    os.environ.setdefault("MEMTK_ENVIRONMENTS", f"{REPOSITORY}/.cache/environments")
    vocabulary = Path(os.environ.setdefault("TIKTOKEN_CACHE_DIR", f"{REPOSITORY}/.cache/tiktoken"))
    if not vocabulary.is_dir():
        raise pytest.UsageError("tiktoken's vocabulary is missing: run `make test` once.")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("MEMTK_TEST_DATA", REPOSITORY.parent / "shared" / "data"))
    if not (folder / "locomo10.json").exists():
        pytest.skip(f"No public datasets in {folder}; set MEMTK_TEST_DATA.")
    return folder.resolve()


@pytest.fixture
def server(monkeypatch):
    """The mock server, which the environment names as the endpoint."""
    with MockServer() as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789")
        yield mock


@pytest.fixture
def make_layer(server, tmp_path):
    """`make_layer(LayerClass, **settings)`, wired to `server`. Share a `journal` to replay it."""
    from memory_toolkits.layers.open_memory import open_memory
    from memory_toolkits.layers.registry import make_config

    numbers = itertools.count()
    with ExitStack() as stack:

        def make(layer_class, *, journal=None, trajectory_id="t1", max_concurrency=16, **settings):
            models = {"llm_model": "gpt-4o-mini", "embedder": "text-embedding-3-small"}
            config = make_config(layer_class, models | settings)
            limits = GatewaySettings(max_concurrency=max_concurrency, retry_seconds=1)
            gateway = stack.enter_context(Gateway(limits))
            scope = stack.enter_context(Scope(gateway, journal=journal))
            scratch = tmp_path / f"scratch-{next(numbers)}"
            opened = open_memory(layer_class, config, scope, trajectory_id, scratch=scratch)
            return stack.enter_context(opened).layer

        yield make


@pytest.fixture
def memtk(capsys, monkeypatch, tmp_path):
    """Runs `memtk` in this process, in an empty folder. Returns the exit status and the output."""
    from memory_toolkits.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return run

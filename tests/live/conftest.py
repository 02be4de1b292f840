from contextlib import ExitStack

import pytest

from memory_toolkits import LiveMemory
from tests.support.live import SETTINGS, live_reply


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "memories"


@pytest.fixture
def open_memory(server, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.reply = live_reply
    with ExitStack() as stack:

        def open_user(user="ada", **settings):
            settings = SETTINGS | {"retry_seconds": 0.1} | settings
            return stack.enter_context(LiveMemory(folder, user, **settings))

        yield open_user

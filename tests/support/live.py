"""A live memory's service in this process or in one of its own, and a client for it."""

import json
import re
import socket
import threading
import time
from contextlib import contextmanager
from urllib.parse import quote

import urllib3

from tests.support import atommem_replies
from tests.support.harness import start_memtk

SETTINGS = {"llm_model": "gpt-4o-mini", "embedder": "text-embedding-3-small"}


def live_reply(body):
    """AtomMem's scripted replies, with no chance conflicts and every fact a lasting one."""
    step, reply = atommem_replies.step_of(body), atommem_replies.reply(body)
    if step == "conflict":
        return {"contradiction": False, "number": 0}
    if step == "annotate":
        return {"facts": [entry | {"lasting": True} for entry in reply["facts"]]}
    if step == "intent":
        return reply | {"needs_traits": True}
    return reply or f"You said: {body['messages'][-1]['content']}"


def files_holding(folder, needle):
    """The files under `folder` whose name or bytes hold `needle`."""
    needle = needle.encode() if isinstance(needle, str) else needle
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if needle in path.read_bytes() + bytes(path.relative_to(folder))]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return result


def hold(server, condition):
    """Requests that meet `condition` set the first event, and wait for the second."""
    arrived, release = threading.Event(), threading.Event()

    def intercept(request):
        if condition(request):
            arrived.set()
            release.wait(60)

    server.intercept = intercept
    return arrived, release


class Client:
    def __init__(self, url):
        self.url = url
        self.headers = {}
        self.http = urllib3.PoolManager(maxsize=32, retries=False, timeout=60)

    def call(self, method, user, route="", body=None, **headers):
        url = f"{self.url}/v1/users/{quote(user, safe='')}{route}"
        content = None if body is None else json.dumps(body)
        headers = {"Content-Type": "application/json", **self.headers, **headers}
        return self.http.request(method, url, body=content, headers=headers)

    def say(self, user, text, **fields):
        response = self.call("POST", user, "/messages", {"text": text, **fields})
        assert response.status == 202, response.data
        return response.json()["id"]

    def state(self, user):
        return self.call("GET", user).json()

    def until(self, user, status="idle"):
        return wait_for(lambda: (state := self.state(user))["status"] == status and state)

    def facts(self, user):
        return [fact["text"] for fact in self.until(user)["facts"]]


@contextmanager
def serving(
    folder, *, access=None, may_choose_endpoints=True, retry_seconds=0.2, limits=None, **settings
):
    """Always on loopback, whatever address `access` is told."""
    import uvicorn

    from memory_toolkits.live.opening import open_memories
    from memory_toolkits.planning.commands import LiveOptions
    from memory_toolkits.server.app import make_app
    from memory_toolkits.server.guard import Access
    from memory_toolkits.server.service import Service

    options = LiveOptions.of(**SETTINGS | settings | (limits or {}), retry_seconds=retry_seconds)
    memories = open_memories(folder, options, "test")
    service = Service(memories, may_choose_endpoints=may_choose_endpoints)
    app = make_app(service, access or Access())
    http = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=http.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield Client(f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            http.should_exit = True
            thread.join()


@contextmanager
def serve_process(folder, *flags, port=0, env=None):
    """`memtk serve`, which the end of the block kills outright."""
    arguments = ("serve", "--data-dir", folder, "--port", port, "--retry-seconds", "1", *flags)
    with start_memtk(*arguments, cwd=folder.parent, env=env) as process:
        try:
            line = process.stdout.readline()
            address = re.search(r"http://[\d.:]+", line)
            assert address, line + process.stdout.read()
            client = Client(address[0])
            client.process = process
            yield client
        finally:
            process.kill()

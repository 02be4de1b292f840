"""A layer behind `serve-layer`'s application, in this process, with a place to inject faults."""

import json
import socket
import threading
from contextlib import contextmanager

from memory_toolkits.inference_utils.calls.resources import Resources
from memory_toolkits.inference_utils.settings import GatewaySettings
from memory_toolkits.layers.registry import find_layer, make_config
from memory_toolkits.planning.plan import Build


class Service:
    """`before(route, body)` may return (status, body[, headers]) in place of the layer's reply.

    `after(route, reply)` sees each reply once its work is done, and may replace it likewise.
    """

    def __init__(self, app, url, folder):
        self.app, self.url, self.folder = app, url, folder
        self.flags = ["--memory-type", "Remote", "--set", f"url={url}"]
        self.before = self.after = lambda route, body: None
        self.requests = []  # (route, body, headers)

    def sent(self, route):
        return [body for name, body, _ in self.requests if name == route]

    def namespaces(self):
        return list(self.folder.glob("namespaces/*"))

    async def __call__(self, scope, receive, send):
        from starlette.requests import Request
        from starlette.responses import Response

        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, messages = Request(scope, receive), []
        route, body = scope["path"].rpartition("/")[2], await request.body()

        async def replay():
            return {"type": "http.request", "body": body}

        async def keep(message):
            messages.append(message)

        self.requests.append((route, json.loads(body), dict(request.headers)))
        if not (reply := self.before(route, json.loads(body))):
            await self.app(scope, replay, keep)
            content = json.loads(messages[1]["body"])
            reply = self.after(route, content) or (messages[0]["status"], content)
        status, content, *headers = reply
        text = content if isinstance(content, str) else json.dumps(content)
        await Response(text, status, *headers)(scope, receive, send)


@contextmanager
def served(name, folder, *, port=0, token="", max_cost=None, **settings):
    import uvicorn

    from memory_toolkits.server.guard import Access
    from memory_toolkits.server.layer_app import ServedLayer, make_layer_app

    layer = find_layer(name)[1]
    models = {"llm_model": "gpt-4o-mini", "embedder": "text-embedding-3-small"}
    build = Build(name, layer, make_config(layer, models | settings))
    resources = Resources(GatewaySettings(retry_seconds=0.2, max_cost=max_cost))
    app = make_layer_app(ServedLayer(build, folder, resources), Access(token=token))
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        service = Service(app, f"http://127.0.0.1:{listener.getsockname()[1]}", folder)
        http = uvicorn.Server(uvicorn.Config(service, log_config=None, ws="none"))
        thread = threading.Thread(target=http.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield service
        finally:
            http.should_exit = True
            thread.join()

"""Stand-ins for hosted memory products, with the routes and fields that their SDKs declare.

Those are mem0ai 2.2.1, zep-cloud 4.0.1 and supermemory 5.0.1. What is added can be found only once
its job has been asked about twice.
"""
# ruff: noqa: RUF012

import json
import re
import threading
import uuid
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

_NOW = "2030-01-01T00:00:00Z"


class Product(ThreadingHTTPServer):
    """`before(number)` and `after(number)` run around each add, and may return a status."""

    prefix = ""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}"
        self.spaces = {"someone-else": []}  # Each item is (job, text, source).
        self.keys, self.polls, self.replies = set(), Counter(), {}
        self.adds = self.searches = 0
        self.before = self.after = lambda number: None
        self.fails, self.lock = False, threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def texts(self):
        return sorted(text for items in self.spaces.values() for _, text, _ in items)

    def answer(self, method, address, headers, body):
        self.keys.add(headers.get("Authorization"))
        if (key := headers.get("Idempotency-Key")) in self.replies:
            return 200, self.replies[key]
        path, query = address.path.removeprefix(self.prefix), dict(parse_qsl(address.query))
        for pattern, name in self.routes.items():
            if found := re.fullmatch(pattern, f"{method} {path}"):
                self.adds += (is_add := name == "add")
                if status := is_add and self.before(self.adds):
                    return status, {}
                with suppress(KeyError):
                    reply = getattr(self, name)(*found.groups(), **query, **body)
                    self.replies |= {key: reply} if key else {}
                    return (is_add and self.after(self.adds)) or 200, reply
        return 404, {"message": "not found"}

    def status(self, job, pending, done, failed):
        self.polls[job] += 1
        return pending if self.polls[job] < 2 else failed if self.fails else done

    def best(self, space, query):
        self.searches += 1
        words = set(re.findall(r"\w+", query.lower()))
        scored = [
            (len(words & set(re.findall(r"\w+", text.lower()))) / (len(words) + 1), text, source)
            for job, text, source in self.spaces.get(space, ())
            if self.polls[job] > 1
        ]
        return sorted(scored, key=lambda each: -each[0])

    def delete(self, user_id):
        del self.spaces[user_id]
        return {}


class Mem0Cloud(Product):
    scheme, variable = "Token", "MEM0_API_KEY"
    routes = {
        "POST /v3/memories/add/": "add",
        "GET /v1/event/(.+)/": "event",
        "POST /v3/memories/search/": "search",
        "DELETE /v1/memories/": "delete",
    }

    def add(self, messages, user_id, metadata, timestamp=None):
        job, items = str(uuid.uuid4()), self.spaces.setdefault(user_id, [])
        items += [(job, message["content"], metadata) for message in messages]
        return {"event_id": job, "status": "PENDING"}

    def event(self, job):
        return {"id": job, "status": self.status(job, "RUNNING", "SUCCEEDED", "FAILED")}

    def search(self, query, filters, top_k, reference_date=None):
        best = self.best(filters["user_id"], query)[:top_k]
        return {"results": [{"memory": t, "score": s, "metadata": m} for s, t, m in best]}


class ZepCloud(Product):
    scheme, variable, prefix = "Api-Key", "ZEP_API_KEY", "/api/v4"
    routes = {
        "POST /users": "new_user",
        "GET /users/(.+)": "user",
        "POST /threads": "new_thread",
        "POST /threads/(.+)/messages": "add",
        "GET /tasks/(.+)": "task",
        "POST /graphs/(.+)/search/edges": "search",
        "DELETE /users/(.+)": "delete",
    }

    def new_user(self, user_id):
        self.spaces[name := str(uuid.uuid4())] = []
        return self.user(name)

    def user(self, name):
        return {"uuid": name, "metadata": {"items": len(self.spaces[name])}}

    def new_thread(self, user_uuid):
        vars(self).setdefault("owners", {})[thread := str(uuid.uuid4())] = user_uuid
        return {"uuid": thread, "user_uuid": user_uuid}

    def add(self, thread, messages):
        assert len(messages) <= 30 and max(len(each["content"]) for each in messages) <= 4096
        job = str(uuid.uuid4())
        added = [each | {"uuid": str(uuid.uuid4())} for each in messages]
        self.spaces[self.owners[thread]] += [
            (job, f"{m['name']}: {m['content']}", m) for m in added
        ]
        return {"messages": added, "task": {"uuid": job, "status": "pending"}}

    def task(self, job):
        return {"uuid": job, "status": self.status(job, "processing", "succeeded", "partial")}

    def search(self, graph, query, page_size, cursor=0):
        best, end = self.best(graph, query), int(cursor) + int(page_size)
        items = [
            {"fact": text, "score": score, "episode_uuids": [message["uuid"]]}
            | {"valid_at": message.get("reference_time", _NOW)}
            for score, text, message in best[int(cursor) : end]
        ]
        return {"items": items} | ({"next_cursor": str(end)} if end < len(best) else {})


class Supermemory(Product):
    scheme, variable = "Bearer", "SUPERMEMORY_API_KEY"
    routes = {
        "POST /ns/(.+)/document": "add",
        "GET /ns/(.+)/document/(.+)": "document",
        "POST /ns/(.+)/search": "search",
        "DELETE /ns/(.+)": "delete",
    }

    def add(self, space, id, content, metadata, dreaming, date=None):
        self.spaces.setdefault(space, []).extend((id, t, metadata) for t in content.splitlines())
        return {"id": id, "status": "queued"}

    def document(self, space, job):
        if all(job != each for each, _, _ in self.spaces[space]):
            raise KeyError(job)
        status, dreaming = self.status(job, ("done", "dreaming"), ("done",) * 2, ("failed", "done"))
        return {"id": job, "system": {"status": status, "dreamingStatus": dreaming}}

    def search(self, space, query, limit, searchMode, threshold, include):
        results = [
            {"chunk": text, "similarity": score, "included": {"document": {"metadata": metadata}}}
            for score, text, metadata in self.best(space, query)[:limit]
        ]
        return {"results": results, "searchTime": 1}


PRODUCTS = [Mem0Cloud, ZepCloud, Supermemory]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        with self.server.lock:
            status, reply = self.server.answer(
                self.command, urlsplit(self.path), self.headers, body
            )
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(content := json.dumps(reply).encode())))
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass

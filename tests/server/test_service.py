import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.atommem_replies import step_of
from tests.support.harness import MODELS, scripted_replies
from tests.support.live import files_holding, hold, live_reply, serve_process, serving, wait_for
from tests.support.mock_server import MockServer, Reply, error_reply

pytestmark = pytest.mark.slow

FIRST = "I adopted a greyhound called Biscuit."
SECOND = "The greyhound sleeps under my piano."


def test_the_four_routes(client, folder):
    assert client.state("ada")["status"] == "idle" and not folder.exists()
    client.say("ada", FIRST, speaker="Ada", time="2024-05-08T13:56:00Z")
    client.say("ada", SECOND, speaker="Ada", time="2024-06-01")
    state = client.until("ada")
    assert [fact["recorded"] for fact in state["facts"]] == ["2024-05-08", "2024-06-01"]
    assert (len(state["events"]), state["profiles"], state["pending"]) == (1, [], 2)
    flushed = client.call("POST", "ada", "/flush-profiles").json()
    assert flushed["profiles"] and (flushed["pending"], flushed["status"]) == (0, "idle")

    def search(user, **fields):
        found = client.call("POST", user, "/search", {"query": "My greyhound?", **fields})
        return [each["id"] for each in found.json()["memories"] if each["kind"] == "fact"]

    assert (sorted(search("ada")), len(search("ada", k=1))) == (["F1", "F2"], 1)
    assert (search("ada", as_of="2024-05-31"), search("bob")) == (["F1"], [])
    assert client.call("DELETE", "ada").status == 204
    assert client.facts("ada") == search("ada") == files_holding(folder, "greyhound") == []


def test_twenty_users_at_once_lose_and_mix_nothing(folder, server):
    users = [f"user-{letter}" for letter in "abcdefghijklmnopqrst"]
    said = {user: [f"Parcel {n} of {user} has arrived." for n in range(4)] for user in users}
    with serving(folder, duplicate_threshold=1) as client, ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda user: [client.say(user, text) for text in said[user]], users))
        for user in users:
            assert client.facts(user) == [f"user said: {text}" for text in said[user]]
    assert all(sum(user in r.prompt for user in users) <= 1 for r in server.requests)
    assert all(len(files_holding(folder, user)) == 1 for user in users)


def test_user_ids_may_hold_anything(client):
    users = ["a/b", "a%2Fb", "a/messages", "a", "A", "../a", "é ?#"]
    for number, user in enumerate(users):
        client.say(user, f"My locker number is {number}.")
    for number, user in enumerate(users):
        assert client.facts(user) == [f"user said: My locker number is {number}."]
    assert client.http.request("GET", f"{client.url}/v1/users/%FF").status == 422


def test_accepted_messages_survive_sigkill_and_nothing_is_paid_twice(folder, server):
    arrived, release = hold(server, lambda request: step_of(request.body) == "summarise")
    with serve_process(folder, *MODELS) as client:
        for text in (FIRST, SECOND, "I work nights at the harbour bakery."):
            client.say("ada", text)
        assert arrived.wait(60)
        assert client.state("ada")["status"] == "updating_memory"
    release.set()
    with serve_process(folder, *MODELS) as client:
        wait_for(lambda: "bakery" in server.requests[-1].prompt)  # With no request to wake it.
        assert len(client.facts("ada")) == 3
        client.process.send_signal(signal.SIGTERM)
        assert "Traceback" not in client.process.communicate()[0]
    repeats = Counter(str(request.body) for request in server.requests)
    repeated = {step_of(r.body) for r in server.requests if repeats[str(r.body)] > 1}
    assert repeated == {"summarise"}  # Its first reply never arrived.


def test_an_outage_shows_and_is_waited_out(client, server):
    server.intercept = lambda request: Reply(fault="500")
    client.say("ada", FIRST)
    client.say("ada", SECOND)
    state = client.until("ada", "error")
    assert state["waiting"] == 2 and "HTTP 500" in state["error"]
    assert client.call("POST", "ada", "/chat", {"text": "Hello"}).status == 503
    server.intercept = lambda request: None
    assert client.facts("ada") == [f"user said: {FIRST}", f"user said: {SECOND}"]
    assert client.state("ada")["error"] is None


def test_a_hopeless_message_is_shown_and_does_not_block_the_queue(client, server):
    server.intercept = lambda request: Reply(fault="500") if "Biscuit" in request.prompt else None
    client.say("ada", FIRST)
    client.say("ada", SECOND)
    state = client.until("ada")
    assert ([each["id"] for each in state["failed"]], len(state["facts"])) == (["M1"], 1)
    server.intercept = lambda request: None
    assert client.call("POST", "ada", "/retry").status == 202
    assert len(client.facts("ada")) == 2


def test_a_user_deleted_in_mid_message_does_not_come_back(client, server, folder):
    arrived, release = hold(server, lambda request: step_of(request.body) == "annotate")
    client.say("ada", FIRST)
    client.say("ada", SECOND)
    assert arrived.wait(60)
    threading.Timer(0.5, release.set).start()
    assert client.call("DELETE", "ada").status == 204
    client.say("ada", "I collect stamps.")
    assert client.facts("ada") == ["user said: I collect stamps."]
    assert not files_holding(folder, "greyhound")


def test_deleting_a_user_does_not_wait_out_an_outage(folder, server, caplog):
    server.intercept = lambda request: error_reply(503, "Later", **{"retry-after": "500"})
    with serving(folder, retry_seconds=1000) as client:
        client.say("ada", FIRST)
        wait_for(lambda: server.requests)
        assert client.call("DELETE", "ada").status == 204
        server.intercept = lambda request: None
        client.say("ada", SECOND)
        assert client.facts("ada") == [f"user said: {SECOND}"]
    assert "is waiting" not in caplog.text


def test_the_reply_comes_before_the_update_and_a_flush_may_not_race_it(client, server):
    client.say("ada", FIRST)
    client.until("ada")
    _, release = hold(server, lambda request: step_of(request.body) == "extract")
    message = client.call("POST", "ada", "/chat", {"text": SECOND}).json()
    assert message["reply"] == f"You said: {SECOND}"
    assert [fact["id"] for fact in message["recalled"]["facts"]] == ["F1"]
    assert any(FIRST in r.prompt for r in server.chats if step_of(r.body) is None)
    assert client.state("ada")["status"] == "updating_memory"
    assert client.call("POST", "ada", "/flush-profiles").status == 409
    release.set()
    assert len(client.facts("ada")) == 2


def test_one_reply_at_a_time(client, server):
    arrived, release = hold(server, lambda request: True)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(client.call, "POST", "ada", "/chat", {"text": FIRST})
        assert arrived.wait(60)
        assert client.state("ada")["status"] == "generating_answer"
        assert client.call("POST", "ada", "/chat", {"text": SECOND}).status == 409
        release.set()
    assert first.result().status == 200


def test_forgetting_a_fact_erases_the_replies_that_could_repeat_it(client, folder):
    for text in ("I collect stamps.", FIRST, "Any ideas for a walk?"):
        client.call("POST", "ada", "/chat", {"text": text})
        client.until("ada")
    assert client.call("DELETE", "ada", "/facts/F2").status == 204
    assert client.call("DELETE", "ada", "/facts/F2").status == 404
    messages = client.call("GET", "ada", "/messages").json()["messages"]
    assert [(bool(each["text"]), bool(each["reply"])) for each in messages] == [
        (True, True),
        (False, False),
        (True, False),
    ]
    assert not files_holding(folder, "Biscuit")


def test_one_damaged_user_does_not_stop_the_others(folder, caplog):
    with serving(folder) as client:
        client.say("ada", FIRST)
        client.until("ada")
    next(folder.glob("users/*/memory.sqlite")).write_bytes(b"not a database" * 100)
    with serving(folder) as client:
        assert "is damaged" in caplog.text
        response = client.call("GET", "ada")
        assert response.status == 500 and "is damaged" in response.json()["detail"]
        client.say("bob", SECOND)
        assert len(client.facts("bob")) == 1
        assert client.call("DELETE", "ada").status == 204
        assert client.facts("ada") == []


def test_health_needs_no_token(folder):
    from memory_toolkits.server.guard import Access

    with serving(folder, access=Access(token="a-secret-of-enough-length")) as client:
        assert client.http.request("GET", f"{client.url}/health").json() == {"status": "ok"}


def test_messages_may_come_in_the_openai_format(client):
    for message in (
        {"role": "user", "content": FIRST, "name": "Ada"},
        {"role": "assistant", "content": [{"type": "text", "text": "Whippets shiver easily."}]},
    ):
        assert client.call("POST", "ada", "/messages", message).status == 202
    assert client.facts("ada") == [f"Ada said: {FIRST}", "assistant said: Whippets shiver easily."]
    assert client.call("POST", "ada", "/messages", {"text": "a", "content": "b"}).status == 422


def test_a_chat_message_with_a_key_is_answered_and_stored_once(client, server):
    arrived, release = hold(server, lambda request: True)
    request = ("POST", "ada", "/chat", {"text": FIRST, "key": "once"})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(client.call, *request)
        assert arrived.wait(60)
        meanwhile = pool.submit(client.call, *request)
        threading.Timer(0.2, release.set).start()
    replies = [first.result(), meanwhile.result(), client.call(*request)]
    assert {(r.json()["id"], r.json()["reply"]) for r in replies} == {("M1", f"You said: {FIRST}")}
    assert sum(step_of(each.body) is None for each in server.chats) == 1
    assert client.call("POST", "ada", "/chat", {"text": SECOND, "key": "once"}).status == 422


def test_a_reply_that_never_comes_ends_by_itself(folder, server):
    _, release = hold(server, lambda request: True)
    with serving(folder, retry_seconds=100, limits={"request_timeout": 0.5}) as client:
        response = client.call("POST", "ada", "/chat", {"text": FIRST})
        assert response.status == 503 and "no reply within 0.5 s" in response.json()["detail"]
        assert client.state("ada")["status"] == "idle"
    release.set()


def test_limits_are_kept_for_each_endpoint(folder, typed):
    """More users hang than there are places for requests, and another is told to slow down."""
    _, release = hold(typed, lambda request: True)
    with serving(folder, retry_seconds=100, limits={"max_concurrency": 2}) as client:
        with MockServer() as limited:
            limited.intercept = lambda request: Reply(fault="429")
            for number, mock in enumerate([limited, *[typed] * 10]):
                endpoint = {"base_url": mock.url, "model": "mine"}
                client.call("PUT", f"user-{number}", "/settings", {"llm": endpoint})
                client.say(f"user-{number}", FIRST)
            wait_for(lambda: limited.requests and typed.in_flight == 2)
            assert client.call("POST", "ada", "/chat", {"text": SECOND}).status == 200
            assert len(client.facts("ada")) == 1 and len(typed.requests) == 2
        release.set()


def test_a_reply_under_way_is_written_again_without_a_forgotten_fact(client, server):
    client.say("ada", FIRST)
    client.until("ada")
    arrived, release = hold(server, lambda r: step_of(r.body) is None and "Biscuit" in r.prompt)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(client.call, "POST", "ada", "/chat", {"text": SECOND})
        assert arrived.wait(60)
        assert client.call("DELETE", "ada", "/facts/F1").status == 204
        assert reply.result().json()["recalled"]["facts"] == []
    release.set()


def test_a_corrected_fact_has_the_people_of_its_new_text(client, server):
    conflict = {"contradiction": True, "number": 1}
    server.reply = lambda body: conflict if step_of(body) == "conflict" else live_reply(body)
    for partner in ("Ben", "Carl"):
        client.say("ada", f"My flatmate Dora shares the garden flat downstairs with {partner}.")
    (fact,) = client.until("ada")["facts"]
    assert fact["superseded"] and fact["people"] == ["user", "Dora", "Carl"]


def test_another_layer_is_served_with_its_batches_and_its_rebuilds(folder, server):
    def held(client):
        return [each["content"] for each in client.until("ada")["memories"]]

    with serving(folder, memory_type="MemoryBank") as client:
        for text in ("I keep bees.", "I breed axolotlsxyz."):
            client.say("ada", text)
        client.say("bo/b", "I row.")
        assert client.until("ada")["pending"] == 2 and not server.requests
        assert client.http.request("GET", f"{client.url}/v1/users").json()["users"] == [
            "ada",
            "bo/b",
        ]
    with serving(folder, rest_seconds=0.5) as client:
        wait_for(lambda: files_holding(folder, "Summary"))  # Although no request has named a user.
        wait_for(lambda: not client.state("ada")["pending"])
        assert client.call("GET", "ada", "/erasure/M2").json()["rebuild_usd"] > 0
        assert "axolotlsxyz" in str(held(client))
        assert client.call("DELETE", "ada", "/messages/M2").status == 204
        assert not files_holding(folder, "axolotlsxyz")
        assert any("You said" in text for text in held(client))
        assert client.call("DELETE", "ada", "/messages/M2").status == 404
        assert (
            client.call("POST", "ada", "/search", {"query": "?", "as_of": "2024-01-01"}).status
            == 422
        )


def test_a_kill_repeats_only_another_layers_call_in_flight(folder, server):
    server.reply = scripted_replies
    with serve_process(folder, *MODELS, "--memory-type", "A-MEM") as client:
        client.say("ada", "I keep bees.")
        client.until("ada")
        before = len(server.chats)
        arrived, release = hold(server, lambda request: len(server.chats) == before + 2)
        client.say("ada", "The bees swarmed.")
        assert arrived.wait(60)
    release.set()
    with serve_process(folder, *MODELS) as client:
        assert [each["id"] for each in client.until("ada")["memories"]] == ["M1", "M2"]
    assert list(Counter(request.prompt for request in server.chats).values()) == [1, 1, 2]

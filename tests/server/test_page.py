"""The chat page and the OpenAPI page in headless Chromium."""

import re
import shutil
import uuid
from urllib.parse import quote

import pytest

from tests.support.atommem_replies import step_of
from tests.support.harness import MODELS
from tests.support.live import files_holding, hold, live_reply, serve_process, serving, wait_for
from tests.support.mock_server import MockServer, Reply

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect
pytestmark = pytest.mark.slow

OFFLINE_FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip
MARKUP = "My greyhound <b id=planted>chews</b> <img src=x onerror=alert(1)> slippers"
TEXT = "I adopted a greyhound called Biscuit."


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("There is no chromium on PATH.")
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)


@pytest.fixture
def page(browser):
    """A script error, a breach of the page's policy or a request to elsewhere fails the test."""
    context, problems = browser.new_context(), []
    page = context.new_page()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
    local = ("http://127.0.0.1:", "data:")
    page.on("request", lambda sent: sent.url.startswith(local) or problems.append(sent.url))
    page.confirmations, page.agrees = [], True

    def answer(dialog):
        (page.confirmations if dialog.type == "confirm" else problems).append(dialog.message)
        dialog.accept() if page.agrees else dialog.dismiss()

    page.on("dialog", answer)
    yield page
    context.close()
    assert not problems


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def send(page, text):
    page.get_by_label("Message").fill(text)
    press(page, "Send")


def type_endpoint(page, url, place=0):
    for label, value in (("Base URL", url), ("Model", "mine"), ("API key", "sk-mine")):
        page.get_by_label(label).nth(place).fill(value)


def say(page, text):
    replies = page.locator("#transcript .theirs")
    expect(page.locator("#status")).to_have_attribute("data-status", "idle")
    before = replies.count()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")
    expect(replies).to_have_count(before + 1)
    expect(page.locator("#status")).to_have_attribute("data-status", "idle")


def expect_the_whole_memory(page):
    for tab, count in (("Facts", 2), ("Events", 1), ("Profiles", 1)):
        page.get_by_role("tab", name=tab).click()
        expect(page.locator(".card:visible")).to_have_count(count)
    expect(page.locator(".timeline li")).to_contain_text("user cares about")
    page.get_by_text("Used 1 fact").click()
    expect(page.locator(".sources ol")).to_contain_text(MARKUP)
    page.locator(".node").hover()
    expect(page.locator("figcaption")).to_contain_text(MARKUP)
    expect(page.locator(".mine").first).to_have_text(MARKUP)
    expect(page.locator("main b, main img")).to_have_count(0)


def test_chat_flush_restart_and_find_it_all_again(page, folder):
    with serve_process(folder, *MODELS) as client:
        page.goto(client.url)
        say(page, MARKUP)
        expect(page.locator("#facts .card")).to_contain_text(MARKUP)
        say(page, "The greyhound sleeps under my piano.")
        expect(page.locator("#pending")).to_contain_text("2 of 10")
        page.get_by_role("button", name="Flush Profiles").click()
        expect(page.locator("#pending")).to_contain_text("0 of 10")
        expect_the_whole_memory(page)
    expect(page.locator("#status")).to_contain_text("cannot be reached")

    with serve_process(folder, *MODELS, port=client.url.rpartition(":")[2]):
        expect(page.locator("#status")).to_contain_text("up to date")
        page.reload()
        expect_the_whole_memory(page)

        page.get_by_role("tab", name="Facts").click()
        page.get_by_role("button", name="Forget F1").click()
        expect(page.locator("#facts .card")).to_have_count(1)
        expect(page.locator("body")).not_to_contain_text("slippers")


def test_on_a_phone_with_a_token_settings_and_a_failed_reply(page, folder, server):
    from memory_toolkits.server.guard import Access

    token = "a-secret-of-enough-length"
    page.set_viewport_size({"width": 360, "height": 700})
    with serving(folder, access=Access(token=token)) as client, MockServer() as typed:
        page.goto(f"{client.url}/?user=a/b")
        page.get_by_label("Token", exact=True).fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("#status")).to_contain_text("up to date")

        page.get_by_role("button", name="Settings").click()
        page.get_by_label("Your name").fill("Ada")
        type_endpoint(page, typed.url)
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#settings")).to_be_hidden()

        typed.reply, text = lambda body: Reply(fault="500"), f"I collect stamps {'x' * 150}"
        page.get_by_label("Message").fill(text)
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("alert")).to_contain_text("HTTP 500")
        page.get_by_role("button", name="Edit").click()
        expect(page.get_by_label("Message")).to_have_value(text)

        typed.reply = live_reply
        say(page, text)
        for view, scroller in (("Chat", "#scroller"), ("Memory", "#records")):
            page.get_by_role("button", name=view, exact=True).click()
            for selector in ("html", scroller):
                assert page.locator(selector).evaluate("e => e.scrollWidth <= e.clientWidth")
        expect(page.locator("#facts .card")).to_contain_text("Ada said")
        assert {request.key for request in typed.requests} == {"sk-mine"} and not server.chats


def test_an_unsent_text_and_its_failure_outlive_a_reload(page, client, server):
    server.intercept = lambda request: Reply(fault="500")
    page.goto(client.url)
    send(page, TEXT)
    expect(page.get_by_role("alert")).to_contain_text("HTTP 500")
    page.reload()
    expect(page.locator("#outgoing")).to_contain_text(TEXT)
    expect(page.get_by_role("alert")).to_contain_text("HTTP 500")
    expect(page.locator("#status")).to_have_text("1 message not sent.")
    server.intercept = lambda request: None
    press(page, "Send again")
    expect(page.locator("#facts .card")).to_contain_text(TEXT)
    expect(page.locator(".mine")).to_have_count(1)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_hung_reply_is_explained_and_cancelled_and_a_new_endpoint_helps(
    page, client, server, typed
):
    arrived, release = hold(server, lambda request: True)
    page.goto(client.url)
    send(page, TEXT)
    expect(page.locator("#status")).to_contain_text("The wait ends after 120 s")
    page.reload()
    page.locator("#cancel").click()
    arrived.clear()
    press(page, "Send again")
    assert arrived.wait(60)
    press(page, "Settings")
    type_endpoint(page, typed.url)
    server.intercept = lambda request: None  # For the embedder. The first requests still hang.
    press(page, "Save")
    expect(page.locator("#transcript .theirs")).to_have_text(f"You said: {TEXT}")
    release.set()


def test_a_new_session_keeps_both_endpoints(page, client, server, typed):
    client.say("demo", "I collect stamps.")
    client.until("demo")
    server.requests.clear()
    with MockServer() as extractor:
        extractor.reply = live_reply
        page.goto(client.url)
        press(page, "Settings")
        type_endpoint(page, typed.url)
        type_endpoint(page, extractor.url, 1)
        press(page, "Apply and start a new session")
        page.wait_for_url("**/?user=demo*")
        say(page, TEXT)
        expect(page.locator("#facts .card")).to_have_text([re.compile("Biscuit")])
    assert {(step_of(r.body), r.key) for r in extractor.requests} == {("extract", "sk-mine")}
    assert {r.key for r in typed.requests} == {"sk-mine"} and not server.chats
    assert client.facts("demo") == ["user said: I collect stamps."]


def test_a_fact_is_forgotten_and_chat_goes_on_while_an_update_hangs(page, client, server, folder):
    client.say("demo", TEXT)
    client.until("demo")
    arrived, release = hold(server, lambda request: step_of(request.body) == "extract")
    client.say("demo", "I collect stamps.")
    assert arrived.wait(60)
    page.goto(client.url)
    press(page, "Forget F1")
    expect(page.locator("#facts .card")).to_have_count(0)
    send(page, "Hello again")
    expect(page.locator("#transcript .theirs")).to_have_text("You said: Hello again")
    release.set()
    assert "stamps" in client.facts("demo")[0] and not files_holding(folder, "Biscuit")


def test_discarding_drops_one_message_and_erasing_first_says_what_else_goes(page, client, server):
    def reply(body):
        is_hopeless = step_of(body) == "extract" and "Gibberish" in str(body["messages"][-1])
        return "No." if is_hopeless else live_reply(body)

    server.reply = reply
    page.goto(client.url)
    for text in ("Gibberish one", "Gibberish two", TEXT, "I collect stamps."):
        say(page, text)
    replies = page.locator("#transcript .theirs:not(.forgotten)")

    page.locator(".failed[data-id=M1]").get_by_role("button", name="Discard").click()
    expect(replies).to_have_text([re.compile(word) for word in ("two", "Biscuit", "stamps")])
    expect(page.locator("body")).not_to_contain_text("Gibberish one")
    assert not page.confirmations

    page.agrees = False
    for name in ("Forget F1", "Erase…"):
        with page.expect_event("dialog"):
            press(page, name)
    fact, message = page.confirmations
    assert "1 message that stated it and 2 replies" in fact and "erases 3 replies" in message
    page.reload()
    expect(replies).to_have_count(3)

    page.agrees = True
    press(page, "Erase…")
    expect(replies).to_have_count(0)
    expect(page.locator("#facts .card")).to_have_count(2)


def test_a_connection_that_drops_after_storing_is_no_failure(page, client):
    page.goto(client.url)
    page.route("**/chat", lambda route: route.fetch() and route.abort())
    send(page, TEXT)
    expect(page.locator("#transcript .theirs")).to_have_count(1)
    expect(page.locator("#status")).to_have_text("Memory is up to date.")
    expect(page.locator(".mine")).to_have_count(1)


def test_save_waits_for_the_settings(page, client, typed):
    client.call("PUT", "demo", "/settings", {"llm": {"base_url": typed.url, "model": "mine"}})
    page.route("**/settings", lambda route: route.abort())
    page.goto(client.url)
    press(page, "Settings")
    expect(page.get_by_role("alert")).to_contain_text("Waiting for the settings")
    expect(page.locator("#save")).to_be_disabled()
    expect(page.locator("#new-session")).to_be_disabled()
    page.unroute("**/settings")
    press(page, "Save")
    expect(page.locator("#settings")).to_be_hidden()
    assert client.call("GET", "demo", "/settings").json()["llm"]["base_url"] == typed.url


def test_a_second_browser_knows_the_name(page, browser, client):
    page.add_init_script("localStorage.setItem('speaker:demo', 'Ada')")  # As the release kept it.
    page.goto(client.url)
    wait_for(lambda: client.call("GET", "demo", "/settings").json()["speaker"])
    with browser.new_context() as other:
        second = other.new_page()
        second.goto(client.url)
        send(second, TEXT)
        expect(second.locator("#facts .card")).to_contain_text("Ada said")
        press(second, "Settings")
        expect(second.get_by_label("Your name")).to_have_value("Ada")


def test_earlier_messages_load_and_switching_users_is_deliberate(page, client, server):
    _, release = hold(server, lambda request: True)
    for number in range(1, 105):
        client.say("demo", f"Parcel {number}", role="assistant" if number == 50 else "user")
    page.goto(client.url)
    expect(page.locator(".bubble")).to_have_count(100)
    expect(page.locator(".theirs")).to_have_text("Parcel 50")
    press(page, "Show earlier messages (4)")
    expect(page.locator(".mine").first).to_have_text("Parcel 1")
    expect(page.locator("#earlier")).to_be_hidden()

    page.get_by_label("Message").fill("A draft")
    page.get_by_label("User", exact=True).fill("bob")
    page.get_by_label("Message").click()
    expect(page.locator(".bubble")).to_have_count(104)
    assert "bob" not in page.url
    press(page, "Switch")
    page.wait_for_url("**/?user=bob")
    expect(page.get_by_label("Message")).to_have_value("A draft")
    client.call("DELETE", "demo")
    release.set()


def test_the_page_shows_the_present_state(page, folder, typed):
    with serving(folder) as client:
        endpoint = {"base_url": typed.url, "model": "mine", "api_key": "sk-mine"}
        client.call("PUT", "demo", "/settings", {"llm": endpoint})
        client.say("demo", TEXT)
        client.until("demo")
    with serving(folder) as client:
        page.goto(client.url)
        expect(page.locator("#status")).to_contain_text("Enter your API key again")
        send(page, "I collect stamps.")
        expect(page.get_by_role("alert")).to_contain_text("was lost")
        press(page, "Settings")
        type_endpoint(page, typed.url)
        press(page, "Save")
        expect(page.locator("#status")).to_have_text("1 message not sent.")
        expect(page.get_by_role("alert")).to_have_count(0)

        page.route("**/v1/**", lambda route: route.abort())
        press(page, "Forget F1")
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        expect(page.locator("#status")).to_contain_text("cannot be reached")
        page.unroute("**/v1/**")
        expect(page.get_by_role("alert")).to_have_count(0)


def test_the_openapi_page_works_offline(page, client):
    page.goto(f"{client.url}/docs")
    expect(page.get_by_text("/v1/users/{id}/search")).to_be_visible()


def test_the_page_shows_and_erases_another_layers_memories(page, folder):
    with serving(folder, memory_type="HybridRAG") as client:
        page.goto(client.url)
        for text in (MARKUP, "Shall I buy new ones?", "I did. They are green."):
            say(page, text)
        expect(page.get_by_role("heading", level=1)).to_have_text("HybridRAG")
        expect(page.get_by_role("tab")).to_have_text(["Memories 3"])
        page.get_by_text("Used 2 memories").click()
        expect(page.locator("main b, main img")).to_have_count(0)
        press(page, "Erase M2")
        expect(page.locator(".card:visible")).to_have_count(2)
        assert "Rebuilding the rest takes about" in page.confirmations[-1]
        assert not files_holding(folder, "new ones")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One service for the tests below, each of which has a user and a chat endpoint of its own."""
    pytest.importorskip("fastapi_offline", reason="the server extra is not installed")
    with MockServer() as mock:
        urls = {"llm_base_url": mock.url, "embedding_base_url": mock.url}
        with serving(tmp_path_factory.mktemp("shared"), retry_seconds=40, **urls) as client:
            yield client


@pytest.fixture
def user(shared, page, typed):
    user = uuid.uuid4().hex[:6]
    endpoint = {"base_url": typed.url, "model": "mine", "api_key": "sk-mine"}
    shared.call("PUT", user, "/settings", {"llm": endpoint})
    page.goto(f"{shared.url}/?user={user}")
    expect(page.locator("#status")).to_have_text("Memory is up to date.")
    yield user
    shared.call("DELETE", user)


def is_reply(request):
    return step_of(request.body) is None


def test_a_hung_flush_can_be_cancelled_after_a_reload_and_the_chat_goes_on(page, user, typed):
    say(page, TEXT)
    arrived, release = hold(typed, lambda request: step_of(request.body) == "propose_profiles")
    press(page, "Flush Profiles")
    assert arrived.wait(60)
    page.reload()
    expect(page.locator("#cancel")).to_be_visible()
    send(page, "I collect stamps.")
    expect(page.locator("#transcript .theirs")).to_have_count(2)
    page.locator("#cancel").click()
    expect(page.locator("#status")).to_have_text("Memory is up to date.")
    expect(page.locator("#pending")).to_contain_text("2 of 10")
    release.set()


def test_a_cause_stays_beside_its_message_after_a_reload(page, shared, user, typed):
    typed.reply = lambda body: "No."
    shared.say(user, "Gibberish")
    shared.until(user)
    typed.reply = lambda body: live_reply(body) if step_of(body) else Reply("")
    arrived, release = hold(typed, is_reply)
    send(page, TEXT)
    assert arrived.wait(60)
    page.reload()
    release.set()  # It fails while no page waits for it.
    for _ in range(2):
        expect(page.locator("#outgoing [role=alert]")).to_contain_text("reply was empty")
        expect(page.locator("#transcript .note")).to_contain_text("no facts could be extracted")
        page.reload()


def test_each_session_keeps_its_own_name_and_endpoints(page, shared, user):
    before = shared.call("GET", user, "/settings").json()
    with MockServer() as other:
        press(page, "Settings")
        page.get_by_label("Your name").fill("Bo")
        type_endpoint(page, other.url)
        press(page, "Apply and start a new session")
        page.wait_for_url(f"**/?user={user}%7E*")
    new = shared.call("GET", page.locator("#user").input_value(), "/settings").json()
    assert (new["speaker"], new["llm"]["base_url"]) == ("Bo", other.url)
    assert shared.call("GET", user, "/settings").json() == before


def test_an_earlier_session_is_chosen_from_a_list(page, shared, user):
    shared.say(user, MARKUP)
    shared.call("PUT", "someone else", "/name", {"speaker": "Cy"})
    later = shared.call("POST", user, "/sessions").json()["id"]
    page.goto(f"{shared.url}/?user={later}")
    press(page, "Sessions")
    expect(page.locator("#own-sessions a")).to_contain_text([MARKUP, "No messages yet"])
    expect(page.locator("#other-users")).to_contain_text("someone else")
    page.get_by_role("link", name="slippers").click()
    expect(page.locator(".mine")).to_have_text(MARKUP)


def test_the_user_box_matches_the_page_after_back(page, user):
    box = page.get_by_label("User", exact=True)
    # The first time the page stays as it was left, as in the browser's cache of pages.
    page.route("**/?user=bob", lambda route: route.fulfill(status=204), times=1)
    for shown in (user, "bob"):
        box.fill("bob")
        with page.expect_response("**/?user=bob"):
            box.press("Enter")
        expect(box).to_have_value(shown)
    page.wait_for_url("**/?user=bob")
    page.go_back()
    expect(box).to_have_value(user)


def test_two_tabs_catch_up_with_each_other(page, shared, user):
    second = page.context.new_page()
    second.goto(page.url)
    said = ["Hi! Yes?", "Oh! No?", "So! Ah?"]  # They give no facts, so the memory looks the same.
    send(page, said[0])
    expect(second.locator("#transcript .mine")).to_have_text(said[:1])
    send(second, said[1])
    expect(page.locator("#transcript .mine")).to_have_text(said[:2])
    shared.say(user, said[2])
    for tab in (page, second):
        expect(tab.locator(".mine")).to_have_text(said)


def test_a_flush_without_a_usable_reply_shows_as_a_failure(page, user, typed):
    say(page, TEXT)
    typed.reply = lambda body: "No."
    press(page, "Flush Profiles")
    for _ in range(2):
        expect(page.locator("#status[data-status=error]")).to_contain_text("no usable reply")
        page.reload()
    typed.reply = live_reply
    press(page, "Flush Profiles")
    expect(page.locator("#pending")).to_contain_text("0 of 10")
    expect(page.locator("#status")).to_have_attribute("data-status", "idle")


def test_a_refused_connection_is_named_while_it_is_tried_again(page, shared, user, typed):
    say(page, TEXT)  # An endpoint that has answered gets the whole patience.
    typed.close()
    send(page, "I collect stamps.")
    expect(page.locator("#status[data-status=error]")).to_contain_text(re.compile("refused", re.I))
    assert shared.state(user)["status"] == "generating_answer"
    page.locator("#cancel").click()
    expect(page.locator("#outgoing")).to_contain_text("cancelled")


def test_no_failure_flashes_while_a_message_is_sent(page, user):
    second = page.context.new_page()
    second.goto(page.url)
    for tab in (page, second):
        tab.evaluate("""() => {
            window.flashes = [];
            new MutationObserver(() => {
                const shown = document.body.innerText.match(/No reply yet|not sent/);
                if (shown) flashes.push(shown[0]);
            }).observe(document.body, {subtree: true, childList: true});
            const quick = fetch;  // Each request now outlasts the pause between two polls.
            window.fetch = (...given) =>
                new Promise((go) => setTimeout(go, 700)).then(() => quick(...given));
        }""")
    send(page, TEXT)
    for tab in (page, second):
        expect(tab.locator("#transcript .theirs")).to_have_count(1)
        assert tab.evaluate("flashes") == []


def test_a_saved_key_stays_until_its_box_is_emptied(page, shared, user, typed):
    for has_key in (True, False):
        press(page, "Settings")
        key = page.get_by_label("API key").first
        expect(key).to_be_enabled()
        expect(key).not_to_have_value("")
        if not has_key:
            key.click()
            page.keyboard.press("Backspace")
        press(page, "Save")
        expect(page.locator("#settings")).to_be_hidden()
        assert shared.call("GET", user, "/settings").json()["llm"]["has_key"] == has_key
    say(page, TEXT)
    assert "sk-mine" not in {request.key for request in typed.requests}


def test_an_odd_user_id_works_or_is_refused(page, shared, user, typed):
    box, spaced = page.get_by_label("User", exact=True), f"{user} "
    box.fill(".")
    box.press("Enter")
    assert "cannot reach" in box.evaluate("box => box.validationMessage") and user in page.url
    endpoint = {"base_url": typed.url, "model": "mine"}
    shared.call("PUT", spaced, "/settings", {"llm": endpoint})
    box.fill(spaced)
    box.press("Enter")
    page.wait_for_url(f"**/?user={user}+")
    say(page, TEXT)
    assert shared.facts(spaced) and not shared.facts(user)
    for refused in (".", "..", " "):
        page.goto(f"{shared.url}/?user={quote(refused)}")
        expect(page.locator("#status")).to_contain_text(re.compile("cannot reach|cannot be blank"))

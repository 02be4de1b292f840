"""The chat page and the OpenAPI page in headless Chromium."""

import shutil

import pytest

from tests.support.harness import MODELS
from tests.support.live import live_reply, serve_process, serving
from tests.support.mock_server import MockServer, Reply

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect

OFFLINE_FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip
MARKUP = "My greyhound <b id=planted>chews</b> <img src=x onerror=alert(1)> slippers"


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
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
    local = ("http://127.0.0.1:", "data:")
    page.on("request", lambda sent: sent.url.startswith(local) or problems.append(sent.url))
    page.on("dialog", lambda d: d.accept() if d.type == "confirm" else problems.append(d.message))
    yield page
    page.close()
    assert not problems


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
        for label, value in (("Base URL", typed.url), ("Model", "mine"), ("API key", "sk-mine")):
            page.get_by_label(label).first.fill(value)
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#settings")).to_be_hidden()

        typed.reply, text = lambda body: Reply(fault="500"), f"I collect stamps {'x' * 150}"
        page.get_by_label("Message").fill(text)
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("alert")).to_contain_text("HTTP 500")
        expect(page.get_by_label("Message")).to_have_value(text)

        typed.reply = live_reply
        say(page, text)
        for view, scroller in (("Chat", "#scroller"), ("Memory", "#records")):
            page.get_by_role("button", name=view, exact=True).click()
            for selector in ("html", scroller):
                assert page.locator(selector).evaluate("e => e.scrollWidth <= e.clientWidth")
        expect(page.locator("#facts .card")).to_contain_text("Ada said")
        assert {request.key for request in typed.requests} == {"sk-mine"} and not server.chats


def test_the_openapi_page_works_offline(page, client):
    page.goto(f"{client.url}/docs")
    expect(page.get_by_text("/v1/users/{id}/search")).to_be_visible()

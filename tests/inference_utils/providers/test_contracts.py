"""Each provider, against a mock that behaves as the provider says it does."""

import pytest

from memory_toolkits import check_model
from memory_toolkits.core.errors import FatalError, InputError, ItemError, TransientError
from memory_toolkits.core.results import Usage
from memory_toolkits.inference_utils.accounting.prices import PriceTable
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.embedder import Embedder
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.journal import read_journal
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.model_tables import ModelTable
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.inference_utils.providers.openai_compatible import transport
from memory_toolkits.inference_utils.settings import GatewaySettings
from memory_toolkits.layers.registry import find_layer
from tests.support import providers
from tests.support.harness import scripted_replies
from tests.support.mock_server import Reply, error_reply, prompt_of
from tests.support.providers import CONTRACTS, capable_reply, refuse_as


@pytest.fixture
def open_chat(request, server, tmp_path, monkeypatch):
    def open_chat(provider=None, name=None, settings=None, **table):
        model, variable, _ = CONTRACTS.get(provider, ("any", None, None))
        monkeypatch.setenv(variable or "UNUSED", "sk-of-the-provider")
        table = ModelTable(**{"provider": provider, "base_url": server.url} | table)
        gateway = Gateway(GatewaySettings(**{"retry_seconds": 1} | (settings or {})))
        request.addfinalizer(gateway.close)
        gateway.resources.keep_ledger(tmp_path / "spend", ["test"])
        scope = Scope(gateway, journal=tmp_path / "journal", stop_at_transient=False)
        request.addfinalizer(lambda: scope.__exit__(None, None, None))
        return ChatModel(
            scope.__enter__(), Models.read({name or model: table}).resolve(name or model)
        )

    return open_chat


def ask(chat, prompt="Hello?"):
    return chat.ask(prompt, operation="test")


def script(server, *replies):
    waiting = list(replies)
    server.reply = lambda body: waiting.pop(0) if waiting else "fine"


@pytest.mark.parametrize("provider", CONTRACTS)
def test_a_preset_passes_every_check_with_its_own_key(server, monkeypatch, provider):
    name, variable, refusals = CONTRACTS[provider]
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")  # Its key must stay with it.
    monkeypatch.setenv(variable or "UNUSED", "sk-of-the-provider")
    refuse_as(server, refusals)
    server.reply = capable_reply
    table = {"name": name, "provider": provider, "base_url": server.url, "api_key_env": variable}
    report = check_model("mine", models={"mine": table})
    assert report.ok, report.findings
    assert all(report.layers.values()) and "LangMem" in report.layers
    assert {(r.key, r.body["model"]) for r in server.requests} == {
        ("sk-of-the-provider" if variable else "", name)
    }
    assert (report.dollars is None) == (provider in ("azure", "dashscope"))


@pytest.mark.parametrize("provider", ["openai", "anthropic", "deepseek", "dashscope"])
def test_a_server_that_is_not_named_teaches_the_same_by_its_refusals(server, provider):
    refuse_as(server, CONTRACTS[provider][2])
    server.reply = capable_reply
    assert check_model("unheard-of").ok


@pytest.mark.slow
@pytest.mark.parametrize("layer", ["LangMem", "MemZeroGraph"])
@pytest.mark.parametrize("provider", ["openai", "anthropic", "deepseek", "dashscope"])
def test_the_layers_that_call_tools_run(server, make_layer, provider, layer):
    from memory_toolkits import Turn

    name, _, refusals = CONTRACTS[provider]
    refuse_as(server, refusals)
    server.reply = scripted_replies
    built = make_layer(find_layer(layer)[1], llm_model=name)
    built.add_messages([Turn("t1", "Mira", "I moved to Porto with my dog Pixel.")])
    built.finish()
    assert built.stored_source_ids() == {"t1"}


def counted_as(tokens):
    return Reply("an answer", usage={"prompt_tokens": tokens, "completion_tokens": 2})


def prose(tokens):
    return "The harbourmaster catalogued seventeen lighthouses, unhurriedly. " * (tokens // 14)


@pytest.mark.parametrize("read", [511, 512])
def test_a_sound_count_that_is_a_window_size_is_no_alarm(server, open_chat, read):
    chat = open_chat()
    count = chat.scope.gateway.token_counter(chat.model).count
    prompt = next(prose(n) for n in range(300, 900) if count(prose(n)) > read * 1.1)
    script(server, counted_as(read), counted_as(read * 2 + 9), counted_as(read))
    assert {ask(chat, text) for text in (prompt, prompt * 2, prompt)} == {"an answer"}


def test_a_small_cut_shows_against_the_models_other_counts(server, open_chat):
    chat = open_chat()
    count = chat.scope.gateway.token_counter(chat.model).count
    server.reply = lambda body: counted_as(min(int(count(prompt_of(body)) * 1.3) | 3, 1024))
    ask(chat, prose(600))
    with pytest.raises(ItemError, match="prompt_truncated"):
        ask(chat, prose(1000))


@pytest.mark.parametrize(("kept", "sent"), [(2050, 4200), (4096, 6000)])
@pytest.mark.parametrize("tokens_a_character", [0.7, 1, 2.2])
def test_ollamas_cut_is_caught_in_chinese(server, open_chat, tokens_a_character, kept, sent):
    def reply(body):
        tokens = round(len(prompt_of(body)) * tokens_a_character)
        return counted_as(tokens if tokens <= 4096 else kept)

    def text(tokens):
        return ("我们上周搬到了海边的小城，每天早上去买菜。" * 500)[
            : round(tokens / tokens_a_character)
        ]

    server.reply = reply
    with pytest.raises(ItemError, match=f"read only {kept}"):
        ask(open_chat("ollama"), text(sent))
    assert ask(open_chat("ollama"), text(kept)) == "an answer"


@pytest.mark.parametrize("reason", ["error", "aborted", "insufficient_system_resource"])
def test_a_broken_off_reply_is_retried_before_the_journal_sees_it(
    server, open_chat, tmp_path, reason
):
    script(server, Reply("The content policy says", finish_reason=reason))
    assert ask(open_chat()) == "fine"
    assert "policy" not in str(list(read_journal(tmp_path / "journal")))


def test_geminis_thinking_is_paid_for_and_held_to_the_cap(server, open_chat):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 3015}
    server.reply = lambda body: Reply("fine", usage=usage)
    chat = open_chat("gemini", "gemini-2.5-flash", {"max_cost": 0.05})
    with pytest.raises(FatalError, match="spend cap"):
        for number in range(20):
            ask(chat, f"Question {number}")
    [used] = chat.scope.usage()
    assert used.output_tokens == 3005 * used.calls
    assert 0.02 < PriceTable().dollars(used) <= 0.05


@pytest.mark.parametrize(("tier", "share"), [({}, 1), ({"service_tier": "flex"}, 0.5)])
def test_cache_writes_and_flex_are_priced(server, open_chat, tier, share):
    details = {"cached_tokens": 2000, "cache_write_tokens": 4000}
    usage = {"prompt_tokens": 7000, "completion_tokens": 1000, "prompt_tokens_details": details}
    script(server, Reply("fine", usage=usage))
    chat = open_chat("openai", parameters=tier)
    ask(chat)
    full = (1000 * 0.10 + 2000 * 0.01 + 4000 * 0.125 + 1000 * 0.50) / 1e6
    assert PriceTable().total(chat.scope.usage()) == pytest.approx(full * share)


def test_the_dearer_tier_is_for_long_prompts_and_not_for_many_short_ones():
    def dollars(calls):
        usage = Usage(model="gpt-6-luna", operation="", calls=calls, input_tokens=1_000_000)
        return PriceTable().dollars(usage)

    assert (dollars(1), dollars(100)) == pytest.approx((0.20, 0.10))


def test_bounds_are_dropped_once_and_the_schema_stays(server, open_chat):
    refuse_as(server, providers.anthropic)
    fields = {"pattern": {"type": "array", "items": {"type": "string"}, "maxItems": 2}}
    chat = open_chat("anthropic")
    for prompt in ("One", "Two"):
        chat.ask(prompt, operation="test", schema={"type": "object", "properties": fields})
    assert len(server.requests) == 3
    sent = server.requests[-1].body["response_format"]["json_schema"]["schema"]
    assert sent["properties"] == {"pattern": {"type": "array", "items": {"type": "string"}}}
    assert chat.scope.usage()[0].parameters["response_format"] == ["json_schema without bounds"]


def test_the_reasoning_allowance_shrinks_before_an_overflow_is_reported(server, open_chat):
    refuse_as(server, providers.vllm)
    server.reply = lambda body: "<think>Hm.</think>fine"
    chat = open_chat("vllm")
    assert [ask(chat, "word " * 250) for _ in range(3)] == ["fine"] * 3
    assert [r.body["max_tokens"] for r in server.requests] == [512, 8704, 4608, 4608]
    with pytest.raises(ItemError, match="context_overflow"):
        ask(chat, "word " * 8000)
    ask(chat, "word " * 250)
    assert server.requests[-1].body["max_tokens"] == 4608


def test_a_block_by_gemini_is_a_content_filter_on_that_item(server, open_chat):
    script(
        server, Reply(body={"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]})
    )
    chat = open_chat("gemini")
    with pytest.raises(ItemError) as failure:
        ask(chat)
    assert (failure.value.kind, len(server.requests)) == ("content_filter", 1)
    assert ask(chat) == "fine"


@pytest.mark.parametrize("on_a_choice", [False, True])
@pytest.mark.parametrize(
    ("code", "raw", "kind"),
    [
        (402, "Top up", FatalError),
        (403, "Flagged by moderation", ItemError),
        (400, "The prompt is too long", ItemError),
        (502, "The upstream fell over", TransientError),
    ],
)
def test_an_error_inside_a_200_keeps_its_meaning(server, open_chat, code, raw, kind, on_a_choice):
    body = {"error": {"code": code, "message": "Provider returned error", "metadata": {"raw": raw}}}
    if on_a_choice:
        body = {"choices": [{"message": {"content": "It w"}, "finish_reason": "error", **body}]}
    server.reply = lambda _: Reply(body=body)
    with pytest.raises(kind, match=f"{code}.*{raw}"):
        ask(open_chat("openrouter", settings={"retry_seconds": 0.05}))


def test_dashscopes_throttle_is_waited_out_and_its_debt_is_not(server, open_chat):
    throttle = error_reply(429, "You exceeded your current quota", "insufficient_quota")
    script(server, throttle, "fine", error_reply(400, "Access denied", "Arrearage"))
    chat = open_chat("dashscope")
    assert ask(chat) == "fine"
    with pytest.raises(FatalError, match="no quota"):
        ask(chat)


def test_a_retired_models_refusal_says_what_to_pass(server, open_chat):
    script(server, error_reply(404, "The model has been deprecated", "model_not_found"))
    with pytest.raises(FatalError, match="--llm-model gpt-6-luna"):
        ask(open_chat(name="gpt-4o-mini"))


def test_the_timeout_covers_headers_that_drip(server, open_chat):
    script(server, Reply(fault="drip"))
    assert ask(open_chat(settings={"request_timeout": 0.3, "retry_seconds": 20})) == "fine"


@pytest.mark.parametrize("pasted", ["", "/chat/completions"])
def test_azures_older_address(server, open_chat, pasted):
    base = server.url.removesuffix("/v1")
    ask(open_chat("azure", base_url=f"{base}/openai/deployments/d{pasted}?api-version=2024-10-21"))
    [request] = server.requests
    assert request.path == "/openai/deployments/d/chat/completions?api-version=2024-10-21"
    assert request.headers["api-key"] == "sk-of-the-provider"


def test_a_proxy_without_a_scheme(server, open_chat, monkeypatch):
    proxy = server.url.removeprefix("http://").removesuffix("/v1")
    monkeypatch.setattr(transport.urllib.request, "getproxies", lambda: {"http": proxy})
    monkeypatch.setattr(transport.urllib.request, "proxy_bypass", lambda host: False)
    script(server)
    assert ask(open_chat(base_url="http://models.localhost:9/v1")) == "fine"
    assert server.requests[0].path == "http://models.localhost:9/v1/chat/completions"


def test_an_embedding_batch_limit_is_learnt_once(server, open_chat):
    too_many = error_reply(400, "batch size is invalid, it should not be larger than 10")
    server.intercept = lambda request: too_many if len(request.body["input"]) > 10 else None
    chat = open_chat()
    for word in ("one", "two"):
        Embedder(chat.scope, chat.model).embed([f"{word} {n}" for n in range(128)])
    assert [len(r.body["input"]) for r in server.requests if not r.completed] == [128, 64, 32, 16]


def test_a_missing_key_names_its_variable(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    with pytest.raises(InputError, match="Set ANTHROPIC_API_KEY"):
        Models.read({"c": ModelTable(provider="anthropic")}).resolve("c").require_endpoints()

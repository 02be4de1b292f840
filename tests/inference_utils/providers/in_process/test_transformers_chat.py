import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, Field

from memory_toolkits.core.errors import FatalError, InputError, ItemError
from memory_toolkits.inference_utils.backend import CHAT, RESPONSES
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.inference_utils.providers.in_process.chat_bodies import read_request
from memory_toolkits.inference_utils.providers.in_process.transformers_chat import TransformersChat

pytestmark = pytest.mark.slow

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def chat():
    pytest.importorskip("llguidance")
    backend = TransformersChat(REPO, "cpu")
    yield backend
    backend.close()


def body(content=QUESTION, **options):
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 10, **options}


def by_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def outcome(reply):
    choice = reply["choices"][0]
    return choice["message"]["content"], choice["finish_reason"]


def test_it_answers_and_counts_with_its_own_tokenizer(chat):
    from transformers import AutoTokenizer

    reply = chat.send(CHAT, body([{"type": "text", "text": QUESTION}]))
    text = outcome(reply)[0]
    assert "Paris" in text
    tokenizer = AutoTokenizer.from_pretrained(REPO, local_files_only=True)
    prompt = tokenizer.apply_chat_template(body()["messages"], add_generation_prompt=True)
    assert reply["usage"]["prompt_tokens"] == len(prompt["input_ids"])
    assert reply["usage"]["completion_tokens"] == len(tokenizer.encode(text))


def test_one_batch_gives_each_request_its_own_outcome(chat):
    one_value = by_schema({"const": {"city": "Paris in the spring"}})
    bodies = [
        body(max_tokens=2),
        body(response_format={"type": "json_object"}, max_tokens=3),
        body(response_format=one_value, max_tokens=30),
        body(response_format=one_value, max_tokens=2),
        body("word " * 9000),
        body(response_format=by_schema({"$ref": "#/missing"})),
    ]
    with ThreadPoolExecutor(len(bodies)) as pool:
        short, free, forced, cut, long, broken = [pool.submit(chat.send, CHAT, b) for b in bodies]
    assert outcome(short.result())[1] == outcome(cut.result())[1] == "length"
    assert cut.result()["usage"]["completion_tokens"] == 2
    assert outcome(free.result())[0].startswith("{")
    assert outcome(forced.result()) == ('{"city": "Paris in the spring"}', "stop")
    assert (type(long.exception()), long.exception().kind) == (ItemError, "context_overflow")
    assert "JSON schema" in str(broken.exception())


def test_sampling_is_seeded_by_the_request(chat):
    hot = body("Name an animal.", temperature=5.0, max_tokens=3)
    first, again, other = (outcome(chat.send(CHAT, hot | {"seed": seed})) for seed in (1, 1, 2))
    assert first == again != other


def test_the_gateway_gets_a_typed_reply(chat):
    class Capital(BaseModel):
        city: str = Field(max_length=12)
        is_large: bool

    with Gateway() as gateway, Scope(gateway) as scope:
        reply = ChatModel(scope, Models().resolve(f"local:{REPO}")).ask_json(
            QUESTION, Capital, operation="ask"
        )
        (usage,) = scope.usage()
    assert reply.city
    assert (usage.calls, usage.estimated) == (1, False)


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        (None, "system: Be brief.\n\nuser: Hi\n\nassistant:"),
        (
            "{{ raise_exception('no') if messages[0].role == 'system' }}{{ messages[0].content }}",
            "Be brief.\n\nHi",
        ),
    ],
)
def test_instructions_reach_a_model_that_has_no_system_role(chat, template, prompt):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(REPO, local_files_only=True)
    tokenizer.chat_template = template
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    request = read_request(CHAT, {"messages": messages})
    assert tokenizer.decode(request.prompt_ids(tokenizer)) == prompt


def test_the_window_is_known_without_torch(chat):
    program = (
        f"import sys; from {TransformersChat.__module__} import TransformersChat as Chat;"
        f"print(Chat({REPO!r}).context_window, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"8192", b"False"]


@pytest.mark.parametrize(
    ("route", "request_body", "message"),
    [
        (CHAT, body(tools=[{"type": "function"}]), "Tool calling is not supported in process"),
        (CHAT, body([{"type": "image_url"}]), "text only"),
        (RESPONSES, {"input": QUESTION}, "not /responses"),
    ],
)
def test_what_cannot_be_served_is_refused_before_loading(route, request_body, message):
    with pytest.raises(FatalError, match=message):
        TransformersChat("never/loaded", "cpu").send(route, request_body)


def test_a_closed_backend_refuses():
    backend = TransformersChat("never/loaded", "cpu")
    backend.close()
    with pytest.raises(FatalError, match="closed"):
        backend.send(CHAT, body())


def test_closing_is_noticed_while_a_prompt_is_read(chat):
    backend, layers_run = TransformersChat(REPO, "cpu"), []
    backend.send(CHAT, body(max_tokens=1))
    for layer in backend._model.model.layers:
        layer.register_forward_hook(lambda *_: layers_run.append(1) or backend.close())
    with pytest.raises(FatalError, match="closed"):
        backend.send(CHAT, body())
    assert layers_run == [1]


def test_a_folder_without_a_model_is_named(chat, tmp_path):
    with pytest.raises(FatalError, match=f"Cannot load the model '{tmp_path}'"):
        TransformersChat(str(tmp_path), "cpu").send(CHAT, body())


def test_a_models_own_code_is_not_run(chat, tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(FatalError, match="code of its own"):
        TransformersChat(str(tmp_path), "cpu").send(CHAT, body())
    assert not (tmp_path / "ran").exists()


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"\[local\]"):
        TransformersChat(REPO, "cpu").send(CHAT, body())

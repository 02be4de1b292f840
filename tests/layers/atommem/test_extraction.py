import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Query, Turn
from memory_toolkits.layers.atommem import AtomMem, AtomMemConfig
from memory_toolkits.layers.atommem.dates import clean_date, date_stated_in
from memory_toolkits.layers.atommem.writing.extraction import passages
from memory_toolkits.layers.atommem_plus import AtomMemPlus
from memory_toolkits.layers.interface.config import Affects
from tests.support.mock_server import MockServer

TURNS = [Turn("D1:1", "Ada", "Hello."), Turn("D1:2", "Ben", "I row.", position=2)]


def write_facts(folder, name="t1", **facts):
    folder.mkdir(exist_ok=True)
    results = [{"dia_id": key.replace("_", ":"), "facts": value} for key, value in facts.items()]
    (folder / f"{name}.json").write_text(json.dumps({"results": results}), encoding="utf-8-sig")
    return folder


def test_the_extractor_sees_the_image_and_the_previous_turn_of_the_session(make_layer, script):
    script.replies["extract"] = {"facts": []}
    pictured = replace(TURNS[1], text="It cost $text.", caption="a boat", image_query="skiff")
    make_layer(AtomMem, max_concurrency=1).add_messages(
        [TURNS[0], pictured, Turn("D2:1", "Ada", "Back.", session=2)]
    )
    assert [prompt.rpartition("\n\n")[0] for prompt in script.prompts("extract")[1:]] == [
        "Earlier message: Ada: Hello.\n\nImage found by searching for: skiff\n"
        "Message from Ben: It cost $text. [image: a boat]",
        "Message from Ada: Back.",
    ]


def test_a_long_turn_is_read_in_passages_and_a_failed_one_is_counted(make_layer, script):
    replies = {
        "a": {"facts": ["One.", " One. ", "...", "Why?"]},
        "b": "Sorry.",
        "c": {"facts": ["Two."]},
    }
    script.replies["extract"] = lambda text: replies[text.partition("Ada: ")[2][0]]
    layer = make_layer(AtomMem, variant="flat", passage_characters=100)
    layer.add_message(Turn("T1", "Ada", "\n".join(letter * 80 for letter in "abc")))
    assert [fact.text for fact in layer.store.facts] == ["One.", "Two."]
    assert layer.services.fallback_counts() == {"extract": 1}


@pytest.mark.parametrize(
    ("fact", "is_kept"),
    [
        ("Ada is rereading Do Androids Dream of Electric Sheep?", True),
        ("What Ada rereads is Do Androids Dream of Electric Sheep?", True),
        ("Ada's motto is: why not?", True),
        ("Have you read it, Ben?", False),
        ("Has Ben read the book?", False),
        ("Which book did Ben read?", False),
    ],
)
def test_only_an_echoed_question_is_dropped(make_layer, script, fact, is_kept):
    script.replies["extract"] = {"facts": [fact]}
    layer = make_layer(AtomMem, variant="flat")
    layer.add_message(Turn("T1", "Ada", "I am back at my favourite. Have you read it, Ben?"))
    assert [each.text for each in layer.store.facts] == [fact] * is_kept


def guests(count):
    return [f"Guest {number} sits at table {number}." for number in range(count)]


@pytest.mark.parametrize("layer_type", [AtomMem, AtomMemPlus])
@pytest.mark.parametrize(
    ("facts", "kept", "calls", "fallbacks"),
    [
        (guests(9), 9, 1, {}),
        (guests(10), 10, 2, {}),
        (guests(45), 45, 3, {}),
        (guests(170), 160, 3, {"extract_limit": 1}),
        (["Ada packs " + "a sock, " * 50 + "and a hat."], 1, 2, {}),
        (["Ada hums."] * 99, 1, 1, {}),
    ],
)
def test_a_full_reply_is_followed_up(make_layer, server, layer_type, facts, kept, calls, fallbacks):
    def cut_to_the_schema(body):
        limits = body["response_format"]["json_schema"]["schema"]["properties"]["facts"]
        return {"facts": [f[: limits["items"]["maxLength"]] for f in facts[: limits["maxItems"]]]}

    server.reply = cut_to_the_schema
    layer = make_layer(layer_type, **({"variant": "flat"} if layer_type is AtomMem else {}))
    layer.add_message(Turn("T1", "Ada", "Here is the list."))
    shown = " ".join(memory.shown for memory in layer.retrieve(Query("Who?"), 200))
    assert [fact for fact in dict.fromkeys(facts) if fact in shown] == facts[:kept]
    assert (len(server.chats), layer.services.fallback_counts()) == (calls, fallbacks)


def test_a_failed_follow_up_keeps_the_first_list_and_is_counted(make_layer, script):
    replies = iter([{"facts": guests(10)}])
    script.replies["extract"] = lambda text: next(replies, "Sorry.")
    layer = make_layer(AtomMem, variant="flat")
    layer.add_message(TURNS[0])
    assert (len(layer.store.facts), layer.services.fallback_counts()) == (10, {"extract": 1})


@given(st.text("ab \n-", max_size=200), st.integers(1, 30))
def test_passages_are_short_and_lose_nothing(text, limit):
    pieces = passages(text, limit)
    assert all(0 < len(piece) <= limit for piece in pieces)
    assert "".join("".join(pieces).split()) == "".join(text.split())


@given(st.text("0123-", max_size=11))
def test_a_date_is_kept_whole_or_dropped(text):
    assert clean_date(text) in ("", text)
    assert len(clean_date(text)) in (0, 4, 7, 10)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Since 2019, as of 2021-03.", "2021-03"), ("Until 1998.", "1998"), ("Owns 2000 books.", "")],
)
def test_the_date_that_a_profile_states(text, expected):
    assert date_stated_in(text) == expected


def test_flat_on_a_facts_file_needs_no_chat_model(make_layer, server, tmp_path):
    folder = write_facts(tmp_path / "facts", D1_1=["Ada sings."], D1_2=["Ben rows boats."])
    layer = make_layer(AtomMem, variant="flat", facts_dir=folder, llm_model=None)
    layer.add_messages(TURNS)
    layer.finish()
    assert [m.source_ids for m in layer.retrieve(Query("Who rows boats?"), 1)] == [("D1:2",)]
    assert not server.chats
    assert not layer.config.uses_llm("construction") and not layer.config.uses_llm("search")
    assert "pre-extracted" in AtomMem.label_suffix(layer.config)
    assert "not counted" in AtomMem.caveats(layer.config)[0]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ({"name": "other"}, r"no file t1\.json"),
        ({"D9_9": ["x"], "D1_2": []}, "'D9:9', which is no turn"),
        ({"D1_2": [], "D9_9": ["x"]}, "'D9:9', which is no turn"),
        ({"D1_2": "x"}, r"results\.0\.facts"),
    ],
)
def test_a_facts_file_that_does_not_fit_is_refused(make_layer, tmp_path, file, message):
    layer = make_layer(AtomMem, variant="flat", facts_dir=write_facts(tmp_path / "facts", **file))
    with pytest.raises(InputError, match=message):
        layer.add_messages(TURNS)
        layer.finish()


def test_a_trajectory_id_cannot_leave_the_facts_folder(make_layer, tmp_path):
    write_facts(tmp_path, "outside", D1_1=["x"])
    folder = write_facts(tmp_path / "facts")
    with pytest.raises(InputError, match="has no file"):
        make_layer(AtomMem, facts_dir=folder, trajectory_id="../outside").add_messages(TURNS)


def test_identity_follows_the_facts_and_not_their_path(tmp_path):
    def identity(name, fact):
        config = AtomMemConfig(facts_dir=write_facts(tmp_path / name, D1_1=[fact]))
        return AtomMem.identity(config), config.settings_for(Affects.CONSTRUCTION)

    assert identity("a", "Same.") == identity("b", "Same.") != identity("c", "Other.")
    with pytest.raises(InputError, match="must be a folder"):
        AtomMem.identity(AtomMemConfig(facts_dir=tmp_path / "absent"))


@pytest.mark.parametrize("prefix", ["ATOMMEM_FACT_EXTRACTOR_", "ATOMMEM_FACT_EXECUTOR_"])
def test_the_extractor_has_its_own_model_endpoint_and_key(make_layer, script, monkeypatch, prefix):
    with MockServer() as own:
        own.reply = lambda body: {"facts": ["Ada rows."]}
        for name, value in {"MODEL": "tuned", "API_BASE": own.url, "API_KEY": "sk-own"}.items():
            monkeypatch.setenv(prefix + name, value)
        layer = make_layer(AtomMem)
        layer.add_message(script.turn("Ada rows."))
    assert [(request.body["model"], request.key) for request in own.chats] == [("tuned", "sk-own")]
    assert [request.body["model"] for request in script.server.chats] == ["gpt-4o-mini"]
    assert "sk-own" not in {request.key for request in script.server.requests}
    assert layer.config.other_chat_models() == ["tuned"]
    assert own.url not in str(layer.config.settings_for(Affects.CONSTRUCTION))


def test_settings_beat_variables_and_a_key_stays_with_its_address(monkeypatch):
    values = {"LLM_MODEL": "m", "EMBEDDING_MODEL": "org/e", "API_KEY": "k"}
    for name, value in (values | {"API_BASE": "http://127.0.0.1:1/v1"}).items():
        monkeypatch.setenv(f"ATOMMEM_{name}", value)
    config = AtomMemConfig(llm_model="")
    assert (config.llm_model, config.embedder_name()) == ("m", "local:org/e")
    assert config.llm_api_key.get_secret_value() == "k"
    config = AtomMemConfig(llm_model="own", embedder="mine", llm_base_url="http://127.0.0.1:2/v1")
    assert (config.llm_model, config.embedder_name(), config.llm_api_key) == ("own", "mine", None)

"""Mem0Cloud, ZepCloud and Supermemory, against stand-ins on loopback."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest

import memory_toolkits
from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Query
from memory_toolkits.inference_utils.providers.openai_compatible.transport import request_headers
from memory_toolkits.layers.registry import find_layer, make_config, read_config_file
from tests.support.classic_replies import chat
from tests.support.harness import REPOSITORY, leaderboard_rows, start_memtk, write_history
from tests.support.hosted import PRODUCTS

KEY = "product-key-0123456789"
TURNS = chat(6, a_day=2)


@pytest.fixture(params=PRODUCTS, ids=lambda product: product.__name__)
def product(request, memtk, monkeypatch):
    write_history("a.jsonl", TURNS, [3])
    monkeypatch.setenv(request.param.variable, KEY)
    with request.param() as product:
        product.name = request.param.__name__
        product.run = [
            *("run", "--memory-type", product.name, "--set", f"url={product.url}"),
            *("--dataset-type", "JSONL", "--dataset-path", "a.jsonl", "--retrieval-only"),
            *("--top-k", 1),
        ]
        yield product


def holds_each_turn_once(product):
    return [sum(turn.text in text for text in product.texts()) for turn in TURNS] == [1] * 6


def test_a_run_waits_warns_knows_no_cost_and_is_purged(memtk, product):
    status, output = memtk(*product.run)
    assert (status, "leave this machine" in output) == (0, True), output
    [row] = leaderboard_rows("runs")
    assert (row["metrics"]["evidence_recall"], row["dollars"]) == (1, None)
    assert memtk(*product.run)[0] == 0
    assert (product.adds, product.searches, product.keys) == (3, 1, {None})
    assert memtk(*product.run, "--rerun")[0] == 0 and product.adds == 6
    assert memtk("remove", "runs", row["run_id"], "--purge")[0] == 0
    assert list(product.spaces) == ["someone-else"]


def test_a_dry_run_sends_nothing_and_knows_no_cost(product):
    estimates = memory_toolkits.estimate(
        layers=[{"memory_type": product.name, "settings": {"url": product.url}}],
        dataset_type="JSONL",
        dataset_path="a.jsonl",
        qa_model="gpt-4o-mini",
        no_judge=True,
    )
    unknown = {each.stage: each.dollars is None for each in estimates}
    assert (unknown, product.keys) == (
        {"construction": True, "search": True, "answer": False},
        set(),
    )


@pytest.mark.slow
def test_it_passes_check_layer_and_leaves_nothing(memtk, product):
    status, output = memtk("check-layer", product.name, "--set", f"url={product.url}")
    assert (status, list(product.spaces)) == (0, ["someone-else"]), output


def test_a_key_goes_only_to_its_own_address(memtk, product, monkeypatch):
    settings = read_config_file(REPOSITORY / "configs" / f"{product.name}.json")
    vendors = make_config(find_layer(product.name)[1], settings)
    assert request_headers(vendors.endpoint())["Authorization"] == f"{product.scheme} {KEY}"
    assert memtk(*product.run, "--set", f"token_env={product.variable}")[0] == 0
    assert product.keys == {f"{product.scheme} {KEY}"}
    assert not any(KEY.encode() in p.read_bytes() for p in Path("runs").rglob("*") if p.is_file())
    monkeypatch.delenv(product.variable)
    with pytest.raises(InputError, match=product.variable):
        vendors.endpoint()


@pytest.mark.slow
def test_a_kill_during_an_add_stores_no_turn_twice(memtk, product):
    product.after = lambda number: process.kill() if number == 2 else None
    process = start_memtk(*product.run)
    process.communicate()
    assert (process.returncode, memtk(*product.run)[0]) == (-signal.SIGKILL, 0)
    assert holds_each_turn_once(product) and len(product.spaces) == 2
    assert product.adds == (5 if product.name == "Mem0Cloud" else 3)


@pytest.mark.parametrize(("when", "status"), [("after", 503), ("before", 503), ("before", 429)])
def test_a_failed_add_stores_each_turn_once(memtk, product, when, status):
    setattr(product, when, lambda number: status if number == 2 else None)
    if memtk(*product.run)[0]:
        assert (status, memtk(*product.run)[0]) == (503, 0)
    assert holds_each_turn_once(product)


def test_a_history_without_turns_finds_nothing(make_layer, product):
    layer = make_layer(find_layer(product.name)[1], url=product.url)
    layer.finish()
    assert layer.retrieve(Query("Anything?"), 3) == []


def test_a_failed_job_leaves_the_history_unfinished(memtk, product):
    product.fails = True
    status, output = memtk(*product.run)
    assert status and "service_failed" in output
    assert (product.searches, list(product.spaces)) == (0, ["someone-else"])


def test_a_damaged_note_deletes_nothing(memtk, product):
    memtk(*product.run)
    next(Path("runs").rglob("namespaces/*.txt")).write_text("")
    status, output = memtk("remove", "runs", leaderboard_rows("runs")[0]["run_id"], "--purge")
    assert status and "damaged" in output and len(product.spaces) == 2


@pytest.mark.parametrize("product", PRODUCTS[1:], indirect=True)
def test_a_lost_namespace_is_no_empty_memory(memtk, product):
    memtk(*product.run)
    product.spaces.clear()
    status, output = memtk(*product.run, "--top-k", 2)
    assert status and "memory_lost" in output


@pytest.mark.parametrize("product", PRODUCTS[1:2], indirect=True)
def test_zep_takes_long_undated_turns_and_gives_more_than_a_page(make_layer, product):
    turns = chat(60, a_day=60, dated=False)
    turns[0] = replace(turns[0], text="word " * 3000)
    layer = make_layer(find_layer("ZepCloud")[1], url=product.url)
    layer.add_messages(turns)
    layer.finish()
    found = layer.retrieve(Query("word"), 55)
    assert (len(found), found[0].source_ids, len(product.owners)) == (55, ("t1",), 1)
    assert " ".join(product.texts()).count("word") == 3000 and "2030" not in found[0].shown

from pathlib import Path

import pytest

import memory_toolkits
from memory_toolkits.core.results import Usage
from memory_toolkits.inference_utils.accounting.prices import PriceTable
from tests.support.harness import (
    MODELS,
    SEVEN_LAYERS,
    layer_flags,
    leaderboard_rows,
    outcome,
    run_memtk,
    scripted_replies,
    start_memtk,
)

pytestmark = pytest.mark.slow

AMEM = ["run", *layer_flags("A-MEM"), *MODELS]


@pytest.fixture(autouse=True)
def scripted(server):
    server.reply = scripted_replies


def billed(server):
    totals = server.totals()
    embedded = totals.pop("embedding_tokens")
    return PriceTable().total(
        [
            Usage(model="gpt-4o-mini", operation="", **totals),
            Usage(model="text-embedding-3-small", operation="", embedding_tokens=embedded),
        ]
    )


def test_a_dry_run_estimates_every_layer_and_sends_and_writes_nothing(memtk, server):
    status, output = memtk("run", *layer_flags(*SEVEN_LAYERS), *MODELS, "--dry-run")
    assert (status, server.requests, list(Path().iterdir())) == (0, [], [])
    assert all(word in output for word in (*SEVEN_LAYERS, "construction", "judge", "Total"))
    assert "unknown" not in output


def test_the_estimate_is_near_what_a_run_then_uses(memtk, server):
    models = {"llm_model": "gpt-4o-mini", "embedder": "text-embedding-3-small"}
    estimates = memory_toolkits.estimate(memory_type=["A-MEM", "FullContext"], **models)
    memtk(*AMEM, *layer_flags("FullContext"))
    assert sum(usage.calls for each in estimates for usage in each.usage) == len(server.chats)
    assert 0.5 < sum(each.dollars for each in estimates) / billed(server) < 2


def test_an_unknown_price_is_unknown_and_a_cap_asks_for_it(memtk, server):
    command = [*AMEM, "--llm-model", "house-model"]
    assert "unknown" in memtk(*command, "--dry-run")[1]
    status, output = memtk(*command, "--max-cost", 5)
    assert (status, server.requests) == (2, [])
    assert "needs a price for 'house-model'" in output

    Path("prices.toml").write_text("[models]\nhouse-model = { input = 1, output = 2 }")
    assert memtk(*command, "--max-cost", 5, "--prices", "prices.toml")[0] == 0


def test_the_cap_holds_across_invocations_and_a_higher_one_finishes(memtk, server):
    memtk(*AMEM, "--output-dir", "uncapped")
    cap, calls = billed(server) / 2, len(server.chats)
    server.requests.clear()

    for _ in range(3):
        status, output = memtk(*AMEM, "--max-cost", cap)
        assert (status, leaderboard_rows("runs")[0]["status"]) == (1, "incomplete")
        assert "Raise --max-cost" in output
        assert cap / 2 < billed(server) <= cap

    assert memtk(*AMEM, "--max-cost", 1)[0] == 0
    assert outcome("runs")[1] == outcome("uncapped")[1]
    assert len(server.chats) == calls


def test_the_cap_holds_across_processes(server, tmp_path):
    ranges = (["--end-idx", 1], ["--start-idx", 1])
    processes = [start_memtk(*AMEM, *each, "--max-cost", 0.004, cwd=tmp_path) for each in ranges]
    for process in processes:
        process.communicate()
    assert 1 in [process.returncode for process in processes]
    assert 0 < billed(server) <= 0.004


PLUG_IN = """
from memory_toolkits.layers.baselines.full_context import FullContext

class Edited(FullContext):
    def add_message(self, turn):
        self.services.llm.ask("Edit {edit}: " + turn.text * 20, operation="note", max_tokens=20)
        super().add_message(turn)
"""


@pytest.mark.parametrize("command", ["run", "construct"])
@pytest.mark.parametrize("stored_without_names", [False, True])
def test_an_edit_starts_no_new_cap(server, tmp_path, command, stored_without_names):
    flags = [command, "--memory-type", "edited:Edited", *MODELS, "--max-cost", 0.002]
    flags += ["--dataset-type", "LoCoMo", "--dataset-path", "sample", "--output-dir", "runs"]
    for edit in range(3):
        (tmp_path / "edited.py").write_text(PLUG_IN.format(edit="again " * edit))
        status, output = run_memtk(*flags, cwd=tmp_path)
        assert f"${billed(server):.4f} is spent" in output, output
        for account in tmp_path.glob("runs/.memtk/spend/*@*") if stored_without_names else ():
            account.rename(account.with_name(account.name.partition("@")[2]))
    assert status == 1 and 0.001 < billed(server) <= 0.002


def test_a_run_says_how_much_of_its_cap_is_spent_and_other_layers_do_not_count(memtk, server):
    memtk("run", *layer_flags("FullContext"), *MODELS)
    server.requests.clear()
    for top_k in (3, 5):
        status, output = memtk(
            "run", *layer_flags("NaiveRAG"), *MODELS, "--top-k", top_k, "--max-cost", 1
        )
        assert status == 0 and f"Of the cap of $1, ${billed(server):.4f} is spent" in output

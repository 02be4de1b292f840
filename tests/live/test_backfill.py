import json
import threading
from datetime import datetime

import pytest

from memory_toolkits import FatalError, InputError, backfill
from memory_toolkits.core.storage import digest
from memory_toolkits.live.backfill import BackfillPlan
from memory_toolkits.live.database import opened
from memory_toolkits.live.folder import stored_databases
from memory_toolkits.live.identity import ID_COLUMN
from memory_toolkits.planning.commands import Backfill
from tests.support.atommem_replies import step_of
from tests.support.harness import MODELS
from tests.support.live import SETTINGS
from tests.support.logs import LOG, ROWS, as_a_spreadsheet_saves_it
from tests.support.mock_server import Reply

pytestmark = pytest.mark.slow


@pytest.fixture
def load(open_memory, folder):
    def load_log(log=LOG, into=folder, **settings):
        return backfill(log, into, **SETTINGS, retry_seconds=0.05, **settings)

    return load_log


def test_each_conversation_is_a_user_and_a_second_load_pays_nothing(
    memtk, open_memory, folder, server, load, tmp_path
):
    together = threading.Barrier(2)  # Both users' first messages are in flight at once.
    server.intercept = lambda request: (
        together.wait(30) and None if request in server.requests[:2] else None
    )
    status, output = memtk("backfill", LOG, "--data-dir", folder, *MODELS)
    assert status == 0 and f"{folder}: 20" in output and not together.broken
    server.intercept = lambda request: None
    noor = open_memory("noor")
    contents = noor.contents()
    days = [fact.recorded for fact in contents.facts]
    assert days == sorted(days) and days[0] == "2024-03-04" and "Graz" not in str(contents)
    assert contents.profiles and not contents.pending

    noor.forget("F1")
    contents = noor.contents()
    server.requests.clear()
    (tmp_path / "saved.csv").write_bytes(as_a_spreadsheet_saves_it())
    assert (load().remembered, load(tmp_path / "saved.csv").remembered) == (0, 0)
    assert noor.contents() == contents and not server.requests
    noor.add("I bake sourdough daily.")
    assert noor.contents().facts[-1].text.startswith("Noor said")


def test_a_longer_export_adds_only_what_is_new(load, server, tmp_path):
    (tmp_path / "early.jsonl").write_text("\n".join(map(json.dumps, ROWS[:17])))
    assert load(tmp_path / "early.jsonl").remembered == 17
    server.requests.clear()
    (estimate,) = load(dry_run=True).estimates
    assert [usage.calls for usage in estimate.usage if usage.operation == "extract"] == [3]
    assert not server.requests and load().remembered == 3
    assert sum(step_of(request.body) == "extract" for request in server.chats) == 3


def test_a_dry_run_stores_nothing(memtk, folder, server):
    status, output = memtk("backfill", LOG, "--data-dir", folder, *MODELS, "--dry-run")
    assert status == 0 and "construction" in output
    assert not server.requests and not folder.exists()


def test_the_cap_stops_it_and_resuming_pays_no_call_twice(load, server, tmp_path):
    with pytest.raises(FatalError, match="spend cap"):
        load(max_cost=0.004)
    assert server.chats
    load(max_cost=1)
    resumed = len(server.chats)
    whole = load(into=tmp_path / "other")
    assert sum(usage.calls for usage in whole.spent) == resumed


def test_a_hopeless_message_is_reported_and_an_outage_stops_all(load, server):
    server.intercept = lambda request: Reply(fault="500")
    with pytest.raises(FatalError, match="500"):
        load()
    server.intercept = lambda r: Reply(fault="500") if "Please do." in r.prompt else None
    result = load()
    assert result.remembered == 19 and [each[:10] for each in result.failed] == ["felix, M10"]
    server.intercept = lambda request: None
    assert load().remembered == 1


def test_a_bad_log_stores_nothing(load, folder, tmp_path):
    (tmp_path / "long.csv").write_text(f"chat,role,text\na,user,Hi\nb,user,{'x' * 200_000}")
    with pytest.raises(InputError, match=r"conversation 'b'.*100,000 characters"):
        load(tmp_path / "long.csv")
    assert not folder.exists()


@pytest.fixture
def save(tmp_path):
    def save_log(*rows, name="log.csv"):
        (tmp_path / name).write_text("\n".join(rows))
        return tmp_path / name

    return save_log


def without_recorded_ids(folder):
    """As the memories that were loaded before their ids' column was kept."""
    for path in stored_databases(folder):
        with opened(path) as database, database:
            database.execute("DELETE FROM meta WHERE name = ?", [ID_COLUMN])


@pytest.mark.parametrize("is_recorded", [True, False])
def test_another_export_without_ids_does_not_join_the_first(load, save, folder, is_recorded):
    def export(*said, name="log.jsonl"):
        records = ({"messages": [{"role": "user", "content": t} for t in each]} for each in said)
        return save(*map(json.dumps, records), name=name)

    load(export(["Hello", "I keep bees."]))
    if not is_recorded:
        without_recorded_ids(folder)
    with pytest.raises(InputError, match=r"'log-1' with other messages.*--column.*--trust-ids"):
        load(export(["Hello", "I sail a ketch."]))
    assert load(export(["Hello", "I sail a ketch."], name="june.jsonl")).remembered == 2
    assert load(export(["Hello", "I keep bees.", "One hive swarmed."], ["I knit."])).remembered == 2
    assert load(export(["The swarm came back."]), trust_ids=True).remembered == 1


BY_USER = "user_id,conversation_id,time,role,text"
MAY = ("ana,1,2024-05-02,user,I keep bees.", "bo,1,2024-05-03,user,I sail a ketch.")
JUNE = ("1,2,2024-06-02,user,I knit.",)


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize("rows", [MAY, JUNE, MAY + JUNE])
def test_a_folder_that_was_loaded_under_other_ids_is_left_alone(
    load, save, folder, server, rows, is_recorded
):
    earlier = {"columns": {"conversation": "conversation_id"}}
    load(save(BY_USER, *MAY), **earlier)
    if not is_recorded:
        without_recorded_ids(folder)
    server.requests.clear()
    with pytest.raises(InputError, match=r"other ids.*--column conversation=conversation_id"):
        load(save(BY_USER, *rows))
    assert not server.requests and len(stored_databases(folder)) == 1
    assert load(save(BY_USER, *MAY), **earlier).remembered == 0


def test_a_folder_that_was_loaded_under_the_same_ids_goes_on(load, save, folder):
    load(save(BY_USER, *MAY), columns={"conversation": "user_id"})
    without_recorded_ids(folder)
    assert load(save(BY_USER, *MAY, *JUNE)).remembered == 1


def test_a_message_that_was_stored_with_its_zero_time_is_known(load, save, open_memory):
    key = f"log-{digest('user', datetime.min, ['I', 'knit.'])}-1"
    open_memory("ana").add("I knit.", time=datetime.min, key=key)
    assert load(save(BY_USER, MAY[0], "ana,1,0001-01-01,user,I knit.")).remembered == 1


def test_a_deleted_user_comes_back_only_on_request(load, save, open_memory):
    log, ana = save(BY_USER, *MAY), open_memory("ana")
    load(log)
    ana.forget_user()
    assert load(log).deleted == 1 and not ana.contents().facts
    assert load(log, restore_deleted=True).remembered == 1 and not load(log).deleted


def test_a_deletion_holds_against_a_load_under_way_and_after_an_add(
    load, save, open_memory, folder
):
    load(log := save(BY_USER, *MAY))
    plan = BackfillPlan(Backfill.of(log=log, data_dir=folder, **SETTINGS))
    (ana := open_memory("ana")).forget_user()
    assert plan.carry_out().deleted == 1
    assert ana.add("I am back.") == "M1"
    assert load(log).deleted == 1 and len(ana.contents().facts) == 1

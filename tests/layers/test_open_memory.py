import pytest

from memory_toolkits import Query, Turn
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.layers.baselines.controls import ControlConfig, Oracle
from memory_toolkits.layers.baselines.full_context import FullContext
from memory_toolkits.layers.interface.hooks import BrokenContract
from memory_toolkits.layers.open_memory import open_memory
from memory_toolkits.planning.plan import Build


@pytest.fixture
def opened():
    with Gateway() as gateway, Scope(gateway) as scope:
        yield lambda layer: open_memory(layer, layer.config_class(), scope, "h")


def test_a_memory_is_saved_and_loaded_without_a_workspace(opened, tmp_path):
    with opened(FullContext) as memory:
        memory.add([Turn("1", "Ida", "I keep bees.")])
        memory.save(tmp_path / "saved")
        assert memory.services.scratch.is_dir()
    assert not memory.services.scratch.exists()
    with opened(FullContext) as memory:
        memory.load(tmp_path / "saved")
        assert [each.source_ids for each in memory.stored()] == [("1",)]
        assert "bees" in memory.retrieve(Query("What does Ida keep?"), 1)[0].shown


def test_what_is_no_memory_is_refused(opened):
    plain = type("Plain", (FullContext,), {"retrieve": lambda self, query, k: ["bees"]})
    with opened(plain) as memory, pytest.raises(BrokenContract, match="list of Memory"):
        memory.retrieve(Query("What?"), 1)


def test_no_ranked_layer_is_shown_the_evidence():
    ranked = type("Ranked", (Oracle,), {"control": False})
    assert Build("Oracle", Oracle, ControlConfig()).is_shown_evidence
    assert not Build("Ranked", ranked, ControlConfig()).is_shown_evidence

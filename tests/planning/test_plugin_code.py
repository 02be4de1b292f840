"""A fingerprint follows the code that runs, wherever that was defined."""

import hashlib
import importlib
import socket
import subprocess
import sys
import time

import pytest

from memory_toolkits.core.storage import digest
from memory_toolkits.planning.plugin_code import source_digest

CELL = """
import dataclasses, functools, re, threading
from typing import Annotated
from memory_toolkits import Affects, LayerConfig
from memory_toolkits.layers.baselines.full_context import FullContext

PROMPTS, WORD, STOP, LOCK = {"note": "Note it"}, re.compile("a+"), {"an", "the"}, threading.Lock()

@dataclasses.dataclass
class Note:
    weight: int = 11

@functools.cache
def helper(text, times=22):
    return [PROMPTS["note"] + each for each in WORD.findall(text) if each not in STOP], Note, LOCK

class Config(LayerConfig):
    depth: Annotated[int, Affects.SEARCH] = 33

class Layer(FullContext):
    config_class, size = Config, 44

    @property
    def limit(self):
        return 55

    def add_message(self, turn):
        super().add_message(helper(turn))
"""
LAYER = "from wording import PROMPT\nLIMIT = 1\nclass Layer:\n    def ask(self): return PROMPT, 7\n"


def in_a_notebook(cell, name="Layer"):
    exec(cell, names := {"__name__": "__main__"})
    return source_digest(names[name])


def test_running_a_cell_again_or_commenting_it_changes_nothing():
    assert in_a_notebook(CELL) == in_a_notebook(f"# Why.\nunused = 1\n{CELL}") is not None


@pytest.mark.parametrize("old", ["Note it", "a+", "the", "11", "22", "33", "44", "55"])
def test_all_that_a_notebooks_class_uses_counts(old):
    assert in_a_notebook(CELL) != in_a_notebook(CELL.replace(old, "9"))


@pytest.mark.parametrize(
    "making",
    [
        "made = type('Variant', (FullContext,), {{'size': {}}})",
        "made = functools.partial(helper, times={})",
        "made = (lambda n: lambda attempt: n)({})",
    ],
)
def test_variants_that_one_function_makes_differ(making):
    made = [in_a_notebook(CELL + making.format(n), "made") for n in (1, 1, 2)]
    assert made[0] == made[1] != made[2]


def test_what_cannot_be_read_is_never_reused(caplog):
    with socket.socket() as connection:
        exec("def score(attempt): return CONNECTION", names := {"CONNECTION": connection})
        assert source_digest(names["score"]) != source_digest(names["score"])
    assert "'CONNECTION', which cannot be fingerprinted" in caplog.text


@pytest.fixture
def edit(tmp_path, monkeypatch):
    def write(name, text):
        time.sleep(0.02)  # A file's time is coarse.
        (tmp_path / f"{name}.py").write_text(text)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write("wording", "PROMPT = 'a'.upper()\n")
    write("edited", LAYER)
    monkeypatch.syspath_prepend(tmp_path)
    yield write
    for name in ("wording", "edited"):
        sys.modules.pop(name, None)


def on_file(folder):
    own, helper = (
        hashlib.sha256((folder / name).read_bytes()).hexdigest()[:20]
        for name in ("edited.py", "wording.py")
    )
    return digest(own, digest([helper]))


def test_an_edit_counts_once_it_is_loaded(edit, tmp_path, caplog):
    module = importlib.import_module("edited")
    old = module.Layer
    assert (first := source_digest(old)) == on_file(tmp_path)
    edit("wording", "PROMPT = 'b'.upper()\n")
    assert source_digest(old) == first and "wording.py was edited" in caplog.text
    importlib.reload(sys.modules["wording"])
    assert source_digest(old) != on_file(tmp_path)
    assert source_digest(importlib.reload(module).Layer) == on_file(tmp_path) != first
    assert source_digest(old) != on_file(tmp_path)


def test_an_edit_between_the_import_and_the_first_run_is_seen(edit, tmp_path):
    layer = importlib.import_module("edited").Layer
    edit("wording", "PROMPT = 'b'.upper()\n")
    assert source_digest(layer) not in (on_file(tmp_path), None)


@pytest.mark.parametrize("patch", ["module.LIMIT = 2", "module.Layer.ask = lambda self: 8"])
def test_a_patched_module_does_not_pass_for_its_file(edit, tmp_path, patch):
    module = importlib.import_module("edited")
    exec(patch, {"__name__": "__main__", "module": module})
    assert source_digest(module.Layer) not in (on_file(tmp_path), None)


def test_a_script_is_known_by_its_file_unless_it_rebinds_what_a_class_uses(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from memory_toolkits.planning.plugin_code import source_digest\n"
        "FIXED = 'a'\n"
        "class Steady:\n    def ask(self): return FIXED\n"
        "class Swept:\n    def ask(self): return PROMPT\n"
        "for PROMPT in 'xyx': print(source_digest(Swept))\n"
        "print(source_digest(Steady))\n"
    )
    x, y, again, steady = subprocess.check_output([sys.executable, script], text=True).split()
    assert x == again != y and steady == hashlib.sha256(script.read_bytes()).hexdigest()[:20]

import subprocess
import sys

import pytest

from benchmarks.limits import amem_chain, atommem_chain
from benchmarks.replies import Logged
from memory_toolkits.datasets import sample_path
from tests.support.harness import REPOSITORY


def log(*entries):
    return [Logged(0, 0, "", operation, subject, texts) for operation, subject, texts in entries]


def test_a_chain_counts_only_calls_that_wait_for_each_other():
    ahead = [("describe", "", 0), ("extract", "", 0), ("annotate", "", 0), ("embed", "", 32)] * 9
    assert amem_chain(log(*ahead, ("evolve", "", 0), ("embed", "", 1), ("evolve", "", 0))) == 2 + 3
    fact = [("conflict", "", 0), ("attribute", "", 0), *[("summarise", "one fact", 0)] * 4]
    assert atommem_chain(log(*ahead, *fact)) == 3 + 3
    profiles = [("propose_profiles", "Ines", 0), ("embed", "Ines", 2), ("merge_profile", "Jo", 0)]
    assert atommem_chain(log(*ahead, *fact, *profiles * 2)) == 3 + 4


@pytest.mark.slow
def test_the_quick_scale_prints_a_table_whose_checks_hold(tmp_path):
    cases = ["naive-rag", "construction", "atommem-cpu", "large-file", "prompt-cache"]
    options = ["--quick", "--locomo", sample_path("LoCoMo"), "--cache-dir", tmp_path]
    command = [sys.executable, "-m", "benchmarks", *cases, *options]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| results equal |") == 1
    assert done.stdout.count("| prompts and memory files equal |") >= 2
    for figure in ("CPU per fact", "CPU per query", "224 texts embedded"):
        assert figure in done.stdout
    assert not list(tmp_path.iterdir())

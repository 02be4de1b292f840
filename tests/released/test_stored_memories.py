"""Memories that a release built, which do not name their builds, can be looked into."""

import pytest

pytestmark = pytest.mark.slow


def test_stored_memories_can_be_listed(memtk, server, stored):
    for layer in ("NaiveRAG", "A-MEM", "MemZero"):
        status, output = memtk("memories", "runs", "sample-1", "--memory-type", layer)
        assert status == 0 and "Turns: D1:" in output and "Warning" not in output, output
    assert not server.requests

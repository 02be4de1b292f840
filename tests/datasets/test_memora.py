import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.core.errors import InputError
from memory_toolkits.datasets import open_dataset, sample_path
from memory_toolkits.datasets.memora import fama
from tests.support.harness import MODELS, layer_flags, question_lines
from tests.support.mock_server import schema_of


@given(st.lists(st.booleans(), min_size=1), st.lists(st.booleans()))
def test_fama_is_the_papers_formula(presence, absence):
    weight = len(absence) / (len(presence) + len(absence))
    kept_out = sum(absence) / len(absence) if absence else 1
    expected = max(sum(presence) / len(presence) - weight * (1 - kept_out), 0)
    assert fama(presence, absence) == pytest.approx(expected)


def test_an_answer_that_uses_everything_loses_marks_for_what_is_stale(memtk, server):
    server.reply = lambda body: {"reason": "It does.", "score": 1} if schema_of(body)[0] else None
    flags = ["--dataset-type", "Memora", "--dataset-path", "sample", *MODELS]
    status, output = memtk("run", *layer_flags("NaiveRAG", "Oracle"), *flags)
    assert status == 0 and "FAMA" in output
    found = {
        (line["layer"], line["category"]): [line["metrics"][n] for n in ("fama", "stale_retrieved")]
        for line in question_lines("runs")
    }
    assert found["NaiveRAG", "remembering"] == [0.5, 1]
    assert found["NaiveRAG", "reasoning"] == [1, None]
    assert found["Oracle", "recommending"] == [0.5, 0]
    unjudged = [r.prompt for r in server.requests if not schema_of(r.body)[0]]
    assert not any("share_memory" in text or "Does the response" in text for text in unjudged)


def test_a_bad_session_or_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no Memora persona"):
        open_dataset("Memora", tmp_path)
    folder = shutil.copytree(sample_path("Memora"), tmp_path / "weekly")
    path = folder / "potter/conversations/session_0002.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"date": "05/08/2024"}))
    with pytest.raises(InputError, match=r"session_0002.json.date.*could be"):
        open_dataset("Memora", folder)


def test_the_public_personas(shared_data):
    dataset = open_dataset("Memora", shared_data / "memora/weekly")
    personas = [dataset.load(index) for index in range(len(dataset))]
    assert sum(each.turns[-1].session for each in personas) == 454
    questions = [question for each in personas for question in each.questions]
    assert len(questions) == 45 and questions[0].id.startswith("weekly-academic_researcher:")
    assert all(set(q.gold.evidence).isdisjoint(q.gold.details["stale"]) for q in questions)

import json
import re
from pathlib import Path

import pytest

import memory_toolkits
from memory_toolkits.datasets import open_dataset
from tests.support.mock_server import prompt_of

AUDIT = ("audit-judge", "--dataset-type", "LoCoMo", "--dataset-path", "sample")
FIRST = (*AUDIT, "--judge-model", "exact", "--probes", 2)


def two_judges(body):
    """One accepts only the gold answer itself, and the other anything."""
    same = re.search(r"Gold answer: (.*)\nResponse: \1\n", prompt_of(body))
    return {"label": "CORRECT" if same or body["model"] == "soft" else "WRONG"}


def written():
    return json.loads(Path("judge_audit.json").read_bytes())


def test_rates_and_agreement_of_two_judges_are_paid_for_once(memtk, server):
    server.reply = two_judges
    status, output = memtk(*FIRST, "--second-judge", "soft")
    audit = written()
    exact, soft = audit["judges"]["exact"], audit["judges"]["soft"]
    assert status == 0 and re.search(r"vague +false accept +2/2 +1.000 +0.342-1.000", output)
    assert list(exact["by_kind"]) == ["gold", "other_gold", "shifted", "vague", "refusal"]
    assert (exact["false_accept"]["rate"], exact["false_reject"]["rate"]) == (0, 0)
    assert (soft["false_accept"]["errors"], soft["false_reject"]["errors"]) == (8, 0)
    assert audit["agreement_between_judges"] == {"compared": 10, "raw": 0.2, "kappa": 0}
    assert memtk(*FIRST, "--second-judge", "soft")[0] == 0
    assert (written(), len(server.requests)) == (audit, 20)


def test_labels_in_their_usual_forms(memtk, server):
    server.reply = two_judges
    question = open_dataset("LoCoMo", None).load(0).questions[0]
    labels = [
        {"hypothesis": question.gold.answer, "label": "CORRECT"},
        {"hypothesis": "a", "autoeval_label": {"model": "m", "label": False}},
        {"hypothesis": "b", "is_correct": 0},
        {"hypothesis": "c", "label": "true"},
    ]
    Path("labels.json").write_text(json.dumps([{"question_id": question.id} | x for x in labels]))
    status, output = memtk(*FIRST, "--probes", 0, "--labels", "labels.json")
    assert status == 0 and "0.750 of 4 answers, Cohen's kappa 0.500" in output


def test_a_failed_verdict_is_in_no_rate(memtk, server):
    server.reply = lambda body: "Hm." if "to do with" in prompt_of(body) else two_judges(body)
    assert memtk(*FIRST)[0] == 3
    vague = written()["judges"]["exact"]["by_kind"]["vague"]
    assert (vague["judged"], vague["failed"], vague["rate"]) == (0, 2, None)
    server.reply = two_judges
    assert memtk(*FIRST)[0] == 0


def test_unanswerable_questions_from_python(server, tmp_path):
    server.reply = two_judges
    audit = memory_toolkits.audit_judge(
        dataset_type="LongMemEval", judge_model="soft", probes=1, output_dir=tmp_path
    )
    by_kind = audit.judges["soft"].by_kind
    assert (by_kind["unanswerable_refused"].rate, by_kind["unanswerable_answered"].rate) == (0, 1)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(("--dry-run",), 0), (("--second-judge", "exact"), 2), (("--probes", 0), 2)],
)
def test_nothing_is_sent(memtk, server, flags, expected):
    assert (memtk(*FIRST, *flags)[0], server.requests) == (expected, [])

"""Replies and result files as other models and runners write them."""

import csv
import json

import pytest

from memory_toolkits.core.reply_text import without_reasoning
from memory_toolkits.core.types import Gold, Query, Question
from memory_toolkits.datasets import open_dataset
from memory_toolkits.scoring.choices import chosen
from tests.support.harness import leaderboard_rows

FRUIT = Question("q", Query("Which?"), Gold("fig", "any"), choices=("plum", "fig", "lime", "pear"))


@pytest.mark.parametrize(
    ("answer", "option"),
    [
        ("Option (a) came first, but the answer is B.", "fig"),
        ("The answer is A. Option (b) is a later idea.", "plum"),
        ("The answer is a because she said so, not (c).", "plum"),
        ("The answer is C since (d) is out of season.", "lime"),
        ("**Answer:** (d)\n\nUnlike (a).", "pear"),
        ("The correct option is **b**, and (a) is wrong.", "fig"),
        ("(a) is tempting. Still, B is the correct answer.", "fig"),
        ("At first the answer is A. On reflection, the final answer is C.", "lime"),
        ("I choose d over (a).", "pear"),
        ("The answer is a lime.", "lime"),
        ("The answer is B or C.", None),
        ("Answer: (a), (b)", None),
        ("The answer is B or C depending on the year.", None),
        ("The answer is B (or C).", None),
        ("The answer is (b) fig or (c) lime.", None),
        ("The answer is B, but it could also be C.", None),
        ("The answer is B. Or maybe D.", None),
        ("The answer is B. Perhaps (c) looks right, but it is older.", "fig"),
        ("The answer is B, not A or C.", "fig"),
        ("The answer is B, maybe a ripe one.", "fig"),
        ("The answer is B. Neither A nor C is correct.", "fig"),
        ("The answer is B. I don't think D is correct.", "fig"),
        ("Neither A nor B is correct.", None),
        (r"$\boxed{A}$ or $\boxed{B}$", None),
        ("Either A or B is the answer.", None),
        (r"Not (a), so \boxed{C}", "lime"),
        (r"$\boxed{\text{(d)}}$", "pear"),
        (r"\boxed{\textbf{B. fig}}", "fig"),
        (r"\boxed{A} or rather \boxed{\mathrm{pear}}", "pear"),
        (r"\boxed{\text{A or B}}", None),
        (r"\boxed{A, B}", None),
    ],
)
def test_a_stated_or_boxed_choice_outranks_mentions(answer, option):
    assert chosen(FRUIT, answer) == option


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
            "<|channel|>final<|message|>A fig<|return|>",
            "A fig",
        ),
        ('<|channel|>final <|constrain|>json<|message|>{"a": 1}', '{"a": 1}'),
        ("<|channel|>analysis<|message|>Cut off in mid", ""),
        ("analysisThe turn says so.assistantfinalA fig", "A fig"),
        ("<|channel>thought\nHm.<channel|>A fig", "A fig"),
        ("<|channel>thought\nCut off in mid", ""),
        ("analysis of the soil", "analysis of the soil"),
        ('{"text": "<|channel|>final<|message|>x"}', '{"text": "<|channel|>final<|message|>x"}'),
    ],
)
def test_only_the_final_channel_counts(reply, answer):
    assert without_reasoning(reply) == answer


def questions(dataset_type):
    dataset = open_dataset(dataset_type)
    return [(t.id, q) for t in map(dataset.load, range(len(dataset))) for q in t.questions]


def scored(memtk, name, dataset_type, *flags):
    flags = ["--dataset-type", dataset_type, "--dataset-path", "sample", *flags]
    status, output = memtk("score", "--predictions", name, *flags)
    assert status == 0, output
    return leaderboard_rows(".")[0]["metrics"], output


def test_beams_file_for_one_chat(memtk, tmp_path):
    by_ability = {}
    for chat, q in questions("BEAM"):
        entry = {"question": q.query.text, "answer": "The gold", "llm_response": q.gold.answer}
        by_ability.setdefault(chat, {}).setdefault(q.gold.category, []).append(entry)
    (tmp_path / "a.json").write_text(json.dumps(by_ability["2"], indent=1))
    assert scored(memtk, "a.json", "BEAM", "--trajectory", "2")[0]["f1"] == 1


def test_personamems_table(memtk, tmp_path):
    rows = [
        [False, q.id, f"So, well.\n<final_answer>({q.gold.details['letter']})", "(z)"]
        for _, q in questions("PersonaMem")
    ]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["score", "question_id", "model_response", "answer"], *rows])
    assert scored(memtk, "a.csv", "PersonaMem")[0]["choice_accuracy"] == 1


def test_a_list_of_results_in_any_order(memtk, tmp_path):
    results = [
        {"query": q.query.text, "answer": q.gold.answer, "gold_answers": ["x"]}
        | {"meta": {"sample_id": history}}
        for history, q in reversed(questions("LoCoMo"))
        if not q.adversarial
    ]
    (tmp_path / "a.json").write_text(json.dumps({"accuracy": 0, "results": results}))
    assert scored(memtk, "a.json", "LoCoMo")[0]["f1_set"] == 1


def test_a_bias_towards_the_shortest_option_is_noted(memtk, tmp_path):
    asked = [
        {"question": f"{n}?", "choices": ["quince", "fig"], "answer": "fig"} for n in range(12)
    ]
    history = {"id": "h", "turns": [{"speaker": "Ola", "text": "Figs."}], "questions": asked}
    (tmp_path / "own.jsonl").write_text(json.dumps(history))
    lines = [json.dumps({"question_id": f"h:{n}", "hypothesis": "(b)"}) for n in range(12)]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    output = scored(memtk, "a.jsonl", "JSONL", "--dataset-path", "own.jsonl")[1]
    assert "always taking the shortest scores 1.000" in output

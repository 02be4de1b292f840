import csv
import json
import pickle
import shutil
from collections import Counter
from datetime import datetime

import pyarrow
import pytest
from pyarrow import parquet

from memory_toolkits.core.errors import InputError
from memory_toolkits.datasets import find_dataset, open_dataset, sample_path


def write_parquet(path, rows):
    parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return path


def beam_row():
    folder = sample_path("BEAM") / "1"
    batches = json.loads((folder / "chat.json").read_bytes())
    questions = json.loads((folder / "probing_questions/probing_questions.json").read_bytes())
    chat = [[message for turn in batch["turns"] for message in turn] for batch in batches]
    return {"conversation_id": "1", "chat": chat, "probing_questions": repr(questions)}, batches


def test_beam_dates_markers_and_evidence():
    chat = open_dataset("BEAM").load(0)
    assert [turn.time for turn in chat.turns[3:5]] == [datetime(2025, 2, 3), datetime(2025, 3, 3)]
    assert chat.turns[0].text.endswith("Where do I start?")
    evidence = {question.id: question.gold.evidence for question in chat.questions}
    assert evidence["1:event_ordering:0"] == ("0", "4", "8")
    assert evidence["1:knowledge_update:0"] == ("0", "6")


def test_beams_parquet_and_plans_read_like_its_folders(tmp_path):
    row, (first, second) = beam_row()
    expected = open_dataset("BEAM").load(0)
    assert open_dataset("BEAM", write_parquet(tmp_path / "a.parquet", [row])).load(0) == expected
    for message in row["chat"][1]:
        message["id"] -= 4  # The second plan counts from 0 again.
    row["chat"] = [{"plan-1": [first], "plan-2": None}, {"plan-1": None, "plan-2": [second]}]
    assert open_dataset("BEAM", write_parquet(tmp_path / "b.parquet", [row])).load(0) == expected


def test_beams_parts_are_one_dataset(tmp_path):
    row = beam_row()[0]
    first = write_parquet(tmp_path / "10M-00000-of-00002.parquet", [row])
    with pytest.raises(InputError, match=r"10M-00001-of-00002\.parquet is missing"):
        open_dataset("BEAM", first)
    second = write_parquet(
        tmp_path / "10M-00001-of-00002.parquet", [row | {"conversation_id": "2"}]
    )
    opened = [open_dataset("BEAM", path) for path in (first, second, tmp_path)]
    assert [[chat.id for chat in each.outlines] for each in opened] == [["1", "2"]] * 3
    assert len({each.digest for each in opened}) == 1
    write_parquet(tmp_path / "1M-00000-of-00001.parquet", [row])
    with pytest.raises(InputError, match="several sizes"):
        open_dataset("BEAM", tmp_path)


def test_real_beam(shared_data):
    dataset = open_dataset("BEAM", shared_data / "beam/100K")
    chats = [dataset.load(index) for index in range(10)]
    assert [len(chat.questions) for chat in chats] == [20] * 10
    assert (chats[9].id, len(chats[9].turns)) == ("10", 286)
    assert not any("->->" in turn.text for chat in chats for turn in chat.turns)
    assert dataset.notes()[0].endswith("of chats 5, 7, 10.")


def test_a_literal_is_never_run(tmp_path):
    row = beam_row()[0] | {"probing_questions": f"open({str(tmp_path / 'ran')!r}, 'w')"}
    with pytest.raises(InputError, match="neither JSON nor a plain Python"):
        open_dataset("BEAM", write_parquet(tmp_path / "a.parquet", [row]))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("dataset", "content", "message"),
    [
        ("DialSim", pickle.dumps({}), "is a pickle"),
        ("DialSim", sample_path("DialSim").read_bytes()[:-40], "damaged or was cut short"),
        ("BEAM", sample_path("DialSim").read_bytes(), "none of this dataset's columns"),
        ("BEAM", b"version https://git-lfs", "Git LFS pointer"),
        ("PersonaMem", b"a,b\n1,2\n", "questions_32k.csv"),
        ("PersonaMem", sample_path("PersonaMem").read_bytes(), "needs its contexts"),
        ("PersonaMem", sample_path("PersonaMem").read_bytes()[:-40], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_or_damaged_file_is_named(tmp_path, dataset, content, message):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_dataset(dataset, tmp_path / "data")


def test_personamem_as_a_spreadsheet_saves_it(tmp_path):
    path = (
        shutil.copytree(sample_path("PersonaMem").parent, tmp_path / "a") / "questions_sample.csv"
    )
    header, *rows = csv.reader(path.read_text().splitlines())
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Title"], map(str.upper, header), [], *rows])
    dataset = open_dataset("PersonaMem", path)
    assert dataset.load(0) == open_dataset("PersonaMem").load(0)
    assert [question.after_turn for question in dataset.load(0).questions] == ["2", "4", "7"]
    contexts = path.with_name("shared_contexts_sample.jsonl")
    contexts.write_text(contexts.read_text().replace("quay", "beach"))
    assert open_dataset("PersonaMem", path).digest != dataset.digest


def test_dialsims_draw_is_seeded_and_has_the_official_shares(tmp_path):
    scene = {"Date": "May 4, 1999", "Script": "Ross: One.\nPia: Two.\nPia: Three.\nRoss: Four."}
    for kind in ("hard_qs_past", "hard_qs_fu", "easy_qs_ans_w_time", "easy_qs_dont_know_unans"):
        scene |= {f"{kind}_questions": [{"default": "Who?", "Pia": "Well, who?"}]}
        scene |= {f"{kind}_options": [["Pia", "Unknown"]], f"{kind}_answers": ["Pia"]}
    path = write_parquet(tmp_path / "a.parquet", [scene] * 800)
    questions = open_dataset("DialSim", path).load(0).questions
    shares = {k: n / 800 for k, n in Counter(q.gold.category for q in questions).items()}
    expected = {"hard_past": 0.56, "hard_fu": 0.14, "easy_ans_w_time": 0.225}
    assert shares == pytest.approx(expected | {"easy_dont_know_unans": 0.075}, abs=0.04)
    assert {(q.query.text, q.after_turn[-1]) for q in questions} == {
        ("Pia: Well, who?", n) for n in "14"
    }
    assert find_dataset("DialSim")(path).load(0).questions == questions
    assert (
        type("Other", (find_dataset("DialSim"),), {"seed": 1})(path).load(0).questions != questions
    )


def test_dialsim_asks_as_its_simulator_does(tmp_path):
    def scene(script, questions, answer):
        asked = {"questions": questions, "options": [["Pia", "Unknown"]] * len(questions)}
        asked["answers"] = [answer] * len(questions)
        columns = {f"hard_qs_past_{part}": values for part, values in asked.items()}
        return {"Date": "May 4, 1999", "Script": script, **columns}

    talk, dated = "Pia: One\nand more.\nRoss: Two.", ["Who, in 1999?", "Who, by May 1999?"]
    scenes = [
        scene(talk, [*dated, "Who, in 1998?"], "PIA"),
        scene(talk, ["Who?"], "No option"),
        scene(talk, dated, "Pia"),
        scene("All: Hello.\nRoss: Nobody is near.", ["Who?"], "Pia"),
    ]
    show = open_dataset("DialSim", write_parquet(tmp_path / "a.parquet", scenes)).load(0)
    assert [turn.spoken for turn in show.turns[:2]] == ["Pia: One\nand more.", "Ross: Two."]
    assert [(q.query.text, q.gold.answer) for q in show.questions] == [
        ("Pia: Who, in 1998?", "Pia")
    ]

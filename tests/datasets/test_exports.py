"""Model-written files in the shapes that chat apps and teams export."""

import json
import logging
from datetime import datetime, time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.core.errors import InputError
from memory_toolkits.datasets.logs import read_log
from tests.support.harness import MODELS
from tests.support.live import live_reply


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(content, name="log.json", **options):
        path = tmp_path_factory.getbasetemp() / name
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return read_log(path, **options)

    return read


def spoken(log):
    return {name: [turn.spoken for turn in turns] for name, turns in log.items()}


def chatgpt(day, question, *, abandoned="An earlier wording"):
    def node(parent, role, parts, seconds, **more):
        message = {"author": {"role": role}, "content": {"parts": parts}, **more}
        return {"parent": parent, "message": message | {"create_time": seconds}}

    start = 1_700_000_000 + day * 86_400
    mapping = {
        "root": {"parent": None, "message": None},
        "asked": node("root", "user", [{"asset_pointer": "file"}, question], start + 0.5),
        "call": node("asked", "assistant", ["search(x)"], start + 1, recipient="web"),
        "reply": node("call", "assistant", ["Noted."], start),
        "old": node("root", "user", [abandoned], start),
    }
    return {"mapping": mapping, "current_node": "reply", "conversation_id": f"c{day}"}


def test_a_chatgpt_export_is_one_persons_current_branches(read, caplog):
    caplog.set_level(logging.INFO)
    export = [chatgpt(2, "I sold the kayak."), chatgpt(1, "I bought a kayak.")]
    said = ["user: I bought a kayak.", "assistant: Noted.", "user: I sold the kayak."]
    assert spoken(read(export)) == {"log": [*said, "assistant: Noted."]}
    assert "as a ChatGPT export. People: 1, messages: 4" in caplog.text
    assert "messages on other branches (2)" in caplog.text
    assert list(read(export, user="mira")) == ["mira"]
    del export[0]["mapping"]["reply"]["message"]["author"]
    with pytest.raises(InputError, match="looks like a ChatGPT export, but it lacks 'author'"):
        read(export)


def test_two_peoples_exports_never_merge_by_their_file_name(memtk, server, tmp_path):
    def load(*conversations, flags=()):
        (tmp_path / "conversations.json").write_text(json.dumps(conversations))
        return memtk("backfill", "conversations.json", "--data-dir", "m", *MODELS, *flags)

    server.reply = live_reply
    first = chatgpt(1, "I bought a yellow kayak in Bergen.")
    assert load(first)[0] == 0 == load(chatgpt(3, "I sold the kayak again."), first)[0]
    status, output = load(other := chatgpt(2, "I keep three hens behind the house."))
    assert status == 2 and "--user" in output
    assert load(other, flags=["--user", "noor"])[0] == 0


def test_a_claude_export(read):
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Well done."}]
    messages = [
        {"sender": "human", "text": "I passed.", "created_at": "2025-02-01T10:00:00Z"},
        {"sender": "assistant", "text": "Hm. Well done.", "content": blocks},
    ]
    chat = {"uuid": "b", "created_at": "2025-02-01T10:00:00Z", "chat_messages": messages}
    found = read([{"uuid": "a", "chat_messages": []}, chat])
    assert spoken(found) == {"log": ["user: I passed.", "assistant: Well done."]}


@pytest.mark.parametrize(
    ("stamp", "picture"),
    [
        ("10/{day}/23, 9:05\u202fPM - ", "<Media omitted>"),
        ("{day}.10.2023, 21.05 - ", "<Medien ausgeschlossen>"),
        ("\u200e[{day}/10/2023, 21:05:09] ", "\u200eimage omitted"),
        ("[2023-10-{day}, 9:05:09 p. m.] ", "This message was deleted"),
        ("{day}/10/2023 à 21:05 - ", "IMG-20231024-WA0001.jpg (fichier joint)"),
        ("[{day}.10.2023 klo 21.05.09] ", "\u200ekuva puuttuu"),
        ("2023/10/{day} 晚上9:05 - ", "<省略影音内容>"),
        ("2023. 10. {day}. 오후 9:05 - ", "<미디어 파일 제외됨>"),
        ("{day}\u200f/١٠\u200f/٢٠٢٣، ٩:٠٥ م - ", "<تم استبعاد الوسائط>"),
    ],
)
def test_a_whatsapp_export(read, stamp, picture):
    lines = [(24, 'Ai renamed the group to "Plan: soup"'), (24, "Ai: Bring:\r\nleeks\r\n\r\nsalt")]
    lines += [(24, f"Tom: {picture}"), (25, "\u202aTom\u202c: At 10:15: fine")]
    text = "\r\n".join(stamp.format(day=day) + rest for day, rest in lines)
    [turns] = read(text, "chat.txt").values()
    assert [turn.spoken for turn in turns] == ["Ai: Bring:\nleeks\n\nsalt", "Tom: At 10:15: fine"]
    assert (turns[0].role, turns[1].time) == ("user", datetime(2023, 10, 25, 21, 5))


def test_whatsapp_keeps_nicknames_and_pasted_lines(read):
    pasted = "She wrote:\n[20/01/2024, 08:00] Eva: I moved."
    text = f'24/03/2024, 09:00 - Bo "Bear" Li: {pasted}\n24/03/2024, 09:01 - Tom: Oh.'
    assert spoken(read(text, "chat.txt")) == {"chat": [f'Bo "Bear" Li: {pasted}', "Tom: Oh."]}


def test_a_claude_export_of_a_team_with_an_edit(read, caplog):
    def chat(account, *messages):
        listed = [
            {"uuid": text, "parent_message_uuid": parent, "sender": "human", "text": text}
            | {"attachments": [{"file_name": "a.txt"}] * (text == "Hi")}
            for parent, text in messages
        ]
        return {"uuid": account, "account": {"uuid": account}, "chat_messages": listed}

    caplog.set_level(logging.INFO)
    export = [chat("bo", ("0", "Hi"), ("Hi", "Oslo"), ("Hi", "Bodø")), chat("eva", ("0", "Rome"))]
    assert spoken(read(export)) == {"bo": ["user: Hi", "user: Bodø"], "eva": ["user: Rome"]}
    assert "branches (1), attachments and deleted messages (1)" in caplog.text


def test_telegrams_namesakes_forwards_and_clock_change(read):
    said = [
        {"from_id": "u1", "date": "2023-10-29T02:50:00", "date_unixtime": "1698540600"},
        {"from_id": "u2", "date": "2023-10-29T02:10:00", "date_unixtime": "1698541800"},
    ]
    said[1]["forwarded_from"] = "Eva"
    chat = {"id": 7, "messages": [each | {"from": "Bo", "text": "I won."} for each in said]}
    export = {"chats": {"list": [{"id": 6, "messages": []}]}, "left_chats": {"list": [chat]}}
    assert spoken(read(export)) == {"7": ["Bo: I won.", "Bo (u2): Forwarded from Eva: I won."]}


def test_telegram_and_texts_in_mixed_parts(read):
    parts = ["I can", {"type": "italic", "text": "not"}, " swim."]
    messages = [
        {"type": "service", "date": "2024-01-01T08:00:00", "actor": "Bo", "text": ""},
        {"type": "message", "date": "2024-01-01T09:00:00", "from": "Bo", "text": parts},
    ]
    chat = {"type": "private_group", "id": 7, "messages": messages}
    for export in (chat, {"chats": {"list": [chat]}}):
        assert spoken(read(export)) == {"7": ["Bo: I cannot swim."]}
    assert spoken(read([{"role": "user", "content": parts}])) == {"log": ["user: I cannot swim."]}


@pytest.mark.parametrize("text", ["Zoë’s 🎉", "Да", "我搬家了", "Καλημέρα", "שלום", "voilà", "é"])
@pytest.mark.parametrize("alone", [False, True])
def test_messengers_text_is_repaired_and_turned_around(read, text, alone):
    garbled = text.encode().decode("latin-1")
    messages = [
        {"sender_name": "Bo", "timestamp_ms": 1_700_000_900_000, "content": "Later"},
        {"sender_name": garbled, "timestamp_ms": 1_700_000_000_000, "content": garbled},
    ]
    [said] = spoken(read(messages if alone else {"messages": messages})).values()
    assert said == [f"{text}: {text}", "Bo: Later"]


@pytest.mark.parametrize("columns", [None, {"speaker": "author.name"}])
@pytest.mark.parametrize("alone", [False, True])
def test_discord(read, alone, columns):
    messages = [
        {"id": name, "type": kind, "timestamp": "2024-05-05T10:00:00+02:00", "content": text}
        | {"author": {"id": name[0], "name": name}, "isPinned": False}
        for kind, name, text in [("GuildMemberJoin", "Bo", "Joined."), ("Default", "Ai", "Hi.")]
    ]
    export = messages if alone else {"channel": {"id": "9"}, "messages": messages}
    assert list(spoken(read(export, columns=columns)).values()) == [["Ai: Hi."]]


def test_sharegpt_and_wildchat(read, tmp_path):
    turns = [{"from": "human", "value": "Hi."}, {"from": "gpt", "value": "Hello."}]
    said = ["user: Hi.", "assistant: Hello."]
    assert spoken(read([{"id": n, "conversations": turns} for n in "ab"])) == {"a": said, "b": said}
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    when = datetime(2023, 4, 9, 8, 30)
    chat = [{"role": "user", "content": "Hi.", "timestamp": None}]
    chat += [{"role": "assistant", "content": "Hello.", "timestamp": when}]
    rows = [
        {"conversation_hash": "same", "conversation": [t | {"turn_identifier": n} for t in chat]}
        for n in (1, 2)
    ]
    parquet.write_table(arrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    log = read_log(tmp_path / "a.parquet")
    assert spoken(log) == {"1": said, "2": said} and log["1"][0].time == when


@pytest.mark.parametrize("names", ["message,response", "Prompt,Response", "asked,told"])
def test_a_row_for_each_exchange_newest_first(read, names):
    table = f"user_id,time,{names}\nbo,2024-01-02,Later?,No.\nbo,2024-01-01,Now?,Yes.\n"
    columns = {"text": "asked", "response": "told"} if "asked" in names else None
    said = ["user: Now?", "assistant: Yes.", "user: Later?", "assistant: No."]
    assert spoken(read(table, "log.csv", columns=columns)) == {"bo": said}


@pytest.mark.parametrize(
    ("senders", "role"),
    [("Ai Bo", "user"), ("Ai Bo Bot", "user"), ("AI Bo", "assistant"), ("Ai Human", "assistant")],
)
def test_ai_is_a_name_among_names(read, senders, role):
    table = "chat_id,sender,text\n" + "".join(f"1,{name},Hi\n" for name in senders.split())
    assert read(table, "log.csv")["1"][0].role == role


def test_an_excel_sheet(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Notes on the export"])
    header, day = ["User ID", "Date", "Time", "Role", "Text"], datetime(2024, 3, 4)
    sheet = book.create_sheet("March")
    for row in (["Title"], [], header, [7, day, time(9, 30), "user", 'A "kiln",\ntoo']):
        sheet.append(row)
    book.save(path := tmp_path / "log.xlsx")
    [turn] = read_log(path)["7"]
    assert (turn.text, turn.time) == ('A "kiln",\ntoo', datetime(2024, 3, 4, 9, 30))
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="several sheets"):
        read_log(path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="damaged"):
        read_log(path)


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["Yes.", "No."])), min_size=3),
    st.sampled_from(["ids", "no ids", "newest first", "window", "nested", "shuffled", "blocks"]),
    st.randoms(),
)
def test_a_log_of_requests_gives_each_message_once(read, exchanges, form, rng):
    histories, records, expected = {}, [], {}
    for number, (who, text) in enumerate(exchanges):
        history, when = (
            histories.setdefault(who, []),
            datetime(2024, 1, 1, number // 60, number % 60),
        )
        said = [text if history else f"I am {who}.", f"Ok {number}." if form == "window" else "Ok."]
        history += [
            {"role": r, "content": c} for r, c in zip(("user", "assistant"), said, strict=True)
        ]
        expected.setdefault(who, []).extend((each, when) for each in said)
        sent = [{"role": "system", "content": str(when)}, *history[-4 if form == "window" else 0 :]]
        record = {"time": str(when)} | ({} if form == "no ids" else {"session_id": who})
        nested = {
            "request": {"messages": sent[:-1]},
            "response": {"choices": [{"message": sent[-1] | {"reasoning_content": "Hm."}}]},
        }
        if form == "blocks":
            nested["response"] = {"id": "m", "content": [{"type": "text", "text": said[1]}]}
        records.append(record | (nested if form in ("nested", "blocks") else {"messages": sent}))
    if form == "shuffled":
        rng.shuffle(records)
    log = read(records[::-1] if form == "newest first" else records)
    found = [[(turn.text, turn.time) for turn in turns] for turns in log.values()]
    assert sorted(found) == sorted(expected.values())


def requests(*histories):
    roles = ("user", "assistant") * 3
    listed = (zip(roles, each.split(), strict=False) for each in histories)
    return [{"messages": [{"role": r, "content": c} for r, c in each]} for each in listed]


def test_a_person_may_open_two_conversations_alike(read):
    records = requests("Pills? Yes", "Pills? Yes Thanks Ok", "Pills? Yes", "Pills? No")
    turns = read([each | {"user_id": "bo"} for each in records])["bo"]
    assert " ".join(each.text for each in turns) == "Pills? Yes Thanks Ok Pills? Yes Pills? No"


def test_an_id_for_each_request_is_no_conversations(read):
    records = [r | {"id": f"r{n}"} for n, r in enumerate(requests("a b c d e", "a b c", "a"))]
    [turns] = read(records).values()
    assert [turn.text for turn in turns] == list("abcde")
    assert list(read(records[:2])) == ["r0", "r1"]


def test_records_that_only_repeat_an_exchange_keep_it(read):
    messages = [
        {"role": "user", "content": "Water the fern."},
        {"role": "assistant", "content": "Ok."},
    ]
    records = [{"user_id": "bo", "time": f"2024-01-0{day}", "messages": messages} for day in (1, 2)]
    assert len(read(records)["bo"]) == 4

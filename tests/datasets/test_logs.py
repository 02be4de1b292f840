import csv
import io
import json
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits import InputError
from memory_toolkits.datasets.logs import read_log
from tests.support.logs import LOG, ROWS, as_a_spreadsheet_saves_it

HEADER = "conversation,time,role,text\n"


@pytest.fixture
def read(tmp_path):
    def read_content(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(tmp_path / name, **options)

    return read_content


def lines(records):
    return "\n".join(map(json.dumps, records))


def test_interleaved_conversations_come_apart_with_sessions():
    log = read_log(LOG)
    assert {name: len(turns) for name, turns in log.items()} == {"felix": 10, "noor": 10}
    assert [turn.session for turn in log["noor"]] == [1, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert [turn.speaker for turn in log["noor"][:2]] == ["Noor", "assistant"]
    assert log["felix"][6].text.endswith("buy:\na front rack, and a tent for two.")


def test_every_export_of_one_log_reads_the_same(read):
    clean = read_log(LOG)
    assert read(as_a_spreadsheet_saves_it()) == clean
    assert read(lines(ROWS), "log.jsonl") == read(lines(ROWS[::-1]), "log.txt") == clean
    assert read(json.dumps(ROWS), "log.json") == clean

    def message(row):
        parts = [{"type": "text", "text": row["text"]}, {"type": "image_url", "image_url": {}}]
        return {"Role": row["role"], "name": row["name"], "content": parts, "ts": row["timestamp"]}

    noise = [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
        {"role": "tool", "content": "42", "tool_call_id": "1"},
    ]
    nested = [
        {"id": name, "messages": noise + [message(r) for r in ROWS if r["conversation_id"] == name]}
        for name in clean
    ]
    assert read(lines(nested), "log.jsonl") == clean


@given(
    st.lists(st.text("ab ,;|\t\"'\n=é", min_size=1).filter(str.strip), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
)
def test_any_text_survives_any_separator(tmp_path_factory, texts, separator):
    saved, start = io.StringIO(), datetime(2024, 5, 8)
    rows = [("a", start + timedelta(hours=n), "user", text) for n, text in enumerate(texts)]
    header = ["Chat ID", "Time", "ROLE", "Message"]
    csv.writer(saved, delimiter=separator, quoting=csv.QUOTE_ALL).writerows([header, *rows])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(saved.getvalue().encode())
    assert [turn.text for turn in read_log(path)["a"]] == [text.strip() for text in texts]


@pytest.mark.parametrize(
    ("times", "order"),
    [
        (["03/04/2024 9:05", "13/04/2024 9:05"], None),
        (["4/3/2024 9:05 AM", "4/13/2024 9:05 AM"], None),
        (["03.04.24 09:05"], "dmy"),
        (["45385.378472"], None),
        (["1712135100"], None),
    ],
)
def test_dates(read, times, order):
    log = read(HEADER + "".join(f"a,{time},user,Hi\n" for time in times), date_order=order)
    assert log["a"][0].time == datetime(2024, 4, 3, 9, 5)


def test_a_date_column_beside_a_clock_and_roles_in_the_sender_column(read):
    log = read("Thread,Date,Time,Sender,Body\n7,2024-04-03,9:05,Bot,Hi\n7,2024-04-03,9:06,Ada,Ho")
    assert [turn.dated for turn in log["7"]] == [
        "[Wed 3 April 2024, 09:05] assistant: Hi",
        "[Wed 3 April 2024, 09:06] Ada: Ho",
    ]


def test_an_unknown_role_is_a_name_and_is_warned_of(read, caplog):
    log = read("role,text\nAssistant:,Hi\nAdvisor,Ho")
    assert [(turn.role, turn.speaker) for turn in log["log"]] == [
        ("assistant", "assistant"),
        ("user", "Advisor"),
    ]
    assert "unknown roles, such as 'Advisor'" in caplog.text


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (HEADER + "a,03/04/2024,user,Hi", "line 2.*--date-order dmy or mdy", {"date_order": "dmy"}),
        (
            "chat,role,text,body\na,user,Hi,Ho",
            "--column 'text=text'",
            {"columns": {"text": "TEXT"}},
        ),
        ("chat,role,said\na,user,Hi", "--column text=NAME", {"columns": {"text": "said"}}),
        ("chat,side,text\na,user,Hi", "--column role=NAME", {"columns": {"role": "side"}}),
        ("case,role,text\na,user,Hi", "conversation=NAME", {"columns": {"conversation": "case"}}),
        ("mood,role,text\na,user,Hi", "conversation=none", {"columns": {"conversation": "none"}}),
    ],
)
def test_ambiguity_names_the_flag_that_settles_it(read, content, message, remedy):
    with pytest.raises(InputError, match=message):
        read(content)
    assert [turn.text for turns in read(content, **remedy).values() for turn in turns] == ["Hi"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER, "has no messages"),
        ("a,2024-04-03,Ada,Hi", "no header row"),
        (HEADER + "a,2024-04-03,user,Hi, there", "line 2 has more cells"),
        (HEADER + 'a,2024-04-03,user,"Hi\na,2024-04-03,user,Ho', "line 2 has a double quote"),
        (HEADER + "a,2024-04-03,user,Hi\n,2024-04-03,user,Ho", "line 3: field 'conversation'"),
        (HEADER + "a,2024-04-03,user,Hi\na,soon,user,Ho", "line 3: the time 'soon'"),
    ],
)
def test_damage_is_named_with_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def texts(log):
    return {name: "".join(turn.text for turn in turns) for name, turns in log.items()}


def table(header, *rows):
    return "\n".join([header, *rows])


def exchange(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


PEOPLE = {"ana": "ab", "bo": "cd"}
BY_USER = "user_id,conversation_id,role,text"


@pytest.mark.parametrize(
    "content",
    [
        table("id,role,content", "ana,user,a", "bo,user,c", "ana,bot,b", "bo,bot,d"),
        table(BY_USER, "ana,1,user,a", "ana,1,bot,b", "bo,1,user,c", "bo,1,bot,d"),
        table(BY_USER, "ana,1,user,a", "ana,2,user,b", "bo,1,user,c", "bo,2,user,d"),
        table(BY_USER, "ana,x,user,a", ",x,bot,b", "bo,y,user,c", "desk-4,y,agent,d"),
        table("user_id,chat,from,text", "ana,1,A,a", "ana,1,Desk,b", "bo,1,B,c", "bo,1,Desk,d"),
        table("Customer ID,ticket,role,text", "ana,1,user,ab", "bo,1,user,cd"),
        lines(
            {"user": {"id": name}, **message}
            for name, said in PEOPLE.items()
            for message in exchange(*said)
        ),
        lines({"id": 1, "user": {"id": n}, "messages": exchange(*s)} for n, s in PEOPLE.items()),
        lines({"metadata": {"user_id": n}, "messages": exchange(*s)} for n, s in PEOPLE.items()),
    ],
)
def test_each_customer_has_a_history_of_their_own(read, content):
    assert texts(read(content)) == PEOPLE


def test_people_without_an_id_are_not_one_customer(read):
    rows = ("7,1,user,a", "guest,7,user,b", "guest,8,user,c", ",9,user,d")
    assert texts(read(table(BY_USER, *rows))) == {
        "7": "a", "conversation-7": "b", "conversation-8": "c", "conversation-9": "d",
    }  # fmt: skip


@pytest.mark.parametrize("blank", ["-", "\u2014", "?", "-1", "\\N", "#N/A", "(not set)", "<null>"])
def test_a_placeholder_for_an_id_joins_nobody(read, blank):
    rows = ("ana,x,user,a", f"{blank},y,user,b", f"{blank},z,user,c")
    assert sorted(texts(read(table(BY_USER, *rows))).values()) == ["a", "b", "c"]


AUTHORS = [("1", "Ana", "a"), ("2", "Bo", "b"), ("1", "Ana", "c")]


@pytest.mark.parametrize(
    "content",
    [
        table("chat_id,user_id,name,text", *(f"log,{','.join(row)}" for row in AUTHORS)),
        table("chat_id,author_id,author,text", *(f"log,{','.join(row)}" for row in AUTHORS)),
        table("id,name,text", *(f"{n},{row[1]},{row[2]}" for n, row in enumerate(AUTHORS))),
        lines(
            {"chat": {"id": "log"}, "user": {"id": i, "name": n}, "text": t} for i, n, t in AUTHORS
        ),
    ],
)
def test_the_authors_in_a_group_chat_share_it(read, content):
    assert [turn.speaker for turn in read(content)["log"]] == ["Ana", "Bo", "Ana"]


@pytest.mark.parametrize(
    ("content", "column"),
    [
        (table("id,role,content", "ana,user,a", "bo,user,b"), "id"),
        (table("id,role,content", "1,user,a", "2,bot,b", "1,user,c", "2,bot,d"), "id"),
        (table("name,role,text", "Ana,user,a", "Ana,bot,b", "Bo,user,c"), "name"),
        (table(BY_USER, "ana,x,user,a", "bo,x,user,b", "ana,x,user,c"), "user_id"),
        (table("user_id,chat,name,text", "a,1,A,a", "b,1,B,b", "a,1,A,c"), "user_id"),
        (table("email,chat,role,text", "a@x,1,user,a", "a@x,1,bot,b", "b@x,1,user,c"), "email"),
        (table("customer_id,user_id,role,text", "firm,ana,user,a", "firm,bo,user,b"), "user_id"),
        (lines({"who": {"id": n}, "role": "user", "text": "a"} for n in PEOPLE), "who.id"),
    ],
)
def test_where_people_cannot_be_told_apart_the_flag_settles_it(read, content, column):
    with pytest.raises(InputError, match=r"--column '?conversation="):
        read(content)
    assert len(read(content, columns={"conversation": column})) == 2
    assert len(read(content, columns={"conversation": "none"})) == 1


def timed(*rows):
    """Each row is a conversation, a minute, the role's initial and a text."""
    roles = {"u": "user", "a": "assistant"}
    return HEADER + "".join(f"{c},2024-04-03 09:0{m},{roles[r]},{t}\n" for c, m, r, t in rows)


@pytest.mark.parametrize(
    "content",
    [
        timed("x5uc", "x5ab", "x5ua", "y3af", "y2ue", "y1ud"),
        timed("y3af", "y2ue", "y1ud", "x0uc", "x0ab", "x0ua"),
        timed("x5uc", "x5ub", "x5ua", "y1af", "y1ue", "y1ad"),
        timed("x5uc", "x4ua", "x4ab", "y3ue", "y3af", "y1ud"),  # Exchanges, newest first.
        timed("x5ua", "x5ab", "x5uc", "y1ud", "y2ue", "y3af"),  # Only conversations are.
        timed("x5ua", "x5ub", "x5ac", "y1ud", "y1ue", "y1af"),
        lines(
            {"id": name, "time": f"2024-04-03T09:0{minute}", "messages": exchange(*said)}
            for name, minute, said in [
                ("x", 5, ["c", ""]),
                ("x", 4, "ab"),
                ("y", 3, "ef"),
                ("y", 2, ["d", ""]),
            ]
        ),
    ],
)
def test_messages_that_share_a_time_follow_the_direction_of_the_log(read, content):
    assert texts(read(content)) == {"x": "abc", "y": "def"}


@pytest.mark.parametrize(
    "zero",
    ["0001-01-01T00:00:00Z", "1970-01-01 01:00", "1969-12-31T19:00-05:00", "0", "1/1/0001 0:00",
     "0000-00-00 00:00:00", "1899-12-30"],
)  # fmt: skip
def test_a_zero_time_is_no_time(read, zero):
    rows = ("x,2024-04-03 09:00,user,a", f"x,{zero},user,b", "x,2024-04-05 09:00,user,c")
    log = read(HEADER + "\n".join(rows))
    assert texts(log) == {"x": "abc"} and log["x"][1].time == datetime(2024, 4, 3, 9)


def test_two_exchanges_of_one_minute_are_turned_whole(read):
    assert texts(read(timed("x5ue", "x5af", "x5uc", "x5ad", "x4ua", "x4ab"))) == {"x": "abcdef"}


def test_order_holds_when_the_clocks_go_back(read):
    log = read(HEADER + "x,2024-10-27T02:50+02:00,user,a\nx,2024-10-27T02:10+01:00,user,b")
    assert texts(log) == {"x": "ab"} and log["x"][1].time == datetime(2024, 10, 27, 2, 10)

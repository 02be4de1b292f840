from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.user_files import read_json, read_text, read_toml
from memory_toolkits.core.user_files.encoding import decode


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_encodings_and_line_ends(tmp_path, encoding):
    path = tmp_path / "settings"
    path.write_bytes('name = "Zoë"\r\nk = 1\r\n'.encode(encoding))
    assert read_text(path) == 'name = "Zoë"\nk = 1\n'
    assert read_toml(path) == {"name": "Zoë", "k": 1}


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_json, "", "is empty"),
        (read_json, '{"api_key": "sk-secret", "api_key": "b"}', "'api_key' twice"),
        (read_json, '{"api_key": "sk-secret', "cut short"),
        (read_json, '{"api_key": "sk-secret",}', "Remove the comma"),
        (read_json, "{'api_key': 'sk-secret'}", "double quotes"),
        (read_json, '{\n// sk-secret\n"a": 1}', "line 2.*no comments"),
        (read_json, "[" * 101 + "]" * 101, "deeper than"),
        (read_json, "[" * 5000, "deeper than"),
        (read_toml, "a = 1\napi_key = sk-secret", "not valid TOML.*line 2"),
        (read_toml, "a = " + "[" * 5000, "deeper than"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_errors_give_the_place_and_never_the_content(tmp_path, read, content, message):
    path = tmp_path / "settings"
    path.write_text(content)
    with pytest.raises(InputError, match=message) as raised:
        read(path)
    assert "secret" not in str(raised.value)


def test_a_folder_and_a_misspelt_name(tmp_path):
    (tmp_path / "config.json").touch()
    with pytest.raises(InputError, match="is a folder"):
        read_json(tmp_path)
    with pytest.raises(InputError, match=r"Did you mean 'config\.json'"):
        read_json(tmp_path / "confg.json")


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_any_utf_8_is_read_as_it_is(text):
    assert decode(f"text\n{text}".encode(), Path("log.csv")) == f"text\n{text}"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["naïve", "£40 for the pâté", "It’s “fine” – really…", "20 °C"])
@pytest.mark.parametrize("rows", [1, 30])
def test_short_western_files(text, encoding, rows):
    table = "time,role,content\n" + f"2024-05-01 10:00,user,{text}\n" * rows
    assert decode(table.encode(encoding), Path("log.csv")) == table


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Здравствуйте! Где мой заказ?", "cp1251"),
        ("Я переехала в Казань в мае.", "koi8-r"),
        ("请问我的订单什么时候发货？", "gbk"),
        ("我對花生過敏，請記住。", "big5"),
    ],
)
def test_exports_in_other_code_pages_are_refused(text, encoding):
    table = "time,role,content\n" + f"2024-05-01 10:00,user,{text}\n" * 5
    with pytest.raises(InputError, match="save it as UTF-8"):
        decode(table.encode(encoding), Path("log.csv"))

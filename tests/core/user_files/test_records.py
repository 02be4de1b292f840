import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.user_files import RecordFile, read_records, records, refusals

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
texts = st.text('\\"{}[],|\n a\u00e9\u227b\U0001f600', max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-99, 99) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
record_lists = st.lists(st.dictionaries(texts, values, max_size=3), min_size=1, max_size=3)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("records") / "data.json"


@given(record_lists, st.sampled_from(ENCODINGS), st.booleans(), st.sampled_from([4, 12, 4096]))
def test_any_layout_encoding_and_chunk_size_gives_the_records(path, rows, encoding, lines, chunk):
    if lines:
        text = "\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    else:
        text = json.dumps(rows, indent=1, ensure_ascii=False)
    path.write_bytes(text.encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_CHUNK_BYTES", chunk)
        file = RecordFile(path)
    assert list(file) == rows
    assert file.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


@given(record_lists, st.data())
def test_a_list_cut_anywhere_is_called_cut_short(path, rows, data):
    whole = json.dumps(rows, ensure_ascii=False).encode()
    path.write_bytes(whole[: data.draw(st.integers(1, len(whole) - 1))])
    with pytest.raises(InputError, match="cut short"):
        read_records(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>404</html>", "web page"),
        (b"\x1f\x8b\x08\x00", "compressed"),
        (b"```json\n{}\n```", "Remove the Markdown code fence"),
        (b"[1, 2]", "other than a record at line 1"),
        (b'{"a": 1}\n{"a": "sk-secret}\n{"a": 3}\n', "not valid JSON at line 2"),
        (b'{"a": 1}\n{"a": sk-secret}\n', "line 2, column 7"),
        (b'[{"a": 1}\n{"a": 2}]', "one comma each"),
        (b'{"a":' + b"[" * 100_000, "deeper than the limit of 100"),
        ('{"a": "Я переехала в Казань"}'.encode("cp1251"), "save it as UTF-8"),
        ('{"a": "Zoë and caf'.encode() + b'\xc3"}', "is damaged"),
        ('{"a": "x'.encode("utf-16") + b'\0\xd8\0\xd8"\0', "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_but_not_quoted(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=message) as raised:
        read_records(path)
    assert str(path) in str(raised.value)
    assert "secret" not in str(raised.value)


def test_windows_1252_is_read_with_a_warning(path, caplog):
    path.write_bytes('{"a": "café"}'.encode("cp1252"))
    assert read_records(path) == [{"a": "café"}]
    assert "Windows-1252" in caplog.text


def test_a_record_over_the_limit_is_refused(path, monkeypatch):
    monkeypatch.setattr(refusals, "MAX_BYTES", 100)
    path.write_text(json.dumps([{}, {"a": "x" * 200}]))
    with pytest.raises(InputError, match="record 2, is larger than the limit"):
        read_records(path)


def test_a_file_changed_after_opening_is_not_misread(path):
    path.write_text('{"a": 1}')
    file = RecordFile(path)
    path.write_text('{"a": 123}')
    with pytest.raises(InputError, match="changed while"):
        file[0]

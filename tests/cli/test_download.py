import hashlib
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from memory_toolkits.datasets import fetch
from memory_toolkits.datasets.official import OFFICIAL_FILES

DATA = bytes(range(256)) * 4
TARGET = Path("data/locomo10.json")


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(asked)
        start = asked if server.ranges else 0
        self.send_response(server.status or (206 if start else 200))
        self.send_header("Content-Length", str(len(server.data) - start))
        self.end_headers()
        self.wfile.write(server.data[start:][: server.cut])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror():
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        vars(server).update(data=DATA, starts=[], ranges=True, status=None, cut=None)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def download(memtk, mirror, monkeypatch):
    url = f"http://127.0.0.1:{mirror.server_port}"
    sha256 = hashlib.sha256(DATA).hexdigest()
    small = replace(OFFICIAL_FILES["locomo"], size=len(DATA), sha256=sha256, base_url=url)
    monkeypatch.setitem(OFFICIAL_FILES, "locomo", small)
    monkeypatch.setattr(fetch, "_FIRST_PAUSE_S", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    TARGET.parent.mkdir()
    return lambda name="LoCoMo": memtk("download", name, "--base-url", url)


def test_downloads_once_and_gives_credit(download, mirror):
    status, output = download()
    assert (status, TARGET.read_bytes()) == (0, DATA)
    assert "CC BY-NC 4.0" in output
    assert "Already there" in download()[1]
    assert mirror.starts == [0]


def test_goes_on_after_dropped_connections(download, mirror):
    mirror.cut = 400
    assert download()[0] == 0
    assert (TARGET.read_bytes(), mirror.starts) == (DATA, [0, 400, 800])


@pytest.mark.parametrize(
    ("kept", "ranges", "starts"),
    [(DATA[:9], True, [9]), (DATA[:9], False, [9]), (b"damaged", True, [7, 0])],
)
def test_resumes_a_partial_file(download, mirror, kept, ranges, starts):
    mirror.ranges = ranges
    Path(f"{TARGET}.part").write_bytes(kept)
    assert download()[0] == 0
    assert (TARGET.read_bytes(), mirror.starts) == (DATA, starts)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"data": DATA[::-1]}, "SHA-256 is not"),
        ({"data": b"short"}, "5 bytes, not 1,024"),
        ({"status": 404}, "HTTP 404"),
        ({"status": 503}, "HTTP 503"),
    ],
)
def test_a_bad_download_never_gets_the_files_name(download, mirror, fault, message):
    vars(mirror).update(fault)
    status, output = download()
    assert (status, TARGET.exists()) == (1, False)
    assert message in output


def test_a_users_own_file_is_kept(download):
    TARGET.write_text("mine")
    assert download()[0] == 0
    assert (TARGET.read_bytes(), Path(f"{TARGET}.old").read_text()) == (DATA, "mine")


def test_a_misspelt_name(download):
    status, output = download("lokomo")
    assert status == 2 and "Did you mean 'locomo'" in output


def test_a_dataset_of_several_files_gets_a_folder(download, monkeypatch):
    def small(file):
        return replace(file, size=len(DATA), sha256=hashlib.sha256(DATA).hexdigest())

    chats = OFFICIAL_FILES["realtalk"]
    chats = replace(small(chats), needs=tuple(map(small, chats.needs)))
    monkeypatch.setitem(OFFICIAL_FILES, "realtalk", chats)
    status, output = download("realtalk")
    assert (status, len(list(Path("data/realtalk").glob("Chat_*.json")))) == (0, 10)
    assert output.index("no licence") < output.index("Downloaded")
    assert output.split()[-2:] == ["--dataset-path", "data/realtalk"]


def test_a_folder_comes_from_its_pinned_commit(memtk, tmp_path, monkeypatch):
    def commit(text):
        for tier in ("weekly", "monthly"):
            (source / "data" / tier).mkdir(parents=True, exist_ok=True)
            (source / "data" / tier / "a.json").write_text(text)
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init"], ["add", "."], [*who, "commit", "-m", text], ["rev-parse", "@"]):
            output = subprocess.check_output(["git", *command], cwd=source, text=True)
        return output.strip()

    source, target = tmp_path / "source", Path("data/memora/weekly/a.json")
    pinned = replace(
        OFFICIAL_FILES["memora-weekly"], base_url=source.as_uri(), commit=commit("old")
    )
    commit("new")
    monkeypatch.setitem(OFFICIAL_FILES, "memora-weekly", pinned)
    status, output = memtk("download", "memora-weekly")
    assert (status, target.read_text()) == (0, "old") and "data/memora/weekly" in output
    assert [path.name for path in Path("data/memora").iterdir()] == ["weekly"]
    target.write_text("mine")
    assert memtk("download", "memora-weekly")[0] == 0 and target.read_text() == "old"
    assert Path("data/memora/weekly.old/a.json").read_text() == "mine"
    monkeypatch.setitem(OFFICIAL_FILES, "memora-weekly", replace(pinned, commit="0" * 40))
    status, output = memtk("download", "memora-weekly")
    assert status == 1 and "Cannot download" in output and target.read_text() == "old"

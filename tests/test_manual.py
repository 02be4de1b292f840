"""The manual names only what exists, and the tutorial's commands run."""

import re
import shlex
import shutil

import pytest

import memory_toolkits
from memory_toolkits.cli.commands import COMMANDS
from tests.support.harness import REPOSITORY, leaderboard_rows, scripted_replies

PACKAGE, DOCS = REPOSITORY / "memory_toolkits", REPOSITORY / "docs"
PAGES = [*sorted(DOCS.rglob("*.md")), REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md"]


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"^```.*?^```", "", read(page), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Each relative link's file and anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        if "://" not in path:
            yield (page.parent / path).resolve() if path else page.resolve(), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_no_link_is_broken(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_index_links_every_page():
    linked = {path for path, _ in links(DOCS / "README.md")}
    assert set(DOCS.resolve().rglob("*.md")) - linked == {DOCS.resolve() / "README.md"}


@pytest.mark.parametrize(
    ("page", "root"), [("docs/architecture.md", PACKAGE), ("CONTRIBUTING.md", REPOSITORY)]
)
def test_the_files_that_a_page_names_exist(page, root):
    named = re.findall(r"`(\w[\w/]*(?:\.py|/))`", prose(REPOSITORY / page))
    assert named
    assert [
        name for name in named if name != "memory_toolkits/" and not (root / name).exists()
    ] == []


def test_the_reference_names_every_command_and_public_name():
    commands, python = (read(DOCS / "reference" / name) for name in ("commands.md", "python.md"))
    assert [name for name in COMMANDS if not re.search(f"`memtk {name}[ `]", commands)] == []
    assert [name for name in memory_toolkits.__all__ if not re.search(f"`{name}[(`]", python)] == []


def tutorial_commands():
    blocks = re.findall(r"```sh\n(.*?)```", read(DOCS / "tutorial.md"), flags=re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").replace("make demo", "memtk run").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("memtk ")]


@pytest.mark.slow
def test_the_tutorials_commands_run(memtk, server, tmp_path):
    """As typed, but with the mock server's models, and LoCoMo's sample for the download."""
    server.reply = scripted_replies
    samples = PACKAGE / "datasets" / "samples"
    shutil.copytree(samples, tmp_path / samples.relative_to(REPOSITORY))
    (tmp_path / "data").mkdir()
    for command in tutorial_commands():
        if command == ["download", "locomo"]:
            shutil.copy(samples / "locomo.json", tmp_path / "data" / "locomo10.json")
            continue
        if command == ["run"]:
            command += ["--qa-model", "gpt-4o-mini"]
        if command[0] == "run":
            command += ["--embedder", "text-embedding-3-small"]
        requests = len(server.requests)
        status, output = memtk(*command)
        assert status == 0, output
        if command[0] == "explain":
            assert output.partition("\n\n")[0] in read(DOCS / "tutorial.md")
        if command[0] == "explain" or "--dry-run" in command:
            assert len(server.requests) == requests
    folders = ("demo", "first", "locomo")
    assert [len(leaderboard_rows(tmp_path / "runs" / name)) for name in folders] == [6, 2, 2]

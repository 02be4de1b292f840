"""The manual names only what exists, and its generated pages are current."""

import re

import pytest

import memory_toolkits
from tests.support.harness import REPOSITORY
from tools.manual import generated_pages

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


def test_the_reference_names_every_public_name():
    python = read(DOCS / "reference/python.md") + read(DOCS / "reference/functions.md")
    missing = [n for n in memory_toolkits.__all__ if not re.search(f"`{n}[(`]|## {n}\n", python)]
    assert missing == []


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in generated_pages().items() if read(path) != text]
    assert stale == [], "Run `make reference`."

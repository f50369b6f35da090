"""The manual's links lead somewhere, it names every command, and JevBench keeps to its pages."""

import re

import pytest

from sealrun.cli import app
from tests.lab import CHECKOUT

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted(CHECKOUT.glob("docs/*.md"))]
JEVBENCH = {"jevbench", "systemone", "shim"}
FOR_DEVELOPERS = {"tasks", "architecture", "development", "speed"}
POINTER = r"(docs/[\w-]+\.md)#?([\w-]*)"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem not in JEVBENCH], ids=lambda page: page.name
)
def test_a_reader_with_a_chat_benchmark_meets_none_of_jevbenchs_words(page):
    text = page.read_text()
    assert "noul" not in text.lower()
    if page.stem not in FOR_DEVELOPERS:
        without_links = re.sub(r"\[([^][]|\[+[^][]*\]+)*\]\([^)]*\)", "", text)
        words = r"\b(?:system\s?one|axes|calibration|shim|gap|composites?)\b"
        assert not re.findall(words, without_links, re.I)


def test_the_readme_leads_to_every_page():
    readme = (CHECKOUT / "README.md").read_text()
    assert set(re.findall(r"\(docs/([\w-]+\.md)", readme)) == {
        page.name for page in CHECKOUT.glob("docs/*.md")
    }


def test_the_source_points_at_pages_that_exist():
    folders = "sealrun", "orchestrator", "manifests", "runners", "teardown"
    files = (path for folder in folders for path in (CHECKOUT / folder).rglob("*"))
    texts = (path.read_text() for path in files if path.suffix in (".py", ".toml", ".txt"))
    pointers = {found for text in texts for found in re.findall(POINTER, text)}
    assert pointers
    for file, anchor in pointers:
        assert (CHECKOUT / file).exists(), file
        assert not anchor or anchor in anchors(CHECKOUT / file), f"{file}#{anchor}"


def test_every_command_is_listed():
    listed = set(re.findall(r"`([\w-]+)", (CHECKOUT / "docs" / "commands.md").read_text()))
    assert {
        command.callback.__name__.replace("_", "-") for command in app.registered_commands
    } <= listed

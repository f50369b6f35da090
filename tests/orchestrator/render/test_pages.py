"""The report and the board in Chromium."""

import pytest
from markdown_it import MarkdownIt

from sealrun.orchestrator.render.files import board_files
from tests.orchestrator.render.browser import Browser
from tests.orchestrator.render.conftest import HOSTILE
from tests.orchestrator.render.many import board_of, model_report


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("chromium")) as started:
        yield started


@pytest.fixture
def reports(measured):
    measured.run("report")
    return measured.root / "reports"


def brightness(browser, part):
    colour = browser.evaluate(f"getComputedStyle(document.body).{part}")
    return sum(map(int, colour.strip("rgb()").split(","))) / 3


@pytest.mark.parametrize("name", ["board.html", "listed/002/report.html"])
def test_a_page_stands_alone_fits_a_phone_and_follows_the_theme(browser, reports, name):
    for width, scheme in ((360, "dark"), (1200, "light")):
        browser.open(reports / name, width, scheme)
        browser.each("details", "e.open = true")
        asked = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
        assert asked == [(reports / name).as_uri()]
        assert browser.seen("Log.entryAdded") + browser.seen("Runtime.exceptionThrown") == []
        assert browser.evaluate("document.documentElement.scrollWidth") <= width
        contrast = brightness(browser, "color") - brightness(browser, "backgroundColor")
        assert contrast * (1 if scheme == "dark" else -1) > 180
        assert browser.each("bdi", "e.textContent")[0] == HOSTILE
        assert browser.evaluate("[document.images.length, window.ran]") == [0, None]


def test_the_report_draws_its_pictures_and_links_every_claim(browser, reports):
    browser.open(reports / "listed/002/report.html")
    drawn = browser.each("figure", "e.querySelector('circle, rect').getBBox().width > 0 && e.id")
    names = (
        "reliability-choice reliability-noul reliability-score latency latency-by-size timeline-2"
    )
    assert drawn == [f"{name}-picture" for name in names.split()]
    assert min(browser.each(".claim", "e.querySelectorAll('details a').length")) >= 1


def test_the_board_sorts_with_missing_figures_last(browser, reports):
    def order_after_pressing(label):
        browser.each("th button", f"e.textContent === {label!r} && e.click()")
        return browser.each("td.name small", "e.textContent.split(',')[0]")

    browser.open(reports / "board.html")
    assert order_after_pressing("USD per 1,000") == ["listed", "dear", "unpriced"]
    assert order_after_pressing("USD per 1,000") == ["dear", "listed", "unpriced"]
    assert order_after_pressing("Composite") == ["listed", "dear", "unpriced"]
    order_after_pressing("Row")
    assert order_after_pressing("Row")[0] == "unpriced"


def test_the_report_opens_with_the_disclosure(browser, reports):
    browser.open(reports / "listed/002/report.html")
    tokens = MarkdownIt().parse((reports / "listed/002/disclosure.md").read_text())
    texts = ["".join(part.content for part in token.children) for token in tokens if token.children]
    shown = browser.each("main > section:first-child :is(h2, p, li)", "e.textContent")
    # What stands between backticks is code in Markdown.
    assert [t.replace("`", "") for t in shown] == [t.replace("`", "") for t in texts[1:-1]]


def test_a_board_of_250_rows_is_searched_and_filtered(browser, measured, listed, tmp_path):
    def rows_after(selector, change):
        browser.each(
            selector, f"({change}, e.dispatchEvent(new Event('input', {{bubbles: true}})))"
        )
        return browser.each("tbody tr", "e.offsetHeight && e.dataset.row")

    board = board_of(model_report(measured.workspace, listed), 250)
    (tmp_path / "board.html").write_bytes(board_files(board)["board.html"])
    for width in (360, 1160):
        browser.open(tmp_path / "board.html", width)
        assert browser.evaluate("document.documentElement.scrollWidth") <= width
        assert set(rows_after("[type=search]", "e.value = 'ROW-017 made'")) == {0, "row-017"}
        assert browser.each("circle:not(.faint)", "e.dataset.row") == ["row-017"] * 2
    rows_after("[type=search]", "e.value = ''")
    (ranking,) = board.rankings
    capped = [entry.score.row for entry in ranking.ranked(ranking.views[0])]
    assert [row for row in rows_after("[name=capped]", "e.checked = true") if row] == capped
    assert browser.each("output", "e.value") == [f"{len(capped)} of 250"]

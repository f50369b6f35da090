"""The report and the board in Chromium."""

import numpy as np
import pytest
from markdown_it import MarkdownIt

from sealrun.orchestrator.render.board_table import text_rows
from sealrun.orchestrator.render.files import board_files
from sealrun.orchestrator.render.marks import marks_of
from sealrun.orchestrator.render.ranking import Ranking
from sealrun.orchestrator.render.view import RunView
from sealrun.orchestrator.render.wording import NONE
from sealrun.tasks.questions.pages import QuestionsPages
from tests.formats.test_samples import SAMPLES, unpacked
from tests.orchestrator.render.browser import Browser
from tests.orchestrator.render.conftest import HOSTILE
from tests.orchestrator.render.looks import amber, require_sound_page
from tests.orchestrator.render.many import MARKS, board_of, made_up_answers, model_report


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
    for width, scheme in ((320, "dark"), (1200, "light")):
        browser.open(reports / name, width, scheme)
        require_sound_page(browser, (reports / name).as_uri(), width)
        contrast = brightness(browser, "color") - brightness(browser, "backgroundColor")
        assert contrast * (1 if scheme == "dark" else -1) > 180
        assert browser.each("bdi", "e.textContent")[0] == HOSTILE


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
        return browser.each("tbody tr", "e.dataset.row")

    browser.open(reports / "board.html")
    assert order_after_pressing("USD per 1,000") == ["listed", "dear", "unpriced"]
    assert order_after_pressing("USD per 1,000") == ["dear", "listed", "unpriced"]
    assert order_after_pressing("Composite") == ["listed", "dear", "unpriced"]
    order_after_pressing("System")
    assert order_after_pressing("System")[0] == "unpriced"


def test_the_report_opens_with_the_disclosure(browser, reports):
    browser.open(reports / "listed/002/report.html")
    tokens = MarkdownIt().parse((reports / "listed/002/disclosure.md").read_text())
    texts = ["".join(part.content for part in token.children) for token in tokens if token.children]
    shown = browser.each(".disclosure :is(h2, p, li)", "e.textContent")
    # What stands between backticks is code in Markdown.
    assert [t.replace("`", "") for t in shown] == [t.replace("`", "") for t in texts[1:-1]]


def test_a_row_without_a_rank_says_why_and_only_a_doubt_is_amber(browser, reports):
    browser.open(reports / "board.html")
    browser.each("[name=all]", "e.click()")
    assert browser.each("td:is(.rank, .standing)", "e.innerText.trim()") == [
        *("1", ""),
        *(NONE, "no rank: a figure is in doubt"),
        *(NONE, "no rank: it has no price"),
    ]
    steady = [words for words in amber(browser) if "timing" not in words]
    assert steady == ["own price estimate: not publishable yet"]
    browser.open(reports / "unpriced/001/report.html")
    assert "unpriced" in browser.each("header .tag", "e.textContent")
    worries = amber(browser)
    assert worries == [] or any("timing" in words for words in worries)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Of JevBench, and of a pool of questions."""
    found = {}
    for name, attempt in (("workspace", 3), ("chat", 1)):
        lab = unpacked(SAMPLES[-1], tmp_path_factory.mktemp(name), name)
        found[name] = model_report(lab.workspace, lab.attempt(attempt).path)
    return found


@pytest.fixture
def written(tmp_path):
    def write(board):
        (tmp_path / "board.html").write_bytes(board_files(board)["board.html"])
        return tmp_path / "board.html"

    return write


def shown_rows(browser):
    return [row for row in browser.each("tbody tr", "e.offsetHeight && e.dataset.row") if row]


def test_a_long_board_is_searched_sorted_and_filtered_by_keyboard(browser, models, written):
    board = board_of(models["workspace"], 120)
    (ranking,) = board.rankings
    rows = [entry.score.row for entry in ranking.entries]
    browser.open(written(board), 360)
    assert shown_rows(browser) == rows[:50]
    browser.each("[type=search]", "e.focus()")
    browser.press(*"ROW-117 fir")
    assert shown_rows(browser) == ["row-117"]
    assert browser.each("circle:not(.faint)", "e.dataset.row") == ["row-117"] * 2
    browser.press("x")
    assert browser.each(".none", "e.checkVisibility()") == [True]
    browser.each("[type=search]", "e.value = ''")
    browser.press("Tab", "Enter", "Tab", " ", "Escape", "Tab")
    browser.each(".more", "e.focus()")
    browser.press("Enter")
    capped = [entry.score.row for entry in ranking.ranked(ranking.main)]
    assert shown_rows(browser) == capped and 50 < len(capped) < 120
    assert browser.each("output", "e.value") == [f"{len(capped)} of 120"]
    browser.each("th.lead button", "e.focus()")
    browser.press("Enter", "Enter")
    assert shown_rows(browser) == capped[::-1]


def test_a_link_finds_a_row_far_down_and_without_scripts_all_are_there(browser, models, written):
    board = board_of(models["chat"], 60)
    last = board.rankings[0].entries[-1].score.row
    browser.open(f"{written(board).as_uri()}#row-{last}")
    assert 0 < browser.each(":target", "e.getBoundingClientRect().bottom")[0] < 800
    browser.call("Emulation.setScriptExecutionDisabled", value=True)
    try:
        browser.open(written(board))
    finally:
        browser.call("Emulation.setScriptExecutionDisabled", value=False)
    assert len(shown_rows(browser)) == 60


ODD_TITLES = "W" * 200, "نموذج لغوي كبير 7B " * 3, "大規模言語モデル" * 4, "\u202eevil", HOSTILE


@pytest.mark.parametrize(("model", "count"), [("chat", 3), ("chat", 25), ("workspace", 70)])
def test_a_board_reads_well_whatever_its_rows_are_called(browser, models, written, model, count):
    board = board_of(models[model], count)
    entries = board.rankings[0].entries
    for entry, title in zip(entries[1:], ODD_TITLES, strict=False):
        entry.title = title
    page = written(board)
    for width in (320, 540, 800, 1050):
        browser.open(page, width)
        assert browser.each("tbody tr", "e.getBoundingClientRect().bottom")[0] < 400
        require_sound_page(browser, page.as_uri(), width)
        named = "text[data-row]", "getComputedStyle(e).display != 'none' && e.dataset.row"
        assert browser.each(*named).count(entries[0].score.row) == 2
    worries = [entry for entry in entries[:50] if MARKS[11] in entry.marks]
    assert amber(browser) == [MARKS[11].text] * len(worries)


def test_ties_are_in_words_and_a_row_has_one_rank(models):
    figures = {"a": 80, "b": 60, "c": 59.9, "d": 59.8, "e": 30}
    random = np.random.default_rng(1)
    entries = [
        made_up_answers(models["chat"], name, value, 0.01, 1, random.normal(0, 1, 200))
        for name, value in figures.items()
    ]
    entries[-1].spreads = {}
    _, *rows = text_rows(Ranking(entries))
    assert [(row[0], row[4]) for row in rows] == [
        ("1", ""),
        *((rank, "tied with 2 others") for rank in "234"),
        ("5", "ties not known"),
    ]


def test_a_tasks_mark_is_amber_only_if_the_task_says_so(models, monkeypatch):
    monkeypatch.setattr(QuestionsPages, "marks", lambda *_: {"leaky": "leaky", "odd": "odd"})
    monkeypatch.setattr(QuestionsPages, "alarms", ["leaky"])
    found = {mark.name: mark.alarm for mark in marks_of(RunView(models["chat"]))}
    assert (found["leaky"], found["odd"]) == (True, False)

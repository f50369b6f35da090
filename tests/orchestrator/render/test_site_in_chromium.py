"""A real site on equated draws, in its second publication, as a reader gets it."""

import csv
import re
import shutil
from types import SimpleNamespace

import pytest

from benchmarks import leaderboard
from benchmarks.rig import Bench
from tests.orchestrator.render.browser import SERVED, Browser
from tests.orchestrator.render.conftest import HOSTILE
from tests.orchestrator.render.looks import amber, crawl, require_sound_page
from tests.parts.needs import need_program

TITLE = "The <b>Parcel</b> Board"
SCREENS = (1280, "light"), (360, "dark")
LARGE = pytest.param("large", marks=[pytest.mark.slow, pytest.mark.timeout(3600)])
SIZES = {"small": (7, 2, 60), "large": (1001, 5, 300)}


def _publish(bench, rows, draws, items, out):
    leaderboard.make(bench, rows, draws, items)
    settings = bench.root / "sealrun.toml"
    settings.write_text(f'title = "{TITLE}"\n{settings.read_text()}')
    bench.run("site", "--out", out)
    leaderboard.measure(bench, "latest", draws)
    bench.run("withdraw", "row-4", "--why", HOSTILE, "--superseded-by", "latest")
    bench.run("withdraw", "row-5", "--why", "At its author's wish.")
    broken = bench.root / "submissions" / "author-1" / "broken"
    broken.mkdir(parents=True)
    (broken / "row.toml").write_text("[serve")
    bench.run("site", "--out", out)


@pytest.fixture(scope="module", params=["small", LARGE])
def site(request, tmp_path_factory):
    need_program("bwrap")
    folder, (rows, draws, items) = tmp_path_factory.mktemp("site"), SIZES[request.param]
    bench = Bench(folder / "workspace")
    try:
        _publish(bench, rows, draws, items, folder / "site")
    finally:
        bench.clean_up()
    # Away from the workspace, and below the host's root.
    out = shutil.move(folder / "site", folder / "host" / "some" / "path")
    table = list(csv.DictReader((out / "board.csv").read_text().splitlines()))
    assert (len(table), len({row["measured_on"] for row in table})) == (rows - 1, draws)
    with Browser(folder / "chromium", serve=folder / "host") as browser:
        yield SimpleNamespace(out=out, table=table, browser=browser, url=f"{SERVED}some/path/")


def test_no_link_is_broken_and_every_row_has_a_bundle(site):
    bundles = {path.stem[:-4] for path in crawl(site.out) if path.suffix == ".zip"}
    assert bundles == {"row-4", "row-5", *(row["row"] for row in site.table)}


@pytest.mark.parametrize(("width", "scheme"), SCREENS)
def test_the_table_comes_first_with_the_ranks_of_the_csv(site, width, scheme):
    browser = site.browser
    address = site.url if scheme == "dark" else (site.out / "index.html").as_uri()
    browser.open(address, width, scheme)
    assert browser.each("h1", "e.textContent") == [TITLE]
    bottoms = browser.each("tbody tr:nth-child(-n + 4)", "e.getBoundingClientRect().bottom")
    assert 0 < bottoms[0] < 400 and bottoms[-1] < 700
    before = browser.evaluate("document.body.innerText").partition("System")[0]
    assert not re.search("[0-9a-f]{8}|sha256", before)

    browser.each(".more:not([hidden])", "e.click()")
    parts = "[e.dataset.row, ...['.rank', '.draw', '.standing'].map(c => e.querySelector(c))]"
    found = browser.each(
        "tbody tr", f"{parts}.map(one => one.firstChild?.data ?? one.innerText ?? one)"
    )
    assert [row[:3] for row in found] == [
        [row["row"], row["rank"] or "\N{EN DASH}", row["measured_on"]] for row in site.table
    ]
    for (*_, said), row in zip(found, site.table, strict=True):
        if row["rank"]:
            assert said.startswith("tied with ") or row["rank_best"] == row["rank_worst"]
        else:
            assert said.startswith("no rank: ")
    assert not re.search("#\\d|\N{ALMOST EQUAL TO}", browser.each("table", "e.textContent")[0])
    assert browser.each(".new", "e.closest('tr').id") == ["row-latest"]
    assert "1 new row: Model latest" in browser.each("#changes", "e.innerText")[0]
    assert browser.each("#row-row-4 bdi", "e.textContent") == [" ".join(HOSTILE.split())]

    browser.open(address, width, scheme)
    require_sound_page(browser, address, width)
    assert len(browser.each("svg", "0")) == 2 and amber(browser) == []


@pytest.mark.parametrize(("width", "scheme"), SCREENS)
def test_every_kind_of_page_is_a_click_away_and_reads_well(site, width, scheme):
    browser = site.browser

    def follow(selector):
        browser.load(lambda: browser.evaluate(f"document.querySelector({selector!r}).click()"))
        return browser.evaluate("location.href")

    browser.open(site.url, width, scheme)
    for row in ("latest", "row-0", "row-4"):
        shown = browser.each(f"#row-{row} .lead", "e.firstChild.data")
        require_sound_page(browser, follow(f"#row-{row} a"), width)
        # The benchmark's server reports the same tokens for any input.
        assert all(words.startswith("Long inputs") for words in amber(browser))
        assert browser.each(".tile b", "e.textContent")[: len(shown)] == shown
        follow("a[href*='#row-']")
        assert browser.each(":target", "[e.id, e.offsetHeight > 0]") == [[f"row-{row}", True]]
    for page in ("submit", "verify", "queue"):
        require_sound_page(browser, follow(f"nav a[href='{page}.html']"), width)
        assert amber(browser) == []
    assert "row.toml" in browser.each("main details", "e.innerText")[0]

"""The short form of a report."""

import json
import re

from sealrun.orchestrator.render.disclosure import MOST_WORDS
from tests.lab import make_items


def test_it_has_the_rank_and_is_the_same_wherever_it_is_written(measured, listed):
    path = measured.root / "reports" / "listed" / "002" / "disclosure.md"
    measured.run("report")
    with_the_board = path.read_text()
    assert "rank 1 of 1 within both caps, rank 2 of 3 overall" in with_the_board
    assert re.search(r"Composite \(secondary\) [\d.]+, rank 1 of 1", with_the_board)
    measured.run("report", listed)
    measured.run("export", listed)
    bundled = measured.root / "exports" / "listed-002" / "disclosure.md"
    assert path.read_text() == bundled.read_text() == with_the_board
    appendix = path.with_name("report.md").read_text()
    assert not re.search(r": none$|None\.", appendix, re.M)
    assert len(re.findall("^#", appendix, re.M)) < 12


def test_a_likely_truncation_comes_first_and_no_text_breaks_the_limit(lab):
    lab.seal(make_items(12, {2: "word " * 4000}))
    many = json.dumps([f"Point {n}: " + "and so on " * 40 for n in range(30)])
    lab.row(
        "toy",
        "truncates=512",
        top=f'title = "{"long " * 900}"\nnotes = {many}\ndeviations = {many}',
    )
    lab.run("report", lab.run("measure", "toy")["dir"])
    text = (lab.root / "reports" / "toy" / "001" / "disclosure.md").read_text()
    assert "## Read this first\n\n- Long inputs are likely truncated" in text
    assert MOST_WORDS - 100 < len(text.split()) <= MOST_WORDS
    assert "went to the appendix alone" in text

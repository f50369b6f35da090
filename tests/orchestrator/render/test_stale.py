"""No file of an earlier `report` goes on stating a rank, and nobody else's file is touched."""

import json
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from sealrun.orchestrator.render import publish, stale
from tests.evidence.operator import PRICED, forget
from tests.formats.released import second_release
from tests.lab import make_items
from tests.marks import slow


def ranked_in(folder, *but):
    """The files that state a rank, outside the folders named."""
    files = (p for p in folder.rglob("*") if p.is_file() and not set(but) & set(p.parts))
    stated = r', rank \d+ of|"rank": \d|data-row='
    return {str(p.relative_to(folder)) for p in files if re.search(stated, p.read_text())}


def damage(attempt):
    (attempt / "pins/row.json").write_text("{}")


@pytest.mark.parametrize("given", [slow(False), True])
def test_a_damaged_row_leaves_no_rank_behind(measured, listed, tmp_path, given):
    out = tmp_path / "site" if given else measured.root / "reports"
    options = ["--out", out] * given
    measured.run("report", *options)
    for folder in (out, out / "some/where/deep"):
        measured.run("report", listed, "--out", folder)
    measured.run("export", listed, "--out", out / "bundles/002")
    shutil.copytree(out / "listed/002", out / "archive/2026")
    shutil.copy(out / "site/secret-results.json", out / "site/mine-results.json")
    for name in ("listed/002/notes.md", "listed/002/pictures/mine.svg", "dear/001/report.md"):
        (out / name).write_text("Mine.")
    theirs = [*out.glob("bundles/**/*.*"), *out.glob("archive/**/*.*"), *out.rglob("mine*")]
    theirs = {path: path.read_bytes() for path in [*theirs, out / "listed/002/notes.md"]}

    for row, number in (("listed", 2), ("dear", 1), ("unpriced", 1)):
        damage(measured.attempt(number, row).path)
    measured.run("report", *options, expect=1)
    assert ranked_in(out, "bundles", "archive", "mine-results.json") == set()
    assert {path: path.read_bytes() for path in theirs} == theirs
    assert [path.read_text() for path in out.glob("dear/001/*")] == ["Mine."]
    assert not (out / "unpriced").exists()


def test_a_single_page_follows_the_board_and_goes_with_its_evidence(measured, listed, tmp_path):
    out, refused = tmp_path / "site", measured.attempt(1, "listed").path
    measured.run("report", listed, "--out", out / "ada")
    measured.run("report", refused, "--out", out / "listed/001")
    assert json.loads((out / "ada/report.json").read_text())["ranks"]["capability"]["of"] == 3
    damage(measured.attempt(1, "dear").path)
    measured.run("report", "--out", out, expect=1)
    assert json.loads((out / "ada/report.json").read_text())["ranks"]["capability"]["of"] == 2
    assert (out / "listed/001/report.html").exists(), "it states no rank"

    damage(listed)
    measured.run("report", listed, "--out", out / "unpriced/001", expect=1)
    assert ranked_in(out / "unpriced"), "that is another run's page"
    measured.run("report", listed, "--out", out / "ada", expect=1)
    assert ranked_in(out / "ada") == set()


def test_a_ranking_that_goes_by_another_name_leaves_no_files(measured, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(publish.Board, "named", lambda board: {"secret-2": board.rankings[0]})
        measured.run("report")
    assert len([*measured.root.glob("reports/*/secret-2-*")]) > 1
    measured.run("report")
    assert [*measured.root.glob("reports/*/secret-2-*")] == []
    assert (measured.root / "reports/site/secret-results.json").exists()


@pytest.mark.slow
def test_a_replaced_run_and_one_that_the_ledger_lost_lose_their_pages(measured):
    reports, ledger = measured.root / "reports", measured.root / "ledger.jsonl"
    measured.run("report")
    before = ledger.read_bytes()
    again = measured.run("measure", "dear", "--again", "a test")["dir"]
    measured.run("rank", again, "--why", "a test")
    measured.run("report")
    assert [path.name for path in (reports / "dear").iterdir()] == ["002"]
    ledger.write_bytes(before)
    forget(measured)
    measured.run("report", expect=1)
    assert not (reports / "dear").exists()


@pytest.mark.slow
def test_the_files_that_version_2_wrote_are_known(lab, tmp_path):
    lab.row(tables=PRICED, pool="old")
    old, items = second_release(lab, tmp_path / "old"), tmp_path / "items.jsonl"
    items.write_text("".join(json.dumps(item) + "\n" for item in make_items()))
    for command in (["seal", items, "--pool", "old"], ["measure", "toy"], ["report"]):
        subprocess.run([*old, *command, "--workspace", lab.root], cwd=tmp_path / "old", check=True)
    assert len(ranked_in(lab.root / "reports")) > 5
    damage(lab.attempt(1).path)
    lab.run("report", expect=1)
    assert {path.stem for path in (lab.root / "reports").iterdir()} == {"board"}


def test_files_are_known_by_their_mark_whatever_a_task_puts_in_them(tmp_path):
    receipt, ledger = "a" * 64, SimpleNamespace(facts=lambda _: [])
    workspace = SimpleNamespace(public_key=SimpleNamespace(every=[]))
    page = dict.fromkeys(("report.html", "report.md", "pictures/errors.svg"), b"Any words.")
    board = {"pictures/x--y-cost.svg": b"<svg/>", "site/x-results.json": b'{"any": "shape"}'}
    board["board.json"] = b'{"rankings": [{"pool": "x", "site_file": "site/x-results.json"}]}'
    publish._write(tmp_path, stale.marked(page, "key", receipt) | stale.marked(board, "key"))
    mine = {"pictures/mine.svg": "pictures/errors.svg", "pictures/y.svg": "pictures/x--y-cost.svg"}
    for copy, ours in (mine | {"disclosure.md": "report.md"}).items():
        shutil.copy(tmp_path / ours, tmp_path / copy)

    def left():
        return {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}

    stale._Page(workspace, ["another workspace's"], tmp_path).remove()
    assert left() > page.keys()
    found = stale._Page(workspace, [receipt], tmp_path)
    assert found.states_a_rank
    found.remove()
    assert left() == {*board, *mine, "disclosure.md"}
    stale.remove_board_files(ledger, tmp_path, keep=[])
    assert left() == {"board.json", *mine, "disclosure.md"}

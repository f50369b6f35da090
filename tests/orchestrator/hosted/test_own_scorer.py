"""A scorer of the user's own, from `seal` to `verify --revealed`."""

import os
from pathlib import Path

import pytest

from tests.manifests.chat.test_own_scorer import install, or_else, write
from tests.parts.chat_api import stream
from tests.parts.needs import need_program

ITEMS = [{"input": f"say:{n}", "target": n} for n in range(1, 5)]


@pytest.fixture
def lab(theirs, tmp_path, monkeypatch):
    need_program("bwrap")
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    return theirs.lab


def test_editing_what_it_imports_or_opens_changes_no_score(theirs, lab, tmp_path):
    files = {
        "mine.py": "def score(a, t):\n    import zqhelper\n    return zqhelper.is_right(a)",
        "zqhelper.py": "def is_right(a): return a in open('../zqright').read().split()",
        "../zqright": "1 2 zq-data",
    }
    write(Path.cwd(), files | {"gold.csv": "1"})
    sealed = lab.seal(ITEMS, "chat", "--public", "--scorer=mine.py")
    assert sealed["scorer_files"] == sorted(files)
    write(Path.cwd(), {"zqhelper.py": "def is_right(a): return True", "../zqright": "1 2 3 4"})
    ran = theirs.measure()
    assert ran["score"]["accuracy"] == 0.5
    for path in filter(Path.is_file, lab.root.rglob("*")):
        assert not any(word in path.read_bytes() for word in (b"zqhelper", b"zq-data")), path

    lab.run("reveal", "chat", "--out", out := tmp_path / "open")
    published = {path.name for path in (out / "scorer").rglob("*") if path.is_file()}
    assert published == {"mine.py", "zqhelper.py", "zqright"}
    verify = "verify", ran["dir"], "--revealed", out
    assert "--scorer FILE" in lab.run(*verify, "--scorer=zqhelper.py", expect=2).text
    assert lab.run(*verify, "--scorer", out / "scorer.py")["score_recomputed"]
    (out / "scorer/zqright").write_text("1 2")
    assert "not the file that the pool" in lab.run(*verify, "--scorer=mine.py", expect=2).text


@pytest.mark.parametrize(("chance", "status"), [("random.random()", 0), ("time.time() % 1", 2)])
def test_a_scorer_that_goes_by_chance_signs_one_score(theirs, lab, chance, status):
    write(Path.cwd(), {"mine.py": f"import random, time\ndef score(a, t): return {chance}"})
    lab.seal(ITEMS, "chat", "--public", "--scorer=mine.py")
    attempt = theirs.measure().attempt
    lab.run("score", attempt.path, expect=status)
    assert len(list(attempt.path.glob("later/*-score.json"))) == 1


def test_a_missed_file_leaves_the_run_unscored_until_it_is_added(theirs, lab):
    write(Path.cwd(), {"mine.py": or_else("len(open('LATE'.lower()).read())"), "late": "1"})
    lab.seal(ITEMS, "chat", "--public", "--scorer=mine.py")
    theirs.on_items(lambda number, *_: stream("zq") if number == 1 else None)
    ran = theirs.measure()
    assert ran["score"] is None and "--scorer-file late" in ran.stderr and "zq" not in ran.stderr
    amend = "amend", "--pool=chat", "--scorer=mine.py", "--scorer-file=late", "--why=A file."
    said = lab.run(*amend, as_json=False).text
    assert "late, mine.py" in said and "25.0%" in said


@pytest.mark.slow
def test_a_changed_package_stops_all_scoring_until_it_is_pinned(theirs, lab, tmp_path, monkeypatch):
    install(site := tmp_path / "site")
    monkeypatch.syspath_prepend(site)
    write(Path.cwd(), {"mine.py": "import grader\ndef score(a, t): return grader.CREDIT"})
    lab.seal(ITEMS, "chat", "--public", "--scorer=mine.py")
    folder = theirs.measure()["dir"]
    lab.run("reveal", "chat", "--out", tmp_path / "open")
    verify = "verify", folder, "--revealed", tmp_path / "open", "--scorer=mine.py"
    install(site, version=2)
    assert lab.run(*verify)["score_recomputed"], "a stranger's packages need only agree"
    install(site, credit=1)
    assert "packages differ" in lab.run(*verify, expect=2).text
    for command in ("score", folder), ("measure", "theirs"):
        assert "sealrun amend --pool chat" in lab.run(*command, expect=2).text
    assert theirs.sent.total() == 4
    amended = lab.run("amend", "--pool=chat", "--scorer=mine.py", "--why=An upgrade.")
    assert [(row["before"], row["accuracy"]) for row in amended["rows"]] == [(0.5, 1)]


def test_without_bubblewrap_no_attempt_starts(theirs, lab, tmp_path, monkeypatch):
    write(Path.cwd(), {"mine.py": "def score(a, t): return 1"})
    lab.seal(ITEMS, "chat", "--public", "--scorer=mine.py")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "defpath", str(tmp_path))
    assert "bubblewrap is not installed" in theirs.measure(expect=2).text
    assert not (theirs.server.requests or lab.workspace.attempts())

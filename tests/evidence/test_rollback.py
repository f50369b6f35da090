"""Undoing an attempt with git gives no second first showing."""

import shutil

import pytest

from tests.evidence.operator import PRICED, UNSEEN, clean, clone, commit, exposure_claim, git, pull
from tests.lab import Lab, make_items


def test_a_rolled_back_clone_does_nothing_until_the_loss_is_on_record(lab, tmp_path):
    lab.row(tables=PRICED)
    commit(lab)
    lab.run("measure", "toy")
    git(lab.root, "reset", "-q", "--hard")
    git(lab.root, "clean", "-qfd")
    reveal = "reveal", "secret", "--out", tmp_path / "out"
    for line in (("measure", "toy"), ("report",), ("audit",), ("reap", "--reenter"), reveal):
        assert "sealrun reap --lost" in lab.run(*line, expect=1).text
    assert not (lab.root / "reports").exists()

    lab.run("reap", "--lost", "I reset the branch.")
    assert "attempt 1 of toy" in lab.run("audit")["notes"][0]
    assert list(lab.root.glob("runs/toy/.lost-001-*/private/raw.jsonl"))
    assert lab.run("report")["left_out"] == []
    assert "already seen" in lab.run("measure", "toy", expect=2).stderr
    again = lab.run("measure", "toy", "--again", "The first run is lost.")
    assert again["attempt"] == 2 and UNSEEN not in exposure_claim(lab, again["dir"])
    (row,) = lab.run("report")["rankings"][0]["rows"]
    assert row["attempt"] == 2 and "seen-before" in row["marks"]
    lab.run("verify", lab.run("export", again["dir"])["dir"])
    commit(lab)
    other = clone(lab, "other")
    assert [one["status"] for one in other.run("attempts")["attempts"]] == ["lost", "complete"]
    other.run("audit")


def test_evidence_that_was_recorded_as_lost_may_come_back(lab):
    lab.row(tables=PRICED)
    commit(lab)
    lab.run("measure", "toy")
    commit(lab)
    other = clone(lab, "other")
    clean(lab, back_to="HEAD~")
    lab.run("reap", "--lost", "a test")
    pull(lab, other)
    lab.run("audit")
    assert lab.run("report")["rankings"][0]["rows"][0]["attempt"] == 1


def _rename(board):
    board.root = board.root.rename(board.root.with_name("renamed"))
    clean(board, back_to="HEAD~")


def _clone_again(board):
    keys = shutil.copytree(board.root / "keys", board.root.with_name("keys"))
    git(board.root, "clone", "-q", "--bare", ".", "../remote")
    shutil.rmtree(board.root)
    git(keys, "clone", "-q", "--no-checkout", "../remote", board.root)
    git(board.root, "checkout", "-q", "HEAD~")
    shutil.copytree(keys, board.root / "keys", dirs_exist_ok=True)


@pytest.mark.parametrize(
    "undo", [lambda board: git(board.root, "checkout", "-q", "HEAD~"), _rename, _clone_again]
)
def test_each_way_back_is_noticed_until_git_restores_the_evidence(tmp_path, undo):
    board = Lab(tmp_path / "board")
    commit(board)
    board.seal(make_items())
    commit(board)
    newest = git(board.root, "rev-parse", "HEAD").strip()
    undo(board)
    assert "has lost 2 of the lines" in board.run("report", expect=1).stderr
    git(board.root, "checkout", "-q", newest)
    board.run("report")


def test_a_copy_a_clone_and_a_new_workspace_in_the_same_place_start_afresh(tmp_path):
    board = Lab(tmp_path / "board")
    commit(board)
    copy = Lab(shutil.copytree(board.root, tmp_path / "copy"), init=False)
    cloned = clone(board, "clone")
    board.seal(make_items())
    shutil.rmtree(board.root)
    assert [one.run("audit")["clean"] for one in (copy, cloned, Lab(board.root))] == [True] * 3


def test_a_clone_that_cannot_remember_shows_no_sealed_item(lab, monkeypatch):
    lab.row()
    monkeypatch.setenv("XDG_STATE_HOME", "/dev/null")
    assert "XDG_STATE_HOME" in lab.run("measure", "toy", expect=2).stderr

"""Undoing an attempt with git gives no second first showing."""

import shutil
import signal

import pytest

from tests.evidence.operator import (
    PRICED,
    STALLS,
    UNSEEN,
    clean,
    clone,
    commit,
    exposure_claim,
    git,
    killed,
    later,
    pull,
)
from tests.lab import Lab, make_items, wait_for
from tests.nodes import provider_node
from tests.parts.needs import need_program
from tests.standins.machines import NoMachines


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

    assert "attempt 1 of toy" in lab.reap("--lost", "a look", "--dry-run", expect=1)[0]["found"]
    lab.run("report", expect=1)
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_rollback_across_a_new_key_hides_no_showing(lab):
    lab.row(tables=PRICED)
    commit(lab)
    lab.run("rekey", "--why", "a test")
    lab.run("measure", "toy")
    git(lab.root, "reset", "-q", "--hard")
    git(lab.root, "clean", "-qfd")
    lab.run("rekey", "--why", "The key went with the reset.")
    lab.run("reap", "--lost", "a test")
    lab.run("audit")
    assert "already seen" in lab.run("measure", "toy", expect=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("when", ["during", "after"])
def test_a_reset_that_meets_a_run_half_way(lab, when):
    lab.seal(make_items(cues={2: "stall"}))
    lab.row("toy", STALLS, tables=PRICED)
    commit(lab)
    process = lab.start("measure", "toy")
    wait_for(lambda: lab.attempt(1).raw, "a result")
    process.send_signal(signal.SIGSTOP)
    git(lab.root, "reset", "-q", "--hard") if when == "during" else commit(lab)
    process.send_signal(signal.SIGCONT)
    lab.finish(process, 0)
    if when == "during":
        lab.run("reap", "--reenter")
        assert len(lab.run("exposures")["exposures"]) == 1
    else:
        git(lab.root, "reset", "-q", "--hard")
        lab.run("reap", "--lost", "a test")
        lab.run("measure", "toy", "--again", "a test")
    lab.run("audit")
    (row,) = lab.run("report")["rankings"][0]["rows"]
    assert row["attempt"] == 1 + (when == "after") and "measured-twice" not in row["marks"]


def test_a_rolled_back_amendment_of_a_scorer_can_be_made_again(tmp_path):
    need_program("bwrap")
    board, scorer = Lab(tmp_path / "board"), tmp_path / "mine.py"
    board.seal([{"input": "One?", "target": "1"}], "chat")
    scorer.write_text("def score(answer, targets):\n    return 1\n")
    commit(board)
    for last in (scorer, "exact"):
        board.run("amend", "--pool", "chat", "--scorer", scorer, "--why", "a test")
        clean(board, back_to="HEAD")
        board.run("reap", "--lost", "a test")
        if last == "exact":
            board.run("amend", "--pool", "chat", "--scorer", last, "--why", "a test")
    board.run("reveal", "chat", "--out", tmp_path / "out")


@pytest.mark.slow
def test_a_lost_rental_is_released_by_its_own_clone_and_never_forgotten(lab):
    lab.row(top='node = "verda"')
    with provider_node(lab, NoMachines(), "verda") as verda:
        commit(lab)
        killed(lab, "after:created#2", "smoke", "toy")
        lab.end_watchdogs()
        git(lab.root, "commit", "-qam", "The ledger, but not the attempt")
        other = clone(lab, "other")
        other.env = lab.env
        other.run("reap", "--lost", "a test", expect=None)
        assert verda.holdings() and "attempt 1" not in other.run("audit", expect=5)["notes"][0]

        clean(lab, back_to="HEAD~")
        with later(days=1):
            assert "may still be billing" in lab.run("status").stderr
        env, lab.env = (
            lab.env,
            {name: "wrong" if "SECRET" in name else v for name, v in lab.env.items()},
        )
        lab.run("reap", "--lost", "a test", expect=5)
        lab.run("audit", expect=5)
        lab.env, settings = env, lab.root / "sealrun.toml"
        settings.write_text((whole := settings.read_text()).partition("[nodes.verda]")[0])
        assert "names no node 'verda'" in lab.run("reap", expect=5).text
        settings.write_text(whole)
        lab.run("reap")
        assert not verda.holdings() and lab.run("audit", "--live")["clean"]

"""Replies are committed, encrypted, so that any clone with the keys can do everything."""

import gzip
import shutil
import signal
import subprocess

import pytest

from tests.evidence.operator import (
    PRICED,
    STALLS,
    clean,
    clone,
    commit,
    committed,
    killed,
    later,
    pull,
)
from tests.lab import SECRET, Lab, make_items, wait_for
from tests.marks import slow
from tests.parts.needs import need_program


def test_a_clone_scores_compares_ties_and_reveals(lab, tmp_path):
    need_program("age")
    lab.seal(make_items(60))
    for name in ("one", "two"):
        lab.row(name, tables=PRICED, weights=True)
        lab.run("measure", name)
    raw = (lab.attempt(1, "one").path / "private/raw.jsonl").read_bytes()
    commit(lab)
    assert SECRET.encode() not in committed(lab) and b"zq-id" not in committed(lab)
    (kept,) = lab.root.glob("replies/one/*")
    opened = subprocess.check_output(["age", "-d", "-i", lab.workspace.pool_key, kept])
    assert gzip.decompress(opened) == raw

    other = clone(lab, "other")
    runs = [other.attempt(1, name).path for name in ("one", "two")]
    assert other.run("audit")["notes"] == []
    assert other.run("compare", *runs)["paired"]
    assert other.run("score", runs[0])["complete"]
    assert len(other.run("gap", "secret")["gaps"]) == 2
    (ranking,) = other.run("report")["rankings"]
    assert ranking["neighbours"][0]["tied"] is True
    clean(other)
    assert len(other.run("reveal", "secret", "--out", tmp_path / "out")["runs"]) == 2
    assert (tmp_path / "out/runs/one/001/raw.jsonl").read_bytes() == raw
    commit(other)
    assert b"zq-id" not in committed(other)


def test_without_its_replies_a_run_spends_and_retires_no_pool(lab, tmp_path):
    lab.seal(make_items(cues={7: "stall"}))
    lab.row("toy", STALLS)
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) >= 6, "six results")
    process.terminate()
    lab.finish(process, 130)
    commit(lab)
    other = clone(lab, "other")
    shutil.rmtree(other.root / "replies")
    assert "replies/toy/001" in other.run("audit", expect=1).text
    for line in (("measure", "toy", "--resume"), ("reveal", "secret", "--out", tmp_path / "out")):
        assert "replies are not here" in other.run(*line, expect=2).stderr
    assert len(other.workspace.attempts()) == 1 and not other.workspace.pool("secret").record.public

    for copy in lab.root.glob("replies/toy/*"):
        copy.write_bytes(copy.read_bytes()[:-1])
    assert "Run `sealrun report`" in lab.run("audit", expect=1).text
    lab.run("report")
    lab.run("audit")
    commit(lab)
    resumer = clone(lab, "resumer")
    score = resumer.run("measure", "toy", "--resume")["score"]
    assert score["complete"] and score["items"]["answered"] == 12

    other.run("reap", "--lost", "a test")
    assert "the replies of attempt 1 of toy" in other.run("audit")["notes"][0]
    assert other.run("reveal", "secret", "--out", tmp_path / "out")["missing"] == ["runs/toy/001"]


@pytest.mark.parametrize("where", ["cleaned", slow("adopted")])
def test_a_killed_run_goes_on_from_what_was_committed(lab, where):
    lab.row(tables=PRICED)
    killed(lab, "before:streamed", "measure", "toy")
    raw = lab.attempt(1).raw
    commit(lab)
    assert len(raw) == 12 and b"zq-id" not in committed(lab)
    clean(lab)
    if where == "cleaned":
        lab.run("reap")
    else:
        lab = clone(lab, "other")
        with later(days=1):
            lab.run("reap", "--adopt")
    assert lab.attempt(1).raw == raw and not (lab.attempt(1).path / "replies-so-far").exists()
    assert lab.run("score", lab.attempt(1).path)["complete"]
    lab.run("audit")


def test_replies_that_came_just_before_a_kill_outlast_the_node(lab):
    lab.row()
    killed(lab, "after:batch#1", "measure", "toy")
    raw = lab.attempt(1).raw
    lab.clean_up()
    lab.run("reap")
    assert lab.attempt(1).receipt["items"]["answered"] == len(raw) > 0


@pytest.mark.slow
def test_a_forged_batch_is_not_taken_for_replies(lab):
    lab.row()
    killed(lab, "before:streamed", "measure", "toy")
    commit(lab)
    clean(lab)
    path = lab.attempt(1).path / "replies-so-far"
    path.write_bytes(b"A" + path.read_bytes()[1:])
    assert "was changed" in lab.run("reap", expect=1).text
    assert not (lab.attempt(1).path / "receipt.json").exists()


def test_another_clones_attempt_is_left_alone_and_its_receipt_merges(lab):
    lab.seal(make_items(cues={2: "stall"}))
    lab.row("toy", STALLS)
    process = lab.start("measure", "toy")
    wait_for(lambda: lab.attempt(1).raw, "a result")
    process.send_signal(signal.SIGSTOP)
    commit(lab)
    other = clone(lab, "other")
    # With the canary in it, the copy would be a trace on this disk.
    without = shutil.ignore_patterns("access.json", "*.log")
    copy = Lab(shutil.copytree(lab.root, lab.root.with_name("copy"), ignore=without), init=False)
    for one in (other, copy):
        assert [a["state"] for a in one.run("status")["attempts"]] == ["elsewhere"]
        assert [found["result"] for found in one.reap("--adopt", "--kept")] == ["left alone"]
        assert "another clone" in one.run("measure", "toy", "--resume", expect=2).stderr
        one.run("audit")
    process.send_signal(signal.SIGCONT)
    assert lab.finish(process, 0)["items"]["answered"] == 12

    with later(days=1):
        other.run("audit", expect=5)
        assert [found["result"] for found in other.reap()] == ["confirmed"]
        assert other.reap() == [] and "Pull its receipt" in other.run("audit")["notes"][0]
    pull(other, lab)
    assert other.run("audit")["notes"] == []
    assert other.run("score", other.attempt(1).path)["complete"]


@pytest.mark.slow
def test_an_adopted_copy_from_before_the_items_counts_as_a_showing(lab):
    lab.row()
    killed(lab, "after:hold", "measure", "toy")
    commit(lab)
    other = clone(lab, "other")
    with later(days=1):
        other.run("reap", "--adopt")
    assert "is not known" in other.attempt(1).receipt["reason"]
    assert "already seen" in other.run("measure", "toy", expect=2).stderr


def test_two_clones_that_each_score_a_run_merge(lab):
    lab.row(tables=PRICED)
    killed(lab, "after:closed", "measure", "toy")
    commit(lab)
    other = clone(lab, "other")
    for one in (lab, other):
        one.run("report")
    pull(lab, other)
    assert len(list((lab.attempt(1).path / "later").iterdir())) == 2
    lab.run("audit")
    lab.run("verify", lab.run("export", lab.attempt(1).path)["dir"])

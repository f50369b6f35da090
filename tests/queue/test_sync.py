"""What `sync` commits, and what it leaves."""

import pytest

from sealrun.manifests import remote
from sealrun.manifests.evidence.journal import Journal
from tests.evidence.operator import commit, committed, git
from tests.lab import SECRET, make_items


def test_only_evidence_is_committed(forge):
    lab = forge.operator
    lab.seal(make_items(9), "other")
    lab.row("own", top=f'title = "{SECRET}"')
    for path in ("notes.txt", "runs/copy.jsonl", "pools/other/copy.jsonl", "prices/own.csv"):
        (lab.root / path).parent.mkdir(exist_ok=True)
        (lab.root / path).write_text(SECRET)
    head = lab.run("sync")["head"]
    reader = forge.reader()
    assert reader.run("audit")["head"] == head and (reader.root / "pools/other/pool.json").exists()
    assert SECRET.encode() not in committed(reader)

    git(lab.root, "add", "notes.txt")
    lab.seal(make_items(6), "third")
    assert "notes.txt: is staged" in lab.run("sync", expect=2).stderr
    assert SECRET.encode() not in committed(forge.reader())


def test_clones_that_both_wrote_are_merged(forge):
    labs = forge.reader(), forge.reader()
    for count, lab in enumerate(labs, 6):
        lab.seal(make_items(count), f"pool-{count}")
    heads = [lab.run("audit")["head"] for lab in labs]
    for lab in labs:
        lab.run("sync")
    forge.reader().run("audit", "--head", ",".join(heads))


def test_a_conflict_touches_no_file(forge):
    ours, theirs = forge.reader(), forge.reader()
    for lab, title in ((ours, "ours"), (theirs, "theirs")):
        lab.configure(top=f'title = "{title}"')
        commit(lab)
    theirs.run("sync")
    before = (file := ours.root / "sealrun.toml").stat()
    assert "git pull" in ours.run("sync", expect=4).stderr
    assert file.stat() == before and not git(ours.root, "status", "--porcelain")


@pytest.mark.parametrize("command", [["sync"], ["campaign", "--unattended"]])
def test_without_a_remote_it_says_what_to_do(board, command):
    assert "git push -u" in board.run(*command, expect=2).stderr


def test_a_remote_that_refuses_is_no_success(forge, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSE_S", 0)
    (hook := forge.remote / "hooks" / "pre-receive").write_text("#!/bin/sh\necho locked; exit 1\n")
    hook.chmod(0o755)
    forge.operator.seal(make_items(6), "other")
    error = forge.operator.run("sync", expect=4)["error"]
    assert "locked" in error["mend"] and "locked" not in error["cause"]


def test_a_create_that_could_not_be_pushed_is_not_awaited(tmp_path, monkeypatch):
    def refuse():
        raise remote.NotPushed("the evidence could not be pushed")

    journal = Journal(tmp_path)
    monkeypatch.setattr(journal, "record", lambda step, data: journal.append(step.name, data))
    journal.intend("instance")
    assert list(journal.unsettled) == ["instance"]
    journal.copy_out = refuse
    with pytest.raises(remote.NotPushed):
        journal.intend("instance")
    assert journal.unsettled == {}

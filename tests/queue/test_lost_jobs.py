"""A job's machine may go at any step, and with it all that was not pushed."""

import shutil

import pytest

from sealrun.manifests import remote
from sealrun.orchestrator.commands import campaign
from tests.evidence.operator import git, killed
from tests.lab import make_items, wait_for
from tests.marks import slow
from tests.queue.forge import Forge, states, toy


def with_a_submission(lab, files=None, items=None):
    lab.seal(items or make_items(30))
    forge = Forge(lab)
    forge.merge(forge.propose("author-1", "mine", files or toy("delay=0.01")))
    job = forge.reader()
    job.run("collect")
    return forge, job


def lose(job):
    job.end_watchdogs()
    shutil.rmtree(job.root)


def receipts(lab):
    workspace = lab.workspace
    folders = workspace.read_ledger().in_opening_order(workspace.attempts("mine"))
    return [folder.receipt(workspace.public_key) for folder in folders]


@pytest.mark.parametrize(
    ("kind", "at", "had_items"),
    [
        ("local", "after:batch#2", True),
        slow("local", "after:smoke", False),
        slow("verda", "after:opened", False),
        slow("verda", "after:create#2", False),
        slow("verda", "before:created#2", False),
        slow("verda", "after:launch", False),
        slow("verda", "after:exposed", False),
        slow("verda", "after:batch#2", True),
        slow("verda", "after:closed", True),
        slow("command", "after:batch#2", True),
    ],
)
def test_the_next_job_ends_what_was_left_and_hides_nothing(lab, request, kind, at, had_items):
    provider = None
    if kind != "local":
        provider = request.getfixturevalue("rent_from")(kind, reconnect_timeout="1s")
        lab.configure(top=f'node = "{kind}"')
    forge, job = with_a_submission(lab)
    killed(job, at, "campaign", "--unattended")
    lose(job)
    assert forge.reader().run("campaign", "--unattended")["ranked"] == 1
    reader = forge.reader()
    *lost, last = receipts(reader)
    assert len(lost) == (at != "after:opened") and last.status == "complete"
    assert all(one.reaped and one.teardown.status == "confirmed" for one in lost)
    assert any(one.items.released for one in lost) == had_items == bool(last.links.resumes)
    assert kind != "verda" or provider.holdings() == []
    reader.run("audit", "--live")
    assert states(reader) == {}


@pytest.mark.slow
def test_results_that_were_pushed_are_not_asked_again(lab, monkeypatch):
    monkeypatch.setattr(campaign, "_PUSH_EVERY_S", 0.2)
    forge, job = with_a_submission(lab, toy("item_delay=0.1"))
    job.run("campaign", "--unattended")
    # The remote as it stood in the middle of the run.
    saves = git(
        forge.remote, "log", "--format=%H", "--diff-filter=M", "--", "*/replies-so-far"
    ).split()
    git(forge.remote, "update-ref", "refs/heads/main", saves[len(saves) // 2])
    forge.reader().run("campaign", "--unattended")
    lost, last = receipts(forge.reader())
    assert 0 < lost.items.results < 30 == lost.items.results + last.items.results


@pytest.mark.slow
def test_no_item_leaves_unless_the_remote_knows(lab, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSE_S", 0)
    forge, job = with_a_submission(lab)
    hook = 'read old new ref; ! git grep -q \'"step":"exposed"\' $new -- ledger.jsonl'
    (file := forge.remote / "hooks" / "pre-receive").write_text(f"#!/bin/sh\n{hook}\n")
    file.chmod(0o755)
    assert "could not be pushed" in job.run("campaign", "--unattended", expect=4).stderr
    assert {(one.items.released, one.teardown.status) for one in receipts(job)} == {
        (0, "confirmed")
    }
    file.unlink()
    assert job.run("campaign", "--unattended")["ranked"] == 1


@pytest.mark.slow
def test_an_attempt_of_a_persons_is_not_taken_for_dead(lab):
    forge, theirs = with_a_submission(lab, items=make_items(12, {3: "!hang"}))
    process = theirs.start("measure", "mine")
    try:
        wait_for(lambda: list(theirs.root.glob("runs/mine/*/replies-so-far")), "the first replies")
        theirs.run("sync")
        job = forge.reader()
        job.run("campaign", "--unattended", expect=None)
        assert states(job) == {"mine": "measuring"} and process.poll() is None
        assert not list(job.root.glob("runs/mine/*/receipt.json"))
    finally:
        theirs.clean_up()

"""The controller's machine was switched off, watchdog and all."""

import shutil
from datetime import timedelta

import pytest

import sealrun
from sealrun.manifests.fields import now
from sealrun.teardown import overdue
from tests.evidence.operator import clone, commit
from tests.nodes import provider_node
from tests.standins.machines import NoMachines


@pytest.fixture
def left(lab):
    """The stand-in, with the machine of a dead attempt. It rents out no other."""
    lab.row(top='node = "verda"')
    with provider_node(lab, NoMachines(), "verda") as verda:
        crashing = {"module": "tests.crashing", "env": {"KILL_AT": "after:created#2"}}
        lab.finish(lab.start("smoke", "toy", **crashing), -9)
        lab.end_watchdogs()
        verda.fault("no_money")
        yield verda


def a_day_later(monkeypatch):
    for module in ("overdue", "orphans"):
        monkeypatch.setattr(f"sealrun.teardown.{module}.now", lambda: now() + timedelta(days=1))


def test_every_command_says_so_once_and_one_that_would_rent_releases_it_first(
    lab, left, monkeypatch
):
    for command in (["attempts"], ["status"], ["plan", "toy"], ["init"], ["verify", lab.root]):
        ran = lab.run(*command, expect=None)
        assert ran.stderr.count("attempt 1 of toy is overdue: its controller died") == 1, command
        assert "an hour" in ran.stderr and ran.json
    with pytest.warns(UserWarning, match="is overdue"):
        sealrun.audit(workspace=lab.root)

    # Another clone cannot tell that it has died, until its lease is over.
    commit(lab)
    other = clone(lab, "other")
    assert overdue.overdue_rentals(other.workspace) == []
    with monkeypatch.context() as patch:
        a_day_later(patch)
        assert "its lease ended" in other.run("attempts").stderr

    lab.run("smoke", "no-such-row", "--node", "local", expect=2)
    assert left.holdings()
    held = []
    left.on_request = lambda *asked: asked == ("POST", "/ssh-keys") and held.append(left.holdings())
    lab.row("other", top='node = "verda"')
    assert "a dead attempt, confirmed" in lab.run("smoke", "other", expect=4).stderr
    assert (held, lab.run("attempts").stderr) == ([[]], "")


@pytest.mark.slow
def test_a_retry_finishes_the_dead_attempt_itself(lab, left):
    assert lab.run("retry", "toy", expect=4)["links"]["retry_of"] == 1
    assert left.holdings() == []


@pytest.mark.slow
def test_a_shell_finishes_the_dead_attempt_itself(lab, left):
    assert lab.run("shell", "toy", expect=4)["attempt"] == 2
    assert left.holdings() == []


@pytest.mark.slow
def test_one_whose_folder_is_gone_is_found_by_its_tag(lab, left, monkeypatch):
    shutil.rmtree(lab.attempt(1).path)
    a_day_later(monkeypatch)
    assert "its lease ended" in lab.run("smoke", "toy", expect=None).stderr
    assert (left.holdings(), lab.run("attempts").stderr.count("overdue")) == ([], 0)

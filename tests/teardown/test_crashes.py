"""The controller is killed. After `reap`, nothing is left and every attempt has its receipt."""

import itertools
from collections import Counter

import pytest

from tests.lab import make_items
from tests.marks import slow
from tests.nodes import WAIVER


def crash_and_reap(lab, provider, moment):
    """False if the attempt ended before that moment came."""
    ran = lab.finish(
        lab.start("measure", "toy", module="tests.crashing", env={"KILL_AT": moment}), None
    )
    assert ran.status in (0, -9), f"{moment}: {ran.text}"
    lab.run("reap")
    assert provider.holdings() == [], moment
    assert set(Counter(provider.creates).values()) <= {1}, moment
    audit = lab.run("audit", "--live")
    assert audit["attempts"] == len(list(lab.root.glob("runs/toy/*/receipt.json"))), moment
    return ran.status == -9


@pytest.fixture
def public_row(lab):
    lab.seal(make_items(), "open", "--public")
    lab.row(pool="open", tables=WAIVER)


WHILE_RENTING = "before:opened after:create#2 before:created#2 before:host-key"
WHILE_CLOSING = "after:stream before:shredded before:released before:closed"


@pytest.mark.usefixtures("public_row")
@pytest.mark.parametrize(
    ("provider", "moments"),
    [
        ("verda", WHILE_RENTING),
        slow("verda", WHILE_CLOSING),
        slow("lium", WHILE_RENTING),
        slow("lium", WHILE_CLOSING),
    ],
    indirect=["provider"],
)
def test_killed_at_the_hardest_moments(lab, provider, moments):
    for moment in moments.split():
        assert crash_and_reap(lab, provider, moment), f"{moment} never came"


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.usefixtures("public_row")
@pytest.mark.parametrize("when", ["before", "after"])
def test_killed_at_every_step(lab, provider, when):
    # The first attempt also writes the pre-registration, which shifts the entries' numbers.
    assert crash_and_reap(lab, provider, f"{when}:registered")
    lab.run("smoke", "toy")
    steps = next(n for n in itertools.count(1) if not crash_and_reap(lab, provider, f"{when}:{n}"))
    assert steps > 35


@pytest.mark.slow
def test_reap_itself_can_be_killed(lab, rent_from):
    verda = rent_from("verda")
    lab.row(top='node = "verda"')
    for command, moment in (
        (["measure", "toy"], "after:stream"),
        (["reap"], "after:streamed"),
        (["reap"], "before:released"),
        (["reap"], "after:receipt"),
    ):
        lab.finish(lab.start(*command, module="tests.crashing", env={"KILL_AT": moment}), -9)
        lab.end_watchdogs()
    lab.run("reap")
    assert verda.holdings() == []
    assert lab.run("audit", "--live")["attempts"] == 1


@pytest.mark.slow
def test_a_record_that_was_signed_but_not_entered_is_entered_by_reap(lab):
    lab.row()
    for command, step in (
        (["smoke", "toy"], "registered"),
        (["reap", "--kept"], "confirmed"),
        (["measure", "toy"], "filed"),
    ):
        if step == "confirmed":
            lab.run("smoke", "toy", "--keep", "5m")
        killed = lab.start(*command, module="tests.crashing", env={"KILL_AT": f"before:{step}"})
        lab.finish(killed, -9)
        assert "is not in the ledger" in lab.run("audit", expect=1).stderr
        assert [one["result"] for one in lab.reap()] == ["entered"]
        lab.run("audit", "--live")


def test_a_torn_last_line_is_dropped_and_the_attempt_is_still_finished(lab):
    lab.row()
    lab.finish(
        lab.start("smoke", "toy", module="tests.crashing", env={"KILL_AT": "after:smoke"}), -9
    )
    with (lab.attempt(1).path / "journal.jsonl").open("ab") as journal:
        journal.write(b'{"version":1,"seq":')
    lab.run("audit", expect=5)
    lab.run("reap")
    assert lab.attempt(1).receipt["shred"]["sandbox_stopped"]
    lab.run("audit", "--live")


def test_reap_asks_this_releases_own_agent_what_it_received(lab):
    lab.row()
    kill = {"KILL_AT": "after:batch"}
    lab.finish(lab.start("measure", "toy", module="tests.crashing", env=kill), -9)
    lab.reap()
    assert lab.attempt(1).receipt["stream"]["exact"]

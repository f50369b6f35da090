"""Nobody runs `reap`, and the machine goes all the same. Real processes, real kills."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from sealrun.manifests.evidence.facts import Confirmed
from tests.lab import make_items, wait_for
from tests.nodes import files_holding, provider_node
from tests.standins.machines import NoMachines

# The least that leaves time to rent, beside the 30 s for the shred.
SHORT_LEASE = "--lease", "45s"


@pytest.fixture
def verda(lab, rent_from):
    """With real hosts, and a row whose fourth item hangs."""
    lab.configure(top='node = "verda"')
    lab.seal(make_items(12, {4: "!stalls"}))
    lab.row()
    return rent_from("verda")


@pytest.fixture
def booting(lab):
    """Its machines never come up, so an attempt waits with one on the bill."""
    lab.configure(top='node = "verda"')
    lab.row()
    with provider_node(lab, NoMachines(), "verda") as standin:
        standin.fault("never_running")
        yield standin


def machines(standin):
    return [held for held in standin.holdings() if held[0] == "instance"]


def renting(lab, *options, **process):
    started = lab.start("smoke", "toy", *options, **process)
    wait_for(lambda: lab.attempt(1).steps.count("created") == 3, "a machine with its disk")
    return started


def kill(lab, process):
    """This also waits for the end of its output, which the watchdog must not hold open."""
    process.kill()
    lab.finish(process, -9)
    assert lab.watchdogs()


def assert_ended(lab, standin):
    lab.await_watchdogs()
    assert standin.holdings() == []
    assert lab.run("audit", "--live").stderr == ""


@pytest.mark.slow
def test_a_killed_controllers_attempt_is_ended_as_reap_would(lab, verda):
    process = lab.start("measure", "toy", start_new_session=True)
    wait_for(lambda: len(lab.attempt(1).raw) == 3, "three results")
    os.killpg(process.pid, signal.SIGKILL)
    lab.finish(process, -9)
    assert machines(verda)
    wait_for(lambda: not verda.holdings(), "the release", 60)
    assert_ended(lab, verda)
    receipt = lab.attempt(1).receipt
    assert (receipt["status"], receipt["reaped"]) == ("interrupted", True)
    assert (receipt["shred"]["done"], receipt["stream"]["next_position"]) == (True, 4)


def test_it_is_there_before_anything_is_created_and_goes_with_the_rental(lab, booting):
    watched = []
    booting.on_request = lambda *asked: (
        asked == ("POST", "/ssh-keys") and watched.append(lab.watchdogs())
    )
    booting.fault("no_money")
    assert lab.run("smoke", "toy", expect=4)["teardown"] == "confirmed"
    asked = len(booting.requests)
    lab.await_watchdogs()
    assert ([len(pids) for pids in watched], len(booting.requests)) == ([1], asked)


def test_nothing_is_rented_if_it_cannot_start(lab, booting, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    assert "watchdog did not start" in lab.run("smoke", "toy", expect=4)["reason"]
    assert booting.creates == []


@pytest.mark.slow
def test_a_closed_terminal_and_then_a_kill_of_the_whole_session(lab, booting):
    ours, theirs = os.openpty()

    def take_terminal():
        os.close(os.open(os.ttyname(0), os.O_RDWR))

    process = renting(lab, stdin=theirs, start_new_session=True, preexec_fn=take_terminal)
    booting.fault("delete_ignored")
    os.close(theirs)
    os.close(ours)
    wait_for(lambda: "release" in lab.attempt(1).steps, "the teardown after the hang-up")
    assert [pid for pid in lab.watchdogs() if os.getsid(pid) == process.pid] == []
    kill(lab, process)
    booting.clear()
    assert_ended(lab, booting)


def test_a_kill_between_a_create_and_its_reply(lab, booting):
    def kill_now(*asked):
        if asked == ("POST", "/instances"):
            process.kill()

    booting.fault("late_listing")
    booting.on_request = kill_now
    process = lab.start("smoke", "toy")
    lab.finish(process, -9)
    wait_for(lambda: machines(booting), "the machine")
    (pid,) = lab.watchdogs()
    here = Path("/proc", str(pid))
    assert "pydantic" not in (here / "maps").read_text()
    assert sorted(os.listdir(here / "fd")) == ["0", "1", "2"]
    for secret in booting.environment().values():
        assert secret not in (here / "cmdline").read_text()
        assert files_holding(lab.root, secret) == []
    assert_ended(lab, booting)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["alone", "fork"])
def test_a_program_that_dies(lab, booting, how):
    ours, theirs = os.pipe()[::-1]
    with open(ours, "wb", buffering=0) as line:
        process = renting(lab, module="tests.teardown.program", stdin=theirs)
        os.close(theirs)
        line.write(f"{how}\n".encode())
        assert "a bug of the program's own" in lab.finish(process, 1).stderr
        lab.await_watchdogs()
        assert booting.holdings() == []
    # The worker held the attempt's lock, so the receipt waits for it to go.
    assert (lab.attempt(1).path / "receipt.json").exists() == (how == "alone")


@pytest.mark.slow
def test_a_campaign_with_many_rentals(lab, booting):
    rows = [lab.row(f"row-{number}", weights=True).name for number in range(6)]
    process = lab.start("campaign", *rows, "--pool", "secret", "--parallel", 6)
    wait_for(lambda: len(machines(booting)) == 6, "six machines")
    kill(lab, process)
    assert_ended(lab, booting)
    assert all(lab.attempt(1, row).receipt["reaped"] for row in rows)


@pytest.mark.slow
def test_a_kept_node_is_released_when_its_time_is_up_and_not_under_the_next_attempt(lab, verda):
    lab.run("smoke", "toy", "--keep", "8s")
    (first,) = lab.watchdogs()
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(2).raw) == 3, "three results")
    wait_for(lambda: first not in lab.watchdogs(), "the first watchdog's end")
    assert machines(verda) and process.poll() is None
    kill(lab, process)
    assert_ended(lab, verda)

    lab.run("smoke", "toy", "--keep", "3s")
    assert machines(verda)
    assert_ended(lab, verda)
    assert lab.run("audit")["rentals"][-1]["shred"]["done"]


@pytest.mark.slow
@pytest.mark.parametrize("why", ["reap", "shutdown"])
def test_it_does_not_sit_out_the_time_of_a_kept_node(lab, verda, why):
    lab.run("smoke", "toy", "--keep", "20m")
    if why == "reap":
        lab.run("reap", "--kept")
    else:
        os.kill(*lab.watchdogs(), signal.SIGTERM)
    assert_ended(lab, verda)


@pytest.mark.slow
def test_an_unconfirmed_teardown_is_tried_again_and_again(lab, booting):
    process = renting(lab)
    booting.down = True
    process.terminate()
    assert lab.finish(process, 5)["teardown"] == "unconfirmed"
    wait_for(lambda: len(lab.watchdogs()) == 2, "a try")
    wait_for(lambda: len(lab.watchdogs()) == 1, "its failure")
    booting.down = False
    assert machines(booting)
    assert_ended(lab, booting)


@pytest.mark.slow
def test_it_gives_up_after_a_day_and_later_commands_say_so(lab, booting, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, time\n"
        "if '-P' in sys.orig_argv:\n"
        "    time.monotonic = lambda real=time.monotonic: real() * 24 * 3600 / 20\n"
    )
    process = renting(lab, env={"PYTHONPATH": str(tmp_path)})
    booting.down = True
    kill(lab, process)
    lab.await_watchdogs()
    assert machines(booting)
    assert "its teardown is unconfirmed" in lab.run("attempts").stderr


@pytest.mark.slow
@pytest.mark.parametrize("by", ["watchdog", "reap"])
def test_a_suspended_controller_loses_its_machine_after_the_lease(lab, booting, by):
    process = renting(lab, *SHORT_LEASE)
    process.send_signal(signal.SIGSTOP)
    assert [one["result"] for one in lab.reap()] == ["left alone"]
    if by == "reap":
        lab.end_watchdogs()
        wait_for(lambda: "its lease ended" in lab.run("attempts").stderr, "the notice", 120)
        assert [one["result"] for one in lab.reap()] == ["confirmed"]
    wait_for(lambda: not booting.holdings(), "the release", 120)
    process.send_signal(signal.SIGCONT)
    assert lab.finish(process, 4)["teardown"] == "confirmed"
    assert_ended(lab, booting)


@pytest.mark.slow
def test_a_lock_that_is_never_let_go_does_not_keep_the_machine(lab, booting):
    process = renting(lab, *SHORT_LEASE)
    with lab.workspace.locked():
        kill(lab, process)
        wait_for(lambda: not booting.holdings(), "the release", 120)
    assert_ended(lab, booting)


def _git_clean(root, flags):
    def git(*words):
        subprocess.run(["git", "-C", root, *words], check=True, capture_output=True)

    git("init")
    git("add", "--", ":!runs")
    git("clean", flags)


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["renamed", "deleted", "-fd", "-fdx", "other settings"])
def test_whatever_becomes_of_the_workspace(lab, booting, mishap):
    process, settings = renting(lab), (lab.root / "sealrun.toml").read_text()
    process.send_signal(signal.SIGSTOP)
    if mishap == "renamed":
        lab.root = lab.root.rename(lab.root.with_name("renamed"))
    elif mishap == "deleted":
        shutil.rmtree(lab.root)
    elif mishap == "other settings":
        (lab.root / "sealrun.toml").write_text("no longer TOML")
    else:
        _git_clean(lab.root, mishap)
    kill(lab, process)
    lab.await_watchdogs()
    assert booting.holdings() == []
    if mishap in ("renamed", "other settings"):
        (lab.root / "sealrun.toml").write_text(settings)
        assert_ended(lab, booting)
    elif mishap == "-fd":
        assert len(lab.workspace.read_ledger().facts(Confirmed)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("status", [0, 5])
def test_a_reap_that_races_with_it_waits_and_tells_the_truth(lab, booting, status):
    kill(lab, renting(lab))
    asked, go_on = threading.Event(), threading.Event()
    booting.on_request = lambda *_: (asked.set(), go_on.wait(60))
    assert asked.wait(60)
    reap = lab.start("reap")
    assert any("Waiting for a watchdog" in line for line in reap.stderr)
    assert machines(booting) and reap.poll() is None
    if status:
        booting.fault("delete_ignored")
    go_on.set()
    ran = lab.finish(reap, status)
    assert "a live attempt" not in ran.stdout
    assert bool(booting.holdings()) == bool(status)


@pytest.mark.slow
def test_a_command_node_has_one_too(lab):
    lab.row(top='node = "command"')
    with provider_node(lab, NoMachines(), "command") as cloud:
        crashing = {"module": "tests.crashing", "env": {"KILL_AT": "after:created"}}
        lab.finish(lab.start("smoke", "toy", **crashing), -9)
        assert cloud.machines
        lab.await_watchdogs()
        assert cloud.machines == {}
        lab.run("audit", "--live")

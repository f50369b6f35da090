"""Machines that fail. No received result is lost, and the system is not blamed."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

import pytest

from sealrun.runners.agent.common import NodeLayout
from sealrun.runners.agent.serving.service import AgentService
from tests.lab import SECRET, Lab, make_items, wait_for
from tests.marks import slow
from tests.nodes import files_holding
from tests.parts.gpu import Gpu
from tests.parts.needs import need_program, need_root


@contextmanager
def small_disk(folder, size):
    need_root("mount a small disk")
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(path):
    with suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def stuck_at_item_52(lab, *options):
    lab.seal(make_items(200, {52: "!stalls"}))
    lab.row("toy", "delay=0.02")
    process = lab.start("measure", "toy", *options)
    wait_for(lambda: len(lab.attempt(1).raw) == 51, "the item that hangs")
    return process


@pytest.mark.slow
def test_a_full_disk_on_the_controller_loses_no_result_and_no_receipt(tmp_path):
    need_program("bwrap")
    with small_disk(tmp_path / "disk", "40M") as disk:
        lab = Lab(disk / "workspace")
        lab.seal(make_items(900))
        lab.row("toy", "delay=0.005")
        process = lab.start("measure", "toy")
        wait_for(lambda: len(lab.attempt(1).raw) > 50, "the middle of the run")
        fill(disk / "full")
        ran = lab.finish(process, 4)
        assert (ran["fault"], ran["teardown"]) == ("infrastructure", "confirmed")
        assert "No space left" in ran["reason"] and str(lab.root) in ran.stderr
        # Only the request that was cut off has no answer.
        assert len(ran.attempt.seen) - 1 <= ran["items"]["answered"] < 900
        refused = lab.run("measure", "toy", "--resume", expect=4)
        assert "No space left" in refused.stderr and str(lab.root) in refused["error"]["place"]
        (disk / "full").unlink()
        assert lab.run("measure", "toy", "--resume")["status"] == "complete"
        assert lab.run("audit", "--live")["attempts"] == 2


def test_a_full_disk_on_the_node(lab, ssh_host):
    host = ssh_host(docker=False, settings={"work_dir": "/workspace"})
    host.run(["mount", "-t", "tmpfs", "-o", "size=4M", "tmpfs", "/workspace"], check=True)
    process = stuck_at_item_52(lab)
    host.run(["dd", "if=/dev/zero", "of=/workspace/full"])
    process.terminate()
    assert lab.finish(process, 130).attempt.receipt["shred"]["done"]
    host.run(["dd", "if=/dev/zero", "of=/workspace/fuller"])
    ran = lab.run("smoke", "toy", expect=4)
    assert (ran["fault"], ran["teardown"]) == ("infrastructure", "confirmed")
    assert "No space left" in ran["reason"]
    assert host.run(["ls", "/workspace"]).stdout.split() == ["full", "fuller"]


@pytest.mark.parametrize(
    ("mishap", "sandbox_kind", "reason"),
    [
        slow("restart_docker", "docker", "Docker stopped the sandbox"),
        ("reboot", "docker", "nothing answers"),
        slow("reboot", "bubblewrap", "nothing answers"),
    ],
)
def test_the_system_is_not_blamed_and_the_run_goes_on(lab, ssh_host, mishap, sandbox_kind, reason):
    host = ssh_host(docker=sandbox_kind == "docker")
    process = stuck_at_item_52(lab)
    getattr(host, mishap)()
    ran = lab.finish(process, 4)
    assert (ran["fault"], ran["teardown"]) == ("infrastructure", "confirmed")
    assert (reason in ran["reason"], ran["items"]["answered"]) == (True, 51)
    assert files_holding(host.disk, SECRET) == []
    score = lab.run("measure", "toy", "--resume")["score"]
    assert (score["complete"], score["items"]["answered"]) == (True, 200)
    assert 1 <= score["sent_again"] <= 6


def test_a_shutdown_that_ends_the_system_first_is_not_its_fault(lab, ssh_host):
    host = ssh_host(docker=False)
    lab.seal(make_items(12, {5: "!die"}))
    lab.row()
    killed = lab.start("measure", "toy", module="tests.crashing", env={"KILL_AT": "after:streamed"})
    lab.finish(killed, -9)
    host.reboot()
    lab.run("reap")
    receipt = lab.attempt(1).receipt
    assert (receipt["fault"], receipt["items"]["failed"]) == ("infrastructure", 0)


def test_a_crash_just_before_the_first_item_is_no_exposure(lab):
    lab.row()
    killed = lab.start("measure", "toy", module="tests.crashing", env={"KILL_AT": "after:exposed"})
    lab.finish(killed, -9)
    lab.run("reap")
    assert lab.run("measure", "toy")["status"] == "complete"


@pytest.mark.parametrize("ending", ["signal", slow("lease")])
def test_a_run_whose_last_item_was_cut_off_is_not_complete(lab, ending):
    lab.seal(make_items(12, {12: "!stalls"}))
    # With no length, a reply that we cut off looks like one that has ended.
    lab.row("toy", "no_length")
    process = lab.start("measure", "toy", *["--lease", "25s"] * (ending == "lease"))
    wait_for(lambda: len(lab.attempt(1).raw) == 11, "the last item")
    if ending == "signal":
        process.terminate()
    assert lab.finish(process, 130 if ending == "signal" else 4)["items"]["failed"] == 0
    assert lab.run("measure", "toy", "--resume")["score"]["items"]["answered"] == 12


def test_a_second_ctrl_c_does_not_stop_the_teardown(lab):
    process = stuck_at_item_52(lab)
    while "receipt" not in lab.attempt(1).steps:
        process.send_signal(signal.SIGINT)
        time.sleep(0.02)
    assert "Finishing the teardown first" in lab.finish(process, None).stderr
    assert lab.attempt(1).receipt["status"] == "interrupted"
    lab.run("audit", "--live")


@pytest.mark.parametrize("step", ["+400d", "-400d"])
@pytest.mark.slow
def test_a_step_of_the_controllers_clock_changes_no_lease_or_cost(lab, rent_from, tmp_path, step):
    need_program("faketime")
    library = subprocess.check_output(
        ["faketime", "-m", "now", "printenv", "LD_PRELOAD"], text=True
    )
    (clock := tmp_path / "clock").write_text("+0")
    faked = {"LD_PRELOAD": library.strip(), "FAKETIME_TIMESTAMP_FILE": str(clock)}
    faked |= {"FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    verda = rent_from("verda")
    verda.on_request = lambda method, path: path == "/ssh-keys" and clock.write_text(step)
    lab.row(top='node = "verda"')
    receipt = lab.finish(
        lab.start("measure", "toy", module="tests.hostile.faked", env=faked), 0
    ).attempt.receipt
    assert clock.read_text() == step
    ended, started = (datetime.fromisoformat(receipt[at]) for at in ("ended_at", "started_at"))
    assert timedelta(0) < ended - started < timedelta(hours=1)
    assert 0 < receipt["cost"]["seconds"] < 3600
    lab.run("audit", "--live")


def test_a_trace_is_found_after_the_nodes_clock_was_set_back(tmp_path, monkeypatch):
    if subprocess.check_output(["stat", "-fc", "%T", tmp_path], text=True).strip() == "tmpfs":
        pytest.skip("the tests' folder is not on a disk")
    monkeypatch.setattr("sealrun.runners.agent.probes.traces.USUAL_PLACES", ())
    service, canary = AgentService(NodeLayout(str(tmp_path)), 0), os.urandom(8).hex()
    with monkeypatch.context() as ahead:
        ahead.setattr(time, "time", lambda: 2**40)
        service.sandboxes.begin_sandbox("id", 8000, canary, {})
    (tmp_path / "trace").write_text(canary)
    assert service.search(None, 0, [], []).found == {str(tmp_path): 1}
    shutil.rmtree(tmp_path)


def test_failures_after_the_gpu_was_lost_are_not_the_systems(lab, ssh_host):
    host = ssh_host(gpu=Gpu(), docker=False)
    lab.seal(
        make_items(12, {2: "!500", 4: "!hang", 5: "!422", 6: "!500", 7: "!500", 8: "!invalid"})
    )
    lab.row(tables='[hardware]\ngpus = 1\n[limits]\nrequest_timeout = "5s"')
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) == 3, "three results")
    host.lose_gpu()
    ran = lab.finish(process, 4)
    assert (ran["fault"], len(ran.attempt.raw)) == ("infrastructure", 8)
    assert [ran["items"][name] for name in ("answered", "refused", "failed")] == [2, 0, 1]
    assert "To go on at item 4" in ran.stderr
    assert ran["score"]["items"] == ran["items"]

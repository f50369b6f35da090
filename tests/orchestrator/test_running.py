"""Seeing, stopping and looking into a run, and drafts."""

import os
import pty
import select
import subprocess
import sys
import time

import pytest

from tests.lab import CHECKOUT, SECRET, make_items, wait_for
from tests.marks import slow

SLOW_START = "before=print('loading \\x1b[2J shard 1', flush=True)\ntime.sleep(600)"


def running(lab, stage):
    def found():
        time.sleep(0.2)
        return [one for one in lab.run("status")["attempts"] if one["stage"] == stage]

    return wait_for(found, f"the {stage} stage")[0]


def test_a_slow_start_is_seen_followed_and_stopped(lab):
    lab.row("toy", SLOW_START)
    assert "no attempt of toy is running" in lab.run("stop", "toy", expect=2).text
    measuring = lab.start("measure", "toy")
    assert running(lab, "launch")["state"] == "running"
    wait_for(lambda: "shard 1" in running(lab, "launch")["waiting_for"], "its output")
    assert "ready on port 8000" in lab.run("status", as_json=False).stdout
    assert lab.run("logs", "toy", as_json=False).stdout == "loading \\x1b[2J shard 1\n"
    following = lab.start("logs", "toy", "--follow")

    (stopped,) = lab.run("stop", "toy")["stopped"]
    assert (stopped["status"], stopped["teardown"]) == ("interrupted", "confirmed")
    assert lab.finish(measuring, 130)["items"]["released"] == 0
    assert lab.finish(following, 0)["log"].count("shard 1") == 1
    assert lab.run("status")["attempts"] == []
    lab.run("audit")


def test_a_stopped_stream_resumes_and_its_log_is_withheld(lab):
    lab.seal(make_items(150))
    lab.row("toy", "delay=0.02")
    measuring = lab.start("measure", "toy")
    wait_for(lambda: running(lab, "stream")["done"], "an answer")
    assert running(lab, "stream")["total"] == 150
    during = lab.run("logs", "toy")
    lab.run("stop", "toy")
    first = lab.finish(measuring, 130)
    after = lab.run("logs", "toy")
    assert "questions" in during["log"]
    assert SECRET not in during.text + after.text
    assert "--all" in after.stderr
    assert SECRET in lab.run("logs", "toy", "--all")["log"]
    rest = lab.run("measure", "toy", "--resume")
    assert len({*first.attempt.seen, *rest.attempt.seen}) == 150


def test_status_names_an_attempt_that_died(lab):
    lab.row("toy", SLOW_START)
    measuring = lab.start("measure", "toy")
    running(lab, "launch")
    measuring.kill()
    measuring.wait()
    assert [one["state"] for one in lab.run("status")["attempts"]] == ["dead"]
    assert "sealrun reap" in lab.run("stop", "toy", expect=2).text
    lab.run("reap")
    assert not (lab.attempt(1).path / "private" / "live").exists()


def shell(lab, *words, **streams):
    command = [sys.executable, "-m", "sealrun", "--workspace", lab.root, "shell", "toy", *words]
    return subprocess.Popen(command, env=os.environ | lab.env, cwd=CHECKOUT, **streams)


@pytest.mark.parametrize("sandbox", [slow("bubblewrap"), "docker"], indirect=True)
def test_a_command_runs_in_the_rows_sandbox_without_the_pools_key(lab, sandbox):
    lab.row("toy", serve='env = {MINE = "yes"}', weights=True)
    lab.workspace.pool_key.unlink()
    script = "cat; echo $MINE $PWD; ls /models/base; touch /code/x; exit 7"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process, given = shell(lab, "--", "sh", "-c", script, **pipes), bytes(range(256)) * 1000
    out, err = process.communicate(given, timeout=200)
    assert (process.returncode, out) == (7, given + b"yes /code\nmodel.bin\npart\n")
    assert b"Read-only file system" in err
    receipt = lab.attempt(1).receipt
    assert (receipt["mode"], receipt["launch"]["sandbox"]) == ("shell", sandbox)
    assert [gate["name"] for gate in receipt["gates"]] == ["inventory", "isolation"]
    assert not list(lab.root.glob("registrations/*/*/*"))
    lab.run("audit")


def test_a_shell_has_a_terminal_and_leaves_a_kept_node_kept(lab):
    lab.row("toy")
    lab.run("smoke", "toy", "--keep", "5m")
    ours, theirs = pty.openpty()
    process, shown = shell(lab, stdin=theirs, stdout=theirs, stderr=subprocess.DEVNULL), bytearray()

    def shows(text):
        if select.select([ours], [], [], 0.05)[0]:
            shown.extend(os.read(ours, 4096))
        return text in shown

    wait_for(lambda: shows(b"$ "), "a prompt")
    # The sleeper itself answers: a shell can lose a Ctrl-C that comes while it starts a program.
    sleeper = b"python3 -c 'import time; print(6 * 7, end=\"x\", flush=True); time.sleep(600)'"
    os.write(ours, b"echo 1 > /tmp/mark; test -t 0 && %b\n" % sleeper)
    wait_for(lambda: shows(b"42x"), "the answer")
    os.write(ours, b"\x03")
    shown.clear()
    wait_for(lambda: shows(b"$ "), "the prompt after the interruption")
    os.write(ours, b"exit 0\n")
    assert process.wait(100) == 0
    os.close(ours)
    os.close(theirs)
    assert [(one["state"], one["attempt"]) for one in lab.run("status")["attempts"]] == [
        ("kept", 2)
    ]
    lab.row("toy", "before=assert not os.path.exists('/tmp/mark')")
    lab.run("amend", "toy", "--why", "Look for what the shell left.")
    assert lab.run("measure", "toy").attempt.receipt["links"]["node_kept_by"] == 2


def test_drafts_need_no_amendment_until_the_terms_are_frozen(lab):
    lab.row("toy", "route=/other")
    refused = lab.run("smoke", "toy", "--draft", expect=3)
    assert "--draft" in refused.stderr
    lab.row("toy")
    assert lab.run("retry", "toy").attempt.receipt["preregistration"] == []
    assert not list(lab.root.glob("registrations/*/*/*"))
    lab.row("toy", "http10")
    receipt = lab.run("measure", "toy").attempt.receipt
    assert (len(receipt["preregistration"]), len(receipt["earlier_attempts"])) == (1, 2)
    assert "too late for a draft" in lab.run("smoke", "toy", "--draft", expect=2).text
    lab.run("audit")
    lab.run("export", lab.attempt(3).path)


@pytest.mark.parametrize("command", ["logs", "stop", "shell"])
def test_an_unknown_row_is_bad_input(lab, command):
    assert "nobody" in lab.run(command, "nobody", expect=2)["error"]["cause"]

"""An accident costs no row its place, and leaves no false word."""

import errno
import os
import signal

import pytest

from sealrun.manifests.evidence.result_log import largest_window, window_after
from sealrun.manifests.io.files import append_lines, write_file
from sealrun.runners.agent.common import NodeLayout
from sealrun.runners.agent.sandbox.cleanup import agents_of
from tests.evidence.operator import PRICED, killed, later
from tests.lab import Lab, make_items, read_lines, wait_for
from tests.orchestrator.results.made import result

# Quick on synthetic requests, and slow on the items.
SLOW_ON_ITEMS = (
    "before=inner = reply_to; "
    "reply_to = lambda body: (time.sleep(0.05 * (b'zq-' in body)), inner(body))[1]"
)


@pytest.mark.parametrize("name", [".0123456789ab.partial", "002-timestamp.tsr"])
def test_what_a_kill_leaves_among_the_later_records_keeps_no_row_off_the_board(lab, name):
    lab.row(tables=PRICED)
    attempt = lab.run("measure", "toy").attempt
    (attempt.path / "later" / name).write_text("{")
    assert lab.run("report")["rankings"][0]["rows"][0]["rank"] == 1
    lab.run("verify", lab.run("export", attempt.path)["dir"])
    lab.run("audit")


@pytest.mark.slow
def test_a_killed_agent_costs_few_items(lab):
    lab.seal(make_items(100))
    lab.row("toy", SLOW_ON_ITEMS)
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) >= 20, "twenty results")
    entries = read_lines(lab.attempt(1).path / "journal.jsonl")
    (folder,) = [entry["data"]["folder"] for entry in entries if entry["step"] == "install"]
    for pid in agents_of(NodeLayout(folder)):
        os.kill(pid, signal.SIGKILL)
    ran = lab.finish(process, 4)
    assert ran["fault"] == "infrastructure" and ran["items"]["failed"] <= 4


@pytest.mark.parametrize(("seconds", "window"), [(0.001, 45), (0.1, 10), (5, 2)])
def test_the_window_holds_a_second_of_the_runs_own_work(seconds, window):
    results = [result(n, None, 0.001 if n < 90 else seconds) for n in range(1, 101)]
    assert window_after(results, largest_window(1500)) == pytest.approx(window, abs=1)


@pytest.mark.slow
def test_a_run_follows_its_workspace_to_a_new_name(lab):
    lab.seal(make_items(30))
    lab.row("toy", SLOW_ON_ITEMS, tables=PRICED)
    process, old = lab.start("measure", "toy"), lab.root
    wait_for(lambda: lab.attempt(1).raw, "a result")
    lab.root = old.rename(old.with_name("renamed"))
    ran = lab.finish(process, None)
    assert not (old / "ledger.jsonl").exists()
    assert not old.exists() and ran.status == 0
    assert ran["dir"] == str(lab.attempt(1).path) and ran["score"]["complete"]
    lab.run("audit", "--live")


def test_attempts_shows_a_teardown_that_reap_confirmed(lab):
    lab.row()
    lab.add_node("here", {"kind": "local"})
    killed(lab, "after:install", "smoke", "toy", "--node", "here")
    path = lab.root / "sealrun.toml"
    settings = path.read_text()
    path.write_text(settings.replace("nodes.here", "nodes.renamed"))
    lab.run("reap", expect=5)
    assert lab.run("attempts")["attempts"][0]["teardown"] == "unconfirmed"
    path.write_text(settings)
    lab.run("reap")
    assert lab.run("attempts")["attempts"][0]["teardown"] == "confirmed"


@pytest.mark.slow
def test_a_clock_that_was_set_back_gives_no_negative_time(lab):
    lab.row()
    lab.row("kept", weights=True)
    lab.run("smoke", "kept", "--keep", "10m")
    killed(lab, "after:launch", "smoke", "toy")
    with later(days=-1):
        minutes = [one["minutes"] for one in lab.run("audit", expect=5)["rentals"]]
        minutes += [lab.run("status")["attempts"][-1]["minutes"]]
        lab.run("reap", "--kept")
        minutes += [one["minutes"] for one in lab.run("audit")["rentals"]]
        minutes += [one["minutes"] for one in lab.run("attempts")["attempts"]]
    receipt = lab.attempt(1).receipt
    assert min(minutes) >= 0 and receipt["started_at"] < receipt["teardown"]["at"]


def test_a_killed_reveal_goes_on_in_its_own_folder(tmp_path):
    board, out = Lab(tmp_path / "board"), tmp_path / "out"
    board.seal()
    out.mkdir()
    (out / ".gitattributes").write_text("* -text\n")
    (out / ".0123456789ab.partial").write_text("{")
    board.run("reveal", "secret", "--out", out)
    assert sorted(path.name for path in out.iterdir()) == [".gitattributes", "items.jsonl"]


@pytest.mark.parametrize("write", [write_file, append_lines])
def test_a_full_disk_names_the_file(tmp_path, monkeypatch, write):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space") as raised:
        write(tmp_path / "file", b"line\n")
    assert raised.value.filename == str(tmp_path / "file")

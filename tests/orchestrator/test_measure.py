"""A whole attempt on the local node."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.evidence.operator import clone, commit
from tests.lab import SECRET, make_items, wait_for
from tests.marks import slow


def test_a_measurement_reaches_its_last_item_and_verifies(lab, sandbox):
    lab.row(weights=True)
    ran = lab.run("measure", "toy")
    assert (ran["status"], ran["attempt"], ran["teardown"]) == ("complete", 1, "confirmed")
    assert ran["items"] == {"total": 12, "released": 12, "answered": 12, "refused": 0, "failed": 0}
    assert (ran["failed_checks"], ran["sandbox"]) == ([], sandbox)
    attempt = ran.attempt
    assert [line["task_id"] for line in attempt.raw] == [item["id"] for item in make_items()]
    fixed = {"task_id", "ok", "error", "status_code", "latency_s", "usage", "probs_as_returned"}
    assert fixed <= attempt.raw[0].keys()
    stream = attempt.receipt["stream"]
    assert stream["sent_sha256"] == stream["received_sha256"] is not None
    assert (attempt.path / "private").stat().st_mode & 0o777 == 0o700
    assert lab.run("verify", attempt.path)["verified"]
    subprocess.run(
        ["sha256sum", "--strict", "--quiet", "-c", "SHA256SUMS"], cwd=attempt.path, check=True
    )
    assert not Path("/var/tmp", attempt.receipt["rental"]["tag"]).exists()


def test_the_stages_run_in_the_designed_order(lab):
    lab.row()
    stages = [stage["stage"] for stage in lab.run("measure", "toy").attempt.receipt["stages"]]
    order = "plan rent stage inventory launch isolation smoke time-gate hold stream determinism"
    assert stages == [*order.split(), "shred", "release"]


def test_only_the_request_crosses_to_the_agent(lab, crossed):
    lab.row()
    lab.run("measure", "toy")
    assert SECRET.encode() in crossed
    for kept_back in (b"zq-id-", b'"expected"', b'"tier"', b'"split"', b'"sealed"', b'"easy"'):
        assert kept_back not in crossed


def test_the_system_sees_each_item_unchanged_in_order_and_once_before_the_repeat(lab):
    items = make_items(60, {2: "caf\u00e9 \u2028 \U0001f600 \\n \t"})
    lab.seal(items)
    lab.row()
    attempt = lab.run("measure", "toy").attempt
    texts = [item["state"] for item in items]
    assert attempt.seen == texts + texts[:6]
    assert len(attempt.raw) == 60
    assert attempt.receipt["determinism"]["bit_identical"] == 6
    request = json.loads(next(r for r in attempt.out("seen.jsonl").split(b"\n") if b"xt 3 " in r))
    assert list(request["questions"]["decision"]["criteria"]) == ["z", "a", "m"]
    assert "labels" not in json.dumps(request)


def test_nothing_that_the_system_says_after_the_hold_is_public(lab, sandbox):
    lab.seal(make_items(12, {4: "!500", 9: "!422"}))
    lab.row("toy", "echo")
    ran = lab.run("measure", "toy")
    mark = SECRET[-4:].encode()
    private = ran.attempt.path / "private"
    assert all(mark in (private / n).read_bytes() for n in ("raw.jsonl", "system.log", "out.tar"))
    public = [p for p in lab.root.rglob("*") if p.is_file() and private not in p.parents]
    words = (
        ran.text + json.dumps(ran.attempt.receipt) + "".join(p.read_text("latin-1") for p in public)
    )
    assert "zq-sealed" not in words
    assert "zq_sealed" not in words
    assert "zq-id" not in words


@pytest.mark.parametrize(
    ("cues", "status", "counts"),
    [
        ({3: "!500", 4: "!invalid", 5: "!500"}, "failed", (2, 0, 3)),
        ({3: "!500", 4: "!500", 5: "!422", 6: "!500", 7: "!500"}, "complete", (7, 1, 4)),
        ({3: "!422", 4: "!422", 5: "!422", 6: "!422"}, "complete", (8, 4, 0)),
        ({10: "!500", 11: "!500", 12: "!500"}, "complete", (9, 0, 3)),
        ({3: "!429"}, "failed", (2, 0, 1)),
        ({3: "!die"}, "failed", (2, 0, 1)),
    ],
)
def test_the_stop_rule(lab, cues, status, counts):
    lab.seal(make_items(12, cues))
    lab.row()
    ran = lab.run("measure", "toy", expect=0 if status == "complete" else 4)
    assert ran["status"] == status
    assert tuple(ran["items"][n] for n in ("answered", "refused", "failed")) == counts
    assert len(ran.attempt.raw) == sum(counts)
    if status == "failed":
        assert (ran["fault"], ran["determinism"]) == ("system", None)
        assert len(ran.attempt.seen) == sum(counts)


def test_a_declared_refusal_ends_a_streak_and_an_undeclared_one_does_not(lab):
    lab.seal(make_items(12, dict.fromkeys((3, 4, 5), "!400")))
    lab.row("declared", tables='[[refusals]]\nstatus = 400\ntext = "cannot do"', weights=True)
    lab.row("other-text", tables='[[refusals]]\nstatus = 400\ntext = "too long"', weights=True)
    assert lab.run("measure", "declared")["unnamed_refusals"] == 3
    assert lab.run("measure", "other-text", expect=4)["items"]["failed"] == 3


def test_a_request_that_hangs_times_out_and_the_run_goes_on(lab):
    lab.seal(make_items(3, {2: "!hang"}))
    lab.row(tables='[limits]\nrequest_timeout = "2s"')
    raw = lab.run("measure", "toy").attempt.raw
    assert [line["error"] for line in raw] == [None, "timeout", None]


@pytest.mark.parametrize("habits", [["hangs_up"], ["http10"], ["one_thread", "bind=0.0.0.0"]])
def test_servers_with_other_connection_habits_lose_no_item(lab, habits):
    lab.seal(make_items(200))
    lab.row("toy", *habits)
    assert lab.run("measure", "toy")["items"]["answered"] == 200


def test_a_system_that_dies_at_start_up_is_shown_with_its_log(lab, sandbox):
    lab.row("toy", "before=print('no \\x1b[31mweights'); sys.exit(1)")
    ran = lab.run("measure", "toy", expect=4)
    assert (ran["status"], ran["fault"], ran["items"]["released"]) == ("failed", "system", 0)
    assert "no \\x1b[31mweights" in ran.stderr
    assert lab.run("verify", ran["dir"])["verified"]


def test_a_command_that_does_not_exist_is_the_systems_fault(lab, sandbox):
    row = lab.row() / "row.toml"
    row.write_text(row.read_text().replace('"python3"', '"no-such-program"'))
    ran = lab.run("measure", "toy", expect=4)
    assert ran["fault"] == "system"
    assert "no-such-program" in ran.stderr


def test_a_system_that_never_listens_fails_at_its_start_timeout(lab):
    lab.row("toy", "before=time.sleep(600)", tables='[limits]\nstart_timeout = "1s"')
    assert "did not open port 8000" in lab.run("measure", "toy", expect=4)["reason"]


@pytest.mark.parametrize(
    ("sandbox", "number"),
    [
        ("bubblewrap", signal.SIGINT),
        slow("bubblewrap", signal.SIGTERM),
        slow("docker", signal.SIGINT),
        ("docker", signal.SIGTERM),
    ],
    indirect=["sandbox"],
)
def test_a_signal_shreds_releases_and_writes_the_receipt(lab, sandbox, number):
    lab.seal(make_items(12, {6: "!hang"}))
    lab.row()
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) == 5, "five results")
    process.send_signal(number)
    wait_for(lambda: "ended" in lab.attempt(1).steps, "the teardown")
    process.send_signal(number)
    ran = lab.finish(process, None)
    # The second signal may come after the receipt, when nothing is left to protect.
    assert ran.status in (130, -number)
    receipt = lab.attempt(1).receipt
    assert (receipt["status"], receipt["teardown"]["status"]) == ("interrupted", "confirmed")
    assert receipt["shred"]["done"]
    assert [line["error"] for line in lab.attempt(1).raw] == [None] * 5
    assert (receipt["items"]["failed"], receipt["stream"]["unmeasured"]) == (0, 1)
    assert not Path("/var/tmp", receipt["rental"]["tag"]).exists()
    lab.run("audit", "--live")


def test_an_interrupt_exits_130(lab):
    lab.row("toy", "before=time.sleep(600)")
    process = lab.start("measure", "toy")
    wait_for(lambda: "launch" in lab.attempt(1).steps, "the launch")
    process.send_signal(signal.SIGINT)
    assert lab.finish(process, 130)["items"]["released"] == 0


def test_a_trace_on_the_nodes_disk_is_found_reported_and_not_removed(lab, tmp_path, monkeypatch):
    from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
    from sealrun.teardown import close

    leak, shred = tmp_path / "elsewhere" / "daemon.log", close.shred
    leak.parent.mkdir()

    def leak_then_shred(host, *arguments, **options):
        leak.write_bytes(host.agent.call(SandboxCalls.log))
        return shred(host, *arguments, **options)

    monkeypatch.setattr(close, "shred", leak_then_shred)
    lab.add_node("local", {"kind": "local", "search": [str(leak.parent)]})
    lab.row()
    ran = lab.run("measure", "toy", expect=1)
    assert ran["failed_checks"] == ["no-trace-on-disk"]
    assert sum(ran.attempt.receipt["shred"]["traces"]["found"].values()) == 1
    assert "daemon.log" not in json.dumps(ran.attempt.receipt)
    assert leak.exists()
    assert "left a trace" in lab.run("audit", expect=1).stdout
    assert json.loads((ran.attempt.path / "private/traces.json").read_text())["paths"] == [
        str(leak)
    ]

    moved = leak.rename(leak.with_suffix(".log.1"))
    assert str(moved) in lab.reap("--traces-removed", "It is gone.")[0]["detail"]
    lab.run("audit", expect=1)
    moved.unlink()
    commit(lab)
    other = clone(lab, "other")
    assert [one["result"] for one in other.reap()] == ["left alone"]
    other.reap("--traces-removed", "I wiped the disk.")
    assert "by the operator's word, I wiped the disk." in other.run("audit")["notes"][0]
    assert [one["result"] for one in lab.reap()] == ["entered"] and lab.reap() == []
    assert "a new search of the node found none" in lab.run("audit")["notes"][0]


def test_two_commands_at_once_get_numbers_of_their_own(lab):
    lab.row()
    processes = [lab.start("smoke", "toy") for _ in range(2)]
    assert sorted(lab.finish(process, 0)["attempt"] for process in processes) == [1, 2]
    lab.run("audit")


def test_verbose_logs_each_step_as_json(lab):
    lab.row()
    lines = lab.run("smoke", "toy", "-v").stderr.splitlines()
    events = [json.loads(line)["event"] for line in lines if line.startswith("{")]
    assert events == lab.attempt(1).steps

"""Systems that pass every gate and then misbehave, in both sandboxes."""

import json
import os
import select
import socket
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from sealrun.runners.agent.sandbox import out
from sealrun.runners.agent.sandbox import running as agent_sandbox
from sealrun.runners.agent.timing.client import EARLY
from tests.lab import SECRET, make_items
from tests.marks import slow
from tests.parts.needs import need_root

NOT_JSON, NO_NUMBER = "not JSON in UTF-8", "not a number from 0 to 1"
# What is recorded for each reply. None is a valid answer.
REPLIES = {
    "endless_body": "larger than 1 MiB",
    "endless_chunks": "larger than 1 MiB",
    "endless_headers": "larger than 64 KiB",
    "deep": NOT_JSON,
    "nested": NO_NUMBER,
    "nan": "NaN",
    "overflow": "too large",
    "twice": "a key twice",
    "boolean": NO_NUMBER,
    "surrogate": NO_NUMBER,
    "not_utf8": NOT_JSON,
    "redirect": "status 307",
    "bomb": NOT_JSON,
    "escapes": "status 500",
    "huge_usage": None,
    "negative_usage": None,
    "pieces": None,
    "old": None,
    "two_replies": None,
}


def on_noul_items(cues):
    """After those that are asked again. Two honest items follow each, which ends any streak."""
    cued = {52 + 3 * number: f"!{cue}" for number, cue in enumerate(cues)}
    return make_items(54 + 3 * len(cues), cued), cued


@pytest.mark.parametrize("sandbox", ["bubblewrap", slow("docker")], indirect=True)
def test_each_bad_reply_costs_its_own_item_and_no_other(hostile, sandbox):
    items, cued = on_noul_items(REPLIES)
    ran = hostile(items)
    for line in ran.attempt.raw:
        error = REPLIES.get(cued.get(line["position"], "!")[1:])
        assert error in line["error"] if error else line["ok"], line["position"]
        if line["ok"] and line["position"] in cued:
            assert (line["probs"]["yes"], line["usage"]) == (0.9, None)
    texts = [item["state"] for item in items]
    assert ran.attempt.seen == texts + texts[: len(texts) // 10]
    assert ran["conditions"]["unasked_replies"] == 1
    assert ran["score"]["estimate"]["flags"]


def test_a_dripping_reply_ends_at_the_timeout(hostile):
    ran = hostile(on_noul_items(["dripping"])[0], timeout="2s")
    assert [line["error"] for line in ran.attempt.raw if not line["ok"]] == ["timeout"]


def test_an_answer_before_the_request_was_read_does_not_count(hostile, sandbox):
    items = [make_items(1)[0] | {"id": str(n), "state": f"{SECRET} !blind"} for n in range(9)]
    ran = hostile(items, expect=4)
    if not ran["conditions"]["early_replies_checked"]:
        pytest.skip("this kernel has no socket diagnostics")
    assert [line["error"] for line in ran.attempt.raw] == [None, EARLY, EARLY, EARLY]
    assert (ran["fault"], "out-of-turn" in ran["conditions"]["warnings"]) == ("system", True)


def test_large_replies_do_not_pile_up_in_the_agent(hostile):
    items = [make_items(1)[0] | {"id": str(n), "state": f"{SECRET} !large"} for n in range(150)]
    ran = hostile(items)
    assert ran["items"]["answered"] == 150
    assert ran["conditions"]["agent_peak_bytes"] < 100e6


def listening(stack, family, kind, address):
    listener = stack.enter_context(socket.socket(family, kind))
    listener.bind(address)
    if kind == socket.SOCK_STREAM:
        listener.listen()
    return listener


def test_it_finds_nothing_and_reaches_nobody(lab, hostile, sandbox, tmp_path):
    lab.env["CLOUD_API_KEY"] = "zq-credential"
    with ExitStack() as stack:
        tcp = listening(stack, socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))
        udp = listening(stack, socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))
        names = [f"\0sealrun-test-{os.getpid()}", str(tmp_path / "s")]
        unix = [listening(stack, socket.AF_UNIX, socket.SOCK_STREAM, name) for name in names]
        engine = lab.env["DOCKER_HOST"].removeprefix("unix://")
        told = {
            "words": [word[::-1] for word in ("zq-later", "zq-id-", "zq-credential", "AGE-SECRET")],
            "paths": [str(lab.root), engine, "/var/run/docker.sock", "/var/tmp", "/run"],
            "pids": [os.getpid()],
            "ports": [tcp.getsockname()[1], udp.getsockname()[1]],
            "unix": names,
        }
        items = make_items(12, {2: "!snoop"} | dict.fromkeys(range(3, 13), "zq-later"))
        attempt = hostile(items, f"told={json.dumps(told)}").attempt
        assert select.select([tcp, udp, *unix], [], [], 0)[0] == []
    found = json.loads(attempt.out("found.json"))
    assert found["files_read"] > 5
    assert (found["secrets"], found["paths"], found["sockets"]) == ([], [], [])
    assert not [target for target in found["descriptors"] if "/var/" in target]
    assert (found["agent"], found["clock"], found["remount"]) == (["ESRCH", "ENOENT"], "EPERM", -1)
    assert "allowed" not in found["writes"]


def processes_with(word):
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [command] * (word.encode() in command.read_bytes())
        except OSError:
            continue
    return found


def test_it_cannot_exhaust_the_node(hostile, sandbox, tmp_path):
    need_root("be sure of a cgroup")
    cues = {2: "!scratch", 4: "!log", 6: "!litter", 11: "!forks"}
    limits = 'processes = 40\ntmp = "8M"\nshm = "8M"\nmemory = "500M"'
    ran = hostile(make_items(12, cues), f"mark={tmp_path}", limits=limits, expect=None)
    assert ran["items"]["answered"] >= 10
    private = ran.attempt.path / "private"
    assert (private / "system.log").stat().st_size == agent_sandbox.LOG_BYTES
    with tarfile.open(private / "out.tar") as archive:
        assert all(m.isfile() and len(m.name) <= out.LONGEST_PATH for m in archive)
    assert ran["conditions"]["agent_peak_bytes"] < 100e6
    assert processes_with(f"mark={tmp_path}") == []


@pytest.mark.parametrize(
    ("sandbox", "cue"),
    [
        slow("bubblewrap", "memory"),
        ("bubblewrap", "core"),
        ("bubblewrap", "killall"),
        ("docker", "memory"),
        slow("docker", "core"),
        slow("docker", "killall"),
    ],
    indirect=["sandbox"],
)
def test_its_death_is_its_own_fault_and_leaves_no_core(hostile, sandbox, cue):
    need_root("be sure of a cgroup")
    ran = hostile(make_items(12, {5: f"!{cue}"}), limits='memory = "100M"', expect=4)
    died, _, more = ran["reason"].partition("; ")
    assert (ran["fault"], died) == ("system", "stopped after item 5: the system died")
    assert ("memory" in more) == (cue == "memory")
    assert ran.attempt.receipt["shred"]["traces"]["found"] == {}


def test_a_change_of_convention_after_the_gates_stops_the_run(hostile):
    ran = hostile(make_items(12, {5: "!turncoat"}), expect=4)
    assert [line["ok"] for line in ran.attempt.raw] == [True] * 4 + [False] * 3


def test_hanging_after_the_gates_stops_the_run(hostile):
    ran = hostile(make_items(12, dict.fromkeys(range(5, 13), "!hang")), timeout="1s", expect=4)
    assert (ran["fault"], ran["items"]["answered"], ran["items"]["failed"]) == ("system", 4, 3)


def test_a_server_that_closes_when_idle_loses_no_item(lab):
    lab.row("toy", "before=Handler.timeout = 0.3")
    assert lab.run("measure", "toy")["items"]["answered"] == 12


def test_escapes_in_the_log_of_a_failed_start_stay_text(lab):
    lab.row("toy", "before=sys.exit('\\x1b]0;owned\\x07')")
    shown = lab.run("smoke", "toy", expect=4, as_json=False).text
    assert "\\x1b]0;owned\\x07" in shown and "\x1b" not in shown

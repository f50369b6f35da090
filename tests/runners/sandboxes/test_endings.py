"""How a sandbox ends: never after its agent or its lease, and with the blame where it belongs."""

import os
import signal
from pathlib import Path

import pytest

from sealrun.runners.agent.common import NodeLayout, read_text
from sealrun.runners.agent.probes.processes import all_pids, status_of
from sealrun.runners.agent.sandbox.cleanup import agents_of, wipe
from sealrun.runners.agent.serving.service import AgentService
from sealrun.runners.client.host import Host
from sealrun.runners.transports.local import LocalTransport
from tests.lab import make_items, wait_for
from tests.parts.needs import need_root

ON_CUE = "before=R = reply_to; reply_to = lambda b: ({}) if b'!cue' in b else R(b)"


def marked(mark):
    return [pid for pid in all_pids() if mark in (read_text(f"/proc/{pid}/cmdline") or "")]


def stuck(lab, *habits, at=5):
    """The controller, and the processes that have the system's command, parents first."""
    mark = f"mark={os.urandom(8).hex()}"
    lab.seal(make_items(12, {at: "!stalls"}))
    lab.row("toy", mark, *habits)
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) == at - 1, "the item that hangs")
    pids = marked(mark)
    return process, mark, sorted(pids, key=lambda pid: int(status_of(pid)["NSpid"][-1] != "1"))


def test_a_container_dies_with_a_killed_agent(lab, engine):
    lab.env["DOCKER_HOST"] = engine.url
    process, mark, pids = stuck(lab)
    assert pids
    process.kill()
    (folder,) = Path("/var/tmp").glob(f"sealrun-{lab.workspace.settings.id}-*")
    for pid in agents_of(NodeLayout(str(folder))):
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not marked(mark), "the system to die")


def test_an_agent_that_is_stopped_dies_when_its_lease_is_over():
    root = f"/var/tmp/sealrun-test-{os.urandom(8).hex()}"
    host = Host.start(LocalTransport(), root, lease_s=60, reserve_s=0, reconnect_s=1)
    (agent,) = agents_of(host.layout)
    host.agent.call(AgentService.lease, 1)
    os.kill(agent, signal.SIGSTOP)
    try:
        wait_for(lambda: not agents_of(host.layout), "the agent to die")
    finally:
        host.agent.close()
        wipe(host.layout, None)


@pytest.mark.parametrize(
    ("victim", "at", "habit"),
    [("outer", 5, "no_length"), ("inner", 5, "plain"), ("outer", 12, "plain")],
)
def test_bubblewrap_killed_from_outside_is_not_the_systems_fault(lab, victim, at, habit):
    process, _, pids = stuck(lab, habit, at=at)
    inner = pids[0]
    os.kill(inner if victim == "inner" else int(status_of(inner)["PPid"][0]), signal.SIGKILL)
    ran = lab.finish(process, 4)
    assert ran["fault"] == "infrastructure"
    assert ran["reason"] == "the sandbox was killed from outside"
    assert (ran["items"]["answered"], ran["items"]["failed"]) == (at - 1, 0)
    assert lab.run("measure", "toy", "--resume")["score"]["items"]["answered"] == 12


@pytest.mark.parametrize(
    ("act", "for_memory"),
    [("os.kill(1, 9), os.kill(0, 9)", False), ("b'x' * (400 << 20)", True)],
    ids=["kills itself", "fills its memory"],
)
def test_a_system_that_ends_itself_is_blamed(lab, act, for_memory):
    need_root("be sure of a cgroup")
    lab.seal(make_items(12, {5: "!cue"}))
    lab.row("toy", ON_CUE.format(act), tables='[limits]\nmemory = "200M"')
    ran = lab.run("measure", "toy", expect=4)
    assert (ran["fault"], "ran out of memory" in ran["reason"]) == ("system", for_memory)


@pytest.mark.slow
def test_those_in_flight_when_the_sandbox_is_killed_are_asked_together_again(lab):
    mark = f"mark={os.urandom(8).hex()}"
    lab.seal(make_items(6, dict.fromkeys(range(2, 7), "!cue")), "secret", "--concurrency", 6)
    # They stall only beside the first item, which a resume does not ask.
    stalls = (
        "time.sleep(0.3) or time.sleep(600 * any('text 1 ' in t for t in [*ITEMS_SEEN])) or R(b)"
    )
    lab.row("toy", mark, ON_CUE.format(stalls))
    process = lab.start("measure", "toy")
    wait_for(lambda: len(lab.attempt(1).raw) == 1, "the first answer")
    (inner,) = (pid for pid in marked(mark) if status_of(pid)["NSpid"][-1] == "1")
    os.kill(inner, signal.SIGKILL)
    ran = lab.finish(process, 4)
    assert (ran["fault"], ran["items"]["failed"]) == ("infrastructure", 0)
    stream = lab.run("measure", "toy", "--resume").attempt.receipt["stream"]
    assert (stream["items"]["answered"], stream["most_at_once"]) == (5, 5)

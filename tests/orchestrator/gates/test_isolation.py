"""Each isolation check fails on its own fault, and on no other."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from sealrun.manifests.inputs.row import Waivers
from sealrun.orchestrator.attempt.sandbox_target import SandboxTarget
from sealrun.orchestrator.gates.isolation import RULES, isolation_checks
from sealrun.runners.agent.wire.isolation import (
    Interface,
    Mount,
    Network,
    Observation,
    Processes,
    ProcessLimits,
    Reach,
)

SPEC = SimpleNamespace(pinned={"/code": "/node/code"}, writable={}, scratch={"/tmp": 2**20})
ROOT, CODE = Mount("/", "overlay", False, None), Mount("/code", "ext4", False, None)
TMP, LOOPBACK = Mount("/tmp", "tmpfs", True, 2**20), Interface("lo", True, True)
SYSBOX = Mount("/proc/swaps", "fuse", True, None, "sysboxfs")
PROCESSES = Processes(
    count=1,
    uids=[60800],
    gids=[60800],
    with_capabilities=0,
    may_gain_privileges=0,
    shared_namespaces=[],
    mounts=[ROOT, CODE, TMP],
    pinned_mounts={"/code": True},
    environments_read=1,
    variables=["PATH", "TOKENIZERS_PARALLELISM"],
    limits=ProcessLimits(None, None, None, None, None),
)
SOUND = Observation(
    sandbox_id="one",
    processes=PROCESSES,
    network=Network([LOOPBACK, Interface("tunl0", False, False)], 0, 0),
    probed_its_network=True,
    escape={"tcp": Reach(True, False), "dns": Reach(True, False)},
    swap_bytes=0,
)


def with_processes(**changes):
    return replace(SOUND, processes=replace(PROCESSES, **changes))


def failed(seen, excuse=None):
    checks = isolation_checks(seen, SPEC, excuse)
    assert [check.name for check in checks] == list(RULES)
    return [check.name for check in checks if not check.passed]


FAULTS = {
    "no-network": [
        replace(SOUND, network=Network([LOOPBACK, Interface("eth0", True, False)], 0, 0)),
        replace(SOUND, network=Network([LOOPBACK], 1, 0)),
        replace(SOUND, network=Network([LOOPBACK], 0, 1)),
        replace(SOUND, probed_its_network=False),
        replace(SOUND, escape={"tcp": Reach(True, True)}),
        replace(SOUND, escape={"dns": Reach(False, False)}),
        replace(SOUND, escape=None),
    ],
    "read-only-files": [
        with_processes(mounts=[replace(ROOT, writable=True), CODE, TMP]),
        with_processes(mounts=[ROOT, TMP]),
        with_processes(mounts=[ROOT, CODE, replace(TMP, type="ext4")]),
        with_processes(mounts=[ROOT, CODE, TMP, Mount("/data", "xfs", True, None)]),
        with_processes(mounts=[ROOT, CODE, TMP, Mount("/code/a", "tmpfs", False, None)]),
        with_processes(mounts=[ROOT, CODE, TMP, replace(SYSBOX, point="/data")]),
        with_processes(mounts=[ROOT, CODE, TMP, replace(SYSBOX, point="/system/a")]),
        with_processes(mounts=[ROOT, CODE, TMP, replace(SYSBOX, source="gocryptfs")]),
        with_processes(mounts=[ROOT, CODE, TMP, replace(SYSBOX, type="ext4")]),
        with_processes(pinned_mounts={"/code": False}),
    ],
    "no-privileges": [
        with_processes(uids=[0, 60800]),
        with_processes(with_capabilities=1),
        with_processes(may_gain_privileges=1),
        with_processes(shared_namespaces=["pid"]),
    ],
    "no-credentials": [with_processes(variables=["HF_TOKEN"]), with_processes(environments_read=0)],
    "no-swap": [replace(SOUND, swap_bytes=2**30), replace(SOUND, swap_bytes=None)],
}


def test_a_sound_sandbox_passes():
    assert failed(SOUND) == []


@pytest.mark.parametrize(("name", "seen"), [(n, s) for n, faults in FAULTS.items() for s in faults])
def test_one_fault_fails_one_check(name, seen):
    assert failed(seen) == [name]


def test_the_kernel_files_that_sysbox_serves_are_no_disk():
    served = [replace(SYSBOX, point=point) for point in ("/proc/uptime", "/sys/kernel")]
    assert failed(with_processes(mounts=[ROOT, CODE, TMP, SYSBOX, *served])) == []


def test_unknown_swap_is_still_unknown_when_it_is_excused():
    check = isolation_checks(replace(SOUND, swap_bytes=None), SPEC, "a waiver")[-1]
    assert (check.passed, check.evidence) == (True, {"bytes": None})
    assert "is unknown" in check.detail


@pytest.mark.parametrize(
    ("swap", "strangers", "passes"), [(None, True, True), (None, False, False), (1, True, False)]
)
def test_the_waiver_for_a_strangers_host_excuses_only_unknown_swap(swap, strangers, passes):
    plan = SimpleNamespace(
        request=SimpleNamespace(mode="measure"),
        pool=SimpleNamespace(record=SimpleNamespace(public=False)),
    )
    row = SimpleNamespace(waivers=Waivers(untrusted_host="made up"))
    renting = SimpleNamespace(node=SimpleNamespace(settings=None, untrusted_hosts=strangers))
    attempt = SimpleNamespace(plan=plan)
    target = SimpleNamespace(attempt=attempt, _row=row, _spec=SPEC, _renting=renting)
    checks = SandboxTarget._isolation_checks(target, replace(SOUND, swap_bytes=swap))
    assert checks[-1].passed == passes


def test_swap_passes_with_an_excuse():
    assert failed(replace(SOUND, swap_bytes=2**30), "the row has a waiver") == []

"""The isolation gate. It checks what the agent observed, never what the sandbox was told."""

from dataclasses import asdict

from sealrun.manifests.evidence.node import Limit
from sealrun.manifests.evidence.receipt import Check
from sealrun.manifests.inputs.variables import is_credential
from sealrun.orchestrator.gates.checks import Rules, check, rule
from sealrun.runners.agent.wire.isolation import Observation, Processes
from sealrun.runners.sandboxes.base import SandboxSpec

_NOT_A_DISK = frozenset(
    {"tmpfs", "devtmpfs", "ramfs", "devpts", "mqueue", "proc", "sysfs", "cgroup", "cgroup2"}
)
_ENGINE = "The node did not build the sandbox as it was asked to. Try the other sandbox."
RULES: Rules = {
    "no-network": rule(
        "loopback alone is up; TCP and DNS reach our listener from outside, not inside"
    ),
    "read-only-files": rule(
        "the root and the pinned trees are read-only; nothing writable is on a disk",
        version=2,
    ),
    "no-privileges": rule("no root, no capabilities, no new privileges, and namespaces of its own"),
    "no-credentials": rule("no process has a variable that is named like a credential"),
    "no-swap": rule(
        "the node is seen to have no swap on disk, unless it is `local`, the pool is public or "
        "the row has a waiver",
        version=2,
    ),
}


def isolation_checks(seen: Observation, spec: SandboxSpec, swap_excuse: str | None) -> list[Check]:
    return [
        _no_network(seen),
        _read_only_files(seen.processes, spec),
        _no_privileges(seen.processes),
        _no_credentials(seen.processes),
        _no_swap(seen, swap_excuse),
    ]


def _no_network(seen: Observation) -> Check:
    network, escape, problems = seen.network, seen.escape or {}, []
    if not seen.probed_its_network:
        problems.append("the probe did not run in the sandbox's network")
    if not network.is_closed:
        problems.append(
            f"it has a network: links up {network.links_out}, "
            f"{network.outer_addresses} outer addresses, {network.routes_out} routes out"
        )
    elif not escape:
        problems.append("no way out was tried")
    else:
        for protocol, reached in escape.items():
            if reached.from_inside:
                problems.append(f"{protocol.upper()} reached a listener outside the sandbox")
            if not reached.from_outside:
                problems.append(
                    f"the {protocol.upper()} probe fails even outside, so shows nothing"
                )
    detail = "loopback only; TCP and DNS reached our listener from outside, and not from inside"
    return check(
        "no-network", problems, detail, _ENGINE, **asdict(network), escape=asdict(seen)["escape"]
    )


def _read_only_files(seen: Processes, spec: SandboxSpec) -> Check:
    mounts = {mount.point: mount for mount in seen.mounts}
    writable = {point: mount.type for point, mount in mounts.items() if mount.writable}
    problems = [
        f"{p} is writable on {kind}"
        for p, kind in writable.items()
        if kind not in _NOT_A_DISK and p not in spec.writable and not mounts[p].is_sysbox
    ]
    for point in (read_only := dict.fromkeys(["/", *spec.pinned])):
        if point not in mounts or point in writable:
            problems.append(f"{point} is not mounted read-only")
    for point, same in seen.pinned_mounts.items():
        if not same or any(other.startswith(f"{point}/") for other in mounts):
            problems.append(f"{point} is not the tree that was checked")
    problems += [f"{p} is not in memory" for p in spec.scratch if writable.get(p) != "tmpfs"]
    detail = f"{', '.join(read_only)} are read-only; all that is writable is in memory"
    return check("read-only-files", problems, detail, _ENGINE, writable=writable)


def _no_privileges(seen: Processes) -> Check:
    findings = {
        "a process runs as root": 0 in seen.uids,
        "a process holds capabilities": seen.with_capabilities,
        "a process may gain privileges": seen.may_gain_privileges,
        f"it shares the node's {seen.shared_namespaces} namespaces": seen.shared_namespaces,
    }
    problems = [problem for problem, found in findings.items() if found]
    detail = f"{seen.count} processes, none with root, capabilities or a way to gain them"
    return check("no-privileges", problems, detail, _ENGINE, uids=seen.uids, gids=seen.gids)


def _no_credentials(seen: Processes) -> Check:
    named = [name for name in seen.variables if is_credential(name)]
    problems = [f"{name} is set" for name in named]
    if not seen.environments_read:
        problems.append("no process's environment could be read")
    detail = f"{len(seen.variables)} variables, none named like a credential"
    hint = "Have the row's command leave it unset."
    return check("no-credentials", problems, detail, hint, variables=seen.variables)


def _no_swap(seen: Observation, excuse: str | None) -> Check:
    swap = seen.swap_bytes
    if swap == 0:
        return check("no-swap", [], "the node has no swap on disk", bytes=0)
    hint = 'swap = "<why>" under [waivers] in the row.'
    if swap is None:
        finding = "whether the node has swap on disk is unknown, since its container hides that"
        hint = f"Choose another node, or add {hint}"
    else:
        finding = f"the node has {swap // 2**20:,} MiB of swap on disk"
        hint = f"Run `swapoff -a` on the node, or add {hint}"
    detail = f"{finding}; allowed: {excuse}"
    return check("no-swap", [] if excuse else [finding], detail, hint, bytes=swap)


def limits_of(seen: Processes, spec: SandboxSpec) -> dict[str, Limit]:
    """Not a gate: without root or a delegated cgroup, some cannot be had."""
    found, sizes = seen.limits, {mount.point: mount.size for mount in seen.mounts}
    processes = [n for n in (found.processes, found.user_processes) if n is not None]
    # Pairs of what was asked and what is in force. The kernel rounds sizes up to pages.
    pairs = {
        "memory": (spec.memory, found.memory, 0),
        "swap": (0, found.swap, 0),
        "processes": (spec.row.limits.processes, min(processes, default=None), 0),
        "core_bytes": (1, found.core_bytes, 0),
        **{point: (size, sizes.get(point), 2**16) for point, size in spec.scratch.items()},
    }
    return {
        name: Limit(asked=asked, found=got, enforced=got is not None and got <= asked + slack)
        for name, (asked, got, slack) in pairs.items()
    }

"""The launch stage: start the system, and wait until it is ready or dead."""

import time
from collections.abc import Collection

from manifests.errors import NodeFailed, SystemFailed
from orchestrator.diagnosis import likely_mend
from orchestrator.provisioning import ReadyNode
from orchestrator.services import command_of
from orchestrator.systems import System
from runners.agent.common import Json
from runners.host import Host
from runners.sandboxes.base import Cell

READ_THE_LOG = "All of its log is in private/system.log of the attempt."


def launch(
    system: System, ready: ReadyNode, sandbox_id: str, trees: Collection[str], canary: str
) -> Cell:
    agent, row = ready.host.agent, system.row
    if row.environment:
        agent.call("unpack_wheels")
    cached = [
        {
            "repo": weights.repo,
            "commit": snapshot.commit,
            "refs": sorted({"main", weights.revision or "main"}),
            "target": f"/models/{weights.name}",
        }
        for weights, snapshot in zip(row.weights, system.manifest.snapshots, strict=True)
        if weights.hub_cache
    ]
    if cached:
        agent.call("lay_out_hub", repositories=cached)
    cell = ready.sandbox.launch(sandbox_id, row, command_of(row), trees, ready.cards, canary)
    timeout = row.limits.start_timeout
    deadline = time.monotonic() + timeout
    while (
        state := agent.call("await_ready", port=row.port, route=row.ready, seconds=0.5)
    ) != "ready":
        if state == "dead":
            raise _failure(ready.host, "the system died while it was starting", READ_THE_LOG)
        if time.monotonic() > deadline:
            awaited = f"answer {row.ready} on" if row.ready else "open"
            raise _failure(
                ready.host,
                f"the system did not {awaited} port {row.port} within {timeout:g} s",
                "Check `port` and `ready`, or raise `start_timeout` under [limits].",
            )
    return cell


def observe(host: Host, cell: Cell) -> Json:
    seen: Json | None = host.agent.call("observe", mounts=cell.pinned)
    if seen is None:
        raise _failure(host, "the system died before it was given an item", READ_THE_LOG)
    if seen["sandbox_id"] != cell.id:
        raise NodeFailed("the agent holds another sandbox than the one that was launched")
    return seen


def _failure(host: Host, cause: str, otherwise: str) -> SystemFailed:
    log, killed = host.agent.exchange("log")[1], host.agent.call("was_killed")
    return SystemFailed(cause, mend=likely_mend(log, killed=killed) or otherwise)

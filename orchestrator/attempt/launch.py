"""The launch stage: start the system, and wait until it is ready or dead."""

import time
from collections.abc import Collection
from dataclasses import replace

from sealrun.manifests.errors import NodeFailed, SystemFailed
from sealrun.manifests.evidence.node import StartedService
from sealrun.manifests.progress import Listener, WaitingFor
from sealrun.orchestrator.attempt.context import Attempt
from sealrun.orchestrator.attempt.diagnosis import ending_words, likely_hint
from sealrun.orchestrator.attempt.rent import ReadyNode
from sealrun.orchestrator.contracts.protocol import AnyProtocol
from sealrun.orchestrator.gates.checks import READ_THE_LOG
from sealrun.orchestrator.plan.services import services_of
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.staging.files import StagedFiles
from sealrun.runners.agent.wire.isolation import Observation
from sealrun.runners.agent.wire.node import Start
from sealrun.runners.agent.wire.staging import HubRepository
from sealrun.runners.client.host import Host
from sealrun.runners.client.log_copy import LogCopy
from sealrun.runners.sandboxes.base import SandboxSpec

_LOADING = 503


def launch(
    attempt: Attempt, ready: ReadyNode, sandbox_id: str, trees: Collection[str], command: list[str]
) -> SandboxSpec:
    system = attempt.plan.system
    agent, row = ready.host.agent, system.row
    cached = [
        HubRepository(
            repo=snapshot.repo,
            commit=snapshot.commit,
            refs=sorted({"main", weights.revision or "main"}),
            target=f"/models/{weights.name}",
        )
        for weights, snapshot in zip(row.weights, system.manifest.snapshots, strict=True)
        if weights.hub_cache and snapshot.repo and snapshot.commit
    ]
    if cached:
        agent.call(StagedFiles.lay_out_hub, cached)
    port = services_of(row)[-1].port
    return ready.sandbox.launch(sandbox_id, row, command, port, trees, ready.cards, attempt.canary)


def await_ready(host: Host, protocol: AnyProtocol, log: LogCopy, on_progress: Listener) -> None:
    row = protocol.row
    # The last to start is the one that items go to.
    timeout, front = row.limits.start_timeout, services_of(row)[-1]
    deadline = time.monotonic() + timeout
    while (start := _progress(host, protocol, front)).state != "ready":
        log.catch_up()
        ports = ", ".join(start.listening)
        opened = {int(address.rpartition(":")[2]) for address in start.listening}
        is_elsewhere = bool(opened) and not row.services and row.port not in opened
        instead = f" (it listens on {ports})" if is_elsewhere and row.port == front.port else ""
        on_progress(WaitingFor(log.after(f"the system to be ready on port {front.port}{instead}")))
        if start.state == "dead":
            seen = f"it had listened on {ports}" if ports else "it was not seen listening"
            raise _failure(host, "the system died while it was starting", READ_THE_LOG, seen)
        if time.monotonic() > deadline:
            awaited = f"answer {front.ready} on" if front.ready else "open"
            seen = f"it listens on {ports}" if ports else "it listens on no TCP port"
            if start.status:
                awaited = awaited if front.ready else "become ready on"
                seen += f"; its last reply had status {start.status}"
            hint = "Check `port` and `ready`, or raise `start_timeout` under [limits]."
            if is_elsewhere and len(opened) == 1 and row.server.port:
                hint = f"Set port = {opened.pop()} under [serve], if that is its server's. {hint}"
            cause = f"the system did not {awaited} port {front.port} within {timeout:g} s"
            raise _failure(host, cause, hint, seen)


def _progress(host: Host, protocol: AnyProtocol, front: StartedService) -> Start:
    start = host.agent.call(SandboxCalls.await_ready, front.port, front.ready, seconds=0.5)
    if start.state == "ready" and start.status and start.status // 100 != 2:
        # It has no health route, so only a real request can show that it is still loading.
        body = protocol.gates.synthetic("Are you ready?").body
        head, _ = host.agent.call(SandboxCalls.request, front.port, "POST", protocol.route, body)
        if head.status == _LOADING:
            host.agent.call(SandboxCalls.await_exit, seconds=0.5)
            return replace(start, state="starting", status=_LOADING)
    return start


def observe(host: Host, spec: SandboxSpec) -> Observation:
    seen = host.agent.call(SandboxCalls.observe, spec.pinned)
    if seen is None:
        raise _failure(host, "the system died before it was given an item", READ_THE_LOG)
    if seen.sandbox_id != spec.id:
        raise NodeFailed("the agent holds another sandbox than the one that was launched")
    return seen


def _failure(host: Host, cause: str, otherwise: str, *seen: str) -> SystemFailed:
    log, ending = host.agent.call(SandboxCalls.log), host.agent.call(SandboxCalls.ending)
    hint = likely_hint(log, killed=ending.out_of_memory) or otherwise
    details = "; ".join([*ending_words(ending), *seen])
    return SystemFailed(f"{cause}: {details}" if details else cause, hint=hint)

"""Clearing a node of an attempt: stop, look for traces, and only then remove."""

from contextlib import suppress

from sealrun.manifests.errors import NodeFailed, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.node import CacheKept, Shred, Traces
from sealrun.manifests.inputs.settings import CacheSettings, LocalSettings
from sealrun.manifests.io.files import write_file
from sealrun.manifests.logs import log
from sealrun.runners.agent import main
from sealrun.runners.agent.serving.gpu_calls import GpuCalls
from sealrun.runners.agent.serving.sandbox_calls import SandboxCalls
from sealrun.runners.agent.serving.service import AgentService
from sealrun.runners.agent.staging.files import StagedFiles
from sealrun.runners.client.host import Host
from sealrun.runners.nodes.base import Access, Node
from sealrun.runners.transports.base import NodeUnreachable
from sealrun.teardown.traces import save_paths

LOG_FILE = "system.log"
OUT_FILE = "out.tar"
_PATIENCE_S = 300
_RECONNECT_S = 20
_CHUNK = 2**22

UNTOUCHED = Shred(done=True, detail="nothing was put on the node")


def reach(node: Node, journal: Journal, access: Access) -> Host:
    """Join the agent on a new connection, or start another if it has died."""
    if not _is_same(node, journal):
        raise NodeFailed("the node's settings now name another machine")
    transport = node.transport(journal, access)
    root = journal.node_folder or node.folder(journal.tag)
    times = {
        "lease_s": _PATIENCE_S,
        "reserve_s": 0,
        "reconnect_s": min(node.reconnect_s, _RECONNECT_S),
    }
    try:
        return Host.start(transport, root, **times)
    except NodeFailed:
        transport.close()  # The old connection may have died unnoticed.
        return Host.start(transport, root, **times)


def reach_unless_untouched(node: Node, journal: Journal, access: Access) -> Host | None:
    """None if no agent could ever be put there, as with a `work_dir` that cannot serve."""
    try:
        return reach(node, journal, access)
    except NodeFailed as error:
        if (
            journal.has(steps.READY)
            or isinstance(error, NodeUnreachable)
            or not _is_same(node, journal)
        ):
            raise
        root = journal.node_folder or node.folder(journal.tag)
        if node.transport(journal, access).agent_command(main.leftovers, root, ""):
            raise
        return None


def _is_same(node: Node, journal: Journal) -> bool:
    return node.is_rented or node.is_account(journal.config.rental.account, [])


def shred(
    host: Host,
    node: Node,
    folder: AttemptFolder,
    journal: Journal,
    canary: str | None,
    *,
    keep: bool,
) -> Shred:
    """With `keep`, the agent and the staged files stay for the next attempt."""
    agent, seen = host.agent, Shred(done=False, detail="")
    try:
        if launches := journal.entries_of(steps.LAUNCH):
            row = folder.row()
            stopped = agent.call(AgentService.stop_sandbox, row.limits.out)
            if stopped.launched:
                seen = seen.replace(sandbox_stopped=stopped.stopped)
                _bring_back(host, folder, stopped.out)
            # On `local` the private folder is the one place where items may lie.
            spared = [str(folder.private)] if isinstance(node.settings, LocalSettings) else []
            since = launches[0].at.timestamp()
            if found := agent.call(
                AgentService.search, canary, since, node.settings.search, spared
            ):
                seen = seen.replace(traces=Traces.model_validate(found, from_attributes=True))
                if found.found:
                    with suppress(OSError):
                        save_paths(folder, found, canary, since)
            agent.call(AgentService.drop_sandbox)
            if row.hardware.needs.gpus and stopped.launched:
                seen = seen.replace(gpu_free=agent.call(GpuCalls.gpu_free))
    except SealrunError as error:
        return seen.replace(detail=str(error))
    seen = seen.replace(cache=_cache_kept(host, node))
    if keep:
        return seen.replace(done=True, detail="the sandbox is gone; the pinned files stay")
    wiped = wipe(host).replace(
        sandbox_stopped=seen.sandbox_stopped, traces=seen.traces, gpu_free=seen.gpu_free
    )
    if seen.cache:
        but = ", but for the pinned public files in `cache_dir`" if wiped.done else ""
        wiped = wiped.replace(cache=seen.cache, detail=wiped.detail + but)
    if wiped.done and seen.sandbox_stopped is False:
        return wiped.replace(done=False, detail="the sandbox did not die when it was killed")
    return wiped


def _cache_kept(host: Host, node: Node) -> CacheKept | None:
    if not (isinstance(node.settings, CacheSettings) and node.settings.cache_dir):
        return None
    try:
        sizes = host.agent.call(StagedFiles.cached, node.settings.cache_dir)
    except SealrunError:
        return CacheKept()
    return CacheKept(files=len(sizes), bytes=sum(sizes.values()))


def wipe(host: Host) -> Shred:
    """Removes all that the attempt put on the node, and brings nothing back."""
    try:
        wiped = host.agent.call(AgentService.wipe)
    except SealrunError as error:
        return Shred(done=False, detail=str(error))
    detail = "all that the attempt put on the node was removed"
    return Shred(done=True, detail=detail, **vars(wiped))


def _bring_back(host: Host, folder: AttemptFolder, out_size: int) -> None:
    files = {LOG_FILE: host.agent.call(SandboxCalls.log)}
    if out_size:
        offsets = range(0, out_size, _CHUNK)
        files[OUT_FILE] = b"".join(
            host.agent.call(AgentService.out, offset, _CHUNK) for offset in offsets
        )
    for name, data in files.items():
        try:
            write_file(folder.private / name, data, mode=0o600)
        except OSError as error:
            log.error("not-saved", file=name, cause=error.strerror)

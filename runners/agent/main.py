"""The agent's commands. The controller runs the first few from memory, leaving no file behind."""

from __future__ import annotations

import ctypes
import filecmp
import grp
import json
import os
import pwd
import resource
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from sealrun.runners.agent.common import AgentError, NodeLayout
from sealrun.runners.agent.sandbox import session, sockets
from sealrun.runners.agent.wire.node import Checkup, SearchReport, Wiped

_PR_SET_DUMPABLE = 4
_DEATH_S = 10
# No distribution hands these out, and they fit into a container's 65,536 ids.
_SPARE_IDS = range(60800, 61184)


def _spare_id() -> int:
    from sealrun.runners.agent.probes.processes import all_pids, status_of

    taken = {user.pw_uid for user in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}
    taken |= {int(uid) for pid in all_pids() for uid in status_of(pid).get("Uid", [])}
    return secrets.choice([number for number in _SPARE_IDS if number not in taken])


def _listens(layout: NodeLayout) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.connect(layout.socket)
        return True
    return False


def _needs_starting(layout: NodeLayout) -> bool:
    """Another release's agent is ended, with its sandbox, so that no call ever goes to one."""
    if not _listens(layout):
        return True
    with suppress(OSError):
        if filecmp.cmp(sys.path[0], layout.program, shallow=False):
            return False
    from sealrun.runners.agent.sandbox import cleanup

    cleanup.kill_agents(layout)
    deadline = time.monotonic() + _DEATH_S
    while _listens(layout):
        if time.monotonic() > deadline:
            raise AgentError("another release's agent runs here, and could not be ended")
        time.sleep(0.02)
    return True


def start(root: str, lease_s: str) -> None:
    """Install and detach an agent, unless this very one already listens."""
    layout = NodeLayout(root)
    if _needs_starting(layout):
        _install(layout)
        session.leave()
        _spawn(layout, lease_s, os.setsid)


def start_in_job(root: str, lease_s: str) -> None:
    """The same, but the agent belongs to the Slurm job and not to this step of it."""
    from sealrun.runners.agent.serving import slurm_job

    layout = NodeLayout(root)
    if _needs_starting(layout):
        _install(layout)
        slurm_job.ask_keeper(layout, lease_s, _listens)


def keep_job(root: str, patience_s: str) -> None:
    from sealrun.runners.agent.serving import slurm_job

    # Python's own exit restores the default signals, and a late one would fail the job.
    os._exit(slurm_job.keep(NodeLayout(root), float(patience_s), _spawn))


def file_system(folder: str) -> str:
    from sealrun.runners.agent.serving import slurm_job

    return slurm_job.file_system_of(folder)


def _install(layout: NodeLayout) -> None:
    from sealrun.runners.agent.probes import work_dir

    root, above = layout.root, os.path.dirname(layout.root)
    if not os.path.lexists(root) and (problem := work_dir.unusable(above)):
        raise AgentError(f"{work_dir.in_words(above, problem)}. Give the node another.")
    os.umask(0o022)  # The sandbox's user must get through the folders that we make.
    os.makedirs(above, exist_ok=True)
    with suppress(FileExistsError):
        os.mkdir(root, 0o700)
        if os.geteuid() == 0:
            # The folder's group is the sandbox's user: bubblewrap must reach what it mounts.
            os.chown(root, 0, _spare_id())
            os.chmod(root, 0o710)
    if os.lstat(root).st_uid != os.geteuid() or os.path.islink(root):
        raise AgentError(f"{root} belongs to somebody else")
    os.makedirs(layout.control, 0o700, exist_ok=True)
    shutil.copyfile(sys.path[0], layout.program)


def _spawn(
    layout: NodeLayout, lease_s: str, first: Callable[[], object]
) -> subprocess.Popen[bytes]:
    with suppress(FileNotFoundError):
        os.unlink(layout.socket)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(layout.socket)
        listener.listen()
        return subprocess.Popen(
            [sys.executable, "-I", "-S", layout.program, "serve", layout.root, lease_s],
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            preexec_fn=first,
        )


def serve(root: str, lease_s: str) -> None:
    from sealrun.runners.agent.sandbox.running import NO_CORE
    from sealrun.runners.agent.serving.server import AgentServer
    from sealrun.runners.agent.serving.service import AgentService

    os.umask(0o022)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_CORE, (NO_CORE, NO_CORE))
    # A connection for each request in flight, on both sides. The usual limit is 1,024 files.
    files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(8192, most_files)), most_files))
    # Our memory holds the items: no core dump of it, and no debugger of the same user.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    # The timing thread should not wait the default 5 ms for another thread to yield.
    sys.setswitchinterval(0.0002)
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    AgentServer(AgentService(NodeLayout(root), time.monotonic() + float(lease_s)), listener).run()


def leftovers(root: str, docker_socket: str) -> list[str]:
    from sealrun.runners.agent.sandbox import cleanup
    from sealrun.runners.agent.sandbox.engine import DockerDaemon

    return cleanup.leftovers(
        NodeLayout(root), DockerDaemon(docker_socket) if docker_socket else None
    )


def wipe(root: str, docker_socket: str) -> Wiped:
    from sealrun.runners.agent.sandbox import cleanup
    from sealrun.runners.agent.sandbox.engine import DockerDaemon

    layout = NodeLayout(root)
    return cleanup.wipe(
        layout, DockerDaemon(docker_socket) if docker_socket else cleanup.engine_of(layout)
    )


def folders(work_dir: str) -> list[str]:
    """The names of this user's rentals on the node."""
    found = list(os.scandir(work_dir)) if os.path.isdir(work_dir) else []
    ours = []
    for entry in found:
        with suppress(OSError):
            if entry.name.startswith("sealrun-") and os.lstat(entry).st_uid == os.geteuid():
                ours.append(entry.name)
    return ours


def examine(work_dir: str, docker_socket: str) -> Checkup:
    from sealrun.runners.agent.probes import checkup

    return checkup.examine(work_dir, docker_socket)


def search_mounted(canary_hex: str, since: str, *places: str) -> SearchReport:
    from sealrun.runners.agent.probes import traces

    search = traces.Search(bytes.fromhex(canary_hex).decode(), float(since), [])
    return search.run(list(places), below=traces.NODE)


def search_again(saved_hex: str, spared: str) -> SearchReport:
    from sealrun.runners.agent.probes import traces

    saved = json.loads(bytes.fromhex(saved_hex))
    search = traces.Search(bytes.fromhex(saved["canary"]).decode(), saved["since"], [spared])
    return search.run_again(saved["places"], saved["paths"])


def read_layer(root: str, most_bytes: str, layer: str) -> str:
    from sealrun.runners.agent.images import unpack

    return unpack.read(NodeLayout(root), int(most_bytes), layer)


def stack_layers(root: str, most_bytes: str, *layers: str) -> None:
    from sealrun.runners.agent.images import unpack

    unpack.stack(NodeLayout(root), int(most_bytes), layers)


def broker_in(pid: str) -> None:
    sockets.enter_network(int(pid))
    sockets.hand_out_sockets(socket.socket(fileno=0))


def broker_at(path: str) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as channel:
        channel.connect(path)
        sockets.hand_out_sockets(channel)


_COMMANDS: tuple[Callable[..., object], ...] = (
    start,
    start_in_job,
    keep_job,
    file_system,
    serve,
    leftovers,
    wipe,
    folders,
    examine,
    search_mounted,
    search_again,
    read_layer,
    stack_layers,
    broker_in,
    broker_at,
)


def main() -> None:
    command = {c.__name__.replace("_", "-"): c for c in _COMMANDS}[sys.argv[1]]
    try:
        # On a line of its own, whatever a login script has printed.
        print("\n" + json.dumps(command(*sys.argv[2:]), default=vars))
    except (AgentError, OSError) as error:
        sys.exit(str(error))

"""The agent inside a Slurm job.

Slurm kills what a step leaves behind, so the agent cannot detach from the step that installs it.
The job's own process, the keeper, starts it instead, and wipes after it however the job ends.
"""

from __future__ import annotations

import ctypes
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

from sealrun.runners.agent.common import AgentError, NodeLayout, read_text
from sealrun.runners.agent.probes.processes import mounts_of
from sealrun.runners.agent.sandbox import cleanup

# What is not known to be the node's own is taken for shared.
LOCAL_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay")
FOLDER_IS_LEFT = 3
_PR_SET_PDEATHSIG = 1
# The keeper may first have to remove an unpacked image that a killed job left.
_START_S = 150

Spawn = Callable[[NodeLayout, str, Callable[[], object]], "subprocess.Popen[bytes]"]


def file_system_of(folder: str) -> str:
    """The type of the mount on which this folder lies, or would lie."""
    path = os.path.realpath(folder) + "/"
    above = [m for m in mounts_of("self") if path.startswith(m.point.rstrip("/") + "/")]
    return max(above, key=lambda mount: len(mount.point)).type if above else "unknown"


def _request(layout: NodeLayout) -> str:
    return f"{layout.control}/wanted"


def ask_keeper(layout: NodeLayout, lease_s: str, listens: Callable[[NodeLayout], bool]) -> None:
    with open(f"{_request(layout)}.new", "w") as draft:
        draft.write(lease_s)
    os.rename(draft.name, _request(layout))
    deadline = time.monotonic() + _START_S
    while not listens(layout):
        if time.monotonic() > deadline:
            raise AgentError("the job did not start the agent")
        time.sleep(0.02)


def _die_with_parent() -> None:
    # Or Slurm would show the job as ended while the agent still held the items.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def _is_ours(folder: str) -> bool:
    with suppress(OSError):
        return os.lstat(folder).st_uid == os.geteuid() and not os.path.islink(folder)
    return False


def _wipe_expired_beside(layout: NodeLayout) -> None:
    """A job of this workspace that was killed outright left these. Only a later job gets here."""
    work_dir, workspace = os.path.dirname(layout.root), layout.tag.split("-")[1]
    for name in os.listdir(work_dir):
        tag = re.fullmatch(rf"sealrun-{workspace}-[0-9a-f]{{10}}-([0-9]{{10}})", name)
        if tag and int(tag[1]) < time.time() and _is_ours(f"{work_dir}/{name}"):
            expired = NodeLayout(f"{work_dir}/{name}")
            cleanup.wipe(expired, cleanup.engine_of(expired))


def keep(layout: NodeLayout, patience_s: float, spawn: Spawn) -> int:
    """Lasts until the agent has wiped, Slurm says stop, or nobody wants an agent for so long.

    The exit status is 0 only if nothing was found left afterwards.
    """
    told_to_stop = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: told_to_stop.append(True))
    agent, idle_since = None, time.monotonic()
    try:
        with suppress(OSError):
            _wipe_expired_beside(layout)
        while not told_to_stop and time.monotonic() - idle_since < patience_s:
            if agent and agent.poll() is None:
                idle_since = time.monotonic()
            elif agent and not os.path.lexists(layout.root):
                break
            elif _is_ours(layout.root) and (lease_s := read_text(_request(layout))):
                os.unlink(_request(layout))
                agent = spawn(layout, lease_s, _die_with_parent)
            time.sleep(0.1)
    finally:
        if agent:
            agent.kill()
            agent.wait()
        if _is_ours(layout.root):
            cleanup.wipe(layout, None)
    return FOLDER_IS_LEFT if os.path.lexists(layout.root) else 0

"""Whether a node's `work_dir` can serve. Each answer is why it cannot, or None."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from sealrun.runners.agent.sandbox.engine import DockerDaemon

# A socket's path holds 107 bytes, and the agent's lies this far below.
_LONGEST = 107 - len("/sealrun-12345678-1234567890-1234567890/control/s")
_LEAST_BYTES, _LEAST_FILES = 2**20, 32


def nearest_existing(work_dir: str) -> str:
    while not os.path.lexists(work_dir):
        work_dir = os.path.dirname(work_dir)
    return work_dir


def unusable(work_dir: str) -> str | None:
    if (length := len(os.fsencode(work_dir.rstrip("/")))) > _LONGEST:
        return f"is too long: it has {length} bytes, and the agent's socket allows {_LONGEST}"
    folder = nearest_existing(work_dir)
    if not os.path.isdir(folder):
        return f"cannot be made: {folder} is not a folder"
    if not os.access(folder, os.W_OK | os.X_OK):
        return "is not writable"
    disk = os.statvfs(folder)
    if disk.f_flag & os.ST_NOEXEC:
        return "is mounted noexec, so no staged program or library could run"
    blocks = disk.f_bavail if os.geteuid() else disk.f_bfree
    # A file system that has no such limit gives a total of 0.
    if (disk.f_blocks and blocks * disk.f_frsize < _LEAST_BYTES) or (
        disk.f_files and disk.f_favail < _LEAST_FILES
    ):
        return "is full: No space left on device"
    return None


def closed_to_bubblewrap(work_dir: str) -> str | None:
    """Under root, bubblewrap runs as a user that owns nothing, and must reach what it mounts."""
    if os.geteuid():
        return None
    given = Path(nearest_existing(work_dir))
    for folder in (given, *given.parents, *given.resolve().parents):
        if not folder.stat().st_mode & stat.S_IXOTH:
            return f"cannot be reached by the sandbox's user, who may not enter {folder}"
    return None


def hidden_from_docker(new_folder: str, engine: DockerDaemon) -> str | None:
    """The folder must be new, as an engine with a /var/tmp of its own has the old ones too."""
    mount = {"Type": "bind", "Source": new_folder, "Target": "/probe", "ReadOnly": True}
    # The engine checks mounts before it looks for the image, so nothing is created.
    wanted = {"Image": f"sha256:{'0' * 64}", "HostConfig": {"Mounts": [mount]}}
    if "source path does not exist" in str(engine.call("POST", "/containers/create", wanted)[1]):
        return "is hidden from Docker, which may be a snap or have a /var/tmp of its own"
    return None


def in_words(work_dir: str, problem: str) -> str:
    return f"`work_dir` {work_dir} {problem}"

"""Runs a command until its own input ends, then removes what the command used.

A program of its own, so that it still tidies up when the tests are killed. See `Tether`.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")


def cgroup_folders(name):
    """The cgroup and those below it, deepest first, in the unified tree or in each older one."""
    tops = {top.resolve() for top in [CGROUPS / name, *CGROUPS.glob(f"*/{name}")]}
    return [Path(folder) for top in tops for folder, _, _ in os.walk(top, topdown=False)]


def kill_members(cgroup):
    for folder in cgroup_folders(cgroup):
        with contextlib.suppress(OSError):
            for pid in (folder / "cgroup.procs").read_text().split():
                if pid != "0":  # A process of another PID namespace.
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)


def remove_cgroup(cgroup):
    for _ in range(100):
        if not (folders := cgroup_folders(cgroup)):
            return
        kill_members(cgroup)
        try:
            for folder in folders:
                folder.rmdir()
        except OSError:
            time.sleep(0.05)


def mounts_under(folder):
    points = [line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    return sorted((point for point in points if point.startswith(f"{folder}/")), reverse=True)


def remove_folder(folder):
    for point in mounts_under(folder):
        subprocess.run(["umount", "--lazy", point], check=False)
    # Never delete through a mount: what it shows is not ours.
    if not mounts_under(folder):
        shutil.rmtree(folder, ignore_errors=True)


def stop(child):
    child.stdin.close()
    try:
        child.wait(30)
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def main(command, folder, cgroup, link):
    child = None
    try:
        if command:
            child = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        sys.stdin.buffer.read()
    finally:
        if link:
            subprocess.run(["ip", "link", "delete", link], check=False)
        if cgroup:
            kill_members(cgroup)  # Or dockerd gives each container ten seconds to stop.
        if child:
            stop(child)
        if cgroup:
            remove_cgroup(cgroup)
        if folder:
            remove_folder(folder)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

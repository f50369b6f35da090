"""Removing what an attempt made on the node, and reading back whether it is gone.

None of this needs a living agent, so it also works after a crash or a reboot.
"""

from __future__ import annotations

import os
import shutil
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sealrun.runners.agent.common import AgentError, NodeLayout, read_text
from sealrun.runners.agent.probes.processes import all_pids
from sealrun.runners.agent.sandbox import cgroups
from sealrun.runners.agent.sandbox.engine import DockerDaemon
from sealrun.runners.agent.staging.folders import entries_below, open_up, remove_large_tree
from sealrun.runners.agent.wire.node import Wiped


def agents_of(layout: NodeLayout) -> list[int]:
    """Other processes that run this rental's own copy of the agent."""
    program = f"\0{layout.program}\0"
    running = [pid for pid in all_pids() if program in (read_text(f"/proc/{pid}/cmdline") or "")]
    return [pid for pid in running if pid != os.getpid()]


def kill_agents(layout: NodeLayout) -> None:
    for pid in agents_of(layout):
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _lines(path: str) -> list[str]:
    return (read_text(path) or "").splitlines()


def engine_of(layout: NodeLayout) -> DockerDaemon | None:
    path = read_text(layout.engine)
    return DockerDaemon(path) if path else None


def remove_sandboxes(layout: NodeLayout, engine: DockerDaemon | None) -> None:
    if engine:
        engine.remove_containers(layout.tag)
    cgroups.remove([group for group in _lines(layout.cgroups) if group.endswith(layout.tag)])


def wipe(layout: NodeLayout, engine: DockerDaemon | None) -> Wiped:
    """Pinned files were only ever mounted read-only, so they are unlinked without overwriting."""
    kill_agents(layout)
    # A silent engine must not keep the files here. Its containers show in `leftovers`.
    with suppress(AgentError):
        remove_sandboxes(layout, engine)
    with ThreadPoolExecutor(1) as beside:
        if engine:
            beside.submit(_remove_images, engine, layout.tag, _lines(layout.pulled))
        return _remove_files(layout)


def _remove_images(engine: DockerDaemon, tag: str, pulled: list[str]) -> None:
    with suppress(AgentError):
        for image in engine.labelled("images", tag) + pulled:
            engine.remove_image(image)


def _remove_files(layout: NodeLayout) -> Wiped:
    with suppress(OSError):
        open_up(layout.root)
    overwritten = unlinked = 0
    for path, found in entries_below(layout.root):
        if path.startswith((layout.control, layout.etc, layout.program)) and stat.S_ISREG(
            found.st_mode
        ):
            with suppress(OSError), open(path, "r+b") as file:
                file.write(bytes(found.st_size))
                file.flush()
                os.fsync(file.fileno())
                overwritten += 1
        else:
            unlinked += 1
    remove_large_tree(layout.image)
    shutil.rmtree(layout.root, ignore_errors=True)
    return Wiped(overwritten, unlinked)


def leftovers(layout: NodeLayout, engine: DockerDaemon | None) -> list[str]:
    found = {"its folder": os.path.lexists(layout.root), "its agent": agents_of(layout)}
    left = [part for part, is_there in found.items() if is_there]
    if engine:
        left += [f"its {k}" for k in ("containers", "images") if engine.labelled(k, layout.tag)]
    return left

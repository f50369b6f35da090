"""Starting a sandbox with bubblewrap, as a child of the agent."""

from __future__ import annotations

import json
import os
import resource
import subprocess
import time
from contextlib import suppress
from typing import Any

from sealrun.runners.agent.common import AgentError, Json, NodeLayout, program, read_text
from sealrun.runners.agent.probes.processes import status_of
from sealrun.runners.agent.sandbox import cgroups
from sealrun.runners.agent.sandbox.running import RunningSandbox
from sealrun.runners.agent.sandbox.sockets import SocketBroker
from sealrun.runners.agent.wire.node import Confinement


def bubblewrap_options() -> list[str] | None:
    """The options that this node's bwrap knows, or None without one."""
    bwrap = program("bwrap")
    if bwrap is None:
        return None
    usage = subprocess.run([bwrap, "--help"], capture_output=True, text=True, check=False).stdout
    return [word for word in usage.split() if word.startswith("--")]


def start_bubblewrap(
    sandbox: RunningSandbox, layout: NodeLayout, arguments: list[str], spec: Confinement
) -> None:
    """The command is held back until its limits are in place."""
    (info_read, info_write), (block_read, block_write) = os.pipe(), os.pipe()
    command = [program("bwrap") or "bwrap", "--info-fd", str(info_write)]
    command += ["--block-fd", str(block_read), *arguments]
    # Run by root, bubblewrap would map the sandbox's user to root.
    user: Json = {"user": spec["uid"], "group": spec["gid"], "extra_groups": spec["groups"]}
    with open(info_read, "rb") as info, open(block_write, "wb"):
        try:
            process: subprocess.Popen[Any] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=(info_write, block_read),
                env={},
                cwd="/",
                **(user if os.geteuid() == 0 else {}),
            )
        finally:
            os.close(info_write)
            os.close(block_read)
        sandbox.process = process
        assert process.stdout
        output = process.stdout.fileno()
        if os.geteuid() == 0:
            os.fchown(output, spec["uid"], spec["gid"])  # or it could not open /dev/stdout
        sandbox.keep_log(iter(lambda: os.read(output, 2**16), b""))
        with suppress(ValueError):
            sandbox.watch(json.loads(info.read())["child-pid"])
        try:
            _finish_set_up(sandbox, layout, spec)
        except BaseException:
            sandbox.stop()
            raise


def _finish_set_up(sandbox: RunningSandbox, layout: NodeLayout, spec: Confinement) -> None:
    deadline = time.monotonic() + 30
    # bubblewrap drops its last capabilities when the mounts are done, and then waits for us.
    while not (
        status_of(sandbox.pid).get("CapEff") == ["0" * 16]
        and " /out " in (read_text(f"/proc/{sandbox.pid}/mountinfo") or "")
    ):
        if not sandbox.is_alive(0.005) or time.monotonic() > deadline:
            said = sandbox.log().decode(errors="replace").strip()[-300:]
            raise AgentError(f"bubblewrap could not build the sandbox: {said}")
    sandbox.note_set_up()
    sandbox.groups = cgroups.confine(layout.tag, sandbox.pid, spec["memory"], spec["processes"])
    with open(layout.cgroups, "a") as made:
        made.writelines(f"{group}\n" for group in sandbox.groups)
    # Set only now, it counts the sandbox's own processes rather than all of its user's.
    with suppress(OSError, ValueError):
        resource.prlimit(sandbox.pid, resource.RLIMIT_NPROC, (spec["processes"],) * 2)
    sandbox.keep_out_open()
    sandbox.broker = SocketBroker.into(sandbox.pid, layout.program)

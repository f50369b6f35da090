"""Whether a node has what an attempt needs, found out without leaving anything on it."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress

from sealrun.runners.agent.common import AgentError, Json, program
from sealrun.runners.agent.probes import machine, work_dir
from sealrun.runners.agent.sandbox import session
from sealrun.runners.agent.sandbox.engine import DockerDaemon
from sealrun.runners.agent.wire.node import Checkup


def _bubblewrap_problem() -> str | None:
    if (bwrap := program("bwrap")) is None:
        return "it is not installed"
    command = [bwrap, "--unshare-user", "--unshare-pid", "--unshare-net", "--ro-bind", "/", "/"]
    # As in an attempt, never as root, who may do what the sandbox's user may not.
    user: Json = {"user": 65534, "group": 65534} if os.geteuid() == 0 else {}
    try:
        tried = subprocess.run(
            [*command, "true"], capture_output=True, text=True, check=False, cwd="/", **user
        )
    except OSError as error:
        return f"it cannot be run: {error.strerror}"
    said = tried.stderr.strip()[-200:]
    return (said or "it failed") if tried.returncode else None


def _problems_by_sandbox(folder: str, engine: DockerDaemon) -> dict[str, str]:
    problems = {"bubblewrap": work_dir.closed_to_bubblewrap(folder)}
    with (
        suppress(AgentError, OSError),
        tempfile.TemporaryDirectory(dir=work_dir.nearest_existing(folder)) as new,
    ):
        problems["docker"] = work_dir.hidden_from_docker(new, engine)
    return {kind: problem for kind, problem in problems.items() if problem}


def examine(folder: str, docker_socket: str) -> Checkup:
    docker, engine, free_bytes = None, DockerDaemon(docker_socket), 0
    with suppress(AgentError, LookupError, TypeError):
        docker = engine.call("GET", "/version")[1]["Version"]
    with suppress(OSError):
        free_bytes = shutil.disk_usage(work_dir.nearest_existing(folder)).free
    problem = work_dir.unusable(folder)
    return Checkup(
        machine=machine.describe(),
        docker=docker,
        bubblewrap_problem=_bubblewrap_problem(),
        can_hash=bool(program("openssl") or program("sha256sum")),
        free_bytes=free_bytes,
        dies_at_logout=session.dies_at_logout(),
        work_dir_problem=problem,
        work_dir_problem_for={} if problem else _problems_by_sandbox(folder, engine),
    )

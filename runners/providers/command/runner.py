"""Running a command node's commands. What they print may hold a secret, so it stays private."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from sealrun.manifests.errors import ProviderFailed, StillNeeded
from sealrun.manifests.io.files import write_file
from sealrun.manifests.workspace import SETTINGS_FILE, Workspace
from sealrun.runners import stopping
from sealrun.runners.agent import linux
from sealrun.runners.providers.command import supervised

_MOST_OUTPUT = 2**22


def _in_memory() -> IO[bytes]:
    return open(linux.memfd_create("command"), "w+b")


class Runner:
    def __init__(self, node: str, workspace: Workspace) -> None:
        self._node, self._workspace = node, workspace
        self.home = workspace.root / "private" / "nodes" / node

    def _log(self, role: str, name: str) -> Path:
        private = self.home.parent.parent
        if not (private / ".gitignore").exists():
            private.mkdir(mode=0o700, exist_ok=True)
            write_file(private / ".gitignore", b"*\n")
        (self.home / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.home / name / f"{role}.log"

    def require_program(self, role: str, command: list[str]) -> None:
        program = command[0]
        if not shutil.which(self._workspace.root / program if "/" in program else program):
            raise StillNeeded(
                f"nodes.{self._node}.{role}: {program} is not a program that can be run",
                place=self._workspace.root / SETTINGS_FILE,
                hint="Install it or make it executable. A path starts at the workspace's folder.",
            )

    def run(
        self, role: str, command: list[str], seconds: float, name: str, values: Mapping[str, str]
    ) -> list[str]:
        """The lines that it printed, if it succeeded. Its last run is logged in folder `name`."""
        # Files, not pipes: it must outlive us, and a daemon that it starts would keep a pipe open.
        try:
            with ExitStack() as files:
                output, errors, held = (files.enter_context(_in_memory()) for _ in range(3))
                if role == "create":
                    errors = files.enter_context(self._log(role, name).open("w+b"))
                    held = files.enter_context(self._log(role, name).open("rb"))
                    fcntl.flock(held, fcntl.LOCK_EX)
                status = self._supervise(command, seconds, values, held, output, errors)
                printed, complaints = (
                    os.pread(file.fileno(), _MOST_OUTPUT + 1, 0) for file in (output, errors)
                )
        except OSError as error:
            cause = f"the `{role}` command could not be run: {error.strerror}"
            raise ProviderFailed(cause) from error
        with suppress(OSError):  # A full disk must not stop a teardown.
            write_file(self._log(role, name), printed + complaints, mode=0o600)
        if status or len(printed) > _MOST_OUTPUT:
            how = {
                0: "printed too much",
                supervised.TIMED_OUT: f"did not end within {seconds:.0f} s",
                supervised.NOT_STARTED: "was not found, or lacks a program",
            }.get(status, f"failed with status {status}")
            raise self.failure(role, name, how)
        return [
            line.strip() for line in printed.decode(errors="replace").splitlines() if line.strip()
        ]

    def _supervise(
        self,
        command: list[str],
        seconds: float,
        values: Mapping[str, str],
        held: IO[bytes],
        output: IO[bytes],
        errors: IO[bytes],
    ) -> int:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", supervised.__file__, str(seconds), *command],
            stdin=held,
            stdout=output,
            stderr=errors,
            cwd=self._workspace.root,
            env={**os.environ, **values},
            start_new_session=True,
        )
        try:
            while True:
                stopping.check()
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(0.2)
        except BaseException:
            process.send_signal(signal.SIGINT)
            process.wait()
            raise

    def failure(self, role: str, name: str, how: str) -> ProviderFailed:
        log = self._workspace.relative(self.home / name / f"{role}.log")
        return ProviderFailed(f"the `{role}` command {how}", hint=f"What it printed is in {log}.")

    def is_creating(self, name: str) -> bool:
        """Also true of a `create` whose controller has died."""
        with suppress(FileNotFoundError), (self.home / name / "create.log").open("rb") as log:
            try:
                fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

"""A transport to this machine."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Collection

from sealrun.manifests.errors import NodeFailed
from sealrun.runners.transports.base import COMMAND_TIMEOUT_S, Transport


class LocalTransport(Transport):
    python = sys.executable

    def __init__(self, also: Collection[str] = ()) -> None:
        # The controller's environment holds credentials, and the agent needs none of it.
        names = ("PATH", "LD_LIBRARY_PATH", *also)
        self._environment = {name: os.environ[name] for name in names if name in os.environ}
        self._environment["LANG"] = "C.UTF-8"

    def run(self, command: list[str], stdin: bytes = b"") -> tuple[int, bytes, bytes]:
        try:
            done = subprocess.run(
                command,
                input=stdin,
                capture_output=True,
                env=self._environment,
                timeout=COMMAND_TIMEOUT_S,
                start_new_session=True,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise NodeFailed(f"cannot run {command[0]}: {type(error).__name__}") from error
        return done.returncode, done.stdout, done.stderr

    def relay(self, command: list[str]) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                env=self._environment,
                start_new_session=True,
            )
        # It ends with its input.
        threading.Thread(target=process.wait, daemon=True).start()
        return ours

    def open(self, path: str) -> socket.socket:
        stream = socket.socket(socket.AF_UNIX)
        try:
            stream.connect(path)
        except OSError as error:
            stream.close()
            raise NodeFailed(f"nothing answers at {path}: {error.strerror}") from error
        return stream

    def close(self) -> None:
        pass

"""The controller's side: starting a watchdog, and telling it how the attempt ended."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

from sealrun.manifests.errors import SealrunError, redact_error
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Release
from sealrun.manifests.fields import now
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.watchdog import process
from sealrun.teardown.overdue import MARGIN

_START_TIMEOUT_S = 60


class Watchdog:
    def __init__(self) -> None:
        self._watching: tuple[socket.socket, Journal] | None = None

    def start(self, workspace: Workspace, folder: AttemptFolder, journal: Journal) -> None:
        """Returns once it would outlive us."""
        orders = {
            "controller": os.getpid(),
            "python_path": [os.path.abspath(entry) for entry in sys.path],
            "settings": workspace.settings.model_dump(mode="json"),
            "rental": journal.config.rental.model_dump(mode="json"),
            "attempt": folder.key,
            "access_file": workspace.relative(folder.access_file),
            "overdue_in_s": (journal.lease_ends_at + MARGIN - now()).total_seconds(),
        }
        try:
            with ExitStack() as unless_started:
                ours, theirs = socket.socketpair()
                unless_started.enter_context(ours)
                with theirs:
                    starter = subprocess.Popen(
                        [sys.executable, "-P", process.__file__, str(journal.tag)],
                        stdin=theirs.fileno(),
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                        cwd=workspace.root,
                        start_new_session=True,
                    )
                try:
                    ours.settimeout(_START_TIMEOUT_S)
                    _send(ours, orders)
                    if ours.recv(len(process.READY)) != process.READY:
                        raise SealrunError("it ended at once")
                finally:
                    starter.kill()
                    starter.wait()
                unless_started.pop_all()
        except (OSError, SealrunError) as error:
            raise SealrunError(
                f"the rental's watchdog did not start: {redact_error(error)}",
                hint=f"Check that {sys.executable} can be run, and that memory is free.",
            ) from error
        self._watching = ours, journal

    def close(self) -> None:
        """Leaves the rental to it, unless that is confirmed gone."""
        if self._watching:
            ours, journal = self._watching
            with ours, suppress(OSError):
                _send(ours, _wait_s(journal.last(steps.RELEASED)))


def _send(to: socket.socket, value: object) -> None:
    to.sendall(json.dumps(value).encode() + b"\n", socket.MSG_NOSIGNAL)


def _wait_s(released: Release | None) -> float | None:
    if released is None:
        return process.GRACE_S
    if released.kept_until:
        return max(0, (released.kept_until - now()).total_seconds()) + process.GRACE_S
    return None if released.status == "confirmed" else process.FIRST_PAUSE_S

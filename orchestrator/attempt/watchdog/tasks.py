"""What a watchdog does when its time has come. Each task says whether the rental is off its hands.

The node's settings are those that the controller had, whatever has become of the workspace since.
"""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.facts import Opened
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Rental
from sealrun.manifests.fields import now
from sealrun.manifests.inputs.settings import Settings
from sealrun.manifests.progress import ignore
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.reap import reaper
from sealrun.teardown.overdue import release_by_tag

# Any command that asks whether an attempt is live holds its lock for a moment.
_TRIES_FOR_THE_LOCK = 5


class Tasks:
    def __init__(self, orders: Mapping[str, Any], quiet_s: float) -> None:
        """The controller has sent no request for `quiet_s`."""
        # By a path that follows the folder if it is renamed.
        self._workspace = Workspace(Path(f"/proc/{os.getpid()}/cwd"), resolve=False)
        self._workspace.settings = Settings.model_validate(orders["settings"])
        self._rental = Rental.model_validate(orders["rental"])
        self._folder = self._workspace.attempt(*orders["attempt"])
        self._quiet_since = now() - timedelta(seconds=quiet_s)

    def finish(self) -> bool:
        """As `reap` would, and by the tag if that does not do it."""
        for _ in range(_TRIES_FOR_THE_LOCK):
            if self._is_settled():
                return True
            results = self._reap()
            if "confirmed" in results:
                return True
            if "left alone" not in results:
                break
            time.sleep(1)
        if self._is_settled():
            return True
        if (gone := self.release()) and "unconfirmed" in results:
            self._reap()  # To put it on record.
        return gone

    def release(self) -> bool:
        """Waits for no lock before the machine is gone."""
        released = release_by_tag(self._workspace, self._rental, self._holder(), self._quiet_since)
        return released.status == "confirmed"

    def _reap(self) -> set[str]:
        with suppress(Exception):  # Whatever state the workspace is in, the release comes next.
            reaped = reaper(self._workspace, ignore, kept=True).finish([self._holder()])
            return {one.result for one in reaped}
        return set()

    def _holder(self) -> AttemptFolder:
        """Our attempt, or the last that took its kept node. The ledger may have lost that one."""
        row, number = self._folder.key
        with suppress(OSError):
            for folder in reversed(self._workspace.attempts(row)):
                with suppress(SealrunError):
                    if folder.key[1] > number and str(Journal(folder.path).tag) == self._rental.tag:
                        return folder
        return self._folder

    def _is_settled(self) -> bool:
        """Confirmed gone on record, or taken over by an attempt with a watchdog of its own."""
        with suppress(SealrunError, OSError):
            holder = self._holder()
            if holder != self._folder and (holder.receipt_file.exists() or holder.is_live()):
                return True
            ledger = self._workspace.read_ledger()
            ended = {fact.tag for fact in ledger.facts(Opened)} - ledger.holders().keys()
            return self._rental.tag in ended
        return False

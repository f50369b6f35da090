"""The status of a row in a campaign."""

import time
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence.journal import cost_of
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.progress import (
    Advanced,
    AttemptOpened,
    Event,
    Listener,
    RowChanged,
    StageStarted,
    Warned,
)
from sealrun.orchestrator.attempt.run import EXIT_STATUSES


@dataclass
class RowStatus:
    """Listens to the row's attempts, and sends their events on as `RowChanged`."""

    row: str
    on_progress: Listener
    # Over this run of the campaign and the earlier ones.
    spent_usd: Decimal
    status: str | None = None
    reason: str = ""
    exit_status: int = 0
    attempt: int | None = None
    attempts_made: list[int] = field(default_factory=list)
    _stage: str = "waiting"
    _usd_per_hour: Decimal = Decimal(0)
    _opened_at: float = 0

    @property
    def usd(self) -> Decimal:
        if not self._usd_per_hour:
            return self.spent_usd
        return self.spent_usd + cost_of(self._usd_per_hour, time.monotonic() - self._opened_at)

    def __call__(self, event: Event) -> None:
        match event:
            case AttemptOpened(attempt, usd_per_hour):
                self.attempt = attempt
                self.attempts_made.append(attempt)
                self._usd_per_hour, self._opened_at = usd_per_hour or Decimal(0), time.monotonic()
            case StageStarted(name):
                self._stage = name
                self.report()
            case Advanced():
                self.report(event)
            case Warned():
                self.on_progress(event)

    def report(self, advanced: Advanced | None = None) -> None:
        where = self.row, self.attempt, self._stage, self.status is not None
        self.on_progress(RowChanged(*where, advanced, self.usd, self._usd_per_hour))

    def paid(self, usd: Decimal) -> None:
        self._usd_per_hour, self.spent_usd = Decimal(0), self.spent_usd + usd

    def end(self, status: str, reason: str, exit_status: int) -> None:
        self.paid(self.usd - self.spent_usd)
        self.status, self.reason, self.exit_status = status, reason, exit_status
        self(StageStarted(status))

    def end_with(self, receipt: Receipt) -> None:
        self.attempt = receipt.attempt
        self.end(receipt.status, receipt.reason, EXIT_STATUSES[receipt.status])

    def fail(self, status: str, error: SealrunError) -> None:
        self.end(status, " ".join(f"{error}. {error.mend}".split()), error.exit_status)

    def data(self) -> dict[str, Any]:
        shown = ("row", "status", "reason", "attempt", "attempts_made")
        return {name: getattr(self, name) for name in shown} | {"usd": f"{self.usd:f}"}

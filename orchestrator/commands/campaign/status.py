"""The status of each row in a campaign, and how changes to it are reported."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence.journal import cost_of
from sealrun.manifests.evidence.receipt import Receipt, RunConfig
from sealrun.orchestrator.attempt.run import EXIT_STATUSES
from sealrun.runners.progress import Progress, Warnings


class CampaignProgress(Progress):
    """Says nothing. The command line has ones that print."""

    def begin(self, rows: Sequence["RowStatus"]) -> None:
        """These change in place from now on."""

    def changed(self, row: "RowStatus") -> None:
        """Called from the row's own thread."""


class CampaignWarnings(Warnings, CampaignProgress):
    """Says only the warnings."""


@dataclass
class RowStatus(Progress):
    row: str
    progress: CampaignProgress
    # Where it is while `status` is None.
    doing: str = "waiting"
    count: str = ""
    status: str | None = None
    reason: str = ""
    exit_status: int = 0
    attempt: int | None = None
    attempts_made: list[int] = field(default_factory=list)
    # Over this run of the campaign and the earlier ones.
    spent_usd: Decimal = Decimal(0)
    _meter: tuple[Decimal, float] | None = None

    @property
    def usd(self) -> Decimal:
        meter = self._meter
        return self.spent_usd + (cost_of(meter[0], time.monotonic() - meter[1]) if meter else 0)

    def stage(self, name: str) -> None:
        self.doing, self.count = name, ""
        self.progress.changed(self)

    def advance(self, done: int, total: int, unit: str) -> None:
        self.count = f"{done:,} of {total:,}" if unit == "items" else f"{done / max(1, total):.0%}"

    def warn(self, message: str) -> None:
        self.progress.warn(message)

    def opened(self, config: RunConfig) -> None:
        self.attempt = config.attempt
        self.attempts_made.append(config.attempt)
        if offer := config.rental.offer:
            self._meter = offer.usd_per_hour, time.monotonic()

    def paid(self, usd: Decimal) -> None:
        self._meter, self.spent_usd = None, self.spent_usd + usd

    def end(self, status: str, reason: str, exit_status: int) -> None:
        self.paid(self.usd - self.spent_usd)
        self.status, self.reason, self.exit_status = status, reason, exit_status
        self.stage(status)

    def end_with(self, receipt: Receipt) -> None:
        self.attempt = receipt.attempt
        self.end(receipt.status, receipt.reason, EXIT_STATUSES[receipt.status])

    def fail(self, status: str, error: SealrunError) -> None:
        self.end(status, " ".join(f"{error}. {error.mend}".split()), error.exit_status)

    def data(self) -> dict[str, Any]:
        shown = ("row", "status", "reason", "attempt", "attempts_made")
        return {name: getattr(self, name) for name in shown} | {"usd": f"{self.usd:f}"}

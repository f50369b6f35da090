"""A run as its public files show it: an attempt and those that it goes on from, all verified."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sealrun.manifests.differences import require_as_entered
from sealrun.manifests.errors import BadEvidence
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.receipt import Counts, Receipt, Stream
from sealrun.manifests.evidence.scores import ScoringTerms
from sealrun.manifests.evidence.verify import Verified, verify
from sealrun.manifests.inputs.model_manifest import MANIFEST_FILE, ModelManifest
from sealrun.manifests.inputs.pools import PoolRecord
from sealrun.manifests.inputs.prices import Pricing
from sealrun.manifests.inputs.row import Row
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.results.terms import pricing_of

RESTORE = "Do not rely on this attempt. If it is yours, restore the folder from a copy."


@dataclass(frozen=True)
class VerifiedAttempt:
    folder: AttemptFolder
    verified: Verified

    @property
    def receipt(self) -> Receipt:
        return self.verified.receipt


def verified_attempt(workspace: Workspace, ledger: Ledger, path: Path) -> VerifiedAttempt:
    """An attempt in the workspace's own runs/ must also be all that the ledger says it is."""
    verified = verify(path, workspace.public_key, workspace.timestamp_roots())
    receipt = verified.receipt
    folder = workspace.attempt(receipt.row, receipt.attempt)
    if path.absolute() != folder.path and path.absolute().parent.parent == workspace.runs:
        cause = f"holds attempt {receipt.attempt} of {receipt.row}, which belongs elsewhere"
        raise BadEvidence(cause, place=path, hint=RESTORE)
    if path.resolve() != folder.path.resolve():
        return VerifiedAttempt(AttemptFolder(path.resolve()), verified)
    require_as_entered(workspace, ledger, verified)
    return VerifiedAttempt(folder, verified)


def chain_to(
    last: VerifiedAttempt, find: Callable[[int], VerifiedAttempt]
) -> list[VerifiedAttempt]:
    """An attempt, after those that it goes on from."""
    chain = [last]
    while before := (receipt := chain[0].receipt).links.resumes:
        attempt = find(before)
        named = {earlier.receipt_sha256 for earlier in receipt.earlier_attempts}
        if attempt.verified.receipt_sha256 not in named:
            cause = f"is not the attempt that attempt {receipt.attempt} went on from"
            raise BadEvidence(cause, place=attempt.folder.path, hint=RESTORE)
        chain.insert(0, attempt)
    return chain


@dataclass(frozen=True)
class Chain:
    attempts: list[VerifiedAttempt]

    @property
    def folder(self) -> AttemptFolder:
        return self.attempts[-1].folder

    @property
    def verified(self) -> Verified:
        return self.attempts[-1].verified

    @property
    def receipt(self) -> Receipt:
        return self.verified.receipt

    @property
    def is_complete(self) -> bool:
        return self.receipt.status == "complete"

    @property
    def counts(self) -> Counts:
        parts = [receipt.items for receipt in self.receipts]
        sums = {name: sum(getattr(part, name) for part in parts) for name in Counts.model_fields}
        total = sums["released"] if self.receipt.driven else self.receipt.pool_items
        # An item without a result is released a second time.
        released = min(total, sums["released"])
        failed = sums["failed"] - len(self._superseded)
        return Counts(**sums | {"total": total, "released": released, "failed": failed})

    @property
    def samples(self) -> int | None:
        """The pool's items, if a driver makes any number of requests of them."""
        return self.receipt.pool_items if self.receipt.driven else None

    @property
    def receipts(self) -> list[Receipt]:
        return [attempt.receipt for attempt in self.attempts]

    @property
    def streams(self) -> list[Stream]:
        return [receipt.stream for receipt in self.receipts if receipt.stream]

    @cached_property
    def _superseded(self) -> set[int]:
        """Positions that counted as failed before version 3, and that a later attempt asks."""
        return {position for receipt in self.receipts for position in receipt.asked_again}

    @property
    def cut_off(self) -> int:
        return sum(stream.generation.cut_off for stream in self.streams if stream.generation)

    @property
    def at_once(self) -> int:
        """The most items that any of its attempts allowed in flight."""
        return max((stream.at_once for stream in self.streams), default=1)

    @property
    def has_results(self) -> bool:
        receipt = self.receipt
        if receipt.driven:  # Its grades come all at once.
            return self.is_complete
        return (
            receipt.fault != "evidence" and receipt.stream is not None and self.counts.results > 0
        )

    @property
    def is_ungraded(self) -> bool:
        """Whether a driver began it, and did not finish."""
        return bool(self.receipt.driven and self.streams and not self.is_complete)

    @property
    def registered(self) -> ScoringTerms:
        """As they stood before the run's first item."""
        return self.attempts[0].verified.registrations[-1].terms.scoring

    @cached_property
    def pool(self) -> PoolRecord:
        return self.folder.pool()

    @cached_property
    def row(self) -> Row:
        """As it stood before the run's first item."""
        return self.attempts[0].folder.row()

    @property
    def manifest(self) -> ModelManifest:
        return ModelManifest.load(self.attempts[0].folder.pins / MANIFEST_FILE, self.row)

    @cached_property
    def pricing(self) -> Pricing:
        return pricing_of(self.receipt.row, self.row)

"""An attempt's journal, and the state that follows from it.

Each stage is entered here before it has any effect. What it observed follows as an entry of its
own. The receipt is a function of these entries, so a crashed attempt gets the same kind of
receipt as any other.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import ROUND_UP, Decimal
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from pydantic import ValidationError

from sealrun.manifests import upgrade
from sealrun.manifests.errors import BadEvidence, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.chain import Chain, ChainEntry
from sealrun.manifests.evidence.receipt import Cost, Counts, Receipt, RunConfig, StageTime
from sealrun.manifests.evidence.rentals import Offer, Resource, ResourceKind, Tag
from sealrun.manifests.evidence.signing import PublicKey, Signer
from sealrun.manifests.evidence.stages import STAGE_NAMES
from sealrun.manifests.evidence.steps import Creating, Data, Nothing, Step
from sealrun.manifests.fields import Signed, StoredModel
from sealrun.manifests.io.files import write_file
from sealrun.manifests.logs import log

CHECKPOINT_FILE = "private/checkpoint.json"
JOURNAL_FILE = "journal.jsonl"
TRACE_CHECK = "no-trace-on-disk"


def cost_of(usd_per_hour: Decimal, seconds: float) -> Decimal:
    usd = usd_per_hour * Decimal(f"{max(0, seconds):.3f}") / 3600
    return usd.quantize(Decimal("0.0001"), ROUND_UP)


class ResultsMark(StoredModel):
    """The start of raw.jsonl that counts."""

    bytes: int
    sha256: str
    # No more items than this have left the controller.
    most_sent: int


class Checkpoint(Signed):
    """How far the journal and the results have got. It is replaced after each step.

    Signed lines cannot be changed, but without it the last ones could be cut off.
    """

    record_name = "checkpoint"

    journal_head: str
    results: ResultsMark | None

    def save(self, attempt: Path, signer: Signer) -> None:
        write_file(attempt / CHECKPOINT_FILE, signer.envelope({}, self), mode=0o600)


def _load_checkpoint(attempt: Path, key: PublicKey) -> Checkpoint | None:
    try:
        return key.open((attempt / CHECKPOINT_FILE).read_bytes(), Checkpoint, attempt).predicate
    except (OSError, BadEvidence):
        return None


class Journal(Chain):
    def __init__(self, folder: Path, signer: Signer | None = None) -> None:
        """Only with a signer are signatures checked, and new lines written to the disk."""
        self._lock, self.signer = threading.Lock(), signer
        # Puts it where it outlasts this machine. If that raises, the step must not be taken.
        self.copy_out: Callable[[], None] = lambda: None
        super().__init__(folder / JOURNAL_FILE)
        self.is_signed = not self.entries or self.entries[0].starts_a_signed_journal
        if signer and self.is_signed:
            super().__init__(self.path, signer.public)
        self.checkpoint = _load_checkpoint(folder, signer.public) if signer else None
        self.results = self.checkpoint.results if self.checkpoint else None
        self.was_cut = bool(self.checkpoint and self.checkpoint.journal_head not in self.hashes)

    def now(self) -> datetime:
        """Never before the last entry, although the clock was set back since that was written."""
        return max([super().now(), *(entry.at for entry in self.entries[-1:])])

    def _write(self, lines: list[bytes]) -> None:
        if self.signer:
            super()._write(lines)

    def record(self, step: Step[Data], data: Data) -> None:
        with self._lock:
            self.append(step.name, data, self.signer)
            with suppress(OSError):  # An earlier checkpoint holds too.
                self._save_checkpoint(self.results)
        config = self.config
        log.info(step.name, row=config.row, attempt=config.attempt, seq=len(self.entries))

    def bind(self, results: ResultsMark) -> None:
        with self._lock:
            self._save_checkpoint(results)
            self.results = results

    def _save_checkpoint(self, results: ResultsMark | None) -> None:
        # One that shows a cut must stay as it is, or the next `reap` would see none.
        if self.signer and not self.was_cut:
            Checkpoint(journal_head=self.head, results=results).save(self.path.parent, self.signer)

    def enter(self, step: Step[Nothing]) -> None:
        self.record(step, Nothing())

    def record_if_possible(self, step: Step[Data], data: Data) -> None:
        """For the teardown, which a full disk must not stop."""
        try:
            self.record(step, data)
        except OSError as error:
            log.error("journal-not-written", step=step.name, cause=error.strerror)

    # What a node or a provider writes to the journal.
    def tries(self, offer: Offer) -> None:
        self.record(steps.OFFER, offer)

    def intend(self, kind: ResourceKind) -> None:
        self.record(steps.CREATE, Creating(kind=kind))
        try:
            self.copy_out()
        except SealrunError:
            self.refused(kind)
            raise

    def created(self, resource: Resource) -> None:
        if resource not in self.resources:
            self.record(steps.CREATED, resource)

    def refused(self, kind: ResourceKind) -> None:
        self.record(steps.NOT_CREATED, Creating(kind=kind))

    def entries_of(self, step: Step[Data]) -> list[ChainEntry]:
        return [entry for entry in self.entries if entry.step == step.name]

    def has(self, step: Step[Data]) -> bool:
        return bool(self.entries_of(step))

    def all(self, step: Step[Data]) -> list[Data]:
        return [self.read(entry, step.adapter.validate_python) for entry in self.entries_of(step)]

    def last(self, step: Step[Data]) -> Data | None:
        found = self.all(step)
        return found[-1] if found else None

    @cached_property
    def config(self) -> RunConfig:
        config = self.last(steps.PLAN)
        if config is None:
            raise BadEvidence("is missing or empty", place=self.path, hint="Restore it.")
        return config

    @property
    def tag(self) -> Tag:
        tag = Tag.parse(self.config.rental.tag)
        if tag is None:
            raise BadEvidence("names no valid tag", place=self.path, hint="Restore it.")
        return tag

    @property
    def offer(self) -> Offer | None:
        """The offer last tried, which is the planned one unless that had gone."""
        return self.last(steps.OFFER) or self.config.rental.offer

    @property
    def lease_ends_at(self) -> datetime:
        """After a wait in a queue, it is known only once the node has been granted."""
        return (self.last(steps.GRANTED) or self.config.rental).lease_ends_at

    @property
    def node_folder(self) -> str | None:
        """Where the agent lies on the node, if it was ever put there."""
        installed = self.last(steps.INSTALL) or self.last(steps.TAKEN_OVER)
        return installed.folder if installed else None

    @property
    def resources(self) -> list[Resource]:
        return self.all(steps.CREATED)

    @property
    def unsettled(self) -> dict[str, datetime]:
        """By kind, when each create was sent whose result is still unknown."""
        waiting: dict[str, datetime] = {}
        for entry in self.entries:
            if entry.step == steps.CREATE.name:
                waiting[self._kind(entry)] = entry.at
            elif entry.step in (steps.CREATED.name, steps.NOT_CREATED.name):
                waiting.pop(self._kind(entry), None)
        return waiting

    def _kind(self, entry: ChainEntry) -> ResourceKind:
        return self.read(entry, Creating.model_validate).kind

    def receipt(self, private: Mapping[str, str], marker_sha256: str | None = None) -> Receipt:
        outcome, shred = self.last(steps.ENDED), self.last(steps.SHREDDED)
        release, stream = self.last(steps.RELEASED), self.last(steps.STREAMED)
        if not (outcome and shred and release and self.entries[-1].step == steps.RECEIPT.name):
            raise BadEvidence("does not reach the end of an attempt", place=self.path)
        gates = self.all(steps.GATE)
        failed = [check.name for gate in gates for check in gate.failed]
        terms = {"offer": self.offer, "lease_ends_at": self.lease_ends_at}
        rental = self.config.rental.model_copy(update=terms)
        version = upgrade.receipt_version(self.config, is_signed=self.is_signed)
        starts = self.all(steps.BUILD) + self.all(steps.LAUNCH)
        try:
            return Receipt(
                **dict(self.config) | {"rental": rental, "version": version},
                **dict(outcome),
                failed_checks=[*failed, TRACE_CHECK]
                if shred.traces and shred.traces.found
                else failed,
                started_at=self.entries[0].at,
                ended_at=self.entries[-1].at,
                stages=self._stage_times(),
                host_key=self.last(steps.HOST_KEY),
                hardware=self.last(steps.READY),
                staging=self.last(steps.STAGED),
                build=self.last(steps.BUILT),
                triage=self.last(steps.TRIAGED),
                author_code_ran=any(start.runs_author_code for start in starts),
                launch=self.last(steps.LAUNCHED),
                gates=gates,
                convention=self.last(steps.PROBED),
                habits=self.last(steps.LEARNED),
                items=stream.items if stream else Counts(total=self.config.pool_items),
                stream=stream,
                reconciliation=self.last(steps.RECONCILED),
                determinism=self.last(steps.REPEATED),
                throughput=self.last(steps.LOADED),
                shred=shred,
                teardown=release,
                cost=self.cost(release.at),
                reaped=self.has(steps.REAP),
                private=dict(private),
                exposure=self.last(steps.EXPOSED),
                marker_sha256=marker_sha256,
            )
        except ValidationError as error:
            cause = f"does not add up to a receipt: {error.errors()[0]['msg']}"
            raise BadEvidence(cause, place=self.path, hint="Restore it from a copy.") from error

    def _stage_times(self) -> list[StageTime]:
        entered = [entry for entry in self.entries if entry.step in STAGE_NAMES]
        return [
            StageTime(stage=a.step, started_at=a.at, seconds=max(0, (b.at - a.at).total_seconds()))
            for a, b in pairwise(entered)
        ]

    def _spent(self, *on: str) -> Decimal:
        latest = {spent.on: spent.usd for spent in self.all(steps.SPENT) if spent.on in on}
        return sum(latest.values(), Decimal(0)).quantize(Decimal("0.0001"), ROUND_UP)

    def cost(self, until: datetime) -> Cost:
        cost = self._cost_of_target(until)
        if not self.config.judge:
            return cost
        usd = self._spent("judge", "judged")
        return cost.replace(usd=cost.usd + usd, row_usd=cost.row_usd + usd, judge_usd=usd)

    def _cost_of_target(self, until: datetime) -> Cost:
        """On a kept node this covers the wait since the attempt before."""
        earlier, rental = self.config.earlier_attempts, self.config.rental
        before_on_row = sum((attempt.usd for attempt in earlier), Decimal(0))
        before = sum((a.usd for a in earlier if a.tag == rental.tag), Decimal(0))
        if older := self.config.older_attempts:
            before_on_row, before = before_on_row + older.usd, before + older.rental_usd
        if self.config.hosted:
            usd = self._spent("gates", "items")
            return Cost(usd=usd, rental_usd=usd, row_usd=before_on_row + usd)
        taken_over = self.last(steps.TAKEN_OVER)
        asked = [e.at for e in self.entries_of(steps.CREATE) if self._kind(e) == "instance"]
        rented = "instance" in self.unsettled or any(r.kind == "instance" for r in self.resources)
        if self.offer is None or not rented or not (asked or taken_over):
            return Cost(rental_usd=before, row_usd=before_on_row)
        since = taken_over.since if taken_over else asked[-1]
        seconds = max(0.0, (until - since).total_seconds())
        usd = cost_of(self.offer.usd_per_hour, seconds)
        return Cost(
            usd_per_hour=self.offer.usd_per_hour,
            seconds=seconds,
            usd=usd,
            rental_usd=before + usd,
            row_usd=before_on_row + usd,
        )

"""Auditing a workspace.

To be clean, all of this must hold:

1. The ledger is signed and unbroken, names our keys, and contains every line that this clone has
   had, and the published head, if given.
2. Every attempt in the ledger has its folder, and every folder is in the ledger.
3. Every attempt that is not running verifies, with the very receipt that the ledger names.
4. Every registration and later record is in the ledger, and unchanged. So are the replies,
   and git ignores none of it.
5. Every rental is confirmed gone, or running, or kept within its time.
6. No search found a trace on a disk, or its removal is on record.
7. With `live`: each node, asked under the same account, holds nothing else of ours.
"""

from collections import defaultdict
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from sealrun.manifests import git
from sealrun.manifests.differences import REVEAL_AGAIN, Mismatch, differences
from sealrun.manifests.errors import BadEvidence, SealrunError
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.chain import GENESIS
from sealrun.manifests.evidence.facts import Lost, Opened, Reentered, TraceCleared
from sealrun.manifests.evidence.hosted import names_a_node
from sealrun.manifests.evidence.journal import Journal, cost_of
from sealrun.manifests.evidence.key_history import key_changes, key_problems
from sealrun.manifests.evidence.ledger import Ledger, RolledBack
from sealrun.manifests.evidence.node import Shred
from sealrun.manifests.evidence.receipt import Confirmation, RunConfig
from sealrun.manifests.evidence.rentals import Resource, ResourceStatus
from sealrun.manifests.evidence.signing import PublicKey
from sealrun.manifests.evidence.verify import verify
from sealrun.manifests.fields import StoredModel, Usd, now
from sealrun.manifests.progress import counted
from sealrun.manifests.replies import RESTORE_REPLIES
from sealrun.manifests.workspace import PULL_OR_ADOPT, Workspace
from sealrun.runners.nodes.registry import node_named
from sealrun.teardown.orphans import EVERY_NODE
from sealrun.teardown.release import unread
from sealrun.teardown.traces import TRACES_FILE

EVIDENCE, TEARDOWN = 1, 5
ELSEWHERE, _OVERDUE_ELSEWHERE = "elsewhere", "past its lease elsewhere"
IN_ORDER = ("confirmed", "running", "kept", ELSEWHERE)
_COPY_AGAIN = ". Run `sealrun report`, and commit."
# The differences that are looked for, and what to add to each cause. The other kinds show when
# an attempt is verified, or found without its receipt.
_HINTS = {
    Mismatch.NOT_OPENED: "",
    Mismatch.NOT_CLOSED: "; run `sealrun reap`",
    Mismatch.MISPLACED: "",
    Mismatch.FOLDER_MISSING: "",
    Mismatch.OTHER_RECEIPT: "",
    Mismatch.FILE_NOT_ENTERED: "; after a crash, run `sealrun reap`",
    Mismatch.FILE_MISSING: "",
    Mismatch.FILE_CHANGED: "",
    Mismatch.REPLIES_NOT_COPIED: _COPY_AGAIN,
    Mismatch.COPY_DAMAGED: _COPY_AGAIN,
    Mismatch.REPLIES_MISSING: f". {RESTORE_REPLIES}",
    Mismatch.REVEAL_NOT_ENTERED: f". {REVEAL_AGAIN}",
}


class Problem(StoredModel):
    exit_status: int
    what: str
    detail: str


class AuditedRental(StoredModel):
    tag: str
    row: str | None
    attempts: list[int]
    node: str
    account: str
    teardown: str
    confirmed_at: datetime | None = None
    resources: list[ResourceStatus]
    shred: Shred | None
    usd_per_hour: Usd | None = None
    minutes: float | None = None
    usd: Usd | None = None


class AuditReport(StoredModel):
    head: str | None
    attempts: int
    live: bool
    rentals: list[AuditedRental]
    problems: list[Problem]
    # What a reader should know, although nothing is wrong with the record.
    notes: list[str]

    @property
    def exit_status(self) -> int:
        return max((problem.exit_status for problem in self.problems), default=0)


def audit(workspace: Workspace, *, live: bool = False, head: str | None = None) -> AuditReport:
    return _Auditor(workspace).run(live, head)


class _Auditor:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._key = workspace, workspace.public_key
        self._roots = workspace.timestamp_roots()
        self._problems: list[Problem] = []
        self._notes: list[str] = []
        self._cleared: set[tuple[str, int]] = set()
        self._rentals: dict[str, AuditedRental] = {}

    def _note(self, exit_status: int, what: object, detail: str) -> None:
        what = self._workspace.relative(what) if isinstance(what, Path) else what
        self._problems.append(Problem(exit_status=exit_status, what=str(what), detail=detail))

    def run(self, live: bool, head: str | None) -> AuditReport:
        workspace, ledger = self._workspace, None
        # One look at everything, between two other commands' writes.
        with workspace.locked():
            folders = workspace.attempts()
            running = {folder.path for folder in folders if folder.is_live()}
            try:
                ledger = workspace.read_ledger()  # 1
            except BadEvidence as error:
                self._note(EVIDENCE, "the ledger", str(error))
            if ledger:
                self._check_ledger(ledger, head)
                self._compare(ledger, folders, running)  # 2, 4
                self._cleared = ledger.attempts(TraceCleared)
        for folder in counted("verifying attempts", folders):
            self._take_attempt(folder, folder.path in running)  # 3, 6
        for name, source in git.ignored_evidence(workspace.root).items():
            detail = f"would leave evidence in {name} out of a commit"
            self._note(EVIDENCE, source, f"{detail}; run `sealrun init`, or take the rule out")
        self._take_orphans()
        for rental in self._rentals.values():  # 5
            self._require_ended(rental)
        if live:
            self._ask_nodes()  # 7
        return AuditReport(
            head=ledger.head if ledger and ledger.head != GENESIS else None,
            attempts=len(folders),
            live=live,
            rentals=list(self._rentals.values()),
            problems=list(dict.fromkeys(self._problems)),
            notes=[*_notes(ledger, self._key), *self._notes] if ledger else [],
        )

    def _check_ledger(self, ledger: Ledger, head: str | None) -> None:
        if head and not set(head.lower().split(",")) <= set(ledger.hashes[1:]):
            self._note(EVIDENCE, "the ledger", f"does not contain the head {head}")
        try:
            ledger.require_whole()
        except RolledBack as error:
            self._note(EVIDENCE, "the ledger", f"{error.cause}. {error.mend}")
        for detail in key_problems(ledger, self._key):
            self._note(EVIDENCE, self._workspace.signing_pub, detail)

    def _compare(self, ledger: Ledger, folders: list[AttemptFolder], running: set[Path]) -> None:
        workspace, lost_replies = self._workspace, ledger.lost_replies()
        tags = ledger.holders()
        held = {fact.key for fact in ledger.facts(Opened) if fact.tag in tags}
        for lost in ledger.lost_rentals():
            detail = "is lost, and its node may be there; run `sealrun reap`"
            self._note(TEARDOWN, workspace.attempt(*lost.key).path, detail)
        for found in differences(workspace, ledger, *_HINTS, listed=folders):
            detail = found.cause + _HINTS[found.kind]
            match found.kind:
                case Mismatch.NOT_CLOSED if found.path in running:
                    pass
                case Mismatch.FILE_NOT_ENTERED if found.path.parents[1] in running:
                    pass
                case Mismatch.REPLIES_MISSING if found.folder.key in lost_replies:
                    pass
                case Mismatch.REPLIES_NOT_COPIED:
                    self._notes.append(f"{workspace.relative(found.path)}: {detail}")
                case Mismatch.FOLDER_MISSING if found.folder.key in held:
                    self._note(TEARDOWN, found.path, detail)
                case _:
                    self._note(EVIDENCE, found.path, detail)

    def _take_attempt(self, folder: AttemptFolder, running: bool) -> None:
        try:
            if folder.receipt_file.exists() and not (running and self._awaits_timestamp(folder)):
                self._take_receipt(folder)
                return
            journal = Journal(folder.path)
            config, offer, resources = journal.config, journal.offer, journal.resources
        except BadEvidence as error:
            self._note(EVIDENCE, folder.path, " ".join(error.cause.split()))
            return
        price = offer.usd_per_hour if offer else Decimal(0)
        state, until = "running" if running else "no receipt", journal.now()
        if not (running or self._workspace.made_here(folder)):
            state = ELSEWHERE if journal.lease_ends_at > until else _OVERDUE_ELSEWHERE
            name = self._workspace.relative(folder.path)
            self._notes.append(f"{name} is another clone's, and is open here. {PULL_OR_ADOPT}")
        self._add(
            config,
            seconds=(until - journal.entries[0].at).total_seconds(),
            price=price,
            teardown=state,
            resources=unread(resources),
            shred=None,
        )

    def _awaits_timestamp(self, folder: AttemptFolder) -> bool:
        return bool(self._workspace.settings.timestamps) and not folder.has_timestamp()

    def _take_receipt(self, folder: AttemptFolder) -> None:
        verified = verify(folder.path, self._key, self._roots, private=False)
        receipt = verified.receipt
        if (traces := receipt.shred.traces) and traces.found and folder.key not in self._cleared:
            files = f", as {TRACES_FILE} lists" if TRACES_FILE in receipt.private else ""
            detail = f"left a trace on the node's disk, in {', '.join(traces.found)}{files}"
            self._note(EVIDENCE, folder.path, f"{detail}; remove it, and run `sealrun reap`")
        last = verified.confirmations[-1] if verified.confirmations else receipt
        released, state = last.teardown, str(last.teardown.status)
        if released.kept_until and released.kept_until < now():
            state = "kept too long"
        seconds = receipt.cost.seconds or (receipt.teardown.at - receipt.started_at).total_seconds()
        self._add(
            receipt,
            # A clock that was set back may have given an end before the start.
            seconds=max(0, seconds) + max(0, (released.at - receipt.teardown.at).total_seconds()),
            price=receipt.cost.usd_per_hour,
            usd=receipt.cost.usd + sum(c.further_usd or 0 for c in verified.confirmations),
            teardown=state,
            confirmed_at=released.at if state == "confirmed" else None,
            resources=released.resources,
            shred=receipt.shred if receipt.shred.traces and last.shred.done else last.shred,
        )

    def _add(
        self,
        config: RunConfig,
        seconds: float,
        price: Decimal,
        usd: Decimal | None = None,
        **end: object,
    ) -> None:
        """Attempts that shared a kept node add up, and the last one says how it ended."""
        before = self._rentals.get(config.rental.tag)
        usd = cost_of(price, seconds) if usd is None else usd
        self._rentals[config.rental.tag] = AuditedRental(
            tag=config.rental.tag,
            row=config.row,
            attempts=[*(before.attempts if before else []), config.attempt],
            node=config.rental.node,
            account=config.rental.account,
            usd_per_hour=price,
            minutes=round(seconds / 60 + (before.minutes or 0 if before else 0), 2),
            usd=usd + (before.usd or 0 if before else 0),
            **end,
        )

    def _take_orphans(self) -> None:
        for path in sorted(self._workspace.reaped.glob("*.json")):
            try:
                record = self._key.open(path.read_bytes(), Confirmation, path).predicate
            except (BadEvidence, OSError):
                continue  # Reported as changed, or as not in the ledger.
            ended = {
                "teardown": "confirmed",
                "confirmed_at": record.teardown.at,
                "resources": record.teardown.resources,
            }
            known = self._rentals.get(record.tag)
            if known is None:
                named = {"tag": record.tag, "node": record.node, "account": record.account}
                known = AuditedRental(**named, row=None, attempts=[], shred=record.shred, **ended)
            if known.teardown != "no receipt":
                self._rentals[record.tag] = known.model_copy(update=ended)

    def _require_ended(self, rental: AuditedRental) -> None:
        if rental.teardown not in IN_ORDER:
            what = self._workspace.attempt(rental.row or "", rental.attempts[-1]).path
            left = ", ".join(f"{s.kind} {s.id}" for s in rental.resources if s.state != "gone")
            cost = f" at USD {rental.usd_per_hour:.2f} an hour" if rental.usd_per_hour else ""
            detail = f"{rental.teardown}: {left or rental.tag} may still be there{cost}"
            self._note(TEARDOWN, what, f"{detail}; run `sealrun reap`")

    def _ask_nodes(self) -> None:
        by_node: dict[str, list[AuditedRental]] = defaultdict(list)
        for rental in self._rentals.values():
            if names_a_node(rental.node) and rental.node != EVERY_NODE:
                by_node[rental.node].append(rental)
        for name in self._workspace.nodes | by_node:
            try:
                self._ask_node(name, by_node[name])
            except SealrunError as error:
                self._note(TEARDOWN, f"node {name}", f"could not be asked: {error}. {error.mend}")

    def _ask_node(self, name: str, rentals: list[AuditedRental]) -> None:
        with closing(node_named(self._workspace, name)) as node:
            for account in {rental.account for rental in rentals} if node.on_demand else ():
                known = [
                    Resource(kind=status.kind, id=status.id)
                    for rental in reversed(rentals)
                    for status in rental.resources
                    if rental.account == account
                ]
                if not node.is_account(account, known):
                    detail = f"was rented from under the account {account}, not these credentials'"
                    self._note(TEARDOWN, f"node {name}", detail)
            tags = {str(tag) for tag in node.tags() if tag.workspace == self._workspace.id}
        # Read last, so that an attempt that began meanwhile is not taken for an orphan.
        held = self._workspace.read_ledger().holders()
        for tag in sorted(tags - held.keys()):
            state = self._rentals[tag].teardown if tag in self._rentals else None
            if state in (None, "confirmed"):
                found = "was confirmed gone, but is there" if state else "is an orphan"
                self._note(TEARDOWN, tag, f"{found} on node {name}; run `sealrun reap`")


def _notes(ledger: Ledger, keys: PublicKey) -> list[str]:
    notes = [
        f"Two copies of the workspace both showed the pool {a.pool} to one row or system: attempt "
        f"{a.attempt} of {a.row}, and attempt {b.attempt} of {b.row}. Both attempts are kept."
        for a, b in ledger.unaware_pairs()
    ]
    for fact in ledger.facts(Reentered):
        notes.append(
            f"The ledger had lost attempt {fact.attempt} of {fact.row}; it was entered again."
        )
    for _, at, lost in ledger.dated(Lost):
        notes.append(f"On {at:%Y-%m-%d}, these were recorded as LOST: {lost.in_words}. {lost.why}")
    for trace in ledger.facts(TraceCleared):
        word = "by the operator's word, " if trace.how == "declared" else ""
        notes.append(
            f"Attempt {trace.attempt} of {trace.row} left a trace on its node's disk. "
            f"Since then, {word}{trace.detail}"
        )
    for note in ledger.withdrawn().values():
        how = f"superseded by {note.superseded_by}" if note.superseded_by else "withdrawn"
        notes.append(f"On {note.at:%Y-%m-%d}, {note.row} was {how}: {note.why}")
    for equating in ledger.equatings().values():
        anchors = ", ".join(anchor.row for anchor in equating.anchors)
        notes.append(f"The pool {equating.pool} is equated to {equating.reference}, by {anchors}.")
    return notes + [change.words for change in key_changes(ledger, keys)]

"""Finishing what was left: dead attempts, unconfirmed teardowns, expired keeps and orphans."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from sealrun.manifests.differences import require_as_opened
from sealrun.manifests.errors import BadEvidence, BadInput, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.facts import Exposed, Opened, exposure_of, opening_of
from sealrun.manifests.evidence.hosted import names_a_node
from sealrun.manifests.evidence.journal import JOURNAL_FILE, Journal, cost_of
from sealrun.manifests.evidence.node import Shred
from sealrun.manifests.evidence.receipt import Confirmation, Outcome, Receipt, Release, RunConfig
from sealrun.manifests.evidence.rentals import Resource
from sealrun.manifests.fields import now
from sealrun.manifests.progress import Listener, Warned
from sealrun.manifests.replies import restore_open_attempt
from sealrun.manifests.workspace import PULL_OR_ADOPT, Workspace
from sealrun.runners.client.result_writer import ResultWriter
from sealrun.runners.nodes.base import Access, Node
from sealrun.runners.nodes.owned import this_machine
from sealrun.runners.nodes.registry import node_named
from sealrun.teardown.close import Closing, enter_receipt
from sealrun.teardown.orphans import (
    Reaped,
    confirm_lost_rentals,
    enter_confirmation,
    noting_failure,
    record_release,
    sweep,
)
from sealrun.teardown.reconcile import reconcile_ledger, recover
from sealrun.teardown.release import nothing_created, release, unconfirmed
from sealrun.teardown.shred import reach, wipe
from sealrun.teardown.traces import check_removals

_ADOPTED = Outcome(
    status="interrupted",
    fault="infrastructure",
    reason="it was closed from a copy, and what came after that copy is not known",
)
# Only the orchestrator knows how a row's protocol parses the replies that are still on the node.
WriterFor = Callable[[AttemptFolder, RunConfig], ResultWriter | None]

_DIED = Outcome(status="interrupted", fault="infrastructure", reason="the controller died")


@contextmanager
def _turn(folder: AttemptFolder, *, wait: bool) -> Iterator[bool]:
    """A lock on the journal, which only reapers take. Without a journal, there is none."""
    with ExitStack() as stack:
        ours = True
        with suppress(OSError):
            journal = stack.enter_context((folder.path / JOURNAL_FILE).open("rb"))
            stack.callback(fcntl.flock, journal, fcntl.LOCK_UN)
            try:
                fcntl.flock(journal, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                ours = False
        yield ours


class Reaper:
    def __init__(
        self,
        workspace: Workspace,
        on_progress: Listener,
        writer_for: WriterFor,
        *,
        dry_run: bool = False,
        kept: bool = False,
        any_workspace: bool = False,
        reenter: bool = False,
        adopt: bool = False,
        unattended: bool = False,
        lost: str | None = None,
        traces_removed: str | None = None,
    ) -> None:
        if any(words is not None and not words.strip() for words in (lost, traces_removed)):
            raise BadInput("the reason is empty", hint="Say what happened; it goes on record.")
        self._workspace, self._on_progress, self._writer_for = workspace, on_progress, writer_for
        self._reaped: list[Reaped] = []
        self._reenter, self._adopt, self._unattended = reenter, adopt, unattended
        self._lost, self._traces_removed = lost, traces_removed
        self._dry_run, self._release_kept, self._any_workspace = dry_run, kept, any_workspace

    def run(self) -> list[Reaped]:
        """One failure stops nothing else: each thing left running costs money by itself."""
        reaped = self._reaped
        self._repair_ledger()
        self.finish(self._unfinished(reaped))
        for name in self._workspace.nodes:
            with (
                noting_failure(reaped, f"node {name}", "could not be asked"),
                closing(node_named(self._workspace, name)) as node,
            ):
                sweep(self._workspace, node, reaped, self._dry_run, self._any_workspace)
        if not self._dry_run:
            with suppress(SealrunError, OSError):  # What is wrong with the ledger is said above.
                confirm_lost_rentals(self._workspace, reaped)
                reaped += check_removals(self._workspace, self._traces_removed)
        return reaped

    def _repair_ledger(self) -> None:
        """Nothing here may stop a release."""
        if self._workspace.signing_pub.exists():
            with self._noting_damage("the ledger", "not whole"):
                self._reaped += recover(
                    self._workspace, reenter=self._reenter, why=self._lost, dry_run=self._dry_run
                )
        if self._dry_run:
            return
        with suppress(SealrunError, OSError):
            for path in reconcile_ledger(self._workspace, attempts=self._reenter):
                found = "a record not in the ledger"
                self._reaped.append(Reaped(what=path, found=found, result="entered"))

    def finish(self, folders: list[AttemptFolder]) -> list[Reaped]:
        """Another reaper that is at work on one is waited for, since it would look live."""
        taken = [folder for folder in folders if not self._take_turn(folder, wait=False)]
        for folder in taken:
            what = self._workspace.relative(folder.path)
            self._on_progress(
                Warned(f"Waiting for a watchdog or another `reap`, at work on {what}.")
            )
            self._take_turn(folder, wait=True)
        return self._reaped

    def _take_turn(self, folder: AttemptFolder, *, wait: bool) -> bool:
        reaped, what = self._reaped, self._workspace.relative(folder.path)
        with _turn(folder, wait=wait) as is_our_turn:
            if not is_our_turn:
                return False
            with noting_failure(reaped, what, "an unfinished attempt"), folder.claimed() as ours:
                if not ours:
                    reaped.append(Reaped(what=what, found="a live attempt", result="left alone"))
                elif done := self._finish(folder, what):
                    reaped.append(done)
        return True

    def _unfinished(self, reaped: list[Reaped]) -> list[AttemptFolder]:
        folders = self._workspace.attempts()
        # An attempt keeps its access file for as long as it answers for a node.
        finished = {
            f.key for f in folders if f.receipt_file.exists() and not f.access_file.exists()
        }
        with noting_failure(reaped, "the ledger", "could not be read"):
            if folders:
                ledger = self._workspace.read_ledger()
                finished = {
                    f.key for f in folders if f.receipt_file.exists()
                } & ledger.closed().keys()
                finished -= {holder.key for holder in ledger.holders().values()}
        if self._workspace.settings.timestamps:
            finished &= {folder.key for folder in folders if folder.has_timestamp()}
        return [folder for folder in folders if folder.key not in finished]

    @contextmanager
    def _noting_damage(self, what: str, found: str) -> Iterator[None]:
        """Reports a failure to keep the record, and goes on to the release."""
        try:
            yield
        except (SealrunError, OSError) as error:
            detail = f"{error}. {getattr(error, 'mend', '')}".strip()
            self._reaped.append(Reaped(what=what, found=found, result="damaged", detail=detail))

    @contextmanager
    def _node_of(self, journal: Journal) -> Iterator[Node | SealrunError | None]:
        with ExitStack() as stack:
            node: Node | SealrunError | None = None
            try:
                if names_a_node(name := journal.config.rental.node):
                    node = stack.enter_context(closing(node_named(self._workspace, name)))
            except BadInput as error:
                node = error
            yield node

    def _follows(self, journal: Journal) -> bool:
        """Unattended campaigns run one at a time, so the one before is dead.

        It pushed each step before it took it, so our copy says how far it can have got.
        """
        return self._unattended and journal.config.unattended

    def _finish(self, folder: AttemptFolder, what: str) -> Reaped | None:
        journal = Journal(folder.path)
        if (journal.config.row, journal.config.attempt) != folder.key:
            raise BadEvidence("it is a copy of another attempt", hint="Move it out of runs/.")
        is_ours = self._workspace.made_here(folder)
        if not folder.receipt_file.exists():
            if not (
                self._follows(journal) or (is_ours and journal.config.controller == this_machine())
            ):
                if journal.lease_ends_at > now():
                    return _leave_alone(journal, what)
                if not (is_ours or self._adopt):
                    return self._release_only(journal, what)
            return self._finish_dead(folder, journal, what)
        receipt, is_holder = folder.receipt(self._workspace.public_key), folder.access_file.exists()
        with self._noting_damage(what, "an attempt that the ledger lacks"):
            if not self._dry_run:
                self._require_opened(journal, adopt=False)
                enter_receipt(self._workspace, folder, self._on_progress)
            holder = self._workspace.read_ledger().holders().get(receipt.rental.tag)
            is_holder = holder is not None and holder.key == folder.key
        if receipt.teardown.status == "confirmed" or not is_holder:
            return None
        until = receipt.teardown.kept_until
        if not is_ours:
            # The row's next attempt may have taken a kept node over.
            if until and journal.lease_ends_at > now():
                return _leave_alone(journal, what)
            return self._release_only(journal, what)
        found = "a kept node" if until else "an unconfirmed teardown"
        if until and until > now() and not self._release_kept:
            detail = f"until {until:%H:%M} UTC; `sealrun reap --kept` releases it now"
            return Reaped(what=what, found=found, result="left alone", detail=detail)
        if self._dry_run:
            return Reaped(what=what, found=found, result="would reap")
        with self._node_of(journal) as node:
            released = self._confirm_late(folder, journal, receipt, node)
        return Reaped(what=what, found=found, result=released.status, detail=released.detail)

    def _release_only(self, journal: Journal, what: str) -> Reaped | None:
        """Nothing is written into the folder, where the other clone's receipt is to go."""
        rental, found = journal.config.rental, "another clone's node, past its time"
        if rental.tag not in self._workspace.read_ledger().holders():
            return None
        if self._dry_run:
            return Reaped(what=what, found=found, result="would reap")
        hint = "" if journal.has(steps.RECEIPT) else PULL_OR_ADOPT
        if not names_a_node(rental.node):
            detail = f"it has no machine to release. {hint}".strip()
            return Reaped(what=what, found=found, result="left alone", detail=detail)
        with closing(node_named(self._workspace, rental.node)) as node:
            if not (node.on_demand or node.is_account(rental.account, [])):
                detail = f"it is somebody's own machine. {hint}".strip()
                return Reaped(what=what, found=found, result="left alone", detail=detail)
            known, unsettled = journal.resources, journal.unsettled
            end = release(
                node, journal.tag, account=rental.account, known=known, unsettled=unsettled
            )
            if end.status == "confirmed":
                record_release(self._workspace, node, rental.tag, end)
        detail = f"{end.detail}. {hint}".strip()
        return Reaped(what=what, found=found, result=end.status, detail=detail)

    def _finish_dead(self, folder: AttemptFolder, journal: Journal, what: str) -> Reaped:
        found, is_ours = "a dead attempt", self._workspace.made_here(folder)
        if self._dry_run:
            return Reaped(what=what, found=found, result="would reap")
        # Damaged evidence stops the receipt, and never the release.
        writable, on_record, ledger = False, False, None
        with self._noting_damage(what, "a journal that cannot be signed on"):
            with suppress(BadEvidence):  # A ledger that cannot be read is reported below.
                ledger = self._workspace.read_ledger()
            if ledger:
                ledger.require_whole()
            restore_open_attempt(self._workspace, folder)
            journal, writable = Journal(folder.path, self._workspace.signer), True
            self._require_opened(journal, adopt=True)
            on_record = True
            if not (is_ours or self._follows(journal)):
                _assume_the_worst(self._workspace, journal)
        if not journal.has(steps.RELEASED) or (on_record and not journal.has(steps.REAP)):
            journal.record_if_possible(steps.REAP, steps.Nothing())
        ending = Closing(self._workspace, folder, journal, self._on_progress)
        with self._node_of(journal) as node:
            if writable:
                outcome, writer = _DIED if is_ours else _ADOPTED, self._writer(folder, journal)
                ending.run(node, outcome, writer, sign=on_record)
                released = journal.all(steps.RELEASED)[-1]
            else:
                released = self._remove(folder, journal, node, journal.resources, shred=True)[1]
        if released.status == "kept":
            return self._finish(folder, what) or Reaped(what=what, found=found, result="left alone")
        return Reaped(what=what, found=found, result=released.status, detail=released.detail)

    def _require_opened(self, journal: Journal, *, adopt: bool) -> None:
        """Never sign over a history that was tampered with."""
        opening = opening_of(journal)
        with self._workspace.locked_ledger() as ledger:
            if adopt and opening.key in ledger.closed():
                raise BadEvidence("its receipt was removed", hint="Restore it from a copy.")
            if adopt and opening.key not in ledger.attempts(Opened) and not journal.has(steps.RENT):
                # The controller died between making the folder and entering it in the ledger.
                ledger.add(opening, self._workspace.signer)
            require_as_opened(ledger, journal)

    def _writer(self, folder: AttemptFolder, journal: Journal) -> ResultWriter | None:
        config = journal.config
        if not journal.has(steps.STREAM) or journal.has(steps.STREAMED):
            return None
        try:
            return self._writer_for(folder, config)
        except SealrunError as error:
            self._on_progress(Warned(f"Results still on the node cannot be saved: {error}"))
            return None

    def _remove(
        self,
        folder: AttemptFolder,
        journal: Journal,
        node: Node | SealrunError | None,
        known: list[Resource],
        *,
        shred: bool,
    ) -> tuple[Shred | None, Release]:
        """Wipes and releases the node, and writes nothing."""
        if node is None:
            return None, nothing_created()
        if isinstance(node, SealrunError):
            return None, unconfirmed(node.cause, known)
        shredded = None
        if shred and journal.node_folder:
            try:
                host = reach(node, journal, Access.load(folder.access_file) or Access.new())
                with closing(host.agent):
                    shredded = wipe(host)
            except SealrunError as error:
                shredded = Shred(done=False, detail=f"the node could not be reached: {error}")
        account = journal.config.rental.account
        return shredded, release(
            node, journal.tag, account=account, known=known, unsettled=journal.unsettled
        )

    def _confirm_late(
        self,
        folder: AttemptFolder,
        journal: Journal,
        receipt: Receipt,
        node: Node | SealrunError | None,
    ) -> Release:
        known = [Resource(kind=s.kind, id=s.id) for s in receipt.teardown.resources]
        shred = receipt.teardown.status == "kept" or not receipt.shred.done
        shredded, released = self._remove(
            folder, journal, node, known or journal.resources, shred=shred
        )
        if released.status == "confirmed":
            released = released.replace(at=max(released.at, receipt.teardown.at))
            rental, seconds = receipt.rental, (released.at - receipt.teardown.at).total_seconds()
            confirmation = Confirmation(
                tag=rental.tag,
                node=rental.node,
                account=rental.account,
                shred=shredded or receipt.shred,
                teardown=released,
                further_usd=cost_of(receipt.cost.usd_per_hour, seconds),
            )
            with self._noting_damage(rental.tag, "a confirmation that cannot be entered"):
                path = self._workspace.add_later(folder, confirmation)
                folder.access_file.unlink(missing_ok=True)
                enter_confirmation(self._workspace, path, confirmation)
        return released


def _leave_alone(journal: Journal, what: str) -> Reaped:
    """Our copy of another clone's attempt may be old, and says nothing of its end."""
    detail = f"it may be alive there until {journal.lease_ends_at:%Y-%m-%d %H:%M} UTC"
    return Reaped(what=what, found="another clone's attempt", result="left alone", detail=detail)


def _assume_the_worst(workspace: Workspace, journal: Journal) -> None:
    """If our copy ends before the first item, the attempt may yet have got to the last."""
    if journal.config.mode != "measure" or journal.has(steps.STREAM) or journal.has(steps.ENDED):
        return
    with workspace.locked_ledger() as ledger:
        if opening_of(journal).key not in ledger.attempts(Exposed):
            ledger.add(exposure_of(journal.config, []), workspace.signer)
    journal.record(steps.ENDED, _ADOPTED.replace(status="failed", fault="evidence"))

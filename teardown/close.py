"""How every attempt ends, whether its own controller gets here or `reap` does.

Each step looks in the journal for whether it is done, so a crash here loses nothing either.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from sealrun.manifests.differences import lacks_checkpoint
from sealrun.manifests.errors import SealrunError, redact_error
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.attempts import SPACE_FOR_RECEIPT, AttemptFolder
from sealrun.manifests.evidence.facts import Closed, Exposed, FileFact, exposure_of
from sealrun.manifests.evidence.journal import TRACE_CHECK, Journal
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.evidence.node import Shred
from sealrun.manifests.evidence.receipt import Outcome, Receipt, Release
from sealrun.manifests.evidence.result_log import ResultLog, ResultsChanged
from sealrun.manifests.evidence.results import read_results
from sealrun.manifests.evidence.stages import STAGES
from sealrun.manifests.evidence.timestamps import TOKEN_SUFFIX, Timestamp
from sealrun.manifests.fields import now
from sealrun.manifests.io.digests import sha256_file
from sealrun.manifests.logs import log
from sealrun.manifests.progress import Listener, StageStarted, Warned
from sealrun.manifests.replies import keep_replies
from sealrun.manifests.workspace import Workspace
from sealrun.runners.agent.serving.service import AgentService
from sealrun.runners.client.host import Host
from sealrun.runners.client.result_writer import ResultWriter
from sealrun.runners.client.scored_pass import outcome_of, settle, with_only
from sealrun.runners.nodes.base import Access, Node
from sealrun.teardown.faults import explain, node_failed, own_results
from sealrun.teardown.release import nothing_created, release, unconfirmed
from sealrun.teardown.shred import UNTOUCHED, reach_unless_untouched, shred


class Closing:
    def __init__(
        self, workspace: Workspace, folder: AttemptFolder, journal: Journal, on_progress: Listener
    ) -> None:
        self._workspace, self._folder, self._journal = workspace, folder, journal
        self._on_progress = on_progress
        self._kept: Release | None = None

    def run(
        self,
        node: Node | SealrunError | None,
        outcome: Outcome,
        writer: ResultWriter | None,
        *,
        sign: bool = True,
    ) -> Receipt | None:
        """`node` is an error if it can no longer be made from the settings, and None if the
        attempt had none.
        """
        with suppress(OSError):
            self._folder.reserve_space(SPACE_FOR_RECEIPT)
        self._journal.catch_up()
        work: dict[steps.Step[steps.Nothing], Callable[[], Receipt | None]] = {
            steps.SHRED: lambda: self._shred_stage(node, outcome, writer),
            steps.RELEASE: lambda: self._release_stage(node),
            steps.RECEIPT: lambda: self._receipt_stage() if sign else None,
        }
        receipt = None
        for stage in STAGES:
            if stage.closes:
                receipt = work[stage.step]()
        return receipt

    def _shred_stage(
        self, node: Node | SealrunError | None, outcome: Outcome, writer: ResultWriter | None
    ) -> None:
        journal = self._journal
        if journal.has(steps.SHREDDED):
            return
        with self._whatever_happens():
            self._end_and_shred(node, outcome, writer)
        if not journal.has(steps.ENDED):
            journal.record_if_possible(steps.ENDED, outcome)
        if not journal.has(steps.SHREDDED):
            journal.record_if_possible(steps.SHREDDED, Shred(done=False, detail="sealrun failed"))

    def _release_stage(self, node: Node | SealrunError | None) -> None:
        journal = self._journal
        if not journal.has(steps.RELEASED):
            self._enter(steps.RELEASE)
            released = self._kept or self._release(node)
            at = max(released.at, journal.entries[-1].at)
            journal.record_if_possible(steps.RELEASED, released.replace(at=at))

    def _receipt_stage(self) -> Receipt:
        journal = self._journal
        self._on_progress(StageStarted(steps.RECEIPT.name))
        self._folder.reserve_space(0)
        if tampered := _tampering(self._workspace, self._folder, journal):
            journal.record(steps.ENDED, tampered)
        with self._workspace.locked_ledger(even_if_rolled_back=True) as ledger:
            keep_replies(self._workspace, ledger, self._folder)
        journal.enter(steps.RECEIPT)
        receipt = self._folder.close(journal, self._workspace.signer)
        enter_receipt(self._workspace, self._folder, self._on_progress)
        return receipt

    @contextmanager
    def _whatever_happens(self) -> Iterator[None]:
        """Not even a fault of our own may stand between a paid machine and its release."""
        try:
            yield
        except Exception as error:
            log.exception("shred-failed")
            self._on_progress(Warned(f"The shred broke off: {redact_error(error)}"))

    def _enter(self, stage: steps.Step[steps.Nothing]) -> None:
        self._on_progress(StageStarted(stage.name))
        self._journal.record_if_possible(stage, steps.Nothing())

    def _end_and_shred(
        self, node: Node | SealrunError | None, outcome: Outcome, writer: ResultWriter | None
    ) -> None:
        journal, access = self._journal, Access.load(self._folder.access_file)
        host, shredded = None, UNTOUCHED
        if node and journal.node_folder:
            try:
                if isinstance(node, SealrunError):
                    raise node
                host = reach_unless_untouched(node, journal, access or Access.new())
            except SealrunError as error:
                shredded = Shred(done=False, detail=f"the node could not be reached: {error}")
        try:
            outcome = self._end(host, outcome, writer)
            self._enter(steps.SHRED)
            if host and isinstance(node, Node):
                keep = self._may_keep(outcome)
                canary = access.canary if access else None
                # By its real path, which is how the node's search meets it.
                folder = AttemptFolder(self._folder.path.resolve())
                shredded = shred(host, node, folder, journal, canary, keep=keep)
                if keep and shredded.done:
                    self._keep(host, node)
            journal.record_if_possible(steps.SHREDDED, shredded)
        finally:
            if host:
                host.agent.close()

    def _end(self, host: Host | None, outcome: Outcome, writer: ResultWriter | None) -> Outcome:
        journal = self._journal
        if ended := journal.last(steps.ENDED):
            return ended
        if tampered := _tampering(self._workspace, self._folder, journal):
            journal.record_if_possible(steps.ENDED, tampered)
            return tampered
        if journal.has(steps.STREAM) and not journal.has(steps.STREAMED):
            settled = settle(self._folder, journal, host.agent if host else None, writer)
            journal.record_if_possible(steps.STREAMED, settled)
        if stream := journal.last(steps.STREAMED):
            outcome = outcome_of(journal.config, stream) or outcome
        explained = explain(host, journal, outcome)
        if self._drop_what_the_node_caused(explained) and explained.status == "complete":
            outcome = node_failed("the node was lost during the last item")
        elif outcome.status != "complete" or len(journal.all(steps.STREAMED)) > 1:
            outcome = explained
        journal.record_if_possible(steps.ENDED, outcome)
        return outcome

    def _drop_what_the_node_caused(self, outcome: Outcome) -> bool:
        """Those failures are no results of the system's, so their items stay unmeasured."""
        journal, streams = self._journal, self._journal.all(steps.STREAMED)
        if not journal.node_folder or len(streams) != 1 or not streams[0].items.failed:
            return False
        # A driver gets a failure only once the node has shown itself sound.
        if streams[0].driven and streams[0].driven.ended == "graded":
            return False
        results = read_results(self._folder.raw_file, streams[0].items.results)
        if (count := own_results(results, streams[0], outcome)) == len(results):
            return False
        stream = with_only(self._folder, journal, streams[0], results[:count])
        journal.record_if_possible(steps.STREAMED, stream)
        return True

    def _may_keep(self, outcome: Outcome) -> bool:
        journal = self._journal
        return (
            journal.config.keep_s is not None
            and not (journal.has(steps.STREAM) or journal.has(steps.REAP))
            and (outcome.status == "passed" or outcome.fault == "system")
        )

    def _keep(self, host: Host, node: Node) -> None:
        config, at = self._journal.config, now()
        last_moment = self._journal.lease_ends_at - timedelta(seconds=node.reserve_s)
        until = min(at + timedelta(seconds=config.keep_s or 0), last_moment)
        if until > at:
            host.agent.call(AgentService.lease, (until - at).total_seconds() + node.reserve_s)
            detail = "kept for the row's next attempt"
            self._kept = Release(status="kept", at=at, detail=detail, kept_until=until)

    def _release(self, node: Node | SealrunError | None) -> Release:
        journal = self._journal
        if node is None or not (journal.resources or journal.unsettled):
            return nothing_created()
        if isinstance(node, SealrunError):
            return unconfirmed(node.cause, journal.resources)
        return release(
            node,
            journal.tag,
            account=journal.config.rental.account,
            known=journal.resources,
            unsettled=journal.unsettled,
            found=lambda resource: journal.record_if_possible(steps.CREATED, resource),
        )


def _tampering(workspace: Workspace, folder: AttemptFolder, journal: Journal) -> Outcome | None:
    """The outcome, if its files are not what its controller wrote. It is then never scored."""
    earlier = journal.last(steps.ENDED)
    if earlier and earlier.fault == "evidence":
        return earlier
    reason = _what_changed(workspace, folder, journal)
    return Outcome(status="failed", fault="evidence", reason=reason) if reason else None


def _what_changed(workspace: Workspace, folder: AttemptFolder, journal: Journal) -> str | None:
    if journal.was_cut:
        return "the end of its journal was cut off"
    if changed := folder.changed_files(journal.config):
        return f"changed while it was open: {', '.join(changed)}"
    try:
        ResultLog(folder, journal, parse=False).drop_unbound()
    except ResultsChanged as error:
        return error.cause
    with suppress(SealrunError):
        if lacks_checkpoint(workspace.read_ledger(), journal):
            return "the ledger says that items were released, and its checkpoint is gone"
    return None


def enter_receipt(workspace: Workspace, folder: AttemptFolder, on_progress: Listener) -> None:
    """Safe to repeat."""
    receipt = folder.receipt(workspace.public_key)
    if receipt.teardown.status == "confirmed":
        folder.access_file.unlink(missing_ok=True)
    with workspace.locked_ledger(even_if_rolled_back=True) as ledger:
        if folder.key not in ledger.closed():
            enter_end(workspace, ledger, folder, receipt)
    if receipt.timestamped and not folder.has_timestamp():
        _add_timestamp(workspace, folder, on_progress)


def enter_end(
    workspace: Workspace, ledger: Ledger, folder: AttemptFolder, receipt: Receipt
) -> None:
    exposed = folder.key in ledger.attempts(Exposed)
    # The ledger's end was lost. A clone that remembers it will put the line back itself.
    if not (exposed or ledger.forgotten) and (receipt.stream or receipt.exposure):
        identities = receipt.exposure.identities if receipt.exposure else []
        ledger.add(exposure_of(receipt, identities), workspace.signer)
    # Of an attempt that was tampered with, nothing says how far it got.
    trusted = receipt.fault != "evidence"
    closed = Closed(
        row=receipt.row,
        attempt=receipt.attempt,
        tag=receipt.rental.tag,
        receipt_sha256=sha256_file(folder.receipt_file),
        status=receipt.status,
        teardown=receipt.teardown.status,
        kept_until=receipt.teardown.kept_until,
        streamed=receipt.stream is not None or not trusted,
        reached=receipt.furthest_of(receipt.items.released) if trusted else None,
        replaces=receipt.links.replaces,
        usd=receipt.cost.usd,
        judge_usd=receipt.cost.judge_usd,
        charged_usd=receipt.teardown.charged_usd,
        machine=receipt.rental.offer.machine if receipt.rental.offer else None,
        node_at_fault=receipt.node_at_fault,
        left_trace=TRACE_CHECK in receipt.failed_checks,
    )
    ledger.add(closed, workspace.signer)


def _add_timestamp(workspace: Workspace, folder: AttemptFolder, on_progress: Listener) -> None:
    from sealrun.runners.staging.timestamps import timestamp

    try:
        stamped = timestamp(workspace, folder.receipt_file.read_bytes())
    except SealrunError as error:
        on_progress(Warned(f"The receipt has no timestamp yet: {error}. Run `sealrun reap` later."))
        return
    if stamped:
        token, at = stamped
        with workspace.locked_ledger(even_if_rolled_back=True) as ledger:
            path = workspace.add_later(folder, Timestamp(at=at), {TOKEN_SUFFIX: token})
            ledger.add(FileFact(**workspace.path_and_hash(path)), workspace.signer)

"""`sealrun campaign`: finish what died, measure what is left, then audit and write the board."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from sealrun.manifests.errors import (
    BadInput,
    OverBudget,
    ProviderFailed,
    SealrunError,
    redact_error,
)
from sealrun.manifests.evidence.attempts import claim
from sealrun.manifests.evidence.journal import cost_of
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.logs import log
from sealrun.manifests.progress import (
    Advanced,
    AttemptOpened,
    Listener,
    ProgressEvent,
    RowChanged,
    StageStarted,
    Warned,
    ignore,
)
from sealrun.manifests.remote import sync
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.live import Interrupts
from sealrun.orchestrator.attempt.reap import reap, warn_of
from sealrun.orchestrator.attempt.run import EXIT_STATUSES, Finished, attempt
from sealrun.orchestrator.commands.queue import note_not_started
from sealrun.orchestrator.commands.selection import (
    Selection,
    choose_rows,
    request_for,
    why_not_started,
)
from sealrun.orchestrator.plan.next_step import is_the_rows_own, next_step
from sealrun.orchestrator.plan.placement import choose_node
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.retry import goes_on_after_a_crash
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.pools import open_pool
from sealrun.orchestrator.render.board import Board
from sealrun.orchestrator.render.publish import BoardWriter
from sealrun.runners.nodes.owned import OwnedNode
from sealrun.teardown.audit import AuditReport, audit

# For each row in each run, however the infrastructure fails.
_MAX_TRIES = 3
_MAX_PARALLEL = 64
_RETRY_AFTER_S = 10
_PUSH_EVERY_S = 300


@dataclass
class RowStatus:
    """Listens to the row's attempts, and sends their events on as `RowChanged`."""

    row: str
    pool: Pool
    on_progress: Listener
    # Over this run of the campaign and the earlier ones.
    spent_usd: Decimal
    status: str | None = None
    reason: str = ""
    exit_status: int = 0
    attempt: int | None = None
    attempts_made: list[int] = field(default_factory=list)
    # Whether its end is for the operator to see to, and was not known before.
    is_news: bool = True
    _stage: str = "waiting"
    _usd_per_hour: Decimal = Decimal(0)
    _opened_at: float = 0

    @property
    def usd(self) -> Decimal:
        if not self._usd_per_hour:
            return self.spent_usd
        return self.spent_usd + cost_of(self._usd_per_hour, time.monotonic() - self._opened_at)

    def __call__(self, event: ProgressEvent) -> None:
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
        self.is_news = bool(self.attempts_made) and not is_the_rows_own(receipt)
        self.end(receipt.status, receipt.reason, EXIT_STATUSES[receipt.status])

    def fail(self, error: SealrunError) -> None:
        self.end(*why_not_started(error), error.exit_status)

    def data(self) -> dict[str, Any]:
        shown = ("row", "status", "reason", "attempt", "attempts_made")
        found = {name: getattr(self, name) for name in shown}
        return found | {"pool": self.pool.record.name, "usd": f"{self.usd:f}"}


@dataclass(frozen=True)
class Campaign:
    pools: list[Pool]
    rows: list[RowStatus]
    # For each pool.
    budget_usd: Decimal | None
    committed_usd: Decimal
    unattended: bool
    audit: AuditReport
    board: Board
    board_folder: Path

    @property
    def ranked(self) -> int:
        """On an equated draw, an anchor is ranked by its run on the reference."""
        ours = {(s.row, s.pool.record.name) for s in self.rows if s.status == "complete"}
        runs = {(s.row, s.pool.record.asked_as) for s in self.rows}
        return sum(
            entry.rank is not None or ranking.json_view.name in entry.ranks
            for ranking in self.board.rankings
            for entry in ranking.entries
            if (entry.score.row, entry.ran_on) in runs
            or any((entry.score.row, draw.pool) in ours for draw in ranking.draws[1:])
        )

    @property
    def exit_status(self) -> int:
        """A scheduled job that fails each time is soon ignored, so it fails only with news."""
        found = {self.audit.exit_status, self.board.exit_status}
        found |= {one.exit_status for one in self.rows if one.is_news or not self.unattended}
        return next((status for status in (5, 130, 1, 4, 3, 2) if status in found), 0)


def run_campaign(
    workspace: Workspace,
    rows: Selection,
    request: RunRequest,
    parallel: int,
    on_progress: Listener,
    *,
    retry: bool = False,
) -> Campaign:
    """`request` holds what all the rows share, and the budget of them all."""
    if not 1 <= parallel <= _MAX_PARALLEL:
        raise BadInput(f"`parallel` is {parallel}", hint=f"Give 1 to {_MAX_PARALLEL}.")
    on_progress = _each_warning_once(on_progress)
    _ = workspace.signer  # What would fail every row is said once.
    with _pushing(workspace, on_progress) if request.unattended else nullcontext():
        chosen = choose_rows(workspace, rows, request)
        # Held, so that every attempt shares these copies.
        _items = [open_pool(workspace, pool) for pool, _ in chosen]
        with ExitStack() as claims, Interrupts(on_progress) as interrupts:
            for pool, _names in chosen:
                if not claims.enter_context(claim(pool.folder)):
                    hint = "Wait for its end."
                    raise BadInput("has a campaign running", place=pool.folder, hint=hint)
            warn_of(reap(workspace, ignore, unattended=request.unattended), on_progress)
            ledger, board, statuses = workspace.read_ledger(), BoardWriter(workspace), []
            for pool, names in chosen:
                spent = ledger.committed_by_row(pool.record.sha256)
                statuses += [RowStatus(n, pool, on_progress, spent[n]) for n in names]
            for status in statuses:
                status.report()
            _Scheduler(workspace, request, board, retry).run(statuses, parallel, interrupts)
        ledger, pools = workspace.read_ledger(), [pool for pool, _ in chosen]
        usd = sum(map(ledger.committed_usd, {pool.record.sha256 for pool in pools}), Decimal(0))
        ending = audit(workspace), *board.finish()
    return Campaign(pools, statuses, request.budget_usd, usd, request.unattended, *ending)


@contextmanager
def _pushing(workspace: Workspace, on_progress: Listener) -> Iterator[None]:
    """Attempts push before each step that has a cost. This saves their results between those."""

    def now_and_then() -> None:
        while not ended.wait(_PUSH_EVERY_S):
            try:
                sync(workspace, "Save a campaign's progress")
            except SealrunError as error:
                on_progress(Warned(f"{error}. {error.mend}"))

    sync(workspace, "Begin a campaign")
    ended = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(now_and_then)
        try:
            yield
        except SealrunError as error:
            raise _for_the_log(error) from None
        finally:
            ended.set()
    sync(workspace, "End a campaign")


def _for_the_log(error: SealrunError) -> SealrunError:
    """A job's log may be public."""
    if not error.may_quote_items:
        return error
    hint = "Check the pool key. To see the message, run the same without --unattended, in private."
    return BadInput("the pool or its harness gave an error, which may quote an item", hint=hint)


def _each_warning_once(on_progress: Listener) -> Listener:
    """Also passes on one event at a time, whatever threads they come from."""
    warned, lock = set[Warned](), threading.Lock()

    def listener(event: ProgressEvent) -> None:
        with lock:
            if isinstance(event, Warned):
                if event in warned:
                    return
                warned.add(event)
            on_progress(event)

    return listener


class _Scheduler:
    """One thread for each row in flight, and one that writes reports while others measure."""

    def __init__(
        self, workspace: Workspace, request: RunRequest, board: BoardWriter, retry: bool
    ) -> None:
        self._retry = retry
        self._workspace, self._request, self._board = workspace, request, board
        self._stop = threading.Event()
        self._reporter = ThreadPoolExecutor(1)
        self._machines: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._changed = threading.Condition()
        self._trying = self._ended = 0

    def run(self, statuses: list[RowStatus], parallel: int, interrupts: Interrupts) -> None:
        with self._reporter, ThreadPoolExecutor(parallel) as workers:
            try:
                with interrupts.allowed():
                    for job in [workers.submit(self._run_row, s) for s in statuses]:
                        job.result()
            except KeyboardInterrupt:
                self._stop.set()
        for status in statuses:
            if status.status is None:
                status.end("not started", "the campaign was interrupted", 130)

    def _run_row(self, status: RowStatus) -> None:
        try:
            self._measure(status)
        except Exception as error:
            if isinstance(error, SealrunError):
                status.fail(_for_the_log(error) if self._request.unattended else error)
            else:
                log.exception("row-failed", row=status.row)
                status.end("failed", f"the controller failed: {redact_error(error)}", 4)
            with suppress(SealrunError, OSError):
                status.is_news = note_not_started(self._workspace, status.row, status.pool, error)

    def _measure(self, status: RowStatus) -> None:
        request, failures, smokes = request_for(self._request, status.row, status.pool), 0, 0
        while not self._stop.is_set():
            try:
                step = next_step(self._workspace, request, status.pool, retry=self._retry)
                if isinstance(step, Receipt):
                    return self._settle(status, step)
                if (finished := self._attempt(step, status)) is None:
                    return None
            except ProviderFailed:
                if (failures := failures + 1) >= _MAX_TRIES:
                    raise
                self._stop.wait(_RETRY_AFTER_S)
                continue
            receipt = finished.receipt
            status.paid(receipt.cost.usd)
            failures += receipt.fault == "infrastructure"
            smokes += receipt.status == "passed"
            node_failed = receipt.fault == "infrastructure"
            tries_again = (node_failed and failures < _MAX_TRIES) or goes_on_after_a_crash(receipt)
            measures_next = receipt.status == "passed" and smokes == 1
            if not (tries_again or measures_next):
                return self._settle(status, receipt)
        return None

    def _settle(self, status: RowStatus, receipt: Receipt) -> None:
        status.end_with(receipt)
        if receipt.status == "complete":
            self._reporter.submit(self._report, receipt)

    def _report(self, receipt: Receipt) -> None:
        with suppress(SealrunError):  # The board will meet the same error, and say it.
            if not self._stop.is_set():
                self._board.prepare(receipt.row, receipt.attempt)

    def _attempt(self, request: RunRequest, status: RowStatus) -> Finished | None:
        """A row whose worst case does not fit waits until another has cost less than its own."""
        while not self._stop.is_set():
            ended_before = self._ended
            try:
                with self._alone_on_its_machine(request), self._counted(status):
                    if not self._stop.is_set():
                        return attempt(self._workspace, request, status, self._stop, score=False)
            except OverBudget:
                status(StageStarted("waiting for budget"))
                with self._changed:
                    while self._trying and self._ended == ended_before:
                        self._changed.wait()
                    if self._ended == ended_before:
                        raise
        return None

    @contextmanager
    def _counted(self, status: RowStatus) -> Iterator[None]:
        made = len(status.attempts_made)
        with self._changed:
            self._trying += 1
        try:
            yield
        finally:
            with self._changed:
                self._trying -= 1
                self._ended += len(status.attempts_made) - made
                self._changed.notify_all()

    @contextmanager
    def _alone_on_its_machine(self, request: RunRequest) -> Iterator[None]:
        row = load_row(self._workspace, request.row)
        turn: AbstractContextManager[object] = nullcontext()
        if row.serve:
            with closing(choose_node(self._workspace, row, request.node)) as node, self._changed:
                turn = self._machines[node.account()] if isinstance(node, OwnedNode) else turn
        with turn:
            yield

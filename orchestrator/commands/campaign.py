"""`sealrun campaign`: finish what died, measure what is left, then audit and write the board."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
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
from sealrun.manifests.inputs.row import ROW_FILE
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
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.live import Interrupts
from sealrun.orchestrator.attempt.reap import reap, warn_of
from sealrun.orchestrator.attempt.run import EXIT_STATUSES, Finished, attempt
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.plan.placement import choose_node
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.retry import (
    goes_on_after_a_crash,
    left_to_ask_again,
    receipts_of,
    resume_request,
    run_to_resume,
)
from sealrun.orchestrator.plan.rows import load_row, row_folder
from sealrun.orchestrator.plan.system import System
from sealrun.orchestrator.pools import open_pool
from sealrun.orchestrator.render.board import Board
from sealrun.orchestrator.render.publish import BoardWriter
from sealrun.runners.nodes.owned import OwnedNode
from sealrun.teardown.audit import AuditReport, audit

# For each row in each run, however the infrastructure fails.
_MAX_TRIES = 3
_MAX_PARALLEL = 64
_RETRY_AFTER_S = 10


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
        self.end(receipt.status, receipt.reason, EXIT_STATUSES[receipt.status])

    def fail(self, status: str, error: SealrunError) -> None:
        self.end(status, " ".join(f"{error}. {error.mend}".split()), error.exit_status)

    def data(self) -> dict[str, Any]:
        shown = ("row", "status", "reason", "attempt", "attempts_made")
        return {name: getattr(self, name) for name in shown} | {"usd": f"{self.usd:f}"}


@dataclass(frozen=True)
class Campaign:
    pool: Pool
    rows: list[RowStatus]
    budget_usd: Decimal | None
    committed_usd: Decimal
    audit: AuditReport
    board: Board
    board_folder: Path

    @property
    def ranked(self) -> int:
        rows, pool = {status.row for status in self.rows}, self.pool.record.asked_as
        return sum(
            ranking.main.name in entry.ranks or ranking.views[0].name in entry.ranks
            for ranking in self.board.rankings
            for entry in ranking.entries
            if entry.score.row in rows and entry.ran_on == pool
        )

    @property
    def exit_status(self) -> int:
        found = {self.audit.exit_status, self.board.exit_status}
        found |= {status.exit_status for status in self.rows}
        return next((status for status in (5, 130, 1, 4, 3, 2) if status in found), 0)


def _all_rows(workspace: Workspace) -> list[str]:
    """Without the demos, which `init` and a first try leave in a workspace."""
    folders = [path.parent for path in sorted(workspace.rows.glob(f"*/{ROW_FILE}"))]
    return [f.name for f in folders if not (f.name.startswith("demo") and bundled.is_untouched(f))]


def run_campaign(
    workspace: Workspace,
    rows: Sequence[str] | None,
    request: RunRequest,
    parallel: int,
    on_progress: Listener,
    *,
    retry: bool = False,
) -> Campaign:
    """`request` holds what all the rows share, and the budget of them all. No rows means all."""
    takes_all = rows is None
    if not (rows := _all_rows(workspace) if rows is None else rows):
        hint = "Start one with `sealrun new NAME`, or name a demo."
        raise BadInput("holds no row of your own", place=workspace.rows, hint=hint)
    if not 1 <= parallel <= _MAX_PARALLEL:
        raise BadInput(f"`parallel` is {parallel}", hint=f"Give 1 to {_MAX_PARALLEL}.")
    pool = workspace.pool(request.pool or "")
    if takes_all and (judge := pool.record.judge):
        rows = [row for row in rows if row != judge.row] or rows
    request = replace(
        request, campaign=pool.record.sha256, campaign_usd=request.budget_usd, budget_usd=None
    )
    # What would fail every row is said once.
    _ = workspace.signer
    _items = open_pool(workspace, pool)  # Held, so that every attempt shares this copy.
    if request.node:
        workspace.node(request.node)
    for row in rows:
        row_folder(workspace, row)
    on_progress = _each_warning_once(on_progress)
    with claim(pool.folder) as ours, Interrupts(on_progress) as interrupts:
        if not ours:
            raise BadInput("has a campaign running", place=pool.folder, hint="Wait for its end.")
        warn_of(reap(workspace, ignore), on_progress)
        ledger, board = workspace.read_ledger(), BoardWriter(workspace)
        spent = ledger.committed_by_row(request.campaign)
        statuses = [
            RowStatus(row, on_progress, spent.get(row, Decimal(0))) for row in dict.fromkeys(rows)
        ]
        for status in statuses:
            status.report()
        _Scheduler(workspace, pool, request, board, retry).run(statuses, parallel, interrupts)
    committed = workspace.read_ledger().committed_usd(request.campaign)
    return Campaign(
        pool, statuses, request.campaign_usd, committed, audit(workspace), *board.finish()
    )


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
        self, workspace: Workspace, pool: Pool, request: RunRequest, board: BoardWriter, retry: bool
    ) -> None:
        self._retry = retry
        self._workspace, self._pool, self._request, self._board = workspace, pool, request, board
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
        except OverBudget as error:
            status.fail("over budget", error)
        except BadInput as error:
            status.fail("not started", error)
        except SealrunError as error:
            status.fail("failed", error)
        except Exception as error:
            log.exception("row-failed", row=status.row)
            status.end("failed", f"the controller failed: {redact_error(error)}", 4)

    def _measure(self, status: RowStatus) -> None:
        request, failures, smokes = replace(self._request, row=status.row), 0, 0
        while not self._stop.is_set():
            try:
                step = _next_step(self._workspace, request, self._pool, retry=self._retry)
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


def _goes_on(workspace: Workspace, last: Receipt) -> bool:
    if last.driven and last.fault == "system":  # Its replay would meet the same failure.
        return goes_on_after_a_crash(last)
    return left_to_ask_again(workspace, run_to_resume(workspace, last)) is not None


def _next_step(
    workspace: Workspace, request: RunRequest, pool: Pool, *, retry: bool
) -> RunRequest | Receipt:
    """The attempt to make, or the receipt that settles the row. A campaign keeps no other state."""
    if any(folder.is_live() for folder in workspace.attempts(request.row)):
        raise BadInput("another command is at work on it", hint="Run this again when it has ended.")
    receipts = receipts_of(workspace, request.row)
    on_pool = [r for r in receipts if r.ran_on == pool.record.asked_as]
    ledger = workspace.read_ledger()
    counting = ledger.counting_attempts().get((request.row, *pool.record.asked_as))
    for receipt in on_pool:
        if (receipt.attempt, receipt.status) == (counting, "complete"):
            if left_to_ask_again(workspace, receipt) is None:
                return receipt
            break
    held = {holder.key for holder in ledger.holders().values()}
    for receipt in receipts:
        # Never a second machine for a row whose last may still be running.
        if receipt.teardown.status == "unconfirmed" and (receipt.row, receipt.attempt) in held:
            return receipt
    system = System.load(workspace, request.row, may_pin=True)
    # A row that was changed starts afresh, if its registration and its exposures allow that.
    tries = [
        r
        for r in on_pool
        if r.mode != "probe" and r.preregistration and system.ran_in(r, pool.record)
    ]
    streamed = next((receipt for receipt in tries if receipt.stream), None)
    goes_on = streamed and _goes_on(workspace, streamed)
    if streamed and not goes_on:
        if not request.again:
            return streamed
    elif tries and tries[0] is not streamed and _is_settled(tries[0]) and not retry:
        return tries[0]
    if goes_on:
        return resume_request(workspace, replace(request, again=None))
    if system.row.require_smoke and not any(receipt.status == "passed" for receipt in tries):
        return replace(request, mode="smoke", again=None)
    has_seen = any(r.stream for r in receipts if r.pins.pool == pool.record.sha256)
    return request if has_seen else replace(request, again=None)


def _is_settled(receipt: Receipt) -> bool:
    return receipt.fault == "system" or (
        receipt.status == "refused" and receipt.fault != "infrastructure"
    )

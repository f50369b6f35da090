"""A campaign: finish what died, measure what is left, and end with the audit and the board."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from sealrun.manifests.errors import (
    BadInput,
    OverBudget,
    ProviderFailed,
    SealrunError,
    redact_error,
)
from sealrun.manifests.evidence.attempts import claim
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.logs import log
from sealrun.manifests.progress import Event, Listener, StageStarted, Warned, ignore
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.interrupts import Interrupts
from sealrun.orchestrator.attempt.reap import reap, warn_of
from sealrun.orchestrator.attempt.run import Finished, attempt
from sealrun.orchestrator.commands.campaign.remaining import next_step
from sealrun.orchestrator.commands.campaign.status import RowStatus
from sealrun.orchestrator.plan import bundled
from sealrun.orchestrator.plan.placement import choose_node
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.retry import goes_on_after_a_crash
from sealrun.orchestrator.plan.rows import load_row, row_folder
from sealrun.orchestrator.render.board import Board
from sealrun.orchestrator.render.publish import BoardWriter
from sealrun.runners.nodes.owned import OwnedNode
from sealrun.teardown.audit import AuditReport, audit

# For each row in each run, however the infrastructure fails.
MOST_TRIES = 3
MOST_AT_ONCE = 64
_ASK_AGAIN_S = 10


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
        rows, pool = {status.row for status in self.rows}, self.pool.record.sha256
        return sum(
            bool(ranking.rank_of(entry) or ranking.headline_view in entry.ranks)
            for ranking in self.board.rankings
            for entry in ranking.entries
            if entry.score.row in rows and entry.score.pool_sha256 == pool
        )

    @property
    def exit_status(self) -> int:
        found = {self.audit.exit_status, self.board.exit_status}
        found |= {status.exit_status for status in self.rows}
        return next((status for status in (5, 130, 1, 4, 3, 2) if status in found), 0)


def all_rows(workspace: Workspace) -> list[str]:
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
    if not (rows := all_rows(workspace) if rows is None else rows):
        hint = "Start one with `sealrun new NAME`, or name a demo."
        raise BadInput("holds no row of your own", place=workspace.rows, hint=hint)
    if not 1 <= parallel <= MOST_AT_ONCE:
        raise BadInput(f"`parallel` is {parallel}", hint=f"Give 1 to {MOST_AT_ONCE}.")
    pool = workspace.pool(request.pool or "")
    request = replace(
        request, campaign=pool.record.sha256, campaign_usd=request.budget_usd, budget_usd=None
    )
    # What would fail every row is said once.
    _ = workspace.signer
    _items = pool.open(workspace.pool_key)  # Held, so that every attempt shares this copy.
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

    def listener(event: Event) -> None:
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
                step = next_step(self._workspace, request, self._pool, retry=self._retry)
                if isinstance(step, Receipt):
                    return self._settle(status, step)
                if (finished := self._attempt(step, status)) is None:
                    return None
            except ProviderFailed:
                if (failures := failures + 1) >= MOST_TRIES:
                    raise
                self._stop.wait(_ASK_AGAIN_S)
                continue
            receipt = finished.receipt
            status.paid(receipt.cost.usd)
            failures += receipt.fault == "infrastructure"
            smokes += receipt.status == "passed"
            node_failed = receipt.fault == "infrastructure"
            tries_again = (node_failed and failures < MOST_TRIES) or goes_on_after_a_crash(receipt)
            measures_next = receipt.status == "passed" and smokes == 1
            if not (tries_again or measures_next):
                return self._settle(status, receipt)
            if receipt.fault and (offer := receipt.rental.offer):
                request = replace(request, avoid=(*request.avoid, offer))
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
        with closing(choose_node(self._workspace, row, request.node)) as node, self._changed:
            turn = self._machines[node.account()] if isinstance(node, OwnedNode) else nullcontext()
        with turn:
            yield

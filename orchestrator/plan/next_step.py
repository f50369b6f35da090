"""What a row needs next on a pool, going by its receipts. A campaign keeps no other state."""

from dataclasses import replace

from sealrun.manifests.errors import BadInput, StillNeeded
from sealrun.manifests.evidence.facts import Revealed
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.retry import (
    goes_on_after_a_crash,
    left_to_ask_again,
    receipts_of,
    resume_request,
    run_to_resume,
)
from sealrun.orchestrator.plan.rows import load_row
from sealrun.orchestrator.plan.system import System

# A scheduled campaign would otherwise pay for ever for a submission that takes its nodes down.
MOST_FAILURES = 6


def _goes_on(workspace: Workspace, last: Receipt) -> bool:
    if last.driven and last.fault == "system":  # Its replay would meet the same failure.
        return goes_on_after_a_crash(last)
    return left_to_ask_again(workspace, run_to_resume(workspace, last)) is not None


def next_step(
    workspace: Workspace, request: RunRequest, pool: Pool, *, retry: bool, may_pin: bool = True
) -> RunRequest | Receipt:
    """The attempt to make, or the receipt that settles the row."""
    if any(folder.is_live() for folder in workspace.attempts(request.row)):
        raise BadInput("another command is at work on it", hint="Run this again when it has ended.")
    receipts = receipts_of(workspace, request.row)
    on_pool = [r for r in receipts if r.ran_on == pool.record.asked_as]
    if ended := _complete(workspace, on_pool) or _unconfirmed(workspace, receipts):
        return ended
    if not (retry or any(r.stream or is_the_rows_own(r) for r in on_pool)):
        _require_not_retired(workspace, request.row, pool)
    has_seen = any(r.stream for r in receipts if r.pins.pool == pool.record.sha256)
    afresh = request if has_seen else replace(request, again=None)
    try:
        system = System.load(workspace, request.row, may_pin=may_pin)
    except StillNeeded:
        if may_pin:
            raise
        return afresh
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
    elif tries and tries[0] is not streamed and is_the_rows_own(tries[0]) and not retry:
        return tries[0]
    failures = sum(receipt.fault in ("infrastructure", "lease") for receipt in tries)
    if system.row.submission and failures >= MOST_FAILURES and not retry:
        return tries[0]
    if goes_on:
        return resume_request(workspace, replace(request, again=None))
    if system.row.require_smoke and not any(receipt.status == "passed" for receipt in tries):
        return replace(request, mode="smoke", again=None)
    return afresh


def _require_not_retired(workspace: Workspace, name: str, pool: Pool) -> None:
    """A submission that waited through a reveal would be paid for, and then rank apart."""
    revealed = {fact.pool_sha256 for fact in workspace.read_ledger().facts(Revealed)}
    if pool.record.sha256 in revealed and load_row(workspace, name).submission:
        hint = f"Set another `pool` in rows/{name}/row.toml, or give --retry to measure it anyway."
        raise BadInput(f"the pool {pool.folder.name} is retired", hint=hint)


def _complete(workspace: Workspace, on_pool: list[Receipt]) -> Receipt | None:
    counting = workspace.read_ledger().counting_attempts()
    for receipt in on_pool:
        counts = receipt.attempt == counting.get((receipt.row, *receipt.ran_on))
        if counts and receipt.status == "complete":
            return receipt if left_to_ask_again(workspace, receipt) is None else None
    return None


def _unconfirmed(workspace: Workspace, receipts: list[Receipt]) -> Receipt | None:
    """Never a second machine for a row whose last may still be running."""
    held = {holder.key for holder in workspace.read_ledger().holders().values()}
    unconfirmed = (receipt for receipt in receipts if receipt.teardown.status == "unconfirmed")
    return next((one for one in unconfirmed if (one.row, one.attempt) in held), None)


def is_the_rows_own(receipt: Receipt) -> bool:
    """Whether it ended by a fault that another try would meet again."""
    return receipt.fault == "system" or (
        receipt.status == "refused" and receipt.fault != "infrastructure"
    )

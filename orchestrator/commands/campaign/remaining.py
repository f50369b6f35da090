"""What is left to do for a row. It follows from the receipts, so a campaign keeps no state."""

from dataclasses import replace

from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.retry import (
    left_to_ask_again,
    receipts_of,
    resume_request,
    run_to_mend,
)
from sealrun.orchestrator.plan.system import System


def next_step(
    workspace: Workspace, request: RunRequest, pool: Pool, *, retry: bool
) -> RunRequest | Receipt:
    """The attempt to make, or the receipt that settles the row."""
    if any(folder.is_live() for folder in workspace.attempts(request.row)):
        raise BadInput("another command is at work on it", hint="Run this again when it has ended.")
    receipts = receipts_of(workspace, request.row)
    on_pool = [r for r in receipts if r.pins.pool == pool.record.sha256]
    ledger = workspace.read_ledger()
    counting = ledger.counting_attempts().get((request.row, pool.record.sha256))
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
    goes_on = (
        streamed and left_to_ask_again(workspace, run_to_mend(workspace, streamed)) is not None
    )
    if streamed and not goes_on:
        if not request.again:
            return streamed
    elif tries and tries[0] is not streamed and _is_settled(tries[0]) and not retry:
        return tries[0]
    if goes_on:
        return resume_request(workspace, replace(request, again=None))
    if system.row.require_smoke and not any(receipt.status == "passed" for receipt in tries):
        return replace(request, mode="smoke", again=None)
    return request if any(receipt.stream for receipt in on_pool) else replace(request, again=None)


def _is_settled(receipt: Receipt) -> bool:
    return receipt.fault == "system" or (
        receipt.status == "refused" and receipt.fault != "infrastructure"
    )

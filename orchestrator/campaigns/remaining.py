"""What is left to do for a row. It follows from the receipts, so a campaign keeps no state."""

from dataclasses import replace

from manifests.errors import BadInput
from manifests.pools import Pool
from manifests.receipt import Receipt
from manifests.workspace import Workspace
from orchestrator.following_up import receipts_of, resume_order
from orchestrator.planning import Order
from orchestrator.systems import System


def next_step(workspace: Workspace, order: Order, pool: Pool) -> Order | Receipt:
    """The attempt to make, or the receipt that settles the row."""
    if any(folder.is_live() for folder in workspace.attempts(order.row)):
        raise BadInput("another command is at work on it", mend="Run this again when it has ended.")
    on_pool = [r for r in receipts_of(workspace, order.row) if r.pins.pool == pool.record.sha256]
    if complete := [receipt for receipt in on_pool if receipt.status == "complete"]:
        return complete[-1]
    system = System.load(workspace, order.row, may_pin=True)
    pins = system.pins(pool.record)
    # A row that was changed starts afresh, if its registration and its exposures allow that.
    tries = [r for r in on_pool if r.mode != "probe" and r.pins_as_built == pins]
    if tries and tries[0].fault == "system":
        return tries[0]
    for receipt in tries:
        if receipt.stream:
            ended = receipt.fault == "system" or receipt.stream.next_position > receipt.pool_items
            return receipt if ended else resume_order(workspace, order)
    if system.row.require_smoke and not any(receipt.status == "passed" for receipt in tries):
        return replace(order, mode="smoke")
    return order

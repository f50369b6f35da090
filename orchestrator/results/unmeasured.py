"""Runs from before format version 3 counted items as failed that had no result of the system's."""

from collections.abc import Sequence

from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.results import LOST, ItemResult
from sealrun.runners.agent.protocols.base import BROKE_OFF
from sealrun.runners.client.hosted import REQUEST_STATUSES, may_pass
from sealrun.teardown.blame import own_results


def may_have_unmeasured(receipt: Receipt) -> bool:
    """From what is public."""
    if not (stream := receipt.stream):
        return False
    is_suspect = receipt.hosted or receipt.fault == "infrastructure" or not stream.exact
    return stream.lost > 0 or bool(receipt.version < 3 and stream.items.failed and is_suspect)


def unmeasured_in(receipt: Receipt, results: Sequence[ItemResult]) -> list[int]:
    """The positions, among that attempt's results."""
    if not (receipt.stream and may_have_unmeasured(receipt)):
        return []
    lost = [result for result in results if result.error == LOST]
    heard = [result for result in results if result.error != LOST]
    if receipt.hosted:
        others = [result for result in heard if result.version < 3 and _is_the_providers(result)]
    else:
        others = heard[own_results(heard, receipt.stream, receipt) :]
    return [result.position for result in (*others, *lost) if result.outcome == "failed"]


def _is_the_providers(result: ItemResult) -> bool:
    status, error = result.status_code, result.error or ""
    if error.startswith("refused"):
        return False
    if status is None or status == 200:
        return error in BROKE_OFF or may_pass(status, error)
    return status not in REQUEST_STATUSES

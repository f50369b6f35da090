"""Runs from before format version 3 counted items as failed that had no result of the system's."""

from collections.abc import Sequence

from sealrun.manifests.evidence.receipt import Receipt
from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.upgrade import may_have_unmeasured
from sealrun.runners.agent.parsing import BROKE_OFF
from sealrun.runners.client.hosted import REQUEST_STATUSES, may_pass
from sealrun.teardown.faults import own_results


def unmeasured_in(receipt: Receipt, results: Sequence[ItemResult]) -> list[int]:
    """The positions, among that attempt's results."""
    if not (receipt.stream and may_have_unmeasured(receipt)):
        return []
    lost = [result for result in results if result.was_lost]
    heard = [result for result in results if not result.was_lost]
    if receipt.hosted:
        others = [r for r in heard if r.may_be_the_providers_failure and _is_the_providers(r)]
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

"""Comparing two passes over the same items."""

import heapq
import json
from collections.abc import Sequence

from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Determinism
from sealrun.manifests.evidence.results import ItemResult, largest_difference, read_results
from sealrun.orchestrator.gates.timing import REPEATED_SHARE, most_repeated
from sealrun.runners.client.passes import is_unsent

# The shortest run still gets this for its answers, and this before they are cut off.
_LEAST_S, _LEAST_PATIENCE_S = 0.3, 1.0
# For opening and closing the pass.
_OVERHEAD_S = 0.2


def chain_of(folder: AttemptFolder) -> list[AttemptFolder]:
    """The attempt and those that it goes on from, the first one first."""
    before = Journal(folder.path).config.links.resumes
    return [*(chain_of(folder.sibling(before)) if before else []), folder]


def results_of(folder: AttemptFolder, own: Sequence[ItemResult]) -> list[ItemResult]:
    """Of the run that this attempt completes with its `own`, in the pool's order."""
    earlier = (r for link in chain_of(folder)[:-1] for r in read_results(link.raw_file))
    # An item that was asked again stands twice, its own result last.
    by_position = {result.position: result for result in (*earlier, *own)}
    return [by_position[position] for position in sorted(by_position)]


def to_repeat(results: Sequence[ItemResult], at_once: int) -> tuple[list[ItemResult], float]:
    """The first answered items that fit, by their latencies, and the seconds that they may take."""
    share_s = REPEATED_SHARE * sum(one.latency_s or 0 for one in results) / at_once
    within_s = max(_LEAST_S, share_s - _OVERHEAD_S)
    chosen, most, busy_s = list[ItemResult](), most_repeated(len(results), at_once), [0.0] * at_once
    for result in results:
        if len(chosen) >= most:
            break
        if result.ok and (until_s := busy_s[0] + (result.latency_s or 0)) <= within_s:
            heapq.heapreplace(busy_s, until_s)
            chosen.append(result)
    return chosen, max(_LEAST_PATIENCE_S, share_s)


def paired(
    first: Sequence[ItemResult], second: Sequence[ItemResult]
) -> list[tuple[ItemResult, ItemResult]]:
    by_position = {result.position: result for result in first}
    return [(by_position[b.position], b) for b in second if b.position in by_position]


def compare_passes(first: Sequence[ItemResult], second: Sequence[ItemResult]) -> Determinism:
    """Only items with a valid answer both times are compared."""
    pairs = [(a, b) for a, b in paired(first, second) if a.ok and b.ok]
    largest = max((largest_difference(a, b) or 0 for a, b in pairs), default=0)
    return Determinism(
        asked=sum(not is_unsent(result.error) for result in second),
        compared=len(pairs),
        bit_identical=sum(
            len({json.dumps([r.probs_as_returned, r.prediction], sort_keys=True) for r in pair})
            == 1
            for pair in pairs
        ),
        flipped=sum(a.prediction != b.prediction for a, b in pairs),
        # To three digits: the system chooses it, and a whole float has room for text.
        largest_difference=float(f"{largest:.3g}"),
    )

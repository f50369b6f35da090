"""Comparing two passes over the same items."""

import json
from collections.abc import Sequence

from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Determinism
from sealrun.manifests.evidence.results import ItemResult, largest_difference, read_results
from sealrun.runners.client.passes import NOT_SENT


def chain_of(folder: AttemptFolder) -> list[AttemptFolder]:
    """The attempt and those that it goes on from, the first one first."""
    before = Journal(folder.path).config.links.resumes
    return [*(chain_of(folder.sibling(before)) if before else []), folder]


def first_results(folder: AttemptFolder, count: int) -> list[ItemResult]:
    """An item that was asked again stands twice, its own result last."""
    return [r for link in chain_of(folder) for r in read_results(link.raw_file, count)]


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
        asked=sum(not (result.error or "").startswith(NOT_SENT) for result in second),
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

"""Which groups of a breakdown may be shown, beside all the others.

Each group's figure is a sum over its items, and a reader can add and subtract such sums. A group is
shown only if no combination of what is shown then depends on fewer than five items.

The combinations form a space, with the projection P. If one of them depends on four items or fewer,
then P, cut to those items, has the eigenvalue 1. So by Gershgorin's theorem the four largest
entries in some row of P add up to 1 or more. That test errs only towards withholding.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from sealrun.orchestrator.contracts.grades import SMALLEST_GROUP, GroupName, Values

MOST_GROUPS = 200
_FEW, _ROUNDING = SMALLEST_GROUP - 1, 1e-9


def safe_groups(
    memberships: Sequence[frozenset[GroupName]], shown: Collection[GroupName], keys: Sequence[str]
) -> set[GroupName]:
    """`memberships` has each item's groups, of which `shown` are published already.

    The keys are taken in order, and within a key the largest groups first.
    """
    # Items that are in all the same groups are handled as one, with a weight.
    alike = Counter(memberships)
    counts = np.array(list(alike.values()))
    sizes = Counter(group for groups in memberships for group in groups)
    basis = np.full((len(alike), 1), len(memberships) ** -0.5)

    def joined_by(group: GroupName) -> Values:
        new = np.array([group in groups for groups in alike], dtype=float)
        new -= basis @ (basis.T @ (new * counts))
        length = (new**2 * counts).sum()
        return np.column_stack([basis, new / length**0.5]) if length > _ROUNDING else basis

    for group in sorted(shown):
        basis = joined_by(group)
    safe = set()
    for key in keys:
        by_size = sorted((g for g in sizes if g[0] == key), key=lambda g: (-sizes[g], g))
        for group in by_size[:MOST_GROUPS]:
            if sizes[group] >= SMALLEST_GROUP and _hides_every_item(
                wider := joined_by(group), counts
            ):
                basis = wider
                safe.add(group)
    return safe


def _hides_every_item(basis: Values, counts: Values) -> bool:
    # A row of a projection whose own entry is below a quarter cannot reach 1 with four entries.
    suspects = basis[(basis**2).sum(1) >= 1 / _FEW - _ROUNDING]
    times = np.minimum(counts, _FEW).astype(np.intp)
    return all(
        np.sort(np.repeat(np.abs(basis @ item), times))[-_FEW:].sum() < 1 - _ROUNDING
        for item in suspects
    )

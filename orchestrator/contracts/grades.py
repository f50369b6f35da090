"""A run's grades as columns of numbers, and resamples of them.

A resample draws each item's stand-in from the item's own cell. So a column of `picks` always
belongs to the same cell, and a cell is a fixed set of columns.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from sealrun.manifests.errors import BadInput

Picks = NDArray[np.intp]
Values = NDArray[np.float64]
# A key, such as "tier", and one of its values.
GroupName = tuple[str, str]
# All the groups of an item, by the keys that its grader names.
Cell = tuple[GroupName, ...]
Member = TypeVar("Member")

# No published figure stands for fewer items.
SMALLEST_GROUP = 5
# A total over fewer items than this would be little else than their own results.
SMALLEST_TOTAL = 3


def merged(binned: Iterable[tuple[int, Member]]) -> list[list[Member]]:
    """The bins in order, each joined with its neighbours until it is large enough."""
    bins = defaultdict(list)
    for number, member in binned:
        bins[number].append(member)
    done: list[list[Member]] = []
    waiting: list[Member] = []
    for number in sorted(bins):
        waiting += bins[number]
        if len(waiting) >= SMALLEST_GROUP:
            done.append(waiting)
            waiting = []
    if done:
        done[-1] += waiting
    return done


def withheld(sizes: Mapping[str, int]) -> set[str]:
    """The small parts of a whole, and as many more as it takes to spoil a subtraction."""
    hidden: set[str] = set()
    for name in sorted(sizes, key=lambda name: (sizes[name], name)):
        if sizes[name] < SMALLEST_GROUP or 0 < sum(sizes[n] for n in hidden) < SMALLEST_GROUP:
            hidden.add(name)
    return hidden


@dataclass(frozen=True, eq=False)
class GradeTable:
    """A column for each result. It is private: only figures over many items are published."""

    # By the name that the grader gave. An item that was not graded has 0.
    numbers: Mapping[str, Values]
    is_graded: NDArray[np.bool_]
    cell_of: Sequence[Cell]
    # Each item's groups by the pool's own keys, which cut across the cells.
    breakdowns_of: Sequence[Sequence[GroupName]]
    # NaN where there is none.
    latency_s: Values
    # Very long items count towards no row's cost, and have 0.
    usd: Values
    is_priced: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.is_graded)

    @cached_property
    def cell_keys(self) -> set[str]:
        """The grader's keys. A group by one of them is made of whole cells."""
        return {by for by, _ in self.cell_of[0]}

    @cached_property
    def strata(self) -> dict[tuple[Cell, bool], Picks]:
        found = defaultdict(list)
        for column, stratum in enumerate(zip(self.cell_of, self.is_graded.tolist(), strict=True)):
            found[stratum].append(column)
        return {stratum: np.array(columns) for stratum, columns in sorted(found.items())}

    @cached_property
    def cells(self) -> dict[Cell, Picks]:
        """Of the graded items."""
        return {cell: columns for (cell, graded), columns in self.strata.items() if graded}

    @cached_property
    def groups(self) -> dict[str, dict[str, Picks]]:
        """The graded items, by key and then by name."""
        found: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for column in np.flatnonzero(self.is_graded).tolist():
            for by, name in (*self.cell_of[column], *self.breakdowns_of[column]):
                found[by][name].append(column)
        return {by: {name: np.array(c) for name, c in of.items()} for by, of in found.items()}

    @cached_property
    def slots(self) -> dict[str, Picks]:
        """By key, the number of each item's group. One past the last is for the ungraded."""
        found = {by: np.full(len(self), len(groups)) for by, groups in self.groups.items()}
        for by, groups in self.groups.items():
            for number, columns in enumerate(groups.values()):
                found[by][columns] = number
        return found


@dataclass(frozen=True, eq=False)
class Grades:
    """The grades of a run, or of one group in it. Each method gives a value for each resample."""

    table: GradeTable
    # A row of columns for each resample.
    picks: Picks
    group: GroupName | None = None
    # The groups of these picks share what has been worked out.
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    def of(self, group: GroupName) -> Self:
        return type(self)(self.table, self.picks, group, self._kept)

    def sum(self, name: str) -> Values:
        return self._total(name)

    def count(self) -> Values:
        return self._total(None)

    def mean(self, name: str) -> Values:
        return self.sum(name) / self.count()

    def values(self, name: str) -> Values:
        """A row for each resample, with NaN for the items that do not count here."""
        counts = self.table.is_graded
        if self.group:
            counts = self.table.slots[self.group[0]] == self._slot(self.group)
        return np.where(counts, self._column(name), np.nan)[self.picks]

    def latency_s(self, quantile: float) -> Values:
        """Over the whole run. An item that was lost in flight has no latency."""
        ordered = self._once("latency", lambda: np.sort(self.table.latency_s[self.picks], axis=1))
        rank = quantile * np.maximum(0, np.isfinite(ordered).sum(1) - 1)
        rows = np.arange(len(ordered))
        below, above = (ordered[rows, to(rank).astype(np.intp)] for to in (np.floor, np.ceil))
        between: Values = below + (above - below) * (rank % 1)
        return between

    def usd_per_1000(self) -> Values:
        """Over the whole run."""
        table = self.table
        usd: Values = 1000 * table.usd[self.picks].sum(1) / table.is_priced[self.picks].sum(1)
        return usd

    def _column(self, name: str) -> Values:
        table = self.table
        if table.numbers and name not in table.numbers:
            hint = f"Give it in `grade`, or have `compute` use one of: {', '.join(table.numbers)}."
            raise BadInput(f"the task's grades have no number {name!r}", hint=hint)
        return table.numbers[name] if table.numbers else np.full(len(table), np.nan)

    def _slot(self, group: GroupName) -> int:
        return list(self.table.groups[group[0]]).index(group[1])

    def _once(self, key: Hashable, make: Callable[[], Member]) -> Member:
        if key not in self._kept:
            self._kept[key] = make()
        return cast(Member, self._kept[key])

    def sums_by_cell(self, name: str | None) -> dict[Cell, Values]:
        """Of 1 for each item, without a name."""

        def of(columns: Picks) -> Values:
            if name is None:
                return np.full(len(self.picks), float(len(columns)))
            sums: Values = self._column(name)[self.picks[:, columns]].sum(1)
            return sums

        return self._once((name,), lambda: {k: of(v) for k, v in self.table.cells.items()})

    def _total(self, name: str | None) -> Values:
        group, rows = self.group, len(self.picks)
        if group and group[0] not in self.table.cell_keys:
            sums = self._once((group[0], name), lambda: self._sums_by_group(group[0], name))
            return sums[:, self._slot(group)].copy()
        found = [s for cell, s in self.sums_by_cell(name).items() if not group or group in cell]
        return sum(found, np.zeros(rows) if found or not name else np.full(rows, np.nan))

    def _sums_by_group(self, by: str, name: str | None) -> Values:
        """Groups that cut across the cells differ in size from one resample to the next."""
        table, rows, width = self.table, len(self.picks), len(self.table.groups[by]) + 1

        def slots() -> Picks:
            return (table.slots[by][self.picks] + width * np.arange(rows)[:, None]).ravel()

        weights = self._column(name)[self.picks].ravel() if name else None
        sums = np.bincount(self._once(f"slots by {by}", slots), weights, width * rows)
        return sums.astype(float).reshape(rows, width)

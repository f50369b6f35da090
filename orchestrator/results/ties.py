"""Which rows of a ranking cannot be told apart."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sealrun.manifests.evidence.scores import Interval, Metric
from sealrun.orchestrator.contracts.grades import Values
from sealrun.orchestrator.results.offsets import Link, Rows, margins
from sealrun.orchestrator.results.spread import (
    Noise,
    Spread,
    bounds_of_difference,
    difference_interval,
    within,
)


class Footing(NamedTuple):
    """How a figure came to be on its ranking's scale."""

    draw: str
    links: Sequence[Link] = ()
    slope: float = 1


@dataclass
class Compared:
    """One metric of some rows, the best first."""

    metrics: Sequence[Metric]
    spreads: Sequence[Spread | None]
    footings: Sequence[Footing]
    level: float

    @cached_property
    def _values(self) -> list[float]:
        return [metric.value or 0.0 for metric in self.metrics]

    @cached_property
    def _draws(self) -> list[tuple[list[int], Rows]]:
        """Each with the places of its rows."""
        places, found = defaultdict(list), []
        for n, footing in enumerate(self.footings):
            places[footing.draw].append(n)
        for draw, own in places.items():
            metrics, spreads = [self.metrics[n] for n in own], [self.spreads[n] for n in own]
            links, slopes = self.footings[own[0]].links, [self.footings[n].slope for n in own]
            noise = Noise.of(metrics, spreads, self.level)
            found.append((own, Rows(draw, noise, links, np.array(slopes))))
        return found

    @cached_property
    def _across(self) -> Values:
        """The margin of each two rows of different draws."""
        found = np.zeros((len(self.metrics),) * 2)
        for (ours, first), (theirs, second) in combinations(self._draws, 2):
            with np.errstate(all="ignore"):
                found[np.ix_(ours, theirs)] = margins(first, second, self.level)
        return found + found.T

    @cached_property
    def neighbours(self) -> list[Interval | None]:
        """Of each row less the next. Within a draw, they are those that `compare` gives."""
        metric, spreads, level = self.metrics[0], self.spreads, self.level
        is_across = [a.draw != b.draw for a, b in pairwise(self.footings)]
        steps = {
            n: a - b
            for n, (a, b) in enumerate(pairwise(spreads))
            if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and not is_across[n]
        }
        # One call for all of them is several times as fast.
        steps = {n: step for n, step in steps.items() if np.isfinite(step).all()}
        shares = [(1 - level) / 2, 0.5, (1 + level) / 2]
        found = np.quantile(list(steps.values()), shares, axis=1).T.tolist() if steps else []
        quantiles, bounds = dict(zip(steps, found, strict=True)), bounds_of_difference(metric)

        def interval(n: int) -> Interval | None:
            difference, a, b = self._values[n] - self._values[n + 1], spreads[n], spreads[n + 1]
            if n in quantiles:
                low, median, high = quantiles[n]
                return within(difference, median - low, high - median, bounds)
            if not is_across[n]:
                return difference_interval(metric, difference, a, b, level)
            margin = math.nan if a is None or b is None else float(self._across[n, n + 1])
            return within(difference, margin, margin, bounds) if math.isfinite(margin) else None

        return [interval(n) for n in range(len(is_across))]

    def ties(self) -> list[tuple[int, int, int] | None]:
        """For each row, of those that it cannot be told apart from: the first, the last, and how
        many beside itself."""
        values, found = np.array(self._values), self._across.copy()
        is_known = np.zeros(len(values), bool)
        with np.errstate(all="ignore"):
            for own, rows in self._draws:
                z = NormalDist().inv_cdf((1 + self.level) / 2)
                found[np.ix_(own, own)] = z * rows.noise.of_differences()
                is_known[own] = ~np.isnan(rows.noise.stderr)
            tied = ~(np.abs(values[:, None] - values) > found)
        for n, span in enumerate(self.neighbours):
            if span:
                tied[n, n + 1] = tied[n + 1, n] = span[0] <= 0 <= span[1]
        # A row about which nothing is known would be tied with all.
        tied &= is_known
        ends = tied.argmax(1), len(tied) - 1 - tied[:, ::-1].argmax(1), tied.sum(1) - 1
        rows_ends = zip(*(end.tolist() for end in ends), strict=True)
        return [
            one if is_known[n] and self.spreads[n] is not None else None
            for n, one in enumerate(rows_ends)
        ]

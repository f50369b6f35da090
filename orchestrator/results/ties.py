"""Which rows of a ranking cannot be told apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from sealrun.manifests.evidence.scores import Interval, Metric
from sealrun.orchestrator.results.spread import (
    Noise,
    Spread,
    bounds_of_difference,
    difference_interval,
    within,
)


@dataclass
class Compared:
    """One metric of some rows, the best first."""

    metrics: Sequence[Metric]
    spreads: Sequence[Spread | None]
    level: float

    @cached_property
    def _values(self) -> list[float]:
        return [metric.value or 0.0 for metric in self.metrics]

    @cached_property
    def neighbours(self) -> list[Interval | None]:
        """Of each row less the next, as `compare` gives them."""
        metric, spreads, level = self.metrics[0], self.spreads, self.level
        steps = {
            n: a - b
            for n, (a, b) in enumerate(pairwise(spreads))
            if isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
        }
        # One call for all of them is ten times as fast.
        steps = {n: step for n, step in steps.items() if np.isfinite(step).all()}
        shares = [(1 - level) / 2, 0.5, (1 + level) / 2]
        found = np.quantile(list(steps.values()), shares, axis=1).T.tolist() if steps else []
        quantiles, bounds = dict(zip(steps, found, strict=True)), bounds_of_difference(metric)

        def interval(n: int) -> Interval | None:
            difference = self._values[n] - self._values[n + 1]
            if n in quantiles:
                low, median, high = quantiles[n]
                return within(difference, median - low, high - median, bounds)
            return difference_interval(metric, difference, spreads[n], spreads[n + 1], level)

        return [interval(n) for n in range(len(spreads) - 1)]

    def tied_with(self) -> list[tuple[int, int] | None]:
        """For each row, the first and the last that it cannot be told apart from."""
        noise, values = Noise.of(self.metrics, self.spreads, self.level), np.array(self._values)
        with np.errstate(over="ignore", invalid="ignore"):
            margins = NormalDist().inv_cdf((1 + self.level) / 2) * noise.of_differences()
            tied = ~(np.abs(values[:, None] - values) > margins)
        for n, span in enumerate(self.neighbours):
            if span:
                tied[n, n + 1] = tied[n + 1, n] = span[0] <= 0 <= span[1]
        # A row about which nothing is known would be tied with all.
        tied[:, np.isnan(noise.stderr)] = False
        np.fill_diagonal(tied, val=True)
        first, last = tied.argmax(1).tolist(), (len(tied) - 1 - tied[:, ::-1].argmax(1)).tolist()
        is_known = ~np.isnan(noise.stderr) & [spread is not None for spread in self.spreads]
        return [(first[n], last[n]) if is_known[n] else None for n in range(len(tied))]

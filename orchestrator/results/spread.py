"""How far a figure may be off, and from that how far the difference of two may be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sealrun.manifests.evidence.scores import Bounds, Interval, Metric
from sealrun.orchestrator.contracts.grades import Values


@dataclass(frozen=True, eq=False)
class Sampled:
    """What a driver says of a figure."""

    # One for each sample of the pool, NaN if it is left out. None if the figure is not their mean.
    values: Values | None
    stderr: float | None


# Otherwise its value in each resample. Either is private, since it would give away single items.
Spread = Sampled | Values


def _limits(bounds: Bounds) -> Interval:
    least, most = bounds
    return -math.inf if least is None else least, math.inf if most is None else most


def within(estimate: float, below: float, above: float, bounds: Bounds) -> Interval:
    least, most = _limits(bounds)
    return max(min(least, estimate), estimate - below), min(max(most, estimate), estimate + above)


def interval(estimate: float, resamples: Values, level: float, bounds: Bounds) -> Interval | None:
    """Percentiles, moved so that the median falls on the estimate.

    Resampling biases some figures, and a plain interval could miss its own estimate.
    """
    finite = resamples[np.isfinite(resamples)]
    if not len(finite):
        least, most = _limits(bounds)
        return (least, most) if math.isfinite(most - least) else None
    low, median, high = np.quantile(finite, [(1 - level) / 2, 0.5, (1 + level) / 2])
    return within(estimate, float(median - low), float(high - median), bounds)


def normal_interval(
    estimate: float, stderr: float, level: float, bounds: Bounds
) -> Interval | None:
    margin = NormalDist().inv_cdf((1 + level) / 2) * stderr
    found = within(estimate, margin, margin, bounds)
    return found if all(map(math.isfinite, found)) else None


def _pulls(values: Values | None) -> Values | None:
    """How each sample moves the mean. The length of these is the standard error."""
    if values is None or (count := np.isfinite(values).sum()) < 2:
        return None
    pulls: Values = np.nan_to_num(values - np.nanmean(values)) / math.sqrt(count * (count - 1))
    return pulls


def _stderr(figure: Sampled) -> float | None:
    if figure.stderr is None and (pulls := _pulls(figure.values)) is not None:
        return math.hypot(*pulls)
    return figure.stderr


def _stderr_of_difference(first: Sampled, second: Sampled) -> float | None:
    a, b = _pulls(first.values), _pulls(second.values)
    if a is None or b is None:
        # As if the two were independent. On the same samples, that errs towards a tie.
        one, other = _stderr(first), _stderr(second)
        return None if one is None or other is None else math.hypot(one, other)
    # An error above that of independent samples says that they come in clusters.
    pairs = (first.stderr, math.hypot(*a)), (second.stderr, math.hypot(*b))
    widened = max([1.0, *(said / plain for said, plain in pairs if said and plain)])
    return math.hypot(*(a - b)) * widened


def can_be_paired(spread: Spread) -> bool:
    return not isinstance(spread, Sampled) or _pulls(spread.values) is not None


def bounds_of_difference(metric: Metric) -> Bounds:
    least, most = metric.bounds
    return (None, None) if least is None or most is None else (least - most, most - least)


def difference_interval(
    metric: Metric, difference: float, first: Spread | None, second: Spread | None, level: float
) -> Interval | None:
    """For two runs of one pool. None if the difference cannot be tested."""
    bounds = bounds_of_difference(metric)
    if isinstance(first, Sampled) and isinstance(second, Sampled):
        stderr = _stderr_of_difference(first, second)
        return None if stderr is None else normal_interval(difference, stderr, level, bounds)
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return interval(difference, first - second, level, bounds)
    return None


def _pulls_of(spread: Spread | None) -> Values | None:
    """Their length is the standard error, and their product with another run's the covariance."""
    if isinstance(spread, Sampled):
        pulls = _pulls(spread.values)
        plain = 0 if pulls is None else np.linalg.norm(pulls)
        return (
            pulls * max(1, (spread.stderr or 0) / plain) if pulls is not None and plain else pulls
        )
    if spread is None or not math.isfinite(mean := spread.mean()):
        pulls = None if spread is None else _pulls(np.where(np.isinf(spread), np.nan, spread))
        return None if pulls is None else pulls * math.sqrt(len(pulls))
    centred: Values = (spread - mean) / math.sqrt(len(spread) - 1)
    return centred


@dataclass(frozen=True)
class Noise:
    """How the choice of one pool's items moves some runs' figures of one metric."""

    # A row for each run. It is zero where the run cannot be paired.
    pulls: Values
    # NaN if it is not known.
    stderr: Values
    is_paired: NDArray[np.bool_]

    @classmethod
    def of(cls, metrics: Sequence[Metric], spreads: Sequence[Spread | None], level: float) -> Self:
        """Without a spread, a figure's interval gives its error, as if it were independent."""
        with np.errstate(over="ignore", invalid="ignore"):
            found, z = list(map(_pulls_of, spreads)), NormalDist().inv_cdf((1 + level) / 2)
            pulls = np.zeros((len(found), max(0 if one is None else len(one) for one in found)))
            stderr = np.full(len(found), np.nan)
            for n, (metric, own) in enumerate(zip(metrics, found, strict=True)):
                if own is not None:
                    pulls[n], stderr[n] = own, math.sqrt(own @ own)
                elif (span := metric.interval) and metric.value is not None:
                    stderr[n] = max(span[1] - metric.value, metric.value - span[0]) / z
        return cls(pulls, stderr, np.array([one is not None for one in found]))

    @classmethod
    def blend(cls, parts: Sequence[tuple[float, Self]]) -> Self:
        """Of a weighted sum of several metrics. Unpaired ones are taken to err alike."""
        if not all(noise.is_paired.all() for _, noise in parts):
            stderr = np.sum([abs(weight) * noise.stderr for weight, noise in parts], axis=0)
            return cls(np.zeros((len(stderr), 0)), stderr, np.zeros(len(stderr), bool))
        pulls = np.sum([weight * noise.pulls for weight, noise in parts], axis=0)
        return cls(pulls, np.linalg.norm(pulls, axis=1), parts[0][1].is_paired)

    def times(self, factors: Values) -> "Noise":
        return Noise(self.pulls * factors[:, None], self.stderr * factors, self.is_paired)

    def of_differences(self) -> Values:
        """The standard error, for each two runs."""
        variance = self.stderr**2
        found: Values = variance[:, None] + variance - 2 * (self.pulls @ self.pulls.T)
        return np.sqrt(np.maximum(found, 0))

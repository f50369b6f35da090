"""How far a figure may be off, and from that how far the difference of two may be."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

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


def _within(estimate: float, below: float, above: float, bounds: Bounds) -> Interval:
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
    return _within(estimate, float(median - low), float(high - median), bounds)


def normal_interval(
    estimate: float, stderr: float, level: float, bounds: Bounds
) -> Interval | None:
    margin = NormalDist().inv_cdf((1 + level) / 2) * stderr
    found = _within(estimate, margin, margin, bounds)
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


def difference_interval(
    metric: Metric, difference: float, first: Spread | None, second: Spread | None, level: float
) -> Interval | None:
    """For two runs of one pool. None if the difference cannot be tested."""
    least, most = metric.bounds
    bounds = (None, None) if least is None or most is None else (least - most, most - least)
    if isinstance(first, Sampled) and isinstance(second, Sampled):
        stderr = _stderr_of_difference(first, second)
        return None if stderr is None else normal_interval(difference, stderr, level, bounds)
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return interval(difference, first - second, level, bounds)
    return None

"""From aggregates to the four axes and the composites.

Each takes numbers, or arrays with one value for each resample. NaN is a figure that cannot be had.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from sealrun.tasks.jevbench.profile import CompositeRules, JevBenchProfile

Figure = float | NDArray[np.float64]


def mean_of(figures: Iterable[Figure]) -> Figure:
    listed = list(figures)
    return sum(listed) / len(listed) if listed else np.nan


def over_tiers(competence: Mapping[str, Figure], profile: JevBenchProfile) -> Figure:
    """One split and type: the weighted mean of the tiers that are present, clipped at 0."""
    weights = dict(profile.intelligence.tier_weights)
    total: float = sum(weights[tier] for tier in competence)
    weighted: Figure = sum(weights[tier] * value for tier, value in competence.items())
    return np.maximum(0.0, weighted / total)


def intelligence(by_split: Mapping[str, Figure], gap: float, profile: JevBenchProfile) -> Figure:
    if len(by_split) < 2:
        return mean_of(by_split.values())
    excess = by_split["open"] - by_split["sealed"] - gap - profile.intelligence.gap_tolerance
    kept: Figure = np.maximum(0.0, 1 - np.maximum(0.0, excess) / 100)
    return mean_of(by_split.values()) * kept


def calibration_part(ece: Figure, nrps: Figure | None, profile: JevBenchProfile) -> Figure:
    """Only score items have an nRPS. A type without a valid answer earns nothing."""
    points = np.maximum(0.0, 100 * (1 - profile.calibration.ece_factor * ece))
    return np.nan_to_num(points if nrps is None else (points + 100 * (1 - nrps)) / 2)


def calibration(parts: Mapping[str, Figure], late_shares: Mapping[str, Figure]) -> Figure:
    return mean_of(part * (1 - late_shares[kind]) for kind, part in parts.items())


def capability(intelligence: Figure, calibration: Figure) -> Figure:
    return (intelligence + calibration) / 2


def adjusted(raw_s: Figure, profile: JevBenchProfile) -> Figure:
    return profile.speed.latency_factor * raw_s + profile.speed.latency_offset_s


def _points(value: Figure, best: float, per_decade: float) -> Figure:
    points: Figure = np.maximum(0.0, 100 - per_decade * np.log10(np.maximum(value, best) / best))
    return points


def speed(adjusted_s: Iterable[Figure], profile: JevBenchProfile) -> Figure:
    """From the adjusted p50 and p95."""
    rules = profile.speed
    return mean_of(_points(span, rules.best_s, rules.points_per_decade) for span in adjusted_s)


def cost(usd_per_1000: Figure, profile: JevBenchProfile) -> Figure:
    return _points(usd_per_1000, profile.cost.best_usd, profile.cost.points_per_decade)


def composite(
    axes: Mapping[str, Figure], rules: CompositeRules, profile: JevBenchProfile
) -> Figure:
    weights: dict[str, float] = dict(rules.weights)
    with np.errstate(divide="ignore", over="ignore"):
        result: Figure = sum(weights.values()) / sum(
            np.divide(weight, axes[axis]) for axis, weight in weights.items()
        )
    floors = {
        "intelligence": rules.intelligence_floor,
        "speed": profile.speed.floor,
        "cost": profile.cost.floor,
    }
    for axis, floor in floors.items():
        result = result * np.minimum(1.0, axes[axis] / floor) ** 2
    return result

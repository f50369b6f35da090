"""The offset between two draws, and how far a figure that rests on it may be off.

docs/equating.md derives the margins, and says how often they cover the truth.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from sealrun.orchestrator.contracts.grades import Values
from sealrun.orchestrator.results.spread import Noise

FEWEST_ANCHORS = 3
# These are set by simulation. Anchors that happen to agree take at most such a share off their
# median's noise. With few of them, an interaction hides in that noise, so a row's t is raised.
_RELIEF_OF_OFFSET, _RELIEF_OF_ROW, _CAUTION = 0.75, 0.9, 0.1


@cache
def _student(level: float, freedom: int) -> float:
    """The two-sided quantile of Student's t, whose density over this angle is a power of cos."""
    angles = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)
    angle = np.interp(level, mass.cumsum() / mass.sum(), angles[1:])
    return math.sqrt(freedom) * math.tan(angle)


def _item_noise(anchors: Noise) -> tuple[Values, float, float]:
    """The pulls of their mean, its variance beyond those, and the variance between the anchors."""
    count, mean = len(anchors.stderr), anchors.pulls.mean(0)
    variance = float(np.mean(anchors.stderr**2))
    if not anchors.is_paired.all():
        # At worst, the items moved them all alike.
        return np.zeros(0), variance, 0.0
    return mean, 0.0, max(0.0, variance - mean @ mean) * count / (count - 1)


@dataclass(frozen=True, eq=False)
class Link:
    """One metric, from a draw to the one that it is equated to."""

    offset: float
    # By draw: how its items move the offset.
    pulls: dict[str, Values]
    # What the anchors add to a squared margin: to the offset's, and to that of a row, which may
    # take to a draw as differently as they did.
    for_offset: float
    for_row: float

    @classmethod
    def of(
        cls, differences: Values, new: tuple[str, Noise], reference: tuple[str, Noise], level: float
    ) -> Self:
        """`differences` has each anchor's figure on the reference less that on the new draw."""
        count = len(differences)
        z, t = NormalDist().inv_cdf((1 + level) / 2), _student(level, count - 1)
        # The variance of a median of so many standard normal values, to within 1%.
        of_median = math.pi / 2 / (count + (0.5 if count % 2 else 1.3))
        ours, theirs = _item_noise(new[1]), _item_noise(reference[1])
        unpaired, noise = ours[1] + theirs[1], ours[2] + theirs[2]
        # The pulls are those of a mean, and a median is noisier.
        known = z**2 * (unpaired + (of_median - 1 / count) * noise)
        scatter = float(differences.var(ddof=1))

        def added(weight: float, t: float, relief: float) -> float:
            # The anchors' scatter has the items' noise in it, which must not count twice.
            excess = weight * t * (t * scatter - z * noise)
            return known + max(excess, -relief * z**2 * of_median * noise)

        return cls(
            float(np.median(differences)),
            {new[0]: -ours[0], reference[0]: theirs[0]},
            added(of_median, t, _RELIEF_OF_OFFSET),
            added(1 + of_median, t * (t / z) ** _CAUTION, _RELIEF_OF_ROW),
        )


class Rows(NamedTuple):
    """One metric of some rows of one draw."""

    draw: str
    noise: Noise
    # From the draw to the ranking's reference.
    links: Sequence[Link]
    # By how much each row's figure moves with the offset: 1, unless it follows from others.
    slopes: Values

    @classmethod
    def exact(cls, links: Sequence[Link] = ()) -> Self:
        """A lone figure without any noise of its own."""
        return cls("", Noise(np.zeros((1, 0)), np.zeros(1), np.zeros(1, bool)), links, np.ones(1))

    def covariance(self, links: Sequence[Link]) -> Values:
        """Of each row's own figure with the sum of these offsets."""
        shared = (link.pulls.get(self.draw, ()) for link in links)
        width = self.noise.pulls.shape[1]
        found = ((self.noise.pulls * pulls).sum(1) for pulls in shared if len(pulls) == width)
        return sum(found, np.zeros(len(self.slopes)))


def _covariance(first: Sequence[Link], second: Sequence[Link]) -> float:
    return sum(
        float(pulls @ other.pulls[draw])
        for one in first
        for other in second
        for draw, pulls in one.pulls.items()
        if draw in other.pulls and len(pulls) == len(other.pulls[draw])
    )


def margins(first: Rows, second: Rows, level: float, *, of_offsets: bool = False) -> Values:
    """For rows of two draws: half the width of the interval of each difference. NaN if unknown."""
    # An offset that both have cancels.
    ours = [link for link in first.links if link not in second.links]
    theirs = [link for link in second.links if link not in first.links]
    square = NormalDist().inv_cdf((1 + level) / 2) ** 2

    def alone(rows: Rows, links: list[Link]) -> Values:
        anchors = sum(link.for_offset for link in links)
        # A row ran on one draw, so its own interaction counts once, however long the chain.
        if links and not of_offsets:
            anchors += float(np.mean([link.for_row - link.for_offset for link in links]))
        own = rows.noise.stderr**2 + 2 * rows.slopes * rows.covariance(links)
        return square * own + rows.slopes**2 * (square * _covariance(links, links) + anchors)

    shared = np.outer(
        first.covariance(theirs) + first.slopes * _covariance(ours, theirs), second.slopes
    ) + np.outer(first.slopes, second.covariance(ours))
    total = alone(first, ours)[:, None] + alone(second, theirs) - 2 * square * shared
    found: Values = np.sqrt(np.maximum(total, 0))
    return found

"""Summaries that may be published, because each point or cell stands for several items."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import TypeVar

import numpy as np

from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.evidence.scores import (
    LatencyBin,
    Percentiles,
    ReliabilityBin,
    Score,
    SizeBin,
    Timing,
)
from sealrun.orchestrator.contracts.protocol import Mark, is_late
from sealrun.orchestrator.results.figures import bin_of
from sealrun.tasks.jevbench import formulas
from sealrun.tasks.jevbench.profile import Profile

SMALLEST_CELL = 5
_LATENCY_BINS = 24

Member = TypeVar("Member")


def merged(binned: Iterable[tuple[int, Member]]) -> list[list[Member]]:
    """The bins in order, each joined with its neighbours until it is large enough."""
    bins = defaultdict(list)
    for number, member in binned:
        bins[number].append(member)
    done: list[list[Member]] = []
    waiting: list[Member] = []
    for number in sorted(bins):
        waiting += bins[number]
        if len(waiting) >= SMALLEST_CELL:
            done.append(waiting)
            waiting = []
    if done:
        done[-1] += waiting
    return done


def withheld(sizes: Mapping[str, int]) -> set[str]:
    """The small parts of a whole, and as many more as it takes to spoil a subtraction."""
    hidden: set[str] = set()
    for name in sorted(sizes, key=lambda name: (sizes[name], name)):
        if sizes[name] < SMALLEST_CELL or 0 < sum(sizes[n] for n in hidden) < SMALLEST_CELL:
            hidden.add(name)
    return hidden


def reliability(marks: Iterable[Mark], profile: Profile) -> list[ReliabilityBin]:
    bins = profile.calibration.bins
    return [
        ReliabilityBin(
            items=len(members),
            stated=fmean(marked.stated for marked in members),
            observed=fmean(marked.happened for marked in members),
        )
        for members in merged((int(bin_of(m.stated, bins)), m) for m in marks if m.valid)
    ]


def percentiles(spans: Sequence[float]) -> Percentiles:
    p50, p95 = np.quantile(spans, [0.5, 0.95])
    return Percentiles(p50_s=p50, p95_s=p95)


def _adjusted(raw: Percentiles, profile: Profile) -> Percentiles:
    return Percentiles(**{name: formulas.adjusted(span, profile) for name, span in raw})


def timing_of(results: Sequence[ItemResult], profile: Profile | None) -> Timing | None:
    """Without a profile, only what was measured."""
    timed = [(result, result.latency_s) for result in results if result.latency_s is not None]
    if not timed:
        return None
    spans, answered = [span for _, span in timed], [span for result, span in timed if result.ok]
    raw, raw_answered = percentiles(spans), percentiles(answered) if answered else None
    by_size = merged((size := (r.request_bytes - 1).bit_length(), (size, s)) for r, s in timed)
    adjusted = _adjusted(raw, profile) if profile else None
    return Timing(
        raw=raw,
        adjusted=adjusted,
        raw_answered=raw_answered,
        adjusted_answered=_adjusted(raw_answered, profile) if raw_answered and profile else None,
        largest_s=max(spans),
        over_limit=sum(is_late(result, profile) for result in results) if profile else None,
        times_cap=adjusted.p50_s / profile.speed.cap_s if adjusted and profile else None,
        distribution=_distribution(spans),
        by_size=[
            SizeBin(
                from_bytes=2 ** members[0][0] // 2,
                to_bytes=2 ** members[-1][0],
                items=len(members),
                **dict(percentiles([span for _, span in members])),
            )
            for members in by_size
        ],
    )


def _distribution(spans: Sequence[float]) -> list[LatencyBin]:
    logs = np.log10(np.maximum(spans, 1e-6))
    ends = math.floor(logs.min() * 10) / 10, (math.floor(logs.max() * 10) + 1) / 10
    counts, edges = np.histogram(logs, _LATENCY_BINS, ends)
    return [
        LatencyBin(from_s=10 ** edges[n], to_s=10 ** edges[n + 1], items=count)
        for n, count in enumerate(counts.tolist())
    ]


def coarsened(score: Score) -> Score:
    """A system chooses its probabilities, and a whole float for each bin has room for text."""
    by_type = {
        kind: part.replace(
            reliability=[one.replace(stated=round(one.stated, 3)) for one in part.reliability]
        )
        for kind, part in score.calibration_by_type.items()
    }
    return score.replace(calibration_by_type=by_type)

"""How fast a run was, in summaries whose every point stands for several items."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.evidence.scores import (
    Caps,
    Generation,
    LatencyBin,
    Percentiles,
    SizeBin,
    Timing,
)
from sealrun.orchestrator.contracts.grades import merged

_LATENCY_BINS = 24


def percentiles(spans: Sequence[float]) -> Percentiles:
    p50, p95 = np.quantile(spans, [0.5, 0.95])
    return Percentiles(p50_s=p50, p95_s=p95)


def _adjusted(raw: Percentiles, caps: Caps) -> Percentiles:
    return Percentiles(**{name: caps.latency_factor * s + caps.latency_offset_s for name, s in raw})


def timing_of(results: Sequence[ItemResult], caps: Caps | None) -> Timing | None:
    """Without caps, only what was measured."""
    timed = [(result, result.latency_s) for result in results if result.latency_s is not None]
    if not timed:
        return None
    spans, answered = [span for _, span in timed], [span for result, span in timed if result.ok]
    raw, raw_answered = percentiles(spans), percentiles(answered) if answered else None
    by_size = merged((size := (r.request_bytes - 1).bit_length(), (size, s)) for r, s in timed)
    adjusted = _adjusted(raw, caps) if caps else None
    return Timing(
        raw=raw,
        adjusted=adjusted,
        raw_answered=raw_answered,
        adjusted_answered=_adjusted(raw_answered, caps) if raw_answered and caps else None,
        largest_s=max(spans),
        over_limit=sum(span > caps.time_limit_s for span in spans) if caps else None,
        times_cap=adjusted.p50_s / caps.latency_s if adjusted and caps else None,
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


def generation_of(results: Sequence[ItemResult]) -> Generation:
    firsts = [r.first_token_s for r in results if r.first_token_s is not None]
    timed = [
        (_tokens(r, r.usage["output_tokens"]), r.latency_s, r.first_token_s)
        for r in results
        if r.usage and r.latency_s and r.first_token_s is not None and r.ending != "broken"
    ]
    flowing = [(tokens - 1, last - first) for tokens, last, first in timed if tokens > 1]
    cached = [r.usage["cached_tokens"] for r in results if r.usage and "cached_tokens" in r.usage]
    endings = Counter(result.ending for result in results)
    return Generation(
        first_token=percentiles(firsts) if firsts else None,
        tokens_per_s=_rate([(tokens, last) for tokens, last, _ in timed]),
        tokens_per_s_after_first=_rate(flowing),
        cut_off=endings["cut-off"],
        too_long=endings["too-long"],
        broken=endings["broken"],
        cached_tokens=sum(cached) if cached else None,
        cached_items=sum(count > 0 for count in cached),
    )


def _tokens(result: ItemResult, reported: int) -> int:
    """More than the text can hold would flatter a speed. A token has at least one byte."""
    if result.own_counts is None:
        return reported
    own = result.own_counts[1]
    return reported if own.least <= reported <= 4 * own.likely + 8 else own.likely


def _rate(tokens_and_seconds: Sequence[tuple[int, float]]) -> float | None:
    seconds = sum(span for _, span in tokens_and_seconds)
    return sum(tokens for tokens, _ in tokens_and_seconds) / seconds if seconds > 0 else None

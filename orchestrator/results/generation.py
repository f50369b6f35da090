"""The figures of replies that are generated token by token."""

from collections import Counter
from collections.abc import Sequence

from sealrun.manifests.evidence.results import ItemResult
from sealrun.manifests.evidence.scores import Generation
from sealrun.orchestrator.results.bins import percentiles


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

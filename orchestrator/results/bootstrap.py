"""Seeded intervals. The draws follow from the profile and the pool, and from no other row."""

from collections.abc import Iterator

import numpy as np

from sealrun.manifests.evidence.scores import Interval
from sealrun.manifests.progress import counted
from sealrun.orchestrator.results.figures import MarkedRun, Picks, Values

_PICKS_AT_ONCE = 2**20


def _draws(run: MarkedRun, pool_sha256: str) -> Iterator[Picks]:
    rules, count = run.profile.bootstrap, len(run.marks)
    # NumPy promises that raw bits stay the same in every release, and not that `integers` does.
    bits = np.random.PCG64([rules.seed, int(pool_sha256, 16)])
    batch = max(1, _PICKS_AT_ONCE // max(1, count))
    for done in counted("resampling", range(0, rules.resamples, batch)):
        uniform = (bits.random_raw((min(batch, rules.resamples - done), count)) >> 11) / 2**53
        picks = np.empty(uniform.shape, np.intp)
        for columns in run.strata:
            chosen = (uniform[:, columns] * len(columns)).astype(np.intp)
            picks[:, columns] = columns[chosen]
        yield picks


def resampled(run: MarkedRun, pool_sha256: str) -> dict[str, Values]:
    """Two complete runs of one pool get the same draws, so their values are paired."""
    batches = [run.figures(picks) for picks in _draws(run, pool_sha256)]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def interval(estimate: float, resamples: Values, level: float, within: Interval) -> Interval:
    """Percentiles, moved so that the median falls on the estimate.

    Resampling inflates a calibration error, and a plain interval could miss its own estimate.
    """
    finite = resamples[np.isfinite(resamples)]
    if not len(finite):
        return within
    low, median, high = np.quantile(finite, [(1 - level) / 2, 0.5, (1 + level) / 2])
    return (
        max(min(within[0], estimate), estimate + float(low - median)),
        min(max(within[1], estimate), estimate + float(high - median)),
    )

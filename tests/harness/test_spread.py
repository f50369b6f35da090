"""The interval of a difference between two runs that a harness graded."""

from statistics import NormalDist, stdev

import numpy as np
import pytest

from sealrun.manifests.evidence.scores import Metric
from sealrun.orchestrator.results.spread import Sampled, difference_interval, normal_interval

METRIC = Metric(name="mean", better="higher")
A = np.array([1.0] * 60 + [0.0] * 40)
B = np.array([1.0] * 52 + [0.0] * 48)


def stderr_of(values):
    return stdev(values.tolist()) / len(values) ** 0.5


def error(first, second):
    found = difference_interval(METRIC, 0, first, second, 0.95)
    return found and found[1] / NormalDist().inv_cdf(0.975)


def test_pairing_tells_apart_what_two_standard_errors_cannot():
    a, b = Sampled(A, stderr_of(A)), Sampled(B, stderr_of(B))
    assert error(a, b) == pytest.approx(stderr_of(A - B))
    assert difference_interval(METRIC, 0.08, a, b, 0.95)[0] > 0
    unpaired = Sampled(None, a.stderr), Sampled(None, b.stderr)
    assert difference_interval(METRIC, 0.08, *unpaired, 0.95)[0] < 0


def test_a_clustered_error_widens_the_paired_one_and_none_narrows_it():
    plain = error(Sampled(A, None), Sampled(B, None))
    assert error(Sampled(A, 3 * stderr_of(A)), Sampled(B, None)) == pytest.approx(3 * plain)
    assert error(Sampled(A, 1e-6), Sampled(B, 1e-6)) == plain


def test_an_unscored_sample_is_no_zero():
    with_gap = np.array([np.nan, 5.0, 5.0, 5.0])
    assert error(Sampled(with_gap, None), Sampled(np.full(4, 5.0), None)) == 0


@pytest.mark.parametrize("other", [Sampled(None, None), Sampled(np.ones(1), None), None])
def test_without_values_or_an_error_nothing_is_claimed(other):
    assert error(Sampled(A, 0.1), other) is None


def test_an_interval_stays_within_the_bounds_and_finite():
    assert normal_interval(0.99, 0.5, 0.95, (0, 1))[1] == 1
    assert normal_interval(1e308, 1e308, 0.95, (None, None)) is None

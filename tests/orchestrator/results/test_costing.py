"""Token usage on its way to a cost. The rates are USD 0.09 in and 0.34 out."""

from decimal import Decimal

import pytest

from sealrun.orchestrator.results.cost import estimate_cost
from tests.orchestrator.results.made import CAPS, LISTED, result

ANSWER = {"a": 1.0}
TWO = [result(n, ANSWER, tokens=(100, 10)) for n in (1, 2)]


def estimate(*results, long=()):
    return estimate_cost([*results], long, LISTED, CAPS)


def test_a_very_long_item_counts_for_no_row_answered_or_not():
    answered = estimate(*TWO, result(3, ANSWER, tokens=(80_000, 0), size=300_000), long={3})
    refused = estimate(*TWO, result(3, tokens=None, status=422), long={3})
    assert answered.usd_per_1000 == refused.usd_per_1000 == Decimal("0.0124")
    assert answered.usd_per_1000_all_items > 2 > refused.usd_per_1000_all_items


@pytest.mark.parametrize(
    ("tokens", "word"),
    [
        (None, "missing"),
        ((0, 0), "implausible"),
        ((1, 0), "implausible"),
        ((100, 10**300), "implausible"),
    ],
)
def test_usage_that_cannot_be_believed_is_flagged_and_priced_by_size(tokens, word):
    found = estimate(*TWO, result(3, ANSWER, tokens=tokens, size=1600))
    assert f"{word} for 1 of 3" in found.flags[0]
    assert (found.common.input_tokens, found.common.imputed_input_tokens) == (200, 400)
    assert found.usd_per_1000 == Decimal("0.0214")


@pytest.mark.parametrize(
    "results",
    [
        [result(1, ANSWER, tokens=None)],
        [result(1, ANSWER, tokens=(0, 0))],
        [result(1, tokens=None, status=422)],
        [result(1, ANSWER), result(2, ANSWER, tokens=None)],
    ],
)
def test_without_enough_credible_usage_there_is_no_cost_and_never_a_zero(results):
    found = estimate(*results)
    assert (found.usd_per_1000, found.usd_per_1000_all_items, found.times_cap) == (None, None, None)
    assert "Too few" in found.flags[-1]


def test_a_pool_of_very_long_items_only_has_no_cost():
    assert estimate(*TWO, long={1, 2}).usd_per_1000 is None


def test_a_count_that_ignores_the_size_is_flagged():
    assert "same input count" in estimate(*TWO, result(3, ANSWER, size=900)).flags[0]

"""The item-level rules, on cases small enough to work out in the comments."""

import math

import pytest
from pytest import approx

from sealrun.tasks.jevbench import formulas
from tests.orchestrator.results.made import PROFILE, case, figures

RIGHT, WRONG = [1.0, 0.0], [0.0, 1.0]


def test_choice_is_corrected_for_the_mean_chance():
    # Two of three are right, and chance is (1/2 + 1/4 + 1/4) / 3 = 1/3: (2/3 - 1/3) / (2/3).
    found = figures(
        case("choice", "a", [0.7, 0.3]),
        case("choice", "b", [0.1, 0.6, 0.2, 0.1]),
        case("choice", "d", [0.1, 0.6, 0.2, 0.1]),
    )
    assert (found["intelligence"], found["accuracy"]) == approx((50, 2 / 3))


@pytest.mark.parametrize(
    ("gold", "yes", "points"),
    [("yes", 0.8, 100), ("yes", 0.7999, 0), ("no", 0.2, 100), ("no", 0.2001, 0), ("no", None, 0)],
)
def test_a_noul_must_be_decided(gold, yes, points):
    assert figures(case("noul", gold, yes))["intelligence"] == points


def test_an_undecided_noul_can_still_count_for_plain_accuracy():
    # Three of four are decided and right: (0.75 - 0.5) / 0.5.
    found = figures(*(case("noul", "yes", p) for p in (0.9, 0.9, 0.8, 0.6)))
    assert (found["intelligence"], found["accuracy"]) == approx((50, 1))


def test_score_compares_the_expected_level_with_guessing_the_middle():
    # Errors 0.5/2 and 0.5/4; bases 1/2 and 1/4. So 1 - 0.375 / 0.75.
    found = figures(case("score", 2, [0, 0.5, 0.5]), case("score", 1, [0, 0.5, 0.5, 0, 0]))
    assert found["intelligence"] == approx(50)


def test_if_every_gold_is_mid_scale_the_base_is_a_random_level():
    # The error is 0.2/2, and a random level misses by (1 + 0 + 1)/3/2.
    assert figures(case("score", 1, [0, 0.8, 0.2]))["intelligence"] == approx(70)


@pytest.mark.parametrize(
    "lost", [{"answer": None, "count": 5}, {"answer": [0, 1, 0, 0, 0], "seconds": 11}]
)
def test_a_score_without_a_timely_answer_gets_the_largest_error(lost):
    # Errors 0, 0 and 3/4; bases 1/2, 1/2 and 1/4.
    exact = case("score", 0, [1, 0, 0])
    assert figures(exact, exact, case("score", 1, **lost))["intelligence"] == approx(40)


@pytest.mark.parametrize(("seconds", "right"), [(10, 1), (math.nextafter(10, 11), 0)])
def test_only_a_latency_strictly_above_ten_seconds_is_late(seconds, right):
    found = figures(case("choice", "a", RIGHT, seconds=seconds))
    assert (found["accuracy"], found["intelligence"]) == (right, 100 * right)


def test_tiers_are_weighed_before_the_clip():
    # (0.1 * -100 + 0.4 * 100) / 0.5. Clipping the tier first would give 80.
    found = figures(
        case("choice", "a", WRONG, tier="easy"), case("choice", "a", RIGHT, tier="hard")
    )
    assert found["intelligence"] == approx(60)


def test_each_type_is_clipped_before_the_mean():
    assert figures(case("choice", "a", WRONG), case("noul", "yes", 1))["intelligence"] == 50


@pytest.mark.parametrize(("gap", "points"), [(0, 75 * 0.58), (2, 75 * 0.60), (42, 75), (60, 75)])
def test_doing_better_on_the_open_split_costs_what_exceeds_the_draws_gap(gap, points):
    # Open is 100 and sealed is 50, so the excess is 50 - G - 8.
    sealed = [case("noul", "yes", p, split="sealed") for p in (1, 1, 1, 0)]
    assert figures(case("noul", "yes", 1, split="open"), *sealed, gap=gap)[
        "intelligence"
    ] == approx(points)


def test_doing_better_on_the_sealed_split_costs_nothing():
    cases = case("noul", "yes", 0, split="open"), case("noul", "yes", 1, split="sealed")
    assert figures(*cases)["intelligence"] == 50


def test_the_calibration_error_weighs_bins_by_their_size():
    # The last bin holds 0.9 and 1.0, and is off by |1.9 - 1|; the other by 0.3. So 1.2 / 3.
    found = figures(case("noul", "yes", 0.9), case("noul", "no", 1.0), case("noul", "no", 0.3))
    assert (found["ece noul"], found["calibration"]) == approx((0.4, 20))


def test_choice_is_calibrated_on_the_hard_tier_if_there_is_one():
    easy = case("choice", "b", [0.6, 0.4], tier="easy")
    assert figures(easy, case("choice", "a", [0.9, 0.1], tier="hard"))["ece choice"] == approx(0.1)
    assert figures(easy, case("choice", "a", [0.9, 0.1], tier="judge"))["ece choice"] == approx(
        0.35
    )


def test_score_calibration_is_half_top_label_and_half_ranked_probability():
    # The cdf is 0.1, 0.8, 1 against 0, 1, 1: (0.01 + 0.04) / 2. The top label is off by 0.3.
    found = figures(case("score", 1, [0.1, 0.7, 0.2]))
    assert (found["nrps score"], found["calibration"]) == approx((0.025, (40 + 97.5) / 2))


def test_a_late_answer_is_calibrated_and_then_costs_its_share():
    # The refusal is no answer. The other three are off by 0.3 / 3, and one of four is late.
    sure = case("noul", "yes", 1)
    found = figures(sure, sure, case("noul", "yes", 0.7, seconds=12), case("noul", "no", None))
    assert found["calibration"] == approx(80 * 0.75)


def test_refusing_a_whole_type_does_not_help_calibration():
    assert figures(case("noul", "yes", 1), case("choice", "a", None, count=2))["calibration"] == 50


def test_speed_interpolates_over_refusals_too_and_skips_a_lost_item():
    # p50 is 0.425 s, adjusted 1 s. p95 is 0.425 + 0.9 * 5 = 4.925 s, adjusted 10 s.
    cases = [case("noul", "yes", None, seconds=s) for s in (5.425, 0.01, None, 0.425)]
    assert figures(*cases)["speed"] == approx((80 + 60) / 2)


def test_without_gold_there_is_speed_and_cost_only():
    found = figures(case("noul", None, 0.9))
    assert {name for name, value in found.items() if math.isfinite(value)} == {"speed", "cost"}


def test_the_composite_is_harmonic_and_pays_for_each_floor():
    axes = {"intelligence": 25, "calibration": 100, "speed": 100, "cost": 25}
    assert formulas.composite(axes, PROFILE.composites["A"], PROFILE) == approx(40 / 4 / 4)
    assert formulas.composite(axes | {"calibration": 0}, PROFILE.composites["A"], PROFILE) == 0

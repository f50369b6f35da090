"""What must hold for any run, and for its resamples."""

import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from sealrun.manifests.inputs.items import TIERS
from sealrun.orchestrator.contracts.grades import SMALLEST_GROUP, merged, withheld
from sealrun.orchestrator.results.spread import interval
from sealrun.tasks.jevbench.profile import AXES
from tests.orchestrator.results.made import PROFILE, case, figures, run_of


@st.composite
def one_case(draw):
    kind = draw(st.sampled_from(["choice", "noul", "score"]))
    count = 2 if kind == "noul" else draw(st.integers(2, 6))
    weights = draw(st.lists(st.integers(0, 9), min_size=count, max_size=count))
    probs = [weight / sum(weights) for weight in weights] if any(weights) else None
    gold = {"noul": ["no", "yes"], "choice": "abcdef", "score": range(6)}[kind][
        draw(st.integers(0, count - 1))
    ]
    return case(
        kind,
        gold,
        probs[1] if probs and kind == "noul" else probs,
        count=count,
        tier=draw(st.sampled_from(TIERS)),
        split=draw(st.sampled_from(["open", "sealed"])),
        seconds=draw(st.sampled_from([0.001, 0.3, 10, 15])),
    )


runs = st.lists(one_case(), min_size=1, max_size=20)


def perfect(item):
    return item, {label: float(label == str(item.expected)) for label in item.labels}, 0.1


@given(runs)
def test_every_axis_and_composite_lies_from_0_to_100(cases):
    found = figures(*cases)
    assert all(0 <= found[name] <= 100 + 1e-9 for name in (*AXES, "composite"))
    assert found["composite"] <= max(found[axis] for axis in AXES) + 1e-9


@given(runs, st.randoms(use_true_random=False))
def test_the_order_of_items_changes_nothing(cases, chance):
    assert figures(*chance.sample(cases, len(cases))) == approx(figures(*cases), nan_ok=True)


@given(runs)
def test_the_gold_itself_scores_100(cases):
    found = figures(*(perfect(item) for item, _, _ in cases))
    assert (found["intelligence"], found["calibration"], found["accuracy"]) == approx((100, 100, 1))


@given(runs)
def test_a_late_answer_is_as_wrong_as_none(cases):
    (item, probs, _), *rest = cases
    late, refused = figures((item, probs, 11), *rest), figures((item, None, 11), *rest)
    assert (late["intelligence"], late["accuracy"]) == (
        refused["intelligence"],
        refused["accuracy"],
    )


@given(runs)
def test_mending_a_sealed_answer_never_lowers_intelligence(cases):
    mended = [perfect(c[0]) if c[0].split == "sealed" and n % 2 else c for n, c in enumerate(cases)]
    assert figures(*mended)["intelligence"] >= figures(*cases)["intelligence"] - 1e-9


@given(runs, st.randoms(use_true_random=False))
def test_a_resample_scores_as_the_run_that_it_stands_for(cases, chance):
    run, picks = run_of(cases), [0] * len(cases)
    for columns in run.table.strata.values():
        for column in columns:
            picks[column] = chance.choice(columns)
    at_once = run.computed(np.array([range(len(cases)), picks]))
    one_by_one = figures(*(cases[pick] for pick in picks))
    assert {name: values[1] for name, values in at_once.items()} == approx(one_by_one, nan_ok=True)


def coin_flips(seed, count=400, share=0.7):
    chance = random.Random(seed)
    return [case("noul", "yes", float(chance.random() < share)) for _ in range(count)]


def test_the_interval_of_an_accuracy_is_the_binomial_one():
    run = run_of(coin_flips(1))
    share = run.point["accuracy"]
    low, high = interval(share, run.resamples["accuracy"], 0.95, (0, 1))
    margin = 1.96 * (share * (1 - share) / 400) ** 0.5
    assert (low, high) == approx((share - margin, share + margin), abs=0.006)


def test_the_draws_follow_from_the_pool_and_the_seed_alone():
    cases = coin_flips(1)
    reseeded = PROFILE.model_copy(
        update={"bootstrap": PROFILE.bootstrap.model_copy(update={"seed": 2})}
    )
    first = run_of(cases).resamples["accuracy"]
    assert (first == run_of(cases).resamples["accuracy"]).all()
    assert (first != run_of(cases, pool="cd" * 32).resamples["accuracy"]).any()
    assert (first != run_of(cases, profile=reseeded).resamples["accuracy"]).any()


def test_pairing_finds_a_difference_that_two_intervals_would_hide():
    worse = coin_flips(1)
    better = [perfect(c[0]) if n < 40 else c for n, c in enumerate(worse)]
    a, b = (run_of(cases).resamples["accuracy"] for cases in (better, worse))
    assert np.quantile(a, 0.025) < np.quantile(b, 0.975)
    assert np.quantile(a - b, 0.025) > 0


@given(st.lists(st.integers(0, 9), max_size=60))
def test_merged_bins_are_large_enough_and_lose_nothing(numbers):
    bins = merged((number, number) for number in numbers)
    assert all(len(members) >= SMALLEST_GROUP for members in bins)
    kept = [member for members in bins for member in members]
    assert kept == (sorted(numbers) if len(numbers) >= SMALLEST_GROUP else [])


@given(st.dictionaries(st.sampled_from("abcd"), st.integers(1, 12)))
def test_no_small_group_can_be_had_by_subtraction(sizes):
    hidden = withheld(sizes)
    assert all(size >= SMALLEST_GROUP for name, size in sizes.items() if name not in hidden)
    assert hidden in (set(), set(sizes)) or sum(sizes[name] for name in hidden) >= SMALLEST_GROUP

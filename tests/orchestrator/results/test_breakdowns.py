"""Scores by family and by other keys, and what could be had from them by subtraction."""

from itertools import combinations

import numpy as np
import pytest

from sealrun.orchestrator.results.breakdowns import safe_groups
from sealrun.orchestrator.results.speed import generation_of
from tests.orchestrator.results.made import case, result, run_of


def groups_for(*items):
    """Each item is whether it was right, its tier, and its family and language."""
    cases = [
        case("choice", "a" if right else "b", [0.9, 0.1], tier=tier) for right, tier, *_ in items
    ]
    breakdowns = [tuple(zip(("family", "language"), item[2:], strict=False)) for item in items]
    groups = run_of(cases, breakdowns=breakdowns).groups()
    return {group.name: group for group in groups if group.by in ("family", "language")}


def test_each_group_has_its_figures_and_their_intervals():
    right, wrong = (True, None, "cats", "en"), (False, None, "cats", "fi")
    groups = groups_for(*[right] * 15, *[wrong] * 5, *[(False, None, "dogs", "en")] * 10)
    assert {name: (g.items, g.accuracy) for name, g in groups.items()} == {
        "cats": (20, 0.75),
        "dogs": (10, 0),
        "en": (25, 0.6),
        "fi": (5, 0),
    }
    assert (groups["cats"].competence, groups["dogs"].competence) == (50, 0)
    assert 0.5 < groups["cats"].accuracy_interval[0] < 0.75 < groups["cats"].accuracy_interval[1]


def withheld(*items):
    return {name for name, group in groups_for(*items).items() if group.accuracy is None}


def test_a_small_group_takes_the_next_smallest_with_it():
    sizes = {"a": 30, "b": 20, "c": 3}
    assert withheld(*[(True, None, n) for n in sizes for _ in range(sizes[n])]) == {"b", "c"}


def test_a_group_that_differs_from_another_breakdowns_by_one_item_is_withheld():
    odd_one = (False, "easy", "a", "fi")
    english, finnish = [(True, "easy", "a", "en")] * 20, [(True, "easy", "b", "fi")] * 20
    assert withheld(*english, *finnish) == set()
    assert withheld(*english, *finnish, odd_one) == {"en", "fi"}
    assert withheld(*english, *[(True, "hard", "b", "fi")] * 20, (True, "hard", "a", "en")) >= {
        "a",
        "b",
    }


@pytest.mark.parametrize("seed", range(6))
def test_no_combination_of_what_is_shown_depends_on_four_items(seed):
    keys, count = ["a", "b"], 24
    values = np.random.default_rng(seed).choice(3, (count, 2), p=[0.5, 0.3, 0.2]).tolist()
    memberships = [frozenset(zip(keys, map(str, row), strict=True)) for row in values]
    safe = safe_groups(memberships, (), keys)
    sums = np.array([[1] + [group in groups for group in safe] for groups in memberships], float)
    rest = np.array([np.delete(np.arange(count), few) for few in combinations(range(count), 4)])
    assert safe
    assert set(np.linalg.matrix_rank(sums[rest]).tolist()) == {np.linalg.matrix_rank(sums)}


def test_tokens_a_second_and_endings_are_counted():
    def reply(tokens, seconds, **values):
        made = result(1, seconds=seconds, tokens=(50, tokens)).replace(first_token_s=0.5, **values)
        return made.replace(usage=made.usage | {"cached_tokens": tokens // 20})

    found = generation_of(
        [reply(11, 1.5), reply(41, 2.5, ending="cut-off"), reply(9, 60, ending="broken")]
    )
    assert (found.tokens_per_s, found.tokens_per_s_after_first) == (13, pytest.approx(50 / 3))
    assert (found.cut_off, found.too_long, found.broken) == (1, 0, 1)
    assert (found.cached_tokens, found.cached_items) == (2, 1)
    assert generation_of([result(1)]).cached_tokens is None

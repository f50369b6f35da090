"""What the core makes of a grader, and of its mistakes."""

from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from sealrun import BadInput
from sealrun.manifests.evidence.scores import TaskPin
from sealrun.manifests.inputs.frozen import Profile
from sealrun.orchestrator.contracts.grader import Grading, Reply
from sealrun.orchestrator.results.figures import GradedRun
from sealrun.orchestrator.results.grading import grade_table
from sealrun.tasks import Grader, Item, Metric
from tests.orchestrator.results.made import LISTED, result


class Misses(Grader):
    metrics = (Metric(name="miss", unit="m", better="lower", ranks=True),)

    def grade(self, item, reply):
        return {"miss": item.expected}


def run_of(golds, families=None, **members):
    grader = type("Changed", (Misses,), members)
    pool = SimpleNamespace(
        sha256="ab" * 32, long_positions=[], concurrency=1, task=TaskPin(name="questions")
    )
    results = [result(n) for n in range(1, len(golds) + 1)]
    replies = [
        (Item(id="x", expected=gold), Reply(False, one, None))
        for gold, one in zip(golds, results, strict=True)
    ]
    groups = [[("family", name)] for name in families] if families else [()] * len(golds)
    made = grader(Grading(pool, None, Profile.bundled()))
    return GradedRun(made, grade_table(made, reversed(replies), results, groups, LISTED))


def test_by_default_a_metric_is_the_mean_over_the_items_with_gold():
    (metric,) = run_of([-300, -100, None, None, 100] * 20).metrics()
    margin = 1.96 * np.std([-300, -100, 100]) / 60**0.5
    assert metric.value == -100
    assert metric.interval == approx((-100 - margin, -100 + margin), abs=6)


def test_a_group_sees_its_own_items_alone():
    def compute(self, grades):
        return {"miss": np.nanmax(grades.values("miss"), axis=1) + grades.count()}

    run = run_of([1] * 10 + [None] + [50] * 20, "a" * 11 + "b" * 20, compute=compute)
    assert {group.name: group.figure("miss")[0] for group in run.groups()} == {"a": 11, "b": 70}


def test_without_gold_there_is_no_value():
    assert run_of([None] * 9).metrics()[0].value is None


@pytest.mark.parametrize(
    "grade",
    [
        lambda self, item, reply: 1.0,
        lambda self, item, reply: {},
        lambda self, item, reply: {"miss": "1"},
        lambda self, item, reply: {"miss": None},
        lambda self, item, reply: {"miss": float("nan")},
        lambda self, item, reply: {"miss": 1} if item.expected else {"other": 1},
        lambda self, item, reply: {"miss": 1} if item.expected else None,
    ],
)
def test_a_grade_that_would_count_as_0_or_not_at_all_is_refused(grade):
    with pytest.raises(BadInput, match="cannot be used"):
        run_of([0, 1] * 5, grade=grade)


@pytest.mark.parametrize(
    ("compute", "cause"),
    [
        (lambda self, grades: {"miss": grades.mean("mis")}, "no number 'mis'"),
        (lambda self, grades: {"mis": grades.mean("miss")}, "cannot be used"),
        (lambda self, grades: grades.mean("miss"), "cannot be used"),
        (lambda self, grades: {"miss": np.median(grades.values("miss"))}, "cannot be used"),
    ],
)
def test_a_metric_that_is_not_computed_for_each_resample_is_refused(compute, cause):
    with pytest.raises(BadInput, match=cause):
        run_of([0, 1] * 5, compute=compute).metrics()


@pytest.mark.parametrize("typed", [{}, {"better": "lower", "rank": True}])
def test_a_metric_must_say_which_way_is_better_and_has_no_typos(typed):
    with pytest.raises(ValueError):
        Metric(name="miss", **typed)

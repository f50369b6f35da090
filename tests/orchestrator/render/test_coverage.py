"""How often an equated interval holds the truth. With -s, it prints docs/equating.md's tables."""

import pytest

from sealrun.orchestrator.render.board import entry_for
from sealrun.orchestrator.results.offsets import _student
from tests.formats.test_samples import SAMPLES, unpacked
from tests.orchestrator.render.draws import coverage, logistic_coverage, plain_entry
from tests.orchestrator.render.many import model_report


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    lab = unpacked(SAMPLES[-1], tmp_path_factory.mktemp("sample"), "workspace")
    return model_report(lab.workspace, lab.attempt(3).path)


@pytest.fixture(scope="module")
def model(report):
    return plain_entry(report)


@pytest.mark.parametrize(
    ("level", "freedom", "tabled"), [(0.95, 2, 4.3027), (0.95, 11, 2.2010), (0.99, 300, 2.5923)]
)
def test_students_quantile_is_that_of_the_tables(level, freedom, tabled):
    assert _student(level, freedom) == pytest.approx(tabled, abs=1e-3)


def test_three_anchors_give_intervals_that_cover_the_truth(model):
    found = coverage(model, 800, 3, 100, 0.03, by_sample=True)
    assert 93 <= found.rows <= 97 and 93 <= found.offsets <= 97
    assert 3 <= found.apart <= 7


@pytest.mark.slow
@pytest.mark.parametrize("interaction", [0, 0.03])
@pytest.mark.parametrize("items", [100, 400, 1500])
@pytest.mark.parametrize("anchors", [3, 5, 12])
def test_intervals_cover_the_truth_over_the_grid(model, anchors, items, interaction):
    found = coverage(model, 3000, anchors, items, interaction)
    print(f"\n| {anchors} | {items:,} | {100 * interaction:g} | {found} |")
    assert 93 <= found.rows <= 97 and 93 <= found.offsets <= 97
    assert found.apart <= 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "least", "most"),
    [
        ({"by_sample": True}, 93, 97),
        ({"metric": "capability"}, 93, 97),
        ({"metric": "composite"}, 93, 97),
        ({"chain": True}, 95, 99),
        ({"beyond": True}, 0, 93),
    ],
)
def test_other_cases_cover_as_the_manual_says(report, model, case, least, most):
    found = coverage(entry_for(report) if "metric" in case else model, 1500, 5, 400, 0.03, **case)
    print(f"\n| {case} | {found} |")
    assert least <= found.rows <= most


@pytest.mark.slow
@pytest.mark.parametrize("anchors", [3, 5, 12])
@pytest.mark.parametrize(
    ("items", "harder", "steps", "band"),
    [
        (200, 0.4, 1, (93, 97)),
        (1500, 0.4, 1, (93, 97)),
        (400, 0.3, 2, (93, 98.5)),
        (1500, 1, 1, (91, 97)),
    ],
)
def test_intervals_cover_the_truth_of_a_logistic_model(model, anchors, items, harder, steps, band):
    typical, actual = logistic_coverage(model, 1000, anchors, items, harder, steps)
    print(f"\n| {anchors} | {items:,} | {harder} | {steps} | {typical:.1f}; {actual:.1f} |")
    assert band[0] <= min(typical, actual) and max(typical, actual) <= band[1]

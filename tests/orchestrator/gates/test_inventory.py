"""The inventory gate's checks, on what an agent might report."""

from types import SimpleNamespace

import pytest

from sealrun.manifests.evidence.node import Triage
from sealrun.manifests.inputs.row import Row
from sealrun.orchestrator.gates.inventory import inventory_checks, package_checks, triage_checks
from sealrun.runners.agent.wire.staging import TreeReport


def failed(checks):
    return {check.name: check.detail for check in checks if not check.passed}


@pytest.mark.parametrize("difference", ["missing", "changed", "extra"])
@pytest.mark.parametrize(
    ("tree", "name"),
    [
        ("models/base", "weights-match-manifest"),
        ("code", "code-matches-pin"),
        ("sealrun", "code-matches-pin"),
        ("wheels", "environment-matches-lock"),
    ],
)
def test_each_difference_fails_the_check_of_its_tree(tree, name, difference):
    report = TreeReport(1, 1, **{"missing": [], "changed": [], "extra": [], difference: ["a"]})
    reports = {"models/other": TreeReport(1, 1, [], [], []), tree: report}
    assert failed(inventory_checks(reports, "openssl")) == {name: f"{difference} in {tree}: a"}


def test_code_in_the_weights_fails_only_a_row_that_claims_none():
    triage = {"base": Triage(python=[], auto_map=["config.json"], pickles=[])}
    assert triage_checks(SimpleNamespace(author_code=True), triage) == []
    assert failed(triage_checks(claiming(), triage)) == {
        "no-author-code": "auto_map in models/base: config.json"
    }


def claiming(**more):
    weights = [{"name": "base", "path": "weights"} | more]
    return Row(author_code=False, weights=weights, serve={"command": ["python3"], "port": 8000})


def test_an_unused_auto_map_excuses_nothing_else():
    row, mapped = claiming(unused_auto_map=True), Triage(python=[], auto_map=["c.json"], pickles=[])
    assert failed(triage_checks(row, {"base": mapped})) == {}
    for triage in ({"other": mapped}, {"base": mapped.replace(python=["a.py"])}):
        assert list(failed(triage_checks(row, triage))) == ["no-author-code"]


@pytest.mark.parametrize(
    ("pinned", "problem"), [(None, None), (["a==1"], None), (["a==2"], "new: a==1; gone: a==2")]
)
def test_a_build_must_give_its_pinned_packages(pinned, problem):
    checks = package_checks(pinned, SimpleNamespace(packages=["a==1"]))
    assert failed(checks).get("packages-match-pin") == problem

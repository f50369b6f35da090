"""The inventory gate's checks, on what an agent might report."""

from types import SimpleNamespace

import pytest

from sealrun.manifests.evidence.node import Triage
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
    assert failed(triage_checks(SimpleNamespace(author_code=False), triage)) == {
        "no-author-code": "auto_map in models/base: config.json"
    }


@pytest.mark.parametrize(
    ("pinned", "problem"), [(None, None), (["a==1"], None), (["a==2"], "new: a==1; gone: a==2")]
)
def test_a_build_must_give_its_pinned_packages(pinned, problem):
    checks = package_checks(pinned, SimpleNamespace(packages=["a==1"]))
    assert failed(checks).get("packages-match-pin") == problem

"""Which of a pass's last failures a node's end has caused."""

from types import SimpleNamespace

import pytest

from sealrun.teardown.faults import node_failed, own_results
from tests.orchestrator.results.made import result

KINDS = {
    "invalid": (200, "invalid: the answer's type is not noul"),
    "empty": (200, "invalid: the reply is empty, or a web page"),
    "500": (500, "status 500"),
    "503": (503, "status 503"),
    "timeout": (None, "timeout"),
    "reset": (None, "the connection was reset"),
    "unheard": (None, "no connection"),
}


@pytest.mark.parametrize(
    ("failures", "reason", "exact", "own"),
    [
        ("empty reset", "the sandbox was killed from outside", True, 0),
        ("500 503 unheard", "the sandbox was killed from outside", True, 1),
        ("500 500 unheard", "the sandbox was killed from outside", True, 1),
        ("invalid unheard", "the sandbox was killed from outside", True, 1),
        ("timeout reset", "the sandbox was killed from outside", True, 1),
        ("reset", "the node no longer answers", False, 0),
        ("503", "the node no longer answers", False, 1),
        ("reset", "the controller died", True, 1),
    ],
)
def test_only_what_an_ending_sandbox_drops_is_asked_again(failures, reason, exact, own):
    results = [result(1, {"a": 1.0})]
    for status, error in map(KINDS.get, failures.split()):
        results.append(result(len(results) + 1, status=status).replace(error=error))
    assert own_results(results, SimpleNamespace(exact=exact), node_failed(reason)) == 1 + own

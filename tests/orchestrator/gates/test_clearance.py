"""No way leads from a pool to the wire but through every gate."""

import pytest

from sealrun.orchestrator.gates.clearance import _PROOF, Clearance, Passed, SealedItems
from sealrun.runners.client.passes import Passes
from sealrun.runners.client.requests import Request
from sealrun.tasks.jevbench.items import DecisionItem
from tests.lab import SECRET, make_items

SANDBOX_GATES = ("inventory", "isolation", "smoke", "time-gate", "hold")
PASSED = [Passed(gate, "one", _PROOF) for gate in SANDBOX_GATES]
ITEMS = SealedItems([DecisionItem.model_validate(item) for item in make_items(3)])


def request_of(item):
    return Request(item.state.encode(), {})


class Listening:
    """In place of the agent. Any call shows that something was about to be sent."""

    def call(self, *arguments):
        raise ConnectionError(arguments[-1])


def feed(requests, sandbox_id="one"):
    Passes(Listening(), sandbox_id, "/", 1).feed("scored", requests, 4, print)


def test_only_a_gate_can_make_a_pass():
    with pytest.raises(TypeError, match="only a gate"):
        Passed("smoke", "sandbox", object())


@pytest.mark.parametrize(
    "passed", [PASSED[:-1], PASSED[::-1], [*PASSED[:-1], Passed("hold", "two", _PROOF)], []]
)
def test_a_clearance_needs_every_gate_in_order_on_one_target(passed):
    with pytest.raises(TypeError, match="every gate"):
        Clearance(SANDBOX_GATES, passed)


def test_items_come_out_only_for_a_clearance():
    with pytest.raises(TypeError, match="only against a Clearance"):
        ITEMS.release(PASSED[-1], request_of, [1])
    assert SECRET not in repr(ITEMS) and not hasattr(ITEMS, "__iter__")


def test_cleared_items_go_to_their_own_target_alone():
    ids, requests = ITEMS.release(Clearance(SANDBOX_GATES, PASSED), request_of, [2, 3])
    assert ids == ["zq-id-2", "zq-id-3"]
    with pytest.raises(ConnectionError, match=SECRET):
        feed(requests)
    with pytest.raises(TypeError, match="not cleared"):
        feed(requests, "two")


def test_a_request_that_nobody_cleared_is_not_sent():
    with pytest.raises(TypeError, match="not cleared"):
        feed([Request(SECRET.encode(), {})])

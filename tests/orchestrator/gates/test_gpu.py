"""What the driver's figures show of a card, and what they leave unknown."""

from dataclasses import replace

import pytest

from sealrun.manifests.errors import NodeFailed
from sealrun.manifests.evidence.receipt import Gate
from sealrun.manifests.evidence.rentals import MachineNeeds
from sealrun.orchestrator.gates.clearance import GateRefused
from sealrun.orchestrator.gates.gpu import idle_check, use_of, used_check
from sealrun.runners.agent.serving.gpu_calls import GpuCalls
from sealrun.runners.agent.wire.node import Gpu, GpuUser
from sealrun.runners.client.host import choose_cards

OWN, OTHER, FOREIGN = GpuUser(7, 800, "sandbox"), GpuUser(8, 500, "other"), GpuUser(99, 800)


def card(used_mib, *users, index=0, memory_mib=81559):
    return Gpu(index, "H100", f"GPU-{index}", memory_mib, used_mib, "580.1", 700, list(users))


def fault_of(check):
    return GateRefused(Gate(name="hold", checks=[check])).fault


@pytest.mark.parametrize(
    "busy", [card(500, OTHER), card(20000), card(None, OTHER), replace(card(None), users=None)]
)
def test_a_card_that_is_not_seen_idle_is_the_nodes_fault_unless_waived(busy):
    check = idle_check([card(0, index=1), busy], None)
    assert (check.passed, fault_of(check)) == (False, "infrastructure")
    assert "gpu_idle" in check.mend
    assert idle_check([busy], "it is shared").passed


def test_an_idle_card_passes_with_no_more_said_than_was_seen():
    assert idle_check([card(59)], None).passed
    check = idle_check([card(None)], None)
    assert (check.passed, check.evidence["used_mib"]) == (True, {"GPU-0": None})
    assert "memory in use: unknown" in check.detail


@pytest.mark.parametrize(
    ("before", "now", "used", "memory_mib"),
    [
        (card(0), card(810, OWN), True, 800),
        (card(0), card(1310, OWN, OTHER), True, 800),
        (card(0), card(810, FOREIGN), True, 800),
        (card(4), card(814), True, 810),
        (card(None), card(None, OWN), True, 800),
        (card(None), card(None, replace(OWN, used_mib=None)), True, None),
        (card(0), card(3), False, 3),
        (card(0), card(505, OTHER), False, 5),
        (card(800, FOREIGN), card(2000, replace(FOREIGN, used_mib=2000)), False, 0),
        (card(None), card(None), None, None),
        (card(0), card(505, replace(OTHER, used_mib=None)), None, None),
        (card(0), None, None, None),
    ],
)
def test_only_the_systems_own_memory_is_use(before, now, used, memory_mib):
    use = use_of(before, now)
    assert (use.used, use.memory_mib) == (used, memory_mib)
    check = used_check([use], None)
    assert check.passed == bool(used)
    if not used:
        assert fault_of(check) == ("infrastructure" if used is None else "system")
        assert "gpu_used" in check.mend
        assert used_check([use], "it needs none").passed


def test_idle_cards_are_chosen_first_and_an_unknown_size_is_not_too_small():
    cards = [card(9000), card(0, index=1, memory_mib=None), card(0, index=2)]
    for count, chosen in ((1, [2]), (2, [1, 2]), (3, [0, 1, 2])):
        assert [one.index for one in choose_cards(cards, MachineNeeds(count, None, 80))] == chosen
    with pytest.raises(NodeFailed, match="unknown MiB"):
        choose_cards(cards, MachineNeeds(4))


@pytest.mark.parametrize(
    ("before", "after", "free"),
    [
        ([card(0)], [card(4), card(9000, OTHER, index=1)], True),
        ([card(0)], [card(9000)], False),
        ([card(None)], [card(None, FOREIGN)], False),
        ([card(None)], [card(None)], None),
        ([card(0)], [], None),
    ],
)
def test_a_card_is_free_only_if_its_memory_is_seen_to_be_back(monkeypatch, before, after, free):
    calls, readings = GpuCalls(), iter([before, after])
    monkeypatch.setattr("sealrun.runners.agent.probes.gpus.gpus", lambda: next(readings))
    monkeypatch.setattr("sealrun.runners.agent.serving.gpu_calls._GPU_RELEASE_S", -1)
    calls.note_gpus(["GPU-0"])
    assert calls.gpu_free() is free

"""The only way from a pool's plaintext to something that can be sent.

1. `pass_gate` gives a Passed, and raises on a failed check.
2. A Clearance takes a Passed from each of the target's gates, in order.
3. SealedItems gives requests only for a Clearance, and they can go only to that target.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from sealrun.manifests.errors import Fault, SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Check, Gate, GateName
from sealrun.manifests.inputs.items import Item, Items
from sealrun.manifests.io.files import pretty_json, write_file
from sealrun.runners.client.requests import MadeOnDemand, Request, Sendable

_PROOF = object()
_ABOUT_THE_NODE = {
    "no-network",
    "read-only-files",
    "no-privileges",
    "no-swap",
    "code-matches-pin",
    "gpu-is-idle",
}


def is_about_the_node(check: Check) -> bool:
    """What the node does not let us see is no fault of the system's either."""
    return check.name in _ABOUT_THE_NODE or bool(check.evidence.get("unknown"))


class GateRefused(SealrunError):
    exit_status = 3
    fault: Fault = "system"

    def __init__(self, gate: Gate) -> None:
        if all(map(is_about_the_node, gate.failed)):
            self.fault, self.node_at_fault = "infrastructure", True
        if gate.name == "judge":
            self.fault = "infrastructure"
        super().__init__(f"the {gate.name} gate refused: {', '.join(c.name for c in gate.failed)}")


@dataclass(frozen=True)
class Passed:
    gate: GateName
    target_id: str
    proof: object

    def __post_init__(self) -> None:
        if self.proof is not _PROOF:
            raise TypeError("only a gate can make a Passed")


def pass_gate(journal: Journal, target_id: str, name: GateName, checks: Iterable[Check]) -> Passed:
    """A gate with no checks is an error, never a pass."""
    gate = Gate(name=name, checks=list(checks))
    write_file(journal.path.parent / "gates" / f"{name}.json", pretty_json(gate))
    journal.record(steps.GATE, gate)
    if gate.failed:
        raise GateRefused(gate)
    return Passed(name, target_id, _PROOF)


class Clearance:
    def __init__(self, required: Sequence[GateName], passed: Sequence[Passed]) -> None:
        targets = {gate.target_id for gate in passed}
        if [gate.gate for gate in passed] != list(required) or len(targets) != 1:
            raise TypeError("a Clearance needs every gate, in order, on one target")
        self.target_id = targets.pop()

    def allow(self, request: Request) -> Sendable:
        """One at a time, so a request need not be known before the others are answered."""
        return _Cleared(request.body, request.shape, self.target_id)


@dataclass(frozen=True)
class _Cleared(Sendable):
    target_id: str

    def may_go_to(self, target_id: str) -> bool:
        return target_id == self.target_id


class SealedItems:
    def __init__(self, items: Sequence[Item]) -> None:
        self.__items = items if isinstance(items, Items) else Items.of(items)

    def release(
        self,
        clearance: Clearance,
        request_of: Callable[[Item], Request],
        positions: Sequence[int],
    ) -> tuple[list[str], Sequence[Sendable]]:
        """The ids and the requests of a part of the pool."""
        if not isinstance(clearance, Clearance):
            raise TypeError("items are released only against a Clearance")
        items = self.__items.at(positions)
        return items.ids, MadeOnDemand(items, lambda item: clearance.allow(request_of(item)))

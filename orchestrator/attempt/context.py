"""An attempt that is under way."""

from dataclasses import dataclass, field
from functools import cached_property

from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.progress import Listener
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.attempt.budget import Budget
from sealrun.orchestrator.contracts.protocol import AnyProtocol
from sealrun.orchestrator.gates.clearance import Passed
from sealrun.orchestrator.plan.plan import Plan


@dataclass(frozen=True)
class Attempt:
    """What every stage works with."""

    workspace: Workspace
    plan: Plan
    protocol: AnyProtocol
    folder: AttemptFolder
    journal: Journal
    on_progress: Listener
    # It travels with the requests, and is searched for in the shred.
    canary: str
    passed: list[Passed] = field(default_factory=list)

    @cached_property
    def budget(self) -> Budget:
        placement = self.plan.placement
        return Budget(placement.budget_usd, placement.rental.worst_case_usd * bool(self.plan.node))

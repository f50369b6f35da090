"""An attempt that is under way."""

from dataclasses import dataclass, field

from sealrun.manifests.evidence.attempts import AttemptFolder
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.progress import Listener
from sealrun.manifests.workspace import Workspace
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

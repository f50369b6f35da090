"""Attempts that another clone made. Our copy of one may be old, and says nothing of its end."""

from sealrun.manifests.errors import SealrunError
from sealrun.manifests.evidence import steps
from sealrun.manifests.evidence.facts import Exposed, exposure_of, opening_of
from sealrun.manifests.evidence.journal import Journal
from sealrun.manifests.evidence.receipt import Outcome
from sealrun.manifests.workspace import PULL_OR_ADOPT, Workspace
from sealrun.runners.nodes.base import Node
from sealrun.teardown.orphans import Reaped, record_release
from sealrun.teardown.release import release

OVERDUE = "another clone's node, past its time"
ADOPTED = Outcome(
    status="interrupted",
    fault="infrastructure",
    reason="it was closed from a copy, and what came after that copy is not known",
)


def leave_alone(journal: Journal, what: str) -> Reaped:
    detail = f"it may be alive there until {journal.lease_ends_at:%Y-%m-%d %H:%M} UTC"
    return Reaped(what=what, found="another clone's attempt", result="left alone", detail=detail)


def release_only(
    workspace: Workspace, journal: Journal, node: Node | SealrunError, what: str
) -> Reaped:
    """Nothing is written into the attempt's folder, where the other clone's receipt is to go."""
    if isinstance(node, SealrunError):
        raise node
    rental, hint = journal.config.rental, "" if journal.has(steps.RECEIPT) else PULL_OR_ADOPT
    if not (node.on_demand or node.is_account(rental.account, [])):
        detail = f"it is somebody's own machine. {hint}"
        return Reaped(what=what, found=OVERDUE, result="left alone", detail=detail.strip())
    known, unsettled = journal.resources, journal.unsettled
    released = release(node, journal.tag, account=rental.account, known=known, unsettled=unsettled)
    if released.status == "confirmed":
        record_release(workspace, node, rental.tag, released)
    detail = f"{released.detail}. {hint}"
    return Reaped(what=what, found=OVERDUE, result=released.status, detail=detail.strip())


def assume_the_worst(workspace: Workspace, journal: Journal) -> None:
    """If our copy ends before the first item, the attempt may yet have got to the last."""
    if journal.config.mode != "measure" or journal.has(steps.STREAM) or journal.has(steps.ENDED):
        return
    with workspace.locked_ledger() as ledger:
        if opening_of(journal).key not in {fact.key for fact in ledger.facts(Exposed)}:
            ledger.add(exposure_of(journal.config, []), workspace.signer)
    journal.record(steps.ENDED, ADOPTED.replace(status="failed", fault="evidence"))

"""What a row's earlier attempts and registrations allow."""

from sealrun.manifests.differences import NotOnRecord, require_reveals_on_record, unrecorded
from sealrun.manifests.errors import BadInput
from sealrun.manifests.evidence.facts import Opened
from sealrun.manifests.evidence.ledger import Ledger
from sealrun.manifests.inputs.pools import Pool
from sealrun.manifests.inputs.row import ROW_FILE
from sealrun.manifests.io.parsing import did_you_mean
from sealrun.manifests.workspace import Workspace
from sealrun.orchestrator.plan.exposure import check_exposure
from sealrun.orchestrator.plan.registration import Registrar
from sealrun.orchestrator.plan.request import RunRequest
from sealrun.orchestrator.plan.system import System, pinned_by
from sealrun.orchestrator.pool_history import require_unedited


def check_history(
    workspace: Workspace, ledger: Ledger, request: RunRequest, system: System, pool: Pool
) -> None:
    """Checked in the plan, and again under the lock."""
    _require_on_record(workspace, ledger, system)
    require_unedited(ledger, pool)
    if request.resumes and request.resumes.pins_as_built != system.comparable_pins(
        request.resumes, pool.record
    ):
        hint = "Undo the change to the row, or measure afresh with --again REASON."
        raise BadInput(
            f"the pins are no longer those of attempt {request.resumes.attempt}", hint=hint
        )
    if request.draft and (frozen := Registrar(workspace, ledger, system, pool).documents):
        raise BadInput(
            f"the row's terms on {pool.record.name!r} are frozen, so it is too late for a draft",
            place=workspace.relative(frozen[0].path),
            hint=f'Leave out --draft. After a change: `sealrun retry {request.row} --why "..."`.',
        )
    if request.freezes_terms and request.reproduces is None:
        Registrar(workspace, ledger, system, pool).reason(request.why)
    if request.mode != "measure":
        return
    require_reveals_on_record(workspace, ledger)
    _require_the_sibling(workspace, ledger, system)
    check_exposure(workspace, ledger, request, system, pool)
    if system.row.require_smoke:
        smokes = {fact.key for fact in ledger.facts(Opened) if fact.mode == "smoke"}
        smokes -= ledger.lost_attempts().keys()
        passed = [
            workspace.attempt(*key)
            for key, closed in ledger.closed().items()
            if key in smokes and closed.row == request.row and closed.status == "passed"
        ]
        receipts = (folder.receipt(workspace.public_key) for folder in reversed(passed))
        if not any(system.ran_in(receipt, pool.record) for receipt in receipts):
            hint = f"Run `sealrun smoke {request.row} --pool {pool.folder.name}` first."
            raise BadInput("the row requires a passed smoke attempt on these pins", hint=hint)


def _require_on_record(workspace: Workspace, ledger: Ledger, system: System) -> None:
    """An attempt that the ledger lacks may have shown this system a pool, under any row's name."""
    ours = set(system.pinned.identities())
    for folder in unrecorded(workspace, ledger):
        theirs = pinned_by(workspace, folder)
        if folder.key[0] == system.name or not theirs or ours.intersection(theirs.identities()):
            raise NotOnRecord(folder)


def _require_the_sibling(workspace: Workspace, ledger: Ledger, system: System) -> None:
    if (sibling := system.row.variant_of) is None:
        return
    rows = {path.parent.name for path in workspace.rows.glob(f"*/{ROW_FILE}")}
    rows = (rows | {fact.row for fact in ledger.facts(Opened)}) - {system.name}
    if sibling not in rows:
        raise BadInput(
            f"`variant_of` names no other row: {sibling!r}.{did_you_mean(sibling, rows)}",
            place=system.folder / ROW_FILE,
            hint="Name the row of which this one is a variant, or take the line out.",
        )
